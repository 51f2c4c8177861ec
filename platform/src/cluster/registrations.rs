//! The watches behind a directory of registered scalers.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, api::DynamicObject};
use rouse_api::{
    crd::{ClusterExternalScalerRegistration, ExternalScalerRegistration},
    registration::Change,
};

use super::{Scope, Watch};
use crate::{quota::Quota, settings::Settings, source::Feed};

pub fn read_more_built_ins(settings: &mut Settings) -> Vec<String> {
    let help = "Further trigger types that cannot be registered, separated by commas, for a newer KEDA's.";
    settings.variable("KEDA_HTTP_BUILTIN_TRIGGERS", help).or("")
}

/// Watches registrations. Only a cluster-wide `scope` includes cluster-scoped ones and namespaces' labels.
pub fn watch<C: Send + 'static>(
    feed: &mut Feed<C>,
    client: &Client,
    scope: &Scope,
    admin_namespace: &str,
    wrap: fn(Change) -> C,
) {
    let convert = move |key, object: Option<Box<DynamicObject>>| wrap(Change::Registration(key, object));
    let with_admin = scope.with(admin_namespace);
    let registrations = Watch::of::<ExternalScalerRegistration>(client).optional().quota(Quota::others());
    registrations.feed(feed, &with_admin, convert);
    if scope.is_cluster_wide() {
        Watch::of::<ClusterExternalScalerRegistration>(client).optional().feed(feed, scope, convert);
        Watch::of::<Namespace>(client).optional().feed(feed, scope, move |key, object: Option<Namespace>| {
            wrap(Change::Namespace(key.name, object.map(|object| object.metadata.labels.unwrap_or_default())))
        });
    }
}
