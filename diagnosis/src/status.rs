//! Reads the conditions that controllers have stored in an object's status.

use kube::api::DynamicObject;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct StoredCondition<'a> {
    pub kind: &'a str,
    pub status: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
}

pub(crate) fn conditions(object: &DynamicObject) -> impl Iterator<Item = StoredCondition<'_>> {
    items(&object.data["status"]["conditions"]).map(|condition| {
        let text = |field: &str| condition[field].as_str().unwrap_or_default();
        StoredCondition {
            kind: text("type"),
            status: text("status"),
            reason: text("reason"),
            message: text("message"),
        }
    })
}

/// Returns the condition of this type if its status is `False`.
pub fn false_condition<'a>(object: &'a DynamicObject, kind: &str) -> Option<StoredCondition<'a>> {
    conditions(object).find(|condition| condition.kind == kind && condition.status == "False")
}

/// Returns the first of a route's conditions that is false.
pub fn first_problem(route: &DynamicObject) -> Option<StoredCondition<'_>> {
    ["Attached", "Ready", "Scalable", "Wired"].into_iter().find_map(|kind| false_condition(route, kind))
}

/// Returns the items of a JSON list. Any other value has none.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
