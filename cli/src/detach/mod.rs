//! `rouse detach`: gives attached Services back with nothing but the API server, in the operator's order of steps.
//!
//! Every step can be repeated, so it does no harm if an operator takes the same ones at the same time.

mod labels;
mod service;
pub(crate) mod uninstall;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{ResourceExt, api::ListParams};
use rouse_api::{
    ObjectKey,
    attach::{CHILD_LABEL, PODS_OF_LABEL, is_diverted, is_marked},
    route::RouteKind,
};
use rouse_platform::{cluster::attached::RESTING_TIME, describe};
use tokio::time::{Instant, sleep};

use crate::{
    cluster::Cluster,
    output::{print, printable},
};

/// This many Services are given back at a time. Most of each one's time goes to waiting for its pods.
const AT_ONCE: usize = 64;
/// Helm waits five minutes for a hook, and this leaves room for the other steps.
const WAKE_PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Gives Services back, and sees to it that they are not attached again. Returns whether all of that worked.
pub(crate) async fn for_good(cluster: &Cluster, namespace: Option<&str>, name: Option<&str>) -> Result<bool> {
    let services = cluster.list_typed::<Service>(namespace, ListParams::default()).await?;
    let mut keys = attached(cluster, namespace, &services).await?;
    keys.retain(|key| name.is_none_or(|name| *key.name == *name));
    if let Some((namespace, name)) = namespace.zip(name) {
        let exists = services.iter().any(|service| service.name_any() == name);
        ensure!(exists || !keys.is_empty(), "Service {namespace}/{name} does not exist");
    }
    let chosen = Vec::from_iter(
        services.into_iter().filter(|service| name.is_none_or(|name| service.name_any() == name)),
    );
    labels::withdraw(cluster, namespace, &chosen, name.is_none()).await?;
    if keys.is_empty() {
        print("No Service is attached.\n")?;
    }
    give_back(cluster, keys).await
}

/// Returns the Services that have anything left of being attached.
async fn attached(
    cluster: &Cluster,
    namespace: Option<&str>,
    services: &[Service],
) -> Result<BTreeSet<ObjectKey>> {
    let ours = || ListParams::default().labels(CHILD_LABEL);
    let slices = cluster.list_typed::<EndpointSlice>(namespace, ours()).await?;
    let routes = cluster.list(&RouteKind::InterceptorRoute.resource(), namespace, ours()).await?;
    let children = slices.iter().map(|it| &it.metadata).chain(routes.iter().map(|it| &it.metadata));
    let parents = children.chain(services.iter().map(|it| &it.metadata)).filter_map(|metadata| {
        let labels = metadata.labels.as_ref()?;
        Some(ObjectKey::of(metadata).sibling(labels.get(CHILD_LABEL).or(labels.get(PODS_OF_LABEL))?))
    });
    let marked =
        services.iter().filter(|it| is_marked(it) || is_diverted(it)).map(|it| ObjectKey::of(&it.metadata));
    // A tenant can write these labels, and the names are about to become parts of paths.
    Ok(marked.chain(parents).filter(|key| rouse_api::is_dns_name(&key.name)).collect())
}

/// One Service's failure does not keep the others from being given back.
async fn give_back(cluster: &Cluster, services: BTreeSet<ObjectKey>) -> Result<bool> {
    // All workloads start first, so that they share one wait however many there are.
    let wake = async |key: ObjectKey| (service::wake(cluster, &key).await, key);
    let woken: Vec<_> = stream::iter(services).map(wake).buffer_unordered(AT_ONCE).collect().await;
    let deadline = Instant::now() + WAKE_PATIENCE;
    let give_back = async |(woken, key): (Result<bool>, ObjectKey)| match woken {
        Ok(expects_pod) => {
            let patience = expects_pod.then(|| deadline.saturating_duration_since(Instant::now()));
            (service::give_back(cluster, &key, patience).await, key)
        }
        Err(error) => (Err(error), key),
    };
    let given_back: Vec<_> = stream::iter(woken).map(give_back).buffer_unordered(AT_ONCE).collect().await;
    if given_back.iter().any(|(result, _)| result.is_ok()) {
        sleep(RESTING_TIME).await;
    }
    let clean_up = async |(result, key): (Result<String>, ObjectKey)| match result {
        Ok(outcome) => (service::remove_children(cluster, &key).await.map(|()| outcome), key),
        Err(error) => (Err(error), key),
    };
    let mut results = stream::iter(given_back).map(clean_up).buffer_unordered(AT_ONCE);
    let mut is_done = true;
    while let Some((result, key)) = results.next().await {
        is_done &= result.is_ok();
        let outcome = result.unwrap_or_else(|error| format!("could not be detached: {}", describe(&*error)));
        print(&format!("{}\n", printable(&format!("Service {key} {outcome}"))))?;
    }
    Ok(is_done)
}

/// Returns whether the condition came to hold in time.
async fn until(patience: Duration, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + patience;
    while !condition().await? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(true)
}

/// Treats an object that is gone as the success that it is.
async fn unless_gone<T>(call: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
    crate::cluster::with_timeout(async {
        match call.await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    })
    .await
}
