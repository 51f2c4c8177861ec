//! Keeps the children that a labelled object's block stands for. The object itself is never written.

use std::{sync::Arc, time::Duration};

use crate::duck_typing::{Block, Listing, Workload};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DynamicObject, Patch},
};
use rouse_api::{ObjectKey, crd::ScalableKind, is_dns_name, scaled_object::group_of};
use rouse_platform::cluster::{events, status::Verdict};
use serde_json::{Value, json};

use super::{Event, Store, store::is_labelled};
use crate::{
    FIELD_MANAGER,
    cache::{self, Cache},
    children::{Family, Id, Kind, Writes},
    controller::{Failure, Key, Outcome, unless_outdated},
    patch_params, targets,
};

/// On every child. The annotation of this name is the parent's ScalableKind, which may not fit a label.
pub(crate) const PROJECTED: &str = "duck.keda.sh/projected-from";
/// On children that are left from an earlier block.
const ERROR: &str = "duck.keda.sh/error";
const MAX_ERROR_CHARS: usize = 1_024;
/// A refusal can end without any change that is watched, as when KEDA is installed.
const RETRY: Duration = Duration::from_secs(15);

pub(crate) fn parent_of(child: &DynamicObject) -> Option<Key> {
    let kind = child.annotations().get(PROJECTED)?;
    // A route that was copied from a child passes these marks on to its own ScaledObject.
    let group = kind.split_once('.').map_or("", |(_, group)| group);
    let mut owners = child.owner_references().iter();
    let owner =
        owners.find(|owner| owner.controller == Some(true) && group_of(&owner.api_version) == group)?;
    Some(Key::Projection(kind.as_str().into(), ObjectKey::of(&child.metadata).sibling(&owner.name)))
}

pub(crate) struct Plan {
    key: Key,
    task: Task,
}

enum Task {
    /// The kind seems to be unlisted. That is checked first, as a refused watch looks the same.
    Unlist(Arc<str>, Writes),
    Remove(Writes),
    Keep(Box<Keep>),
}

struct Keep {
    parent: ObjectReference,
    writes: Result<Writes, Verdict>,
    /// Each child's error annotation.
    errors: Vec<(Id, Value)>,
    /// What the stored children say of themselves, if that is known yet.
    health: Option<Verdict>,
    reported: Option<Verdict>,
}

impl Plan {
    /// Returns `None` while too little is known. Children of a deleted object are left to the garbage
    /// collector, which knows whether they were to be orphaned.
    pub(crate) fn new(cache: &Cache, kind: &Arc<str>, parent: &ObjectKey) -> Option<Self> {
        let key = Key::Projection(kind.clone(), parent.clone());
        let stored = cache.children.of(&key);
        let Some(listed) = cache.duck.kinds.get(kind) else {
            return Some(Self { task: Task::Unlist(kind.clone(), Writes::delete(stored)), key });
        };
        let listing = listed.listing.as_deref().ok()?;
        let object = listed.objects.get(parent).filter(|it| it.metadata.deletion_timestamp.is_none());
        if stored.is_empty()
            && !object.is_some_and(|it| is_labelled(it))
            && !cache.duck.reported.contains_key(&key)
        {
            return None;
        }
        let task = match object {
            _ if !listing.applies_in(&parent.namespace) => Task::Remove(Writes::delete(stored)),
            None => Task::Remove(Writes::delete([])),
            Some(object) if !is_labelled(object) || inherits_label(&cache.duck, object)? => {
                Task::Remove(Writes::delete(stored))
            }
            Some(object) => {
                let wanted = children(cache, kind, object, listing, stored);
                let errors =
                    stored.iter().map(|(id, it)| (id.clone(), it["metadata"]["annotations"][ERROR].clone()));
                let writes = wanted.map(|wanted| cache.writes_for(key.clone(), wanted));
                Task::Keep(Box::new(Keep {
                    parent: object.object_ref(&listing.resource),
                    writes: writes.map_err(|fault| Verdict::no("InvalidBlock", format!("{fault}."))),
                    errors: errors.collect(),
                    health: health(cache, stored),
                    reported: cache.duck.reported.get(&key).cloned(),
                }))
            }
        };
        Some(Self { key, task })
    }

    pub(crate) async fn carry_out(self, client: &Client) -> Result<Outcome, Failure> {
        let (reported, again_in) = match self.task {
            Task::Keep(keep) => keep.carry_out(client).await?,
            Task::Unlist(kind, writes) if !writes.is_empty() && is_listed(client, &kind).await? => {
                (None, None)
            }
            Task::Unlist(_, writes) | Task::Remove(writes) => {
                writes.carry_out(client).await.map(|()| (None, None))?
            }
        };
        Ok(Outcome {
            learned: Some(cache::Event::Duck(Event::Reported(self.key, reported))),
            again_in,
            failure: None,
        })
    }
}

