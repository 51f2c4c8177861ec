//! Reads the pod that ended a wake, to say where the time went.

use std::cmp::Reverse;

use k8s_openapi::api::{
    core::v1::{Event, Pod},
    discovery::v1::EndpointSlice,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use rouse_api::{
    crd::{Wake, WakeParts},
    route::Route,
    service::{PODS_OF_LABEL, SERVICE_NAME_LABEL},
};
use rouse_diagnosis::wake_parts::{divide, running_since};

use super::api::Error;

/// These bounds keep a large Service from making a wake costly to record.
const MAX_PODS: usize = 3;
const MAX_OBJECTS: u32 = 16;

pub(super) async fn read(client: &Client, route: &Route, wake: &Wake) -> Result<Option<WakeParts>, Error> {
    let Some(pod) = first_pod(client, route).await? else { return Ok(None) };
    let Some(parts) = divide(route, wake, &pod, &[]) else { return Ok(None) };
    // The API server scans all of a namespace's Events for a query, so none is made for a start too short for a pull.
    if parts.starting_milliseconds < 1_000 {
        return Ok(Some(parts));
    }
    let pulls = format!("reason=Pulled,involvedObject.uid={}", pod.uid().unwrap_or_default());
    let events = Api::<Event>::namespaced(client.clone(), &route.key.namespace);
    let pulls = events.list(&ListParams::default().fields(&pulls).limit(MAX_OBJECTS)).await?;
    Ok(divide(route, wake, &pod, &pulls.items))
}

/// Returns the pod behind the route's Service that has run longest. One that was released to early is not Ready yet.
async fn first_pod(client: &Client, route: &Route) -> Result<Option<Pod>, Error> {
    let service = &route.target.service;
    let label = if route.attach { PODS_OF_LABEL } else { SERVICE_NAME_LABEL };
    let of_service = ListParams::default().labels(&format!("{label}={}", service.name)).limit(MAX_OBJECTS);
    let slices =
        Api::<EndpointSlice>::namespaced(client.clone(), &service.namespace).list(&of_service).await?;
    let mut names = Vec::new();
    for endpoint in slices.into_iter().flat_map(|slice| slice.endpoints) {
        let conditions = endpoint.conditions.unwrap_or_default();
        let name =
            endpoint.target_ref.and_then(|pod| pod.name).filter(|_| conditions.terminating != Some(true));
        names.extend(name.map(|name| (Reverse(conditions.ready), name)));
    }
    names.sort_unstable();
    names.dedup();

    let api = Api::<Pod>::namespaced(client.clone(), &service.namespace);
    let mut pods = Vec::new();
    for (_, name) in names.into_iter().take(MAX_PODS) {
        // Nothing validates a name in a slice, so it goes into a query and not into the path.
        pods.extend(api.list(&ListParams::default().fields(&format!("metadata.name={name}"))).await?);
    }
    Ok(pods.into_iter().filter(|pod| running_since(pod).is_some()).min_by_key(running_since))
}
