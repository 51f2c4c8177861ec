//! Chooses the trigger types that the API server sends to the webhook.

use std::collections::BTreeMap;

use rouse_api::{
    ObjectKey,
    registration::{Directory, OWN_SCALER},
};
use serde_json::json;

// The API server accepts an expression of 100,000 characters, and no tenant may use them up.
const MAX_NAMES_PER_TENANT: usize = 32;
const MAX_NAME_CHARS: usize = 60_000;

/// Returns the CEL expression that matches objects with a trigger of a registered type.
///
/// The webhook fails closed, or an apply during an outage would replace a working trigger with a type that
/// KEDA does not know. So the webhook must see nothing else: no built-in type, and no terminating object.
pub(crate) fn match_expression(directory: &Directory) -> String {
    format!(
        "!has(object.metadata.deletionTimestamp) && has(object.spec) && has(object.spec.triggers) && \
         object.spec.triggers.exists(t, has(t.type) && [string(t.type), request.namespace + '/' + string(t.type)].exists(n, n in {}))",
        json!(names(directory))
    )
}

pub(crate) fn has_room_for(directory: &Directory, key: &ObjectKey) -> bool {
    names(directory).contains(&listed_as(directory, key))
}

/// A tenant's registration is listed with its namespace, because it applies only there.
pub(crate) fn listed_as(directory: &Directory, key: &ObjectKey) -> String {
    if directory.belongs_to_tenant(key) { key.to_string() } else { key.name.to_string() }
}

/// If there is no room for all names, admins' registrations come first, and then the oldest.
fn names(directory: &Directory) -> Vec<String> {
    let mut entries = Vec::from_iter(directory.entries().filter(|it| !directory.is_reserved(&it.key.name)));
    entries.sort_by_key(|it| (directory.belongs_to_tenant(&it.key), &it.object.metadata.creation_timestamp));
    let mut names = vec![OWN_SCALER.to_owned()];
    let mut counts = BTreeMap::<_, usize>::new();
    let mut chars = 0;
    for entry in entries {
        let name = listed_as(directory, &entry.key);
        let count = counts.entry(&entry.key.namespace).or_default();
        *count += usize::from(directory.belongs_to_tenant(&entry.key));
        if *count <= MAX_NAMES_PER_TENANT && chars + name.len() < MAX_NAME_CHARS {
            chars += name.len() + r#""","#.len();
            names.push(name);
        }
    }
    names
}
