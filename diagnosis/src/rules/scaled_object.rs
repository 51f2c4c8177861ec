//! Rules about the ScaledObject that should wake a route's workload.

use std::fmt::Display;

use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    duration,
    route::{FieldFinding, Route, RouteKind},
    scaled_object::{ScaledObjectSpec, paused_by},
};

use crate::{Finding, fields, status::false_condition};

/// The chain says this in place of the message of [`missing`], so that the line stands on its own.
pub(crate) const MISSING: &str = "no ScaledObject scales on this route, so nothing will wake its workload";

/// Returns the finding for a route that no ScaledObject's trigger names.
pub(crate) fn missing(route: &Route) -> Finding {
    let first_step = match route.kind {
        RouteKind::HttpScaledObject => "Create",
        RouteKind::InterceptorRoute => "Set spec.workload, or create",
    };
    let metadata = format!("{}: {}", route.kind.trigger_key(), route.key.name);
    let fix = format!("{first_step} a ScaledObject with an external-push trigger that has {metadata}.");
    Finding::new("NoScaledObject", "Nothing will wake the workload", fix)
}

pub fn paused(scaled_object: &DynamicObject) -> Option<Finding> {
    let annotation = paused_by(&scaled_object.metadata)?;
    let message = format!("ScaledObject {} is paused", scaled_object.name_any());
    Some(Finding::new("Paused", message, format!("Remove the annotation {annotation}.")))
}

/// Returns what KEDA has written in the ScaledObject's status about why it cannot scale.
pub fn reported_by_keda(scaled_object: &DynamicObject) -> Option<Finding> {
    if let Some(message) = not_ready(scaled_object) {
        return Some(Finding::verbatim("ScaledObjectNotReady", message));
    }
    let hpa = false_condition(scaled_object, "HPAActive").filter(|hpa| hpa.reason == "InvalidSelector")?;
    let advice = "The workload wakes but cannot grow. Give its /scale a selector.";
    Some(Finding::verbatim("SelectorMissing", format!("{advice} {}", quote_keda(scaled_object, hpa.message))))
}

pub(crate) fn not_ready(scaled_object: &DynamicObject) -> Option<String> {
    false_condition(scaled_object, "Ready").map(|ready| quote_keda(scaled_object, ready.message))
}

fn quote_keda(scaled_object: &DynamicObject, message: &str) -> String {
    let message = if message.is_empty() { "not ready" } else { message };
    format!("KEDA says of ScaledObject {}: {message}", scaled_object.name_any())
}

/// The kind of a second autoscaler on a ScaledObject's workload.
#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
pub enum Autoscaler {
    ScaledObject,
    /// An HPA that KEDA does not own.
    #[display("HorizontalPodAutoscaler")]
    Hpa,
    ScaleAdapter,
}

/// Returns the finding for the ScaledObject `own`, whose workload is scaled by `other` too.
pub fn conflict(own: &str, kind: Autoscaler, other: &str, workload: impl Display) -> Finding {
    let message =
        format!("{kind} {other} and ScaledObject {own} both scale {workload}, and undo each other's work");
    Finding::new("AutoscalerConflict", message, "Keep only one.")
}

/// Returns the values that KEDA or the scaler would refuse, each under the field that the user wrote.
pub fn invalid_values(generated_from: Option<RouteKind>, spec: &ScaledObjectSpec) -> Vec<FieldFinding> {
    let fields = fields::scaling(generated_from);
    let mut findings = Vec::new();
    for (field, value, least) in [
        (fields.min, spec.min_replica_count, 0),
        (fields.max, spec.max_replica_count, spec.min_replica_count.unwrap_or(0).max(1)),
        (fields.cooldown, spec.cooldown_period, 0),
    ] {
        if let Some(value) = value.filter(|value| *value < least) {
            findings.push(FieldFinding::new(field, format!("must be at least {least}, not {value}")));
        }
    }
    for (index, trigger) in spec.triggers.iter().enumerate() {
        if trigger.route().is_some()
            && let Some(Err(error)) = trigger.metadata.get("linger").map(|text| duration::parse(text))
        {
            findings.push(FieldFinding::new(format!("spec.triggers[{index}].metadata.linger"), error));
        }
    }
    findings
}
