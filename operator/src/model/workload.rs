//! A workload is an object of any kind that a ScaledObject, an HPA or a ScaleAdapter scales.

use std::time::Duration;

use kube::{Resource, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    crd::ScaleAdapter,
    scaled_object::{WorkloadRef, group_of},
};
use rouse_diagnosis::rules::workload::Diagnosis;
use serde::Deserialize;
use serde_json::Value;

/// Identifies a workload without its API version, since autoscalers may name it by different versions.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{kind} {}", key.name)]
pub(crate) struct Target {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) key: ObjectKey,
}

impl Target {
    /// The workload is in the namespace of `autoscaler`.
    pub(crate) fn new(autoscaler: &ObjectKey, workload: &WorkloadRef) -> Self {
        let (api_version, kind) = workload.version_and_kind();
        Self {
            group: group_of(api_version).into(),
            kind: kind.into(),
            key: autoscaler.sibling(&workload.name),
        }
    }

    /// Returns the ScaleAdapter of this name, as the workload that a ScaledObject sees.
    pub(crate) fn adapter(key: &ObjectKey) -> Self {
        Self {
            group: ScaleAdapter::group(&()).into(),
            kind: ScaleAdapter::kind(&()).into(),
            key: key.clone(),
        }
    }

    /// Returns the object that a ScaleAdapter scales.
    pub(crate) fn behind_adapter(adapter: &DynamicObject) -> Self {
        let target = WorkloadRef::deserialize(&adapter.data["spec"]["targetRef"]).unwrap_or_default();
        Self::new(&ObjectKey::of(&adapter.metadata), &target)
    }
}

/// What a ScaledObject needs its workload to support.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScaleRequirements {
    pub(crate) target: Target,
    pub(crate) api_version: String,
    pub(crate) fewest_replicas: i32,
    /// The ScaledObject's bounds leave the HPA room to add replicas.
    pub(crate) can_grow: bool,
}

impl ScaleRequirements {
    pub(super) fn of(scaled_object: &ObjectKey, spec: &Value) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            scale_target_ref: WorkloadRef,
            idle_replica_count: Option<i32>,
            min_replica_count: Option<i32>,
            max_replica_count: Option<i32>,
        }
        let spec = Spec::deserialize(spec).unwrap_or_default();
        let min = spec.min_replica_count.unwrap_or(0);
        Self {
            target: Target::new(scaled_object, &spec.scale_target_ref),
            api_version: spec.scale_target_ref.version_and_kind().0.into(),
            fewest_replicas: spec.idle_replica_count.unwrap_or(min),
            can_grow: spec.max_replica_count.is_none_or(|max| max > min.max(1)),
        }
    }
}

/// The result of checking a workload against a ScaledObject's requirements.
pub(crate) struct Examination {
    pub(crate) requirements: ScaleRequirements,
    pub(crate) diagnosis: Diagnosis,
    /// If the next examination finds a problem, the one after it waits this long.
    pub(crate) backoff: Duration,
}
