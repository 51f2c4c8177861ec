//! Takes back what asked for Services to be attached, or a running operator would attach them again.

use std::collections::HashSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use rouse_api::{
    ObjectKey,
    attach::{CHILD_LABEL, Choice, PODS_OF_LABEL, SLEEP_LABEL, attached_service},
    route::RouteKind,
};
use serde_json::json;

use super::unless_gone;
use crate::{cluster::Cluster, output::print};

/// `is_whole` is true if `services` are all that their namespaces have.
pub(super) async fn withdraw(
    cluster: &Cluster,
    namespace: Option<&str>,
    services: &[Service],
    is_whole: bool,
) -> Result<()> {
    let labelled = |value: Option<&str>| Patch::Merge(json!({"metadata": {"labels": {SLEEP_LABEL: value}}}));
    let asks = |choice| matches!(choice, Choice::Sleep | Choice::Unclear);
    let params = PatchParams::default();
    let namespaces = Api::<Namespace>::all(cluster.client.clone());
    let found = match namespace {
        Some(name) => Vec::from_iter(unless_gone(namespaces.get(name)).await?),
        None => cluster.list_typed::<Namespace>(None, ListParams::default().labels(SLEEP_LABEL)).await?,
    };
    let mut still_labelled = HashSet::new();
    for name in found.iter().filter(|it| asks(Choice::of(&it.metadata))).map(ResourceExt::name_any) {
        // A tenant may have no right to its Namespace, and then exempts each Service instead.
        if is_whole && unless_gone(namespaces.patch(&name, &params, &labelled(None))).await.is_ok() {
            print(&format!("Namespace {name} no longer has the label {SLEEP_LABEL}\n"))?;
        } else {
            still_labelled.insert(name);
        }
    }

    // A user's own route is not ours to change, and the label `false` overrules it.
    let own = ListParams::default().labels(&format!("!{CHILD_LABEL}"));
    let routes = cluster.list(&RouteKind::InterceptorRoute.resource(), namespace, own).await?;
    let routed: HashSet<_> = routes.iter().filter_map(attached_service).collect();
    for service in services.iter().filter(|service| !service.labels().contains_key(PODS_OF_LABEL)) {
        let key = ObjectKey::of(&service.metadata);
        let choice = Choice::of(&service.metadata);
        let needs_exemption = still_labelled.contains(&*key.namespace) || routed.contains(&key);
        let (value, outcome) = match choice {
            Choice::Exempt => continue,
            _ if needs_exemption => (Some("false"), format!("now has the label {SLEEP_LABEL}=false")),
            _ if asks(choice) => (None, format!("no longer has the label {SLEEP_LABEL}")),
            _ => continue,
        };
        let api = Api::<Service>::namespaced(cluster.client.clone(), &key.namespace);
        unless_gone(api.patch(&key.name, &params, &labelled(value))).await?;
        print(&format!("Service {key} {outcome}\n"))?;
    }
    Ok(())
}
