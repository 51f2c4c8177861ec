//! What a ScaledObject needs of its workload, and whether the workload was found to have it.

use std::time::Duration;

use rouse_api::{ObjectKey, scaled_object::WorkloadRef, workload::WorkloadId};
use rouse_diagnosis::rules::workload::Diagnosis;
use serde::Deserialize;
use serde_json::Value;

/// What a ScaledObject needs its workload to support.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScaleRequirements {
    pub(crate) target: WorkloadId,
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
            target: WorkloadId::new(scaled_object, &spec.scale_target_ref),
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
