//! The watches that turn cluster objects into [`Change`]s.

use std::sync::Arc;

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{Client, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    route::{Observed, RESPONSE_BODY_LABEL, Route, RouteKind},
    service::{Endpoints, INGRESS_SERVICE_LABEL, PEER_LABEL, SERVICE_NAME_LABEL, Service},
};

use super::{Scope, Watch};
use crate::source::{Change, Feed};

pub fn watch_routes(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    for kind in RouteKind::ALL {
        Watch::new(client, kind.resource()).feed(feed, scope, move |key, object: Option<DynamicObject>| {
            let observed = object.as_ref().map(Observed::from_object).unwrap_or_default();
 let route = object.and_then(|object| {
                let report = |error: rouse_api::route::InvalidRoute| {
                    tracing::warn!(%kind, route = %key, cause = error.to_string(), "ignoring an invalid route");
                };
                Route::from_object(kind, &object).map_err(report).ok()
            });
            Change::Route(kind, key, route.map(Arc::new), observed)
        });
    }
}

pub fn watch_services(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    Watch::of::<core::Service>(client)
        .feed(feed, scope, |key, service| Change::Service(key, service.map(Service::from_object)));
}

/// Leaves out those that lead back to the interceptor, so that a route to one cannot loop.
pub fn watch_endpoints(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    watch_slices(feed, client, scope, format!("{SERVICE_NAME_LABEL},!{INGRESS_SERVICE_LABEL}"));
}

/// Follows an admin Service, the Services in `peers`, and those that are labelled as its peers.
pub fn watch_endpoints_of(feed: &mut Feed<Change>, client: &Client, admin: &ObjectKey, peers: &[String]) {
    let scope = Scope::namespace(&admin.namespace);
    let names = peers.iter().fold(admin.name.to_string(), |names, peer| names + "," + peer);
    watch_slices(feed, client, &scope, format!("{SERVICE_NAME_LABEL} in ({names})"));
    watch_slices(feed, client, &scope, format!("{PEER_LABEL}={}", admin.name));
}

fn watch_slices(feed: &mut Feed<Change>, client: &Client, scope: &Scope, labels: String) {
    Watch::of::<EndpointSlice>(client)
        .labels(labels)
        .feed(feed, scope, |key, slice| Change::Endpoints(key, slice.and_then(Endpoints::from_object)));
}

pub fn watch_bodies(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    let watch = Watch::of::<core::ConfigMap>(client).labels(format!("{RESPONSE_BODY_LABEL}=true")).optional();
    watch.feed(feed, scope, |key, object: Option<core::ConfigMap>| {
        let data = object.map(|object| object.data.unwrap_or_default());
        Change::Bodies(
            key,
            data.map(|data| data.into_iter().map(|(name, body)| (name, body.into())).collect()),
        )
    });
}
