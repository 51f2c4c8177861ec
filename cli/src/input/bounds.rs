//! A ScaledObject's limits, under the names that its source has for them. `None` is one written by hand.

use rouse_api::{
    route::{Finding, RouteKind},
    scaled_object::ScaledObjectSpec,
};

/// The minimum, the maximum, the cooldown and the workload.
pub(crate) fn fields(source: Option<RouteKind>) -> [&'static str; 4] {
    match source {
        None => [
            "spec.minReplicaCount",
            "spec.maxReplicaCount",
            "spec.cooldownPeriod",
            "spec.scaleTargetRef.name",
        ],
        Some(RouteKind::HttpScaledObject) => {
            ["spec.replicas.min", "spec.replicas.max", "spec.scaledownPeriod", "spec.scaleTargetRef.name"]
        }
        Some(RouteKind::InterceptorRoute) => [
            "spec.workload.minReplicas",
            "spec.workload.maxReplicas",
            "spec.workload.cooldownPeriod",
            "spec.workload.name",
        ],
    }
}

/// What KEDA or the scaler would refuse.
pub(crate) fn faults(source: Option<RouteKind>, spec: &ScaledObjectSpec) -> Vec<Finding> {
    let values = [spec.min_replica_count, spec.max_replica_count, spec.cooldown_period];
    let least = [0, spec.min_replica_count.unwrap_or(0).max(1), 0];
    let low = fields(source).into_iter().zip(values).zip(least).filter_map(|((field, value), least)| {
        value
            .filter(|value| *value < least)
            .map(|value| Finding::new(field, format!("must be at least {least}, not {value}")))
    });
    let lingers =
        spec.triggers.iter().enumerate().filter(|(_, trigger)| trigger.route().is_some()).filter_map(
            |(index, trigger)| {
                let error = rouse_api::duration::parse(trigger.metadata.get("linger")?).err()?;
                Some(Finding::new(format!("spec.triggers[{index}].metadata.linger"), error))
            },
        );
    low.chain(lingers).collect()
}
