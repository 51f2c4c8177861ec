//! What a ScaledObject allows a burst to do.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

use crate::scaled_object::{DEFAULT_MAX_REPLICAS, paused_by};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leeway {
    pub resource: ApiResource,
    pub name: String,
    pub max_replicas: i32,
}

/// Each is a case in which the HPA would undo a raise, or its owner has said how to grow.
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

impl Leeway {
    pub fn of(scaled_object: &DynamicObject) -> Result<Self, Obstacle> {
        let (spec, status) = (&scaled_object.data["spec"], &scaled_object.data["status"]);
        // KEDA writes these back as empty objects.
        let is_set = |block: &Value| block.as_object().is_some_and(|fields| !fields.is_empty());
        let distorts = |trigger: &Value| {
            trigger["metadata"]["interceptorRoute"].is_string()
                && (trigger["useCachedMetrics"] == true
                    || trigger["metricType"].as_str().is_some_and(|kind| kind != "AverageValue"))
        };
        let obstacles = [
            (paused_by(&scaled_object.metadata).is_some(), Obstacle::Paused),
            (
                is_set(&spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]["scaleUp"]),
                Obstacle::ScaleUpPolicy,
            ),
            (is_set(&spec["advanced"]["scalingModifiers"]), Obstacle::Formula),
            (spec["triggers"].as_array().into_iter().flatten().any(distorts), Obstacle::Trigger),
            (
                scaled_object.metadata.deletion_timestamp.is_some() || !status["hpaName"].is_string(),
                Obstacle::NotInUse,
            ),
        ];
        if let Some(&(_, obstacle)) = obstacles.iter().find(|(applies, _)| *applies) {
            return Err(obstacle);
        }
        let text = |value: &Value| value.as_str().map(String::from).ok_or(Obstacle::NotInUse);
        let found = &status["scaleTargetGVKR"];
        let kind =
            GroupVersionKind::gvk(&text(&found["group"])?, &text(&found["version"])?, &text(&found["kind"])?);
        Ok(Self {
            resource: ApiResource::from_gvk_with_plural(&kind, &text(&found["resource"])?),
            name: text(&spec["scaleTargetRef"]["name"])?,
            max_replicas: spec["maxReplicaCount"]
                .as_i64()
                .and_then(|max| max.try_into().ok())
                .unwrap_or(DEFAULT_MAX_REPLICAS),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn leeway(annotations: Value, mut spec: Value) -> Result<i32, Obstacle> {
        spec["scaleTargetRef"] = json!({"name": "web"});
        let target =
            json!({"group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments"});
        let object = json!({"metadata": {"annotations": annotations}, "spec": spec, "status": {"hpaName": "a", "scaleTargetGVKR": target}});
        Leeway::of(&serde_json::from_value(object).unwrap()).map(|leeway| leeway.max_replicas)
    }

    #[test]
    fn every_way_to_pause_growth_stops_bursts() {
        let annotated =
            |name: &str, value| leeway(json!({format!("autoscaling.keda.sh/{name}"): value}), json!({}));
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
            assert_eq!(leeway(json!({}), spec.clone()), expected, "{spec}");
        }
    }
}
