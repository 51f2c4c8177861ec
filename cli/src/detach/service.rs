//! Gives one Service back: wakes its workload, restores its selector, and then removes what the operator wrote.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice, networking::v1::NetworkPolicy};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use rouse_api::{
    ObjectKey,
    attach::{CHILD_LABEL, Origin, PODS_OF_LABEL, attached_service, is_diverted, is_marked, private_service},
    owner_references::owning_route,
    route::{RouteKind, decode_spec},
    scaled_object::{self, ScaledObjectSpec},
    service::{Endpoints, PodState},
};
use rouse_platform::cluster::{api, attached};
use serde_json::json;
use tokio::time::sleep;

use super::{unless_gone, until};
use crate::cluster::{Cluster, with_timeout};

const ENDPOINTS_PATIENCE: Duration = Duration::from_secs(30);
/// KEDA may be down, and its finalizer then keeps the object. Such a KEDA scales nothing either.
const KEDA_PATIENCE: Duration = Duration::from_secs(5);

/// Has the workload start, if the Service still depends on Rouse. Returns whether a pod is to be expected.
pub(super) async fn wake(cluster: &Cluster, key: &ObjectKey) -> Result<bool> {
    if !has_key(cluster, key).await? {
        return Ok(false);
    }
    let was_scaled = delete_scaled_objects(cluster, key).await?;
    match private(cluster, key).await?.and_then(|private| Origin::of_private_service(&private.metadata)) {
        Some(origin) => with_timeout(attached::wake(&cluster.client, &key.namespace, &origin)).await,
        None => Ok(was_scaled),
    }
}

fn services(cluster: &Cluster, beside: &ObjectKey) -> Api<Service> {
    Api::namespaced(cluster.client.clone(), &beside.namespace)
}

async fn has_key(cluster: &Cluster, key: &ObjectKey) -> Result<bool> {
    let service = unless_gone(services(cluster, key).get(&key.name)).await?;
    Ok(service.is_some_and(|service| is_marked(&service) || is_diverted(&service)))
}

async fn private(cluster: &Cluster, key: &ObjectKey) -> Result<Option<Service>> {
    let found = unless_gone(services(cluster, key).get(&private_service(key).name)).await?;
    Ok(found.filter(|it| it.labels().get(PODS_OF_LABEL).is_some_and(|name| **name == *key.name)))
}

/// Waits for a pod for `patience`, which is `None` if none is expected. Returns the end of a sentence that says how it
/// went.
pub(super) async fn give_back(
    cluster: &Cluster,
    key: &ObjectKey,
    patience: Option<Duration>,
) -> Result<String> {
    let client = &cluster.client;
    let namespace = Some(&*key.namespace);
    let mut outcome = "is detached".to_owned();
    if let Some(patience) = patience
        && !until(patience, async || has_ready_pod(cluster, key).await).await?
    {
        outcome += ", but no pod of its workload has turned ready";
    }
    if has_key(cluster, key).await? {
        // Someone else may write the Service between two of our requests.
        if unless_gone(attached::undivert(client, key)).await.is_err() {
            unless_gone(attached::undivert(client, key)).await?;
        }
    }
    if has_ready_pod(cluster, key).await? {
        until(ENDPOINTS_PATIENCE, async || Ok(with_timeout(attached::ready_pods(client, key)).await? > 0))
            .await?;
    }

    let slices = Api::<EndpointSlice>::namespaced(client.clone(), &key.namespace);
    let stored = cluster.list_typed::<EndpointSlice>(namespace, children_of(key)).await?;
    for slice in &stored {
        let patch = Patch::Merge(json!({"endpoints": attached::terminating(slice).endpoints}));
        unless_gone(slices.patch(&slice.name_any(), &PatchParams::default(), &patch)).await?;
    }
    if !stored.is_empty() {
        sleep(attached::TERMINATING_TIME).await;
    }
    for slice in &stored {
        unless_gone(slices.delete(&slice.name_any(), &DeleteParams::default())).await?;
    }
    Ok(outcome)
}

fn children_of(key: &ObjectKey) -> ListParams {
    ListParams::default().labels(&format!("{CHILD_LABEL}={}", key.name))
}

/// Removes what the interceptors need to serve the Service.
pub(super) async fn remove_children(cluster: &Cluster, key: &ObjectKey) -> Result<()> {
    let kinds = [
        ApiResource::erase::<EndpointSlice>(&()),
        RouteKind::InterceptorRoute.resource(),
        ApiResource::erase::<NetworkPolicy>(&()),
    ];
    for resource in &kinds {
        let api = api(&cluster.client, resource, &key.namespace);
        for child in cluster.list(resource, Some(&key.namespace), children_of(key)).await? {
            unless_gone(api.delete(&child.name_any(), &DeleteParams::default())).await?;
        }
    }
    if let Some(private) = private(cluster, key).await? {
        unless_gone(services(cluster, key).delete(&private.name_any(), &DeleteParams::default())).await?;
    }
    Ok(())
}

async fn has_ready_pod(cluster: &Cluster, key: &ObjectKey) -> Result<bool> {
    let params = ListParams::default().labels(&format!("{PODS_OF_LABEL}={}", key.name));
    let slices = cluster.list_typed::<EndpointSlice>(Some(&key.namespace), params).await?;
    let mut pods = slices.into_iter().filter_map(Endpoints::from_object).flat_map(|slice| slice.pods);
    Ok(pods.any(|pod| pod.state == PodState::Ready))
}

/// Deletes the generated ScaledObjects that scale on a route of this Service. Returns whether there were any.
async fn delete_scaled_objects(cluster: &Cluster, key: &ObjectKey) -> Result<bool> {
    let namespace = Some(&*key.namespace);
    let routes =
        cluster.list(&RouteKind::InterceptorRoute.resource(), namespace, ListParams::default()).await?;
    let attaches = |route: &&DynamicObject| attached_service(route).as_ref() == Some(key);
    let names = Vec::from_iter(routes.iter().filter(attaches).map(ResourceExt::name_any));
    let mut objects = cluster.list(&scaled_object::resource(), namespace, ListParams::default()).await?;
    objects.retain(|object| {
        let spec: ScaledObjectSpec = decode_spec(object, drop).unwrap_or_default();
        let mut named = spec.triggers.iter().filter_map(|trigger| trigger.route());
        is_generated(object) && named.any(|(_, route)| names.iter().any(|name| name == route))
    });
    for object in &objects {
        delete_scaled_object(cluster, object).await?;
    }
    Ok(!objects.is_empty())
}

pub(super) fn is_generated(scaled_object: &DynamicObject) -> bool {
    owning_route(&scaled_object.metadata).is_some()
}

/// KEDA gives the workload its former replicas as it lets the object go. Returns whether it has done so in time.
pub(super) async fn delete_scaled_object(cluster: &Cluster, object: &DynamicObject) -> Result<bool> {
    let key = ObjectKey::of(&object.metadata);
    let api = api(&cluster.client, &scaled_object::resource(), &key.namespace);
    let paused = scaled_object::paused_replicas(&object.metadata).filter(|replicas| *replicas > 0);
    if let Some(replicas) = paused.or(scaled_object::restores_to_zero(object).then_some(1)) {
        let patch = Patch::Merge(scaled_object::restore_to(replicas));
        unless_gone(api.patch_status(&key.name, &PatchParams::default(), &patch)).await?;
    }
    unless_gone(api.delete(&key.name, &DeleteParams::default())).await?;
    until(KEDA_PATIENCE, async || Ok(unless_gone(api.get(&key.name)).await?.is_none())).await
}
