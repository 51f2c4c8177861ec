//! Keeps the children that a labelled object's scaling block stands for. They are called its projection.
//!
//! The labelled object itself is never written. Its owner learns of faults from Events.

mod children;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Api, Client, Resource, ResourceExt, api::DynamicObject};
use rouse_api::{ObjectKey, crd::ScalableKind, is_dns_name, scaled_object::group_of};
use rouse_platform::cluster::status::Verdict;
use serde_json::json;

use crate::{
    model::{Change, Children, Event, Key, Kind, annotation, duck::is_labelled},
    store::{Store, in_namespace},
    write::{self, ChildWrites, Failure, Outcome, unless_outdated},
};

/// While a block is faulty, the children of an earlier block have the fault in this annotation.
const ERROR: &str = "duck.keda.sh/error";
const MAX_ERROR_CHARS: usize = 1_024;
/// A refused write is retried after this long, since no watch reports a fix such as installing KEDA.
const RETRY: Duration = Duration::from_secs(15);

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    let is_ours = |parent: &&Key| matches!(parent, Key::LabelledObject(..));
    let with_children = || store.children.parents().filter(is_ours).cloned();
    match change {
        // An object that is no longer listed is known only by its children, or by what was reported on it.
        Change::AllowedKinds | Change::Resync => {
            let mut keys = Vec::from_iter(with_children().chain(store.duck.reported.keys().cloned()));
            for (kind, listed) in &store.duck.kinds {
                let labelled = listed.objects.iter().filter(|(_, object)| is_labelled(object));
                keys.extend(labelled.map(|(key, _)| Key::LabelledObject(kind.clone(), key.clone())));
            }
            keys
        }
        Change::ListedObject { kind, object } => vec![Key::LabelledObject(kind.clone(), object.key.clone())],
        // An owned object's label counts only while its owner has none.
        Change::Relabelled { namespaces, .. } => {
            let mut keys = Vec::new();
            for (kind, listed) in &store.duck.kinds {
                let nearby = namespaces.iter().flat_map(|namespace| in_namespace(&listed.objects, namespace));
                let owned = nearby.filter(|(_, it)| is_labelled(it) && !it.owner_references().is_empty());
                keys.extend(owned.map(|(key, _)| Key::LabelledObject(kind.clone(), key.clone())));
            }
            keys
        }
        Change::Child { parents, .. } => parents.iter().filter(is_ours).cloned().collect(),
        Change::Workload(workload) | Change::Hpa(workload) | Change::Adapter(workload) => {
            let ids = store.scaled_objects_reaching(workload).map(|key| (Kind::ScaledObject, key.clone()));
            ids.filter_map(|id| store.children.parent_of(&id).cloned()).collect()
        }
        Change::HandOver(tenants) => with_children()
            .filter(|it| matches!(it, Key::LabelledObject(_, key) if tenants.contains(&key.namespace)))
            .collect(),
        _ => Vec::new(),
    }
}

pub(crate) struct Plan {
    key: Key,
    step: Step,
}

enum Step {
    /// Deletes the children if the ScalableKind is really gone, and not only hidden by a refused watch.
    RemoveIfUnlisted { scalable_kind: Arc<str>, writes: ChildWrites },
    /// Deletes the children of an object that no longer asks for them.
    Remove(ChildWrites),
    /// Writes the children, and reports their health.
    Update(Box<Update>),
}

struct Update {
    parent: ObjectReference,
    writes: Result<ChildWrites, Verdict>,
    stored: Children,
    health: Option<Verdict>,
    last_reported: Option<Verdict>,
}

