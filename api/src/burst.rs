//! Reads from a ScaledObject whether, and how far, the scaler may raise its workload without waiting for KEDA.

use std::time::Duration;

use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use crate::scaled_object::{DEFAULT_MAX_REPLICAS, paused_by, scaled_workload};

const DEFAULT_POLLING_SECONDS: u64 = 30;

/// The workload that a burst may raise, and the most replicas that the burst may give it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BurstLimits {
    pub resource: ApiResource,
    pub name: String,
    pub max_replicas: i32,
}

/// Why a ScaledObject allows no burst: the HPA would undo the raise, or the owner has said how to scale up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it is paused")]
    Paused,
    #[error("it has a scale-up policy of its own")]
    ScaleUpPolicy,
    #[error("it has scalingModifiers")]
    Formula,
    #[error("its trigger has useCachedMetrics, or a metricType other than AverageValue")]
    Trigger,
    #[error("KEDA has not taken it up")]
    NotInUse,
}

/// What KEDA does to a workload at zero when one of its triggers turns active.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub resource: ApiResource,
    pub name: String,
    pub replicas: i32,
    /// How long KEDA may take to learn of demand: the polling interval, or zero with a push trigger.
    pub delay: Duration,
}

impl Start {
    /// Returns `None` where KEDA might leave the workload at zero on purpose.
    pub fn of(scaled_object: &DynamicObject) -> Option<Self> {
        let spec = &scaled_object.data["spec"];
        let is_held_back = paused_by(&scaled_object.metadata).is_some()
            || is_set(&spec["advanced"]["scalingModifiers"])
            || scaled_object.metadata.deletion_timestamp.is_some()
            || spec["maxReplicaCount"] == 0;
        let (resource, name) = scaled_workload(scaled_object).filter(|_| !is_held_back)?;
        let replicas =
            spec["minReplicaCount"].as_i64().and_then(|min| min.try_into().ok()).unwrap_or(0).max(1);
        let is_pushed = triggers(spec).any(|trigger| trigger["type"] == "external-push");
        let delay = if is_pushed { Duration::ZERO } else { polling_interval(scaled_object) };
        Some(Self { resource, name, replicas, delay })
    }
}

pub fn polling_interval(scaled_object: &DynamicObject) -> Duration {
    // KEDA's field has 32 bits, which also keeps sums of this duration from overflowing.
    let seconds = scaled_object.data["spec"]["pollingInterval"].as_u64().unwrap_or(DEFAULT_POLLING_SECONDS);
    Duration::from_secs(seconds.min(u32::MAX.into()))
}

fn triggers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["triggers"].as_array().into_iter().flatten()
}

/// KEDA writes unset blocks back as empty objects.
fn is_set(block: &Value) -> bool {
    block.as_object().is_some_and(|fields| !fields.is_empty())
}

impl BurstLimits {
    pub fn of(scaled_object: &DynamicObject) -> Result<Self, Obstacle> {
        let spec = &scaled_object.data["spec"];
        let status = &scaled_object.data["status"];
        let distorts_metric = |trigger: &Value| {
            trigger["metadata"]["interceptorRoute"].is_string()
                && (trigger["useCachedMetrics"] == true
                    || trigger["metricType"].as_str().is_some_and(|kind| kind != "AverageValue"))
        };
        if paused_by(&scaled_object.metadata).is_some() {
            Err(Obstacle::Paused)
        } else if is_set(&spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]["scaleUp"]) {
            Err(Obstacle::ScaleUpPolicy)
        } else if is_set(&spec["advanced"]["scalingModifiers"]) {
            Err(Obstacle::Formula)
        } else if triggers(spec).any(distorts_metric) {
            Err(Obstacle::Trigger)
        } else if scaled_object.metadata.deletion_timestamp.is_some() || !status["hpaName"].is_string() {
            Err(Obstacle::NotInUse)
        } else {
            let (resource, name) = scaled_workload(scaled_object).ok_or(Obstacle::NotInUse)?;
            let max_replicas = spec["maxReplicaCount"].as_i64().and_then(|max| max.try_into().ok());
            Ok(Self { resource, name, max_replicas: max_replicas.unwrap_or(DEFAULT_MAX_REPLICAS) })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn burst_limits(annotations: Value, mut spec: Value) -> Result<i32, Obstacle> {
        spec["scaleTargetRef"] = json!({"name": "web"});
        let target =
            json!({"group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments"});
        let object = json!({"metadata": {"annotations": annotations}, "spec": spec, "status": {"hpaName": "a", "scaleTargetGVKR": target}});
        BurstLimits::of(&serde_json::from_value(object).unwrap())
            .map(|burst_limits| burst_limits.max_replicas)
    }

    #[test]
    fn every_way_to_pause_growth_stops_bursts() {
        let annotated = |name: &str, value| {
            burst_limits(json!({format!("autoscaling.keda.sh/{name}"): value}), json!({}))
        };
        for (name, value) in
            [("paused", "true"), ("paused", "please"), ("paused-replicas", "0"), ("paused-scale-out", "1")]
        {
            assert_eq!(annotated(name, value), Err(Obstacle::Paused), "{name}: {value}");
        }
        assert_eq!([annotated("paused", "false"), annotated("paused-scale-in", "true")], [Ok(100); 2]);
    }

    #[test]
    fn a_spec_that_shapes_growth_itself_stops_bursts() {
        let behavior = |direction: &str| json!({"advanced": {"horizontalPodAutoscalerConfig": {"behavior": {direction: {"selectPolicy": "Min"}}}}});
        let trigger = |field: &str, value: Value| json!({"triggers": [{"metadata": {"interceptorRoute": "web"}, field: value}]});
        for (spec, expected) in [
            (behavior("scaleUp"), Err(Obstacle::ScaleUpPolicy)),
            (behavior("scaleDown"), Ok(100)),
            (json!({"advanced": {"scalingModifiers": {"formula": "a"}}}), Err(Obstacle::Formula)),
            (json!({"advanced": {"scalingModifiers": {}}, "maxReplicaCount": 4}), Ok(4)),
            (trigger("metricType", json!("Value")), Err(Obstacle::Trigger)),
            (trigger("useCachedMetrics", json!(true)), Err(Obstacle::Trigger)),
        ] {
            assert_eq!(burst_limits(json!({}), spec.clone()), expected, "{spec}");
        }
    }
}
