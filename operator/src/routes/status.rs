//! Builds a route's status.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::api::DynamicObject;
use rouse_api::crd::ScaleTargetRef;
use serde_json::{Value, json};

use super::conditions::Verdict;

/// The CRDs refuse a longer message.
const MAX_MESSAGE_CHARS: usize = 32_768;

/// The status that `object` should have, or `None` if it has it. `target` is an HTTPScaledObject's.
pub(super) fn update(
    object: &DynamicObject,
    target: Option<&ScaleTargetRef>,
    ready: Verdict,
    scalable: Verdict,
) -> Option<Value> {
    let stored = &object.data["status"];
    let conditions = stored["conditions"].as_array().into_iter().flatten();
    // Old releases of the add-on left entries of another shape, which are dropped here.
    let before: Vec<Condition> = conditions.filter_map(well_formed).collect();
    let ours = [("Ready", ready), ("Scalable", scalable)].map(|(kind, verdict)| {
        let status = if verdict.holds { "True" } else { "False" };
        let unchanged = before.iter().find(|condition| condition.type_ == kind && condition.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: verdict.reason.into(),
            message: verdict.message.chars().take(MAX_MESSAGE_CHARS).collect(),
            observed_generation: object.metadata.generation,
            last_transition_time: unchanged
                .map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
        }
    });
    let mut conditions = Vec::from(ours);
    for other in before {
        if conditions.iter().all(|condition| condition.type_ != other.type_) {
            conditions.push(other);
        }
    }

    let mut status = json!({ "conditions": conditions });
    if let Some(target) = target {
        let workload =
            [&target.api_version, &target.kind, &target.name].map(|part| part.as_deref().unwrap_or_default());
        status["targetWorkload"] = workload.join("/").into();
        status["targetService"] = format!("{}:{}", target.service, target.port.unwrap_or(0)).into();
    }
    let differs = status.as_object()?.iter().any(|(field, value)| stored[field] != *value);
    differs.then_some(status)
}

/// Whether no status has been written for this spec yet. A route that was replaced has none at all.
pub(super) fn is_outdated(object: &DynamicObject) -> bool {
    stored_ready(object)
        .is_none_or(|ready| ready["observedGeneration"].as_i64() != object.metadata.generation)
}

/// Whether the stored `Ready` condition says this already.
pub(super) fn mentions(object: &DynamicObject, text: &str) -> bool {
    stored_ready(object)
        .and_then(|ready| ready["message"].as_str())
        .is_some_and(|message| message.contains(text))
}

fn stored_ready(object: &DynamicObject) -> Option<&Value> {
    object.data["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")
}

fn well_formed(condition: &Value) -> Option<Condition> {
    condition.get("lastTransitionTime")?;
    serde_json::from_value(condition.clone()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(conditions: Value, ready: bool) -> Option<Value> {
        let object = json!({"metadata": {"generation": 3}, "status": {"conditions": conditions}});
        let ready = Verdict { holds: ready, ..Verdict::yes("Reconciled", "") };
        let status =
            update(&serde_json::from_value(object).unwrap(), None, ready, Verdict::no("NoScaledObject", ""));
        status.map(|status| status["conditions"].clone())
    }

    fn condition(kind: &str) -> Value {
        json!({"type": kind, "status": "True", "reason": "Old", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"})
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status_and_a_settled_object_needs_no_write() {
        let kept = next(json!([condition("Ready")]), true).unwrap();
        assert_eq!(kept[0]["lastTransitionTime"], "2020-01-01T00:00:00Z");
        assert_eq!(kept[0]["observedGeneration"], 3);
        assert_eq!(next(kept.clone(), true), None);
        assert_ne!(next(kept, false).unwrap()[0]["lastTransitionTime"], "2020-01-01T00:00:00Z");
    }

    #[test]
    fn leftovers_go_and_other_controllers_conditions_stay() {
        let leftover = json!({"type": "Created", "status": "True", "timestamp": "2020-01-01T00:00:00Z"});
        let conditions = next(json!([leftover, leftover, condition("Audited")]), true).unwrap();
        let kinds: Vec<_> =
            conditions.as_array().unwrap().iter().map(|condition| &condition["type"]).collect();
        assert_eq!(kinds, ["Ready", "Scalable", "Audited"]);
    }
}
