//! The paths of the fields that messages point to. Each kind has its own name for the same setting.

use rouse_api::route::RouteKind::{self, HttpScaledObject, InterceptorRoute};

pub struct ScalingFields {
    pub min: &'static str,
    pub max: &'static str,
    pub cooldown: &'static str,
    pub workload: &'static str,
}

/// `generated_from` is `None` for a ScaledObject that a user has written.
pub fn scaling(generated_from: Option<RouteKind>) -> ScalingFields {
    match generated_from {
        None => ScalingFields {
            min: "spec.minReplicaCount",
            max: "spec.maxReplicaCount",
            cooldown: "spec.cooldownPeriod",
            workload: "spec.scaleTargetRef.name",
        },
        Some(HttpScaledObject) => ScalingFields {
            min: "spec.replicas.min",
            max: "spec.replicas.max",
            cooldown: "spec.scaledownPeriod",
            workload: "spec.scaleTargetRef.name",
        },
        Some(InterceptorRoute) => ScalingFields {
            min: "spec.workload.minReplicas",
            max: "spec.workload.maxReplicas",
            cooldown: "spec.workload.cooldownPeriod",
            workload: "spec.workload.name",
        },
    }
}

pub struct RoutingFields {
    pub rules: &'static str,
    pub service: &'static str,
    pub fallback: &'static str,
}

pub fn routing(kind: RouteKind) -> RoutingFields {
    match kind {
        HttpScaledObject => RoutingFields {
            rules: "spec.hosts",
            service: "spec.scaleTargetRef.service",
            fallback: "spec.coldStartTimeoutFailoverRef",
        },
        InterceptorRoute => RoutingFields {
            rules: "spec.rules",
            service: "spec.target.service",
            fallback: "spec.coldStart.fallback",
        },
    }
}
