//! Writes an object's status, and an Event for each condition that changes.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::events::{self, Severity};

/// The CRDs refuse a longer message.
const MAX_MESSAGE_CHARS: usize = 32_768;

/// These conditions come first in a status, in this order.
const CONDITION_ORDER: [&str; 5] = ["Attached", "Ready", "Scalable", "Wired", "Reachable"];

/// What a condition should say. A message about a problem names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub holds: bool,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: true, severity: Severity::Normal, reason, message: message.into() }
    }

    pub fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: false, severity: Severity::Warning, reason, message: message.into() }
    }

    /// Returns a false condition that is no cause for a warning.
    pub fn in_progress(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: false, ..Self::yes(reason, message) }
    }
}

pub struct Status {
    pub manager: &'static str,
    /// The status's fields other than its conditions. A null removes a field.
    pub fields: Value,
    /// Each condition's type and what it should say. `None` removes the condition.
    pub verdicts: Vec<(&'static str, Option<Verdict>)>,
}

impl Status {
    pub fn differs(&self, object: &DynamicObject) -> bool {
        self.update(object).is_some()
    }

    /// Writes the status if it differs, unless `object` has changed since it was read. Returns whether it wrote.
    pub async fn write(
        self,
        client: &Client,
        resource: &ApiResource,
        object: &DynamicObject,
    ) -> kube::Result<bool> {
        let Some(status) = self.update(object) else { return Ok(false) };
        let api = super::api(client, resource, &object.namespace().unwrap_or_default());
        let params = PatchParams { field_manager: Some(self.manager.into()), ..PatchParams::default() };
        let patch =
            json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "status": status});
        match api.patch_status(&object.name_any(), &params, &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return Ok(false),
            written => written?,
        };
        for Verdict { severity, reason, message, .. } in self.worth_an_event(object) {
            events::record(client, self.manager, object.object_ref(resource), *severity, reason, message)
                .await;
        }
        Ok(true)
    }

    /// Returns the status that `object` should have, or `None` if it has that status already.
    fn update(&self, object: &DynamicObject) -> Option<Value> {
        let stored = &object.data["status"];
        // Old releases of the add-on left entries of another shape, which are dropped here.
        let before: Vec<Condition> =
            stored["conditions"].as_array().into_iter().flatten().filter_map(well_formed).collect();
        let ours = self.verdicts.iter().filter_map(|(kind, verdict)| {
            let verdict = verdict.as_ref()?;
            let status = if verdict.holds { "True" } else { "False" };
            let unchanged =
                before.iter().find(|condition| condition.type_ == *kind && condition.status == status);
            Some(Condition {
                type_: (*kind).into(),
                status: status.into(),
                reason: verdict.reason.into(),
                message: verdict.message.chars().take(MAX_MESSAGE_CHARS).collect(),
                observed_generation: object.metadata.generation,
                last_transition_time: unchanged
                    .map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
            })
        });
        let mut conditions: Vec<_> = ours.collect();
        for other in before {
            let is_ours = self.verdicts.iter().any(|(kind, _)| other.type_ == *kind);
            if !is_ours && conditions.iter().all(|condition| condition.type_ != other.type_) {
                conditions.push(other);
            }
        }
        // Two writers must agree on the order, or each would see a change to make.
        conditions.sort_by_key(|condition| {
            CONDITION_ORDER.iter().position(|kind| *kind == condition.type_).unwrap_or(CONDITION_ORDER.len())
        });
        let mut status = self.fields.clone();
        status["conditions"] = json!(conditions);
        let differs = status.as_object()?.iter().any(|(field, value)| stored[field] != *value);
        differs.then_some(status)
    }

    /// Returns the verdicts that deserve an Event: a new reason, or a warning that an edit has changed but not solved.
    /// A condition that is true from the start deserves none.
    fn worth_an_event(&self, object: &DynamicObject) -> Vec<&Verdict> {
        let is_new = |kind: &str, verdict: &Verdict| match condition(object, kind) {
            None => !verdict.holds,
            Some(old) if old["reason"] != verdict.reason => true,
            Some(old) if old["message"] == verdict.message => false,
            Some(_) => verdict.severity == Severity::Warning && is_outdated(object),
        };
        let verdicts = self.verdicts.iter().filter_map(|(kind, verdict)| Some((kind, verdict.as_ref()?)));
        let mut new = Vec::from_iter(verdicts.filter(|(kind, new)| is_new(kind, new)).map(|(_, new)| new));
        new.dedup_by_key(|verdict| verdict.reason);
        new
    }
}

/// Returns whether no status has been written for this spec yet. A route that was replaced has no status at all.
pub fn is_outdated(object: &DynamicObject) -> bool {
    condition(object, "Ready")
        .is_none_or(|ready| ready["observedGeneration"].as_i64() != object.metadata.generation)
}

/// Returns whether the message of the stored `Ready` condition contains `text`.
pub fn mentions(object: &DynamicObject, text: &str) -> bool {
    condition(object, "Ready")
        .and_then(|ready| ready["message"].as_str())
        .is_some_and(|message| message.contains(text))
}

pub fn condition<'a>(object: &'a DynamicObject, kind: &str) -> Option<&'a Value> {
    object.data["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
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
        let verdicts = vec![
            ("Ready", Some(ready)),
            ("Scalable", Some(Verdict::no("NoScaledObject", ""))),
            ("Wired", None),
        ];
        let status = Status { manager: "", fields: json!({}), verdicts }
            .update(&serde_json::from_value(object).unwrap());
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
        let conditions =
            next(json!([leftover, leftover, condition("Wired"), condition("Audited")]), true).unwrap();
        let kinds: Vec<_> =
            conditions.as_array().unwrap().iter().map(|condition| &condition["type"]).collect();
        assert_eq!(kinds, ["Ready", "Scalable", "Audited"]);
    }
}
