//! A workload is an object of any kind that a ScaledObject, an HPA or a ScaleAdapter scales.

use kube::{Resource, api::DynamicObject};
use serde::Deserialize;

use crate::{
    ObjectKey,
    crd::ScaleAdapter,
    scaled_object::{WorkloadRef, group_of},
};

/// Identifies a workload without its API version, since autoscalers may name it by different versions.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{kind} {}", key.name)]
pub struct WorkloadId {
    pub group: String,
    pub kind: String,
    pub key: ObjectKey,
}

impl WorkloadId {
    /// The workload is in the namespace of `autoscaler`.
    pub fn new(autoscaler: &ObjectKey, workload: &WorkloadRef) -> Self {
        let (api_version, kind) = workload.version_and_kind();
        Self {
            group: group_of(api_version).into(),
            kind: kind.into(),
            key: autoscaler.sibling(&workload.name),
        }
    }

    /// Returns the ScaleAdapter of this name, as the workload that a ScaledObject sees.
    pub fn adapter(key: &ObjectKey) -> Self {
        Self {
            group: ScaleAdapter::group(&()).into(),
            kind: ScaleAdapter::kind(&()).into(),
            key: key.clone(),
        }
    }

    /// Returns the object that a ScaleAdapter scales.
    pub fn behind_adapter(adapter: &DynamicObject) -> Self {
        let target = WorkloadRef::deserialize(&adapter.data["spec"]["targetRef"]).unwrap_or_default();
        Self::new(&ObjectKey::of(&adapter.metadata), &target)
    }
}
