//! The requests that hand a Service over or give it back. The operator and `rouse detach` make the same ones.

use std::{collections::HashSet, time::Duration};

use k8s_openapi::api::{
    core::v1::Service,
    discovery::v1::{EndpointConditions, EndpointSlice},
};
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use rouse_api::{
    ObjectKey,
    attach::{self, ATTACHED, CHILD_LABEL, Origin},
    service::{Endpoints, PodState, SERVICE_NAME_LABEL},
};
use serde_json::{Value, json};

use super::{Quota, Scope, Watch};
use crate::{net::is_own_address, source::Feed};

/// Our EndpointSlices say that they are terminating for this long before they are deleted. An ingress controller would
/// otherwise go on using its connections to the interceptors until it had noticed the deletion.
pub const TERMINATING_TIME: Duration = Duration::from_secs(2);
/// The interceptors go on serving a Service for this long after its last slice has gone, because ingress controllers
/// apply changes late. Traefik does so every 2 s.
pub const RESTING_TIME: Duration = Duration::from_secs(10);

const MANAGER: &str = "rouse";

fn params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

async fn patch(client: &Client, key: &ObjectKey, patch: Value) -> kube::Result<Service> {
    Api::namespaced(client.clone(), &key.namespace).patch(&key.name, &params(), &Patch::Merge(patch)).await
}

/// Asks the webhook for the selector's key, unless the Service has changed. Returns whether the key is there.
pub async fn divert(client: &Client, service: &Service) -> kube::Result<bool> {
    let metadata =
        json!({"resourceVersion": service.metadata.resource_version, "annotations": {ATTACHED: "true"}});
    let written = patch(client, &ObjectKey::of(&service.metadata), json!({ "metadata": metadata })).await?;
    Ok(attach::is_diverted(&written))
}

/// Removes the annotation and the key, whether or not the webhook is up.
pub async fn undivert(client: &Client, key: &ObjectKey) -> kube::Result<()> {
    let before = patch(client, key, json!({"metadata": {"annotations": {ATTACHED: null}}})).await?;
    if !attach::is_diverted(&before) {
        return Ok(());
    }
    let version = &before.metadata.resource_version;
    let after = json!({"metadata": {"resourceVersion": version}, "spec": {"selector": {ATTACHED: null}}});
    let after = patch(client, key, after).await?;
    // That write has taken the selector from its managers, whose next change to it would meet a conflict.
    let metadata = json!({"resourceVersion": after.metadata.resource_version, "managedFields": before.metadata.managed_fields});
    patch(client, key, json!({ "metadata": metadata })).await.map(drop)
}

/// Returns how many ready pods the EndpointSlices of this very Service list, apart from ours.
pub async fn ready_pods(client: &Client, service: &ObjectKey) -> kube::Result<usize> {
    let selector = format!("{SERVICE_NAME_LABEL}={},!{CHILD_LABEL}", service.name);
    let api = Api::<EndpointSlice>::namespaced(client.clone(), &service.namespace);
    let slices = api.list(&ListParams::default().labels(&selector)).await?;
    let pods = slices.into_iter().filter_map(Endpoints::from_object).flat_map(|slice| slice.pods);
    Ok(pods.filter(|pod| pod.state == PodState::Ready).count())
}

/// Returns a copy of one of our slices whose endpoints still serve, but take no new traffic.
pub fn terminating(slice: &EndpointSlice) -> EndpointSlice {
    let mut slice = slice.clone();
    for endpoint in &mut slice.endpoints {
        endpoint.conditions =
            Some(EndpointConditions { ready: Some(false), serving: Some(true), terminating: Some(true) });
    }
    slice
}

/// Gives a workload its former replicas if it has none. Returns whether the workload exists.
pub async fn wake(client: &Client, namespace: &str, origin: &Origin) -> kube::Result<bool> {
    let api = super::api(client, &origin.kind.resource(), namespace);
    let scale = match api.get_scale(&origin.name).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(false),
        scale => scale?,
    };
    if scale.spec.and_then(|spec| spec.replicas).unwrap_or(0) == 0 {
        let patch = Patch::Merge(json!({"spec": {"replicas": origin.replicas}}));
        api.patch_scale(&origin.name, &params(), &patch).await?;
    }
    Ok(true)
}

/// Returns once no attached Service lists this pod as ready. Only an operator can take it off, and that may be down.
pub async fn until_unlisted(client: Client, scope: Scope) {
    let mut feed = Feed::default();
    let watch = Watch::of::<EndpointSlice>(&client).labels(CHILD_LABEL.into()).quota(Quota::endpoints());
    watch.feed(&mut feed, &scope, |key, slice: Option<EndpointSlice>| {
        let pods = slice.and_then(Endpoints::from_object).map(|slice| slice.pods).unwrap_or_default();
        (key, pods.iter().any(|pod| pod.state == PodState::Ready && is_own_address(pod.ip)))
    });
    let mut listing = HashSet::new();
    while !feed.is_synced() || !listing.is_empty() {
        for (slice, lists_us) in feed.next().await {
            if lists_us {
                listing.insert(slice);
            } else {
                listing.remove(&slice);
            }
        }
    }
}
