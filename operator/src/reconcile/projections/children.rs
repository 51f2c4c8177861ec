//! Builds the children of a labelled object, and sums up their health.

use kube::{
    Resource,
    api::{DynamicObject, ObjectMeta},
};
use rouse_api::ObjectKey;
use rouse_platform::cluster::status::{self, Verdict};
use serde_json::json;

use crate::{
    model::{
        Child, Children, Kind, PROJECTED,
        duck::{Block, Listing},
        string_map, verdict_of,
    },
    store::Store,
};

/// An error is a fault in the block.
pub(super) fn wanted(
    store: &Store,
    scalable_kind: &str,
    listing: &Listing,
    parent: &DynamicObject,
    stored: &Children,
) -> Result<Children, String> {
    let parent_key = ObjectKey::of(&parent.metadata);
    let Block { name, mut specs } = Block::of(parent, listing, &store.scaler_for(&parent_key.namespace))?;
    let key = parent_key.sibling(&name);
    // A new ScaledObject waits for its adapter's count, without which KEDA would fail and back off.
    let adapter = stored.get(&(Kind::ScaleAdapter, key.clone()));
    let has_count = matches!(adapter, Some(Child::Projected(it)) if it.data["spec"]["replicas"].is_number());
    let is_new = !stored.contains_key(&(Kind::ScaledObject, key.clone()));
    if is_new && specs.contains_key(&Kind::ScaleAdapter) && !has_count {
        specs.remove(&Kind::ScaledObject);
    }
    let metadata = ObjectMeta {
        labels: Some(string_map(&[(PROJECTED, "block")])),
        annotations: Some(string_map(&[(PROJECTED, scalable_kind)])),
        owner_references: Some(Vec::from_iter(parent.controller_owner_ref(&listing.resource))),
        ..ObjectMeta::default()
    };
    let children = specs.into_iter().map(|(kind, spec)| {
        let child = DynamicObject { types: None, metadata: metadata.clone(), data: json!({ "spec": spec }) };
        ((kind, key.clone()), Child::Projected(child.into()))
    });
    Ok(children.collect())
}

/// Returns the first problem that a child has, or success, or `None` while a child's state is unknown.
pub(super) fn health(store: &Store, children: &Children) -> Option<Verdict> {
    for ((kind, key), child) in children {
        if *kind == Kind::ScaledObject {
            if store.awaits_examination(key) {
                return None;
            }
            if let Some(fault) = store.scaled_object_facts(key).and_then(|facts| facts.fault()) {
                return Some(verdict_of(&fault));
            }
        }
        let Child::Projected(child) = child else { continue };
        let ready = status::condition(child, "Ready")?;
        if ready["status"] == "False" {
            let cause = ready["message"].as_str().unwrap_or_default();
            let message = format!("{kind:?} {} is not ready: {cause}", key.name);
            return Some(Verdict::no("ChildNotReady", message));
        }
    }
    let (kind, key) =
        children.keys().rfind(|(kind, _)| matches!(kind, Kind::ScaledObject | Kind::ScaledJob))?;
    Some(Verdict::yes("Projected", format!("{kind:?} {} scales it from its block.", key.name)))
}