impl Keep {
    /// Returns what the parent has now been told, and when to try a refused write again.
    async fn carry_out(mut self, client: &Client) -> Result<(Option<Verdict>, Option<Duration>), Failure> {
        let (fault, again_in) = match self.writes {
            Err(fault) => (Some(fault), None),
            Ok(writes) if writes.is_empty() => (None, None),
            Ok(writes) => match writes.carry_out_all_or_none(client).await {
                // Their events start the next round, with their new health.
                Ok(()) => {
                    self.health = None;
                    (None, None)
                }
                Err(error) => (Some(error.explain().ok_or(error)?), Some(RETRY)),
            },
        };
        let error =
            json!(fault.as_ref().map(|it| it.message.chars().take(MAX_ERROR_CHARS).collect::<String>()));
        for (id, _) in self.errors.iter().filter(|(_, stored)| *stored != error) {
            annotate(client, id, &error).await?;
        }
        let Some(verdict) = fault.or(self.health) else { return Ok((self.reported, again_in)) };
        if self.reported.as_ref() != Some(&verdict) {
            events::record(
                client,
                FIELD_MANAGER,
                self.parent,
                verdict.severity,
                verdict.reason,
                &verdict.message,
            )
            .await;
        }
        Ok((Some(verdict), again_in))
    }
}

/// Operators copy labels and annotations to what they create. `None` while the owner's kind is being read.
fn inherits_label(store: &Store, object: &DynamicObject) -> Option<bool> {
    let key = ObjectKey::of(&object.metadata);
    for owner in object.owner_references() {
        let Some((listed, _)) = store.listed(group_of(&owner.api_version), &owner.kind) else { continue };
        listed.synced.then_some(())?;
        if listed.objects.get(&key.sibling(&owner.name)).is_some_and(|owner| is_labelled(owner)) {
            return Some(true);
        }
    }
    Some(false)
}

fn children(
    cache: &Cache,
    kind: &str,
    parent: &DynamicObject,
    listing: &Listing,
    stored: &Family,
) -> Result<Family, String> {
    let key = ObjectKey::of(&parent.metadata);
    let Block { name, workload, route, adapter } =
        Block::of(parent, listing, &cache.scaler_for(&key.namespace))?;
    let (key, owner) = (key.sibling(&name), parent.controller_owner_ref(&listing.resource));
    let workload = match workload {
        Workload::ScaledJob(spec) => (Kind::ScaledJob, Some(spec)),
        Workload::ScaledObject(spec) => {
            // KEDA would fail on an adapter that has no count yet, and back off.
            let has_count = stored
                .get(&(Kind::ScaleAdapter, key.clone()))
                .is_some_and(|it| it["spec"]["replicas"].is_number());
            let is_due =
                adapter.is_none() || has_count || stored.contains_key(&(Kind::ScaledObject, key.clone()));
            (Kind::ScaledObject, is_due.then_some(spec))
        }
    };
    let metadata =
        json!({"labels": {PROJECTED: "block"}, "annotations": {PROJECTED: kind}, "ownerReferences": [owner]});
    let specs = [(Kind::ScaleAdapter, adapter), (Kind::InterceptorRoute, route), workload].into_iter();
    Ok(specs
        .filter_map(|(kind, spec)| Some(((kind, key.clone()), json!({"metadata": metadata, "spec": spec?}))))
        .collect())
}

/// The first problem that a child has.
fn health(cache: &Cache, children: &Family) -> Option<Verdict> {
    let mut scaler = None;
    for ((kind, key), child) in children {
        if *kind == Kind::ScaledObject {
            if targets::is_pending(cache, key) {
                return None;
            }
            if let Some(fault) = targets::fault(cache, key) {
                return Some(fault);
            }
        }
        let mut conditions = child["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.find(|condition| condition["type"] == "Ready")?;
        if ready["status"] == "False" {
            let cause = ready["message"].as_str().unwrap_or_default();
            return Some(Verdict::no(
                "ChildNotReady",
                format!("{kind:?} {} is not ready: {cause}", key.name),
            ));
        }
        scaler =
            matches!(kind, Kind::ScaledObject | Kind::ScaledJob).then(|| format!("{kind:?} {}", key.name));
    }
    Some(Verdict::yes("Projected", format!("{} scales it from its block.", scaler?)))
}

async fn is_listed(client: &Client, kind: &str) -> Result<bool, Failure> {
    // The name is from an annotation.
    if !is_dns_name(kind) {
        return Ok(false);
    }
    let found = Api::<ScalableKind>::all(client.clone()).get_metadata_opt(kind).await;
    Ok(found.map_err(|error| Failure::Api("look for the ScalableKind", error))?.is_some())
}

async fn annotate(client: &Client, (kind, key): &Id, error: &Value) -> Result<(), Failure> {
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, &kind.resource());
    let params = patch_params();
    let patch = Patch::Merge(json!({"metadata": {"annotations": {ERROR: error}}}));
    unless_outdated("annotate a child", api.patch_metadata(&key.name, &params, &patch).await).map(drop)
}
