//! Reads and writes a route's status and a workload's `/scale`.

use std::time::Duration;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use rouse_api::{ObjectKey, route::RouteKind};
use serde_json::{Value, json};

pub(super) use crate::records::MANAGER;

/// The HPA does not grow a workload whose demand is within this factor of its replicas.
pub(super) const HPA_TOLERANCE: f64 = 1.1;
/// At most one wake, and one chain, is recorded in this time over all routes.
pub(super) const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

impl Error {
    /// Returns whether someone else has written the object since it was read.
    pub(super) fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(kube::Error::Api(status)) if status.is_conflict())
    }

    /// Returns whether the same request would be refused again.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self, Self::Api(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 404 | 422))
    }
}

pub(super) async fn with_timeout<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(WRITE_TIMEOUT, work).await?
}

pub(super) fn routes(client: &Client, kind: RouteKind, key: &ObjectKey) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), &key.namespace, &kind.resource())
}

pub(super) fn params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

pub(super) async fn patch_status(
    routes: &Api<DynamicObject>,
    name: &str,
    status: Value,
) -> kube::Result<DynamicObject> {
    routes.patch_status(name, &params(), &Patch::Merge(json!({ "status": status }))).await
}

/// A workload's `/scale` as it was read.
pub(super) struct Scale<'a> {
    workloads: Api<DynamicObject>,
    name: &'a str,
    version: Option<String>,
    pub(super) replicas: i32,
}

impl<'a> Scale<'a> {
    /// Reads the scale of a workload in the namespace of `route`.
    pub(super) async fn read(
        client: &Client,
        route: &ObjectKey,
        resource: &ApiResource,
        name: &'a str,
    ) -> kube::Result<Self> {
        let workloads = Api::namespaced_with(client.clone(), &route.namespace, resource);
        let scale = workloads.get_scale(name).await?;
        let replicas = scale.spec.and_then(|spec| spec.replicas).unwrap_or(0);
        Ok(Self { workloads, name, version: scale.metadata.resource_version, replicas })
    }

    /// Returns the replicas to which the HPA would grow a running workload, or `None` if it would not.
    pub(super) fn grown_for(&self, demand: f64, max_replicas: i32) -> Option<i32> {
        let wanted = (demand.ceil() as i32).min(max_replicas);
        let is_too_small = wanted > self.replicas && demand > f64::from(self.replicas) * HPA_TOLERANCE;
        (self.replicas > 0 && is_too_small).then_some(wanted)
    }

    /// Fails with a conflict if the workload has changed since it was read, so that a raise can never lower it.
    pub(super) async fn write(&self, replicas: i32, params: PatchParams) -> kube::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": self.version}, "spec": {"replicas": replicas}});
        self.workloads.patch_scale(self.name, &params, &Patch::Merge(patch)).await.map(drop)
    }
}
