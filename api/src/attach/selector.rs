//! The key in an attached Service's selector.
//!
//! A selector is one atomic field, so whoever patches it takes it from the user's tools, which then report a conflict.
//! A change that a webhook makes belongs to nobody. So the operator sets an annotation, and the webhook follows that.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{ATTACHED, is_diverted};

/// Returns whether the operator has asked for the key.
pub fn is_marked(service: &Service) -> bool {
    service.annotations().contains_key(ATTACHED)
}

/// Returns the selector as its user wrote it.
pub fn own_selector(service: &Service) -> BTreeMap<String, String> {
    let selector = service.spec.as_ref().and_then(|spec| spec.selector.clone());
    let mut selector = selector.unwrap_or_default();
    selector.remove(ATTACHED);
    selector
}

/// Returns the JSON patch that the webhook makes to a Service that is being written.
pub fn admission_patch(service: &Service, is_new: bool) -> Vec<Value> {
    let token = ATTACHED.replace('/', "~1");
    let key = format!("/spec/selector/{token}");
    let mut patch = Vec::new();
    // A new Service that has the annotation is a copy of an attached one, and no interceptor listens for it.
    if is_new && is_marked(service) {
        patch.push(json!({"op": "remove", "path": format!("/metadata/annotations/{token}")}));
    }
    let wants_key = !is_new && is_marked(service) && !own_selector(service).is_empty();
    match (wants_key, is_diverted(service)) {
        (true, false) => patch.push(json!({"op": "add", "path": key, "value": "true"})),
        (false, true) => patch.push(json!({"op": "remove", "path": key})),
        _ => {}
    }
    patch
}
