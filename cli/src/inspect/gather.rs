//! Fills a snapshot with objects from files or from a cluster.

use anyhow::Result;
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    discovery::pinned_kind,
};
use rouse_api::route::{Route, RouteKind};
use rouse_diagnosis::snapshot::{CONFIG_MAP, ENDPOINT_SLICE, HPA, Kind, SCALED_OBJECT, SERVICE, Snapshot};

use crate::{
    cluster::{Cluster, with_timeout},
    input::{Manifest, decode},
};

pub(super) fn files(manifests: &[Manifest<'_>]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for manifest in manifests {
        let Ok(mut object) = decode::<DynamicObject>(&manifest.json) else { continue };
        // The output of `kubectl get` has a status, which applying the file would ignore.
        if let Some(fields) = object.data.as_object_mut() {
            fields.remove("status");
        }
        snapshot.add((manifest.api_version(), manifest.kind()), object);
    }
    snapshot
}

pub(super) async fn routes(cluster: &Cluster, namespace: Option<&str>) -> Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    snapshot.is_live = true;
    for resource in RouteKind::ALL.map(RouteKind::resource) {
        for route in cluster.list(&resource, namespace, ListParams::default()).await? {
            snapshot.add((&resource.api_version, &resource.kind), route);
        }
    }
    Ok(snapshot)
}

/// Adds the objects that `route` depends on. A kind that cannot be listed is marked as unreadable.
pub(super) async fn dependencies(snapshot: &mut Snapshot, cluster: &Cluster, route: &Route) {
    let namespace = &route.key.namespace;
    for kind in [SERVICE, ENDPOINT_SLICE, SCALED_OBJECT, HPA] {
        list(snapshot, cluster, kind, namespace).await;
    }
    if route.config_map_bodies().next().is_some() {
        list(snapshot, cluster, CONFIG_MAP, namespace).await;
    }
    if let Some((_, spec)) = snapshot.scaled_object_of(route) {
        list(snapshot, cluster, spec.scale_target_ref.version_and_kind(), namespace).await;
    }
}

async fn list(snapshot: &mut Snapshot, cluster: &Cluster, kind: Kind<'_>, namespace: &str) {
    let (group, version) = kind.0.split_once('/').unwrap_or(("", kind.0));
    let wanted = GroupVersionKind::gvk(group, version, kind.1);
    // If discovery fails, the plural is guessed. Listing a kind that does not exist then gives no objects.
    let found = with_timeout(pinned_kind(&cluster.client, &wanted)).await;
    let resource = found.map_or_else(|_| ApiResource::from_gvk(&wanted), |(resource, _)| resource);
    match cluster.list(&resource, Some(namespace), ListParams::default()).await {
        Ok(objects) => objects.into_iter().for_each(|object| snapshot.add(kind, object)),
        Err(error) => snapshot.mark_unreadable(kind, rouse_platform::describe(&*error)),
    }
}
