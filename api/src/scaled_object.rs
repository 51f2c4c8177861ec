//! The part of KEDA's ScaledObject that Rouse reads and writes.

use std::collections::BTreeMap;

use kube::api::{ApiResource, GroupVersionKind};
use serde::{Deserialize, Serialize};

use crate::{crd::HTTPScaledObjectSpec, route::RouteKind};

const POLLING_INTERVAL_SECONDS: i32 = 15;

pub fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", "ScaledObject"))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaledObjectSpec {
    pub scale_target_ref: WorkloadRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polling_interval: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replica_count: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_replica_count: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cooldown_period: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_cooldown_period: Option<i32>,
    #[serde(default)]
    pub advanced: Advanced,
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRef {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advanced {
    #[serde(default)]
    pub restore_to_original_replica_count: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Trigger {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
}

impl Trigger {
    pub fn for_route(kind: RouteKind, name: &str, scaler_address: &str) -> Self {
        let metadata = [("scalerAddress", scaler_address), (kind.trigger_key(), name)];
        Self {
            kind: "external-push".into(),
            metadata: metadata.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        }
    }

    /// The route that this trigger scales on, if it is one of Rouse's.
    pub fn route(&self) -> Option<(RouteKind, &str)> {
        named_route(|key| self.metadata.get(key))
    }
}

/// The route that a trigger's metadata names. An InterceptorRoute wins if both keys are there.
pub fn named_route<'a>(metadata: impl Fn(&str) -> Option<&'a String>) -> Option<(RouteKind, &'a str)> {
    [RouteKind::InterceptorRoute, RouteKind::HttpScaledObject]
        .into_iter()
        .find_map(|kind| Some((kind, metadata(kind.trigger_key())?.as_str())))
}

impl ScaledObjectSpec {
    /// The ScaledObject that an HTTPScaledObject stands for.
    pub fn generate(name: &str, spec: &HTTPScaledObjectSpec, scaler_address: &str) -> Self {
        let target = &spec.scale_target_ref;
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        Self {
            scale_target_ref: WorkloadRef {
                api_version: given(&target.api_version),
                kind: given(&target.kind),
                name: target.name.clone().unwrap_or_default(),
            },
            polling_interval: Some(POLLING_INTERVAL_SECONDS),
            min_replica_count: spec.replicas.as_ref().and_then(|replicas| replicas.min),
            max_replica_count: spec.replicas.as_ref().and_then(|replicas| replicas.max),
            cooldown_period: spec.scaledown_period,
            initial_cooldown_period: spec.initial_cooldown_period,
            advanced: Advanced { restore_to_original_replica_count: true },
            triggers: vec![Trigger::for_route(RouteKind::HttpScaledObject, name, scaler_address)],
        }
    }
}
