//! What the operator keeps of pods, so that a route's status can say why they do not start.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::ReplicaSetStatus, core::v1::PodStatus};
use kube::api::ObjectMeta;
use rouse_diagnosis::rules::pod::Health;
use serde::Deserialize;

/// Decodes a pod without its spec, which is most of its size.
#[derive(Deserialize)]
pub(crate) struct Pod {
    metadata: ObjectMeta,
    status: Option<PodStatus>,
}

#[derive(Deserialize)]
pub(crate) struct ReplicaSet {
    metadata: ObjectMeta,
    spec: ReplicaSetSpec,
    status: Option<ReplicaSetStatus>,
}

#[derive(Deserialize)]
struct ReplicaSetSpec {
    template: Pod,
}

#[derive(PartialEq)]
pub(crate) struct PodSummary {
    labels: BTreeMap<String, String>,
    pub(crate) health: Health,
}

impl PodSummary {
    /// Returns `None` for a pod that is terminating, or has yet to run.
    pub(crate) fn of(Pod { metadata, status }: Pod) -> Option<Box<Self>> {
        let status = status.filter(|_| metadata.deletion_timestamp.is_none())?;
        let health = Health::of(&metadata.name?, &status)?;
        Some(Box::new(Self { labels: metadata.labels.unwrap_or_default(), health }))
    }

    /// Summarises a ReplicaSet's failure to create a pod, as when a quota is full.
    pub(crate) fn of_refused(ReplicaSet { metadata, spec, status }: ReplicaSet) -> Option<Box<Self>> {
        let health = Health::of_replica_set(&metadata.name?, &status?)?;
        Some(Box::new(Self { labels: spec.template.metadata.labels?, health }))
    }

    /// An empty selector selects nothing, as it does for a Service.
    pub(crate) fn is_selected_by(&self, selector: &BTreeMap<String, String>) -> bool {
        !selector.is_empty() && selector.iter().all(|(name, value)| self.labels.get(name) == Some(value))
    }
}
