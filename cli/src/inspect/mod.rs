//! `check` and `explain`. Both follow a route through the objects that it depends on.

mod chain;
pub(crate) mod check;
pub(crate) mod explain;
mod matching;
mod objects;
mod owners;
mod rules;
mod sleep;

use kube::api::DynamicObject;

/// The reason and the message of a condition that is false.
pub(crate) fn false_condition<'a>(object: &'a DynamicObject, name: &str) -> Option<(&'a str, &'a str)> {
    let mut conditions = object.data["status"]["conditions"].as_array()?.iter();
    let found = conditions.find(|condition| condition["type"] == name && condition["status"] == "False")?;
    Some((found["reason"].as_str().unwrap_or(""), found["message"].as_str().unwrap_or("")))
}

/// The first of a route's conditions that is false.
pub(crate) fn problem_of(route: &DynamicObject) -> Option<(&str, &str)> {
    ["Ready", "Scalable", "Wired"].into_iter().find_map(|name| false_condition(route, name))
}

#[cfg(test)]
mod tests;
