//! Writes a workload's `/scale` in KEDA's place, and says so in an Event on its route.

use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, Patch},
};
use rouse_api::ObjectKey;
use rouse_platform::cluster::events::{self, Severity};
use serde_json::json;
use tokio::time::timeout;

use super::{Error, MANAGER, WRITE_TIMEOUT, params, routes};
use rouse_demand::state::State;

pub(super) struct Raise<'a> {
    pub(super) route: &'a ObjectKey,
    pub(super) resource: &'a ApiResource,
    pub(super) name: &'a str,
    pub(super) replicas: i32,
    /// The Event's reason.
    pub(super) reason: &'static str,
}

/// `explain` is given the present replicas. It returns the Event's message, or `None` to leave the workload alone.
pub(super) async fn attempt(
    client: &Client,
    state: &State,
    raise: Raise<'_>,
    explain: impl FnOnce(i32) -> Option<String>,
) {
    let written = timeout(WRITE_TIMEOUT, write(client, state, &raise, explain)).await;
    match written.unwrap_or_else(|late| Err(late.into())) {
        // Someone else has written the workload since we read it.
        Err(Error::Api(kube::Error::Api(status))) if status.is_conflict() => {}
        Err(error) => {
            tracing::warn!(route = %raise.route, cause = rouse_platform::describe(&error), "cannot scale the workload")
        }
        Ok(()) => {}
    }
}

async fn write(
    client: &Client,
    state: &State,
    raise: &Raise<'_>,
    explain: impl FnOnce(i32) -> Option<String>,
) -> Result<(), Error> {
    let &Raise { route, resource, name, replicas, reason } = raise;
    let workloads = Api::<DynamicObject>::namespaced_with(client.clone(), &route.namespace, resource);
    let scale = workloads.get_scale(name).await?;
    let Some(message) = explain(scale.spec.and_then(|spec| spec.replicas).unwrap_or(0)) else {
        return Ok(());
    };
    // With the version that was read, this can never lower the workload.
    let patch = json!({"metadata": {"resourceVersion": scale.metadata.resource_version}, "spec": {"replicas": replicas}});
    workloads.patch_scale(name, &params(), &Patch::Merge(patch)).await?;
    tracing::warn!(%route, replicas, "scaled a workload in KEDA's place");

    let Some(kind) = state.read(|catalog, _| Some(catalog.serving(route)?.kind)) else { return Ok(()) };
    let stored = routes(client, kind, route).get_status(&route.name).await?;
    let message = format!("{message} Check that KEDA runs and can reach the scaler.");
    events::record(client, MANAGER, stored.object_ref(&kind.resource()), Severity::Warning, reason, &message)
        .await;
    Ok(())
}
