//! A workload is an object of any kind that a ScaledObject, an HPA or a ScaleAdapter scales.

use std::{fmt, time::Duration};

use kube::{Resource, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    crd::ScaleAdapter,
    scaled_object::{DEFAULT_API_VERSION, DEFAULT_KIND, WorkloadRef, group_of},
};
use rouse_diagnosis::rules::workload::Diagnosis;
use serde::Deserialize;
use serde_json::Value;

/// Identifies a workload without its API version, since autoscalers may name it by different versions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) key: ObjectKey,
}

impl Target {
    /// A missing or empty `api_version` or `kind` gets KEDA's default.
    pub(super) fn new(api_version: Option<&str>, kind: Option<&str>, key: ObjectKey) -> Self {
        let group = group_of(or_default(api_version, DEFAULT_API_VERSION));
        Self { group: group.into(), kind: or_default(kind, DEFAULT_KIND).into(), key }
    }

    /// Returns the ScaleAdapter of this name, as the workload that a ScaledObject sees.
    pub(crate) fn adapter(key: &ObjectKey) -> Self {
        Self::new(Some(&ScaleAdapter::api_version(&())), Some(&ScaleAdapter::kind(&())), key.clone())
    }

    /// Returns the object that a ScaleAdapter scales.
    pub(crate) fn behind_adapter(adapter: &DynamicObject) -> Self {
        let target = WorkloadRef::deserialize(&adapter.data["spec"]["targetRef"]).unwrap_or_default();
        let key = ObjectKey::of(&adapter.metadata).sibling(&target.name);
        Self::new(target.api_version.as_deref(), target.kind.as_deref(), key)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key.name)
    }
}

fn or_default<'a>(text: Option<&'a str>, default: &'a str) -> &'a str {
    text.filter(|text| !text.is_empty()).unwrap_or(default)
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
        let WorkloadRef { api_version, kind, name } = spec.scale_target_ref;
        let min = spec.min_replica_count.unwrap_or(0);
        Self {
            target: Target::new(api_version.as_deref(), kind.as_deref(), scaled_object.sibling(&name)),
            api_version: or_default(api_version.as_deref(), DEFAULT_API_VERSION).into(),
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