/// Returns `None` if there is nothing to do, or while too little is known.
pub(crate) fn plan(store: &Store, kind: &Arc<str>, parent: &ObjectKey) -> Option<Plan> {
    let key = Key::LabelledObject(kind.clone(), parent.clone());
    let stored = store.children.of(&key);
    let Some(listed) = store.duck.kinds.get(kind) else {
        let writes = ChildWrites::delete(stored);
        return Some(Plan { key, step: Step::RemoveIfUnlisted { scalable_kind: kind.clone(), writes } });
    };
    let listing = listed.listing.as_deref().ok()?;
    let object = listed.objects.get(parent).filter(|it| it.metadata.deletion_timestamp.is_none());
    let last_reported = store.duck.reported.get(&key).cloned();
    if stored.is_empty() && last_reported.is_none() && !object.is_some_and(|it| is_labelled(it)) {
        return None;
    }
    let step = match object {
        _ if !listing.applies_in(&parent.namespace) => Step::Remove(ChildWrites::delete(stored)),
        // A deleted object's children are left to the garbage collector, which knows whether to orphan them.
        None => Step::Remove(ChildWrites::default()),
        Some(object) if !is_labelled(object) || inherits_label(store, object)? => {
            Step::Remove(ChildWrites::delete(stored))
        }
        Some(object) => {
            let writes = match children::wanted(store, kind, listing, object, stored) {
                Ok(wanted) => Ok(ChildWrites::new(&key, &store.installation.namespace, &wanted, stored)),
                Err(fault) => Err(Verdict::no("InvalidBlock", format!("{fault}."))),
            };
            Step::Update(Box::new(Update {
                parent: object.object_ref(&listing.resource),
                writes,
                stored: stored.clone(),
                health: children::health(store, stored),
                last_reported,
            }))
        }
    };
    Some(Plan { key, step })
}

/// Returns whether an owner has the label too, since operators copy labels to the objects that they create.
/// Returns `None` while an owner's kind is still being listed.
fn inherits_label(store: &Store, object: &DynamicObject) -> Option<bool> {
    let key = ObjectKey::of(&object.metadata);
    for owner in object.owner_references() {
        let group = group_of(&owner.api_version);
        let Some((listed, _)) = store.duck.listed(group, &owner.kind) else { continue };
        if !listed.is_synced {
            return None;
        }
        if listed.objects.get(&key.sibling(&owner.name)).is_some_and(|owner| is_labelled(owner)) {
            return Some(true);
        }
    }
    Some(false)
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        match self.step {
            Step::Update(update) => return update.apply(client, self.key).await,
            Step::RemoveIfUnlisted { scalable_kind, writes } => {
                if !writes.is_empty() && !exists(client, &scalable_kind).await? {
                    writes.apply(client).await?;
                }
            }
            Step::Remove(writes) => writes.apply(client).await?,
        }
        Ok(Outcome::learning(Event::Reported(self.key, None)))
    }
}

impl Update {
    async fn apply(mut self, client: &Client, key: Key) -> Result<Outcome, Failure> {
        let mut outcome = Outcome::default();
        let mut fault = None;
        match self.writes {
            Err(invalid) => fault = Some(invalid),
            Ok(writes) if writes.is_empty() => {}
            Ok(writes) => match writes.apply_all_or_none(client).await {
                // The written children cause watch events, and their new health is reported then.
                Ok(()) => self.health = None,
                Err(error) => {
                    fault = Some(error.explain().ok_or(error)?);
                    outcome.requeue_after = Some(RETRY);
                }
            },
        }
        let error = fault.as_ref().map(|it| String::from_iter(it.message.chars().take(MAX_ERROR_CHARS)));
        let outdated =
            self.stored.iter().filter(|(_, it)| annotation(it.metadata(), ERROR) != error.as_deref());
        for ((kind, child), _) in outdated {
            let patch = json!({"metadata": {"annotations": {ERROR: error}}});
            unless_outdated("annotate a child", write::merge(client, &kind.resource(), child, patch).await)?;
        }
        if let Some(verdict) = fault.or(self.health).filter(|it| Some(it) != self.last_reported.as_ref()) {
            write::record_event(client, self.parent, &verdict).await;
            outcome.learned = Some(Event::Reported(key, Some(verdict)));
        }
        Ok(outcome)
    }
}

async fn exists(client: &Client, scalable_kind: &str) -> Result<bool, Failure> {
    // The name comes from an annotation that a tenant can write, and is about to become part of a path.
    if !is_dns_name(scalable_kind) {
        return Ok(false);
    }
    let found = Api::<ScalableKind>::all(client.clone()).get_metadata_opt(scalable_kind).await;
    Ok(found.map_err(|error| Failure::Api("look for the ScalableKind", error))?.is_some())
}

#[cfg(test)]
mod tests;
