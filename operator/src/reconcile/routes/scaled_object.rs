//! Creates, updates, releases and deletes the ScaledObject that a route asks for.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use rouse_api::{
    ObjectKey,
    route::{AWAKE_UNTIL, RouteKind, SLEEP_AT},
    scaled_object::{self, ORPHAN, SKIP, ScaledObjectSpec, is_annotated},
    workload::WorkloadId,
};
use rouse_diagnosis::Finding;
use rouse_platform::cluster::status::Verdict;
use serde_json::{Value, json};

use super::attached::Attached;
use crate::{
    model::{Authorship, FIELD_MANAGER, LAST_APPLIED, RouteId, StoredScaledObject},
    store::Store,
    write,
};

/// A route may leave these fields of the ScaledObject's spec unset. They are given as JSON pointers.
const OPTIONAL_FIELDS: [&str; 7] = [
    "/pollingInterval",
    "/minReplicaCount",
    "/maxReplicaCount",
    "/cooldownPeriod",
    "/initialCooldownPeriod",
    "/scaleTargetRef/apiVersion",
    "/scaleTargetRef/kind",
];

pub(super) enum Write {
    Apply(Box<DynamicObject>),
    /// Sends this merge patch, which changes only the metadata.
    Patch(Value),
    /// Deletes the object. With a number, KEDA leaves so many replicas, and not those that it first found.
    Delete(Preconditions, Option<i32>),
    /// Has KEDA leave one replica, and not none, when the object is deleted.
    RestoreToOne,
}

/// Plans the write to a valid route's ScaledObject. An error says why the route cannot have one.
///
/// Two routes of one name have one ScaledObject between them. The InterceptorRoute has the first
/// claim, and the object passes from one to the other in place, so that the workload does not dip.
pub(super) fn plan(
    store: &Store,
    id: &RouteId,
    route: &DynamicObject,
    attached: &Attached<'_>,
) -> Result<Option<Write>, Finding> {
    let (kind, key) = id;
    if matches!(attached, Attached::Pending) {
        return Ok(None);
    }
    let scaler = store.scaler_for(&key.namespace);
    let wanted_by = |kind, route: &DynamicObject| ScaledObjectSpec::wanted_by(kind, route, &scaler);
    let other_kind = RouteKind::ALL[1 - *kind as usize];
    let sibling = store.routes.get(&(other_kind, key.clone())).filter(|entry| entry.route.is_ok());
    let sibling = sibling.map(|entry| &entry.object);
    let sibling_wants_it = sibling.is_some_and(|sibling| wanted_by(other_kind, sibling).is_some());
    let stored = store.autoscalers.scaled_objects.get(key).map(|stored| &**stored);
    if stored.is_some_and(|stored| stored.metadata.deletion_timestamp.is_some()) {
        return Ok(None);
    }
    let owned = stored.filter(|stored| stored.belongs_to(route));

    if let Some(theirs) = owned.filter(|stored| stored.authorship >= Authorship::Applied) {
        return Ok(Some(release(theirs, route)));
    }

    // This comes before any deletion, which would otherwise leave the workload at zero for good.
    if owned.is_some_and(|stored| stored.restores_to_zero) {
        return Ok(Some(Write::RestoreToOne));
    }

    let wanted = wanted_by(*kind, route).zip(attached.sharing(key)).map(|(mut wanted, others)| {
        others.iter().for_each(|other| wanted.add_route(*kind, other));
        wanted
    });
    // KEDA restores only the workload that the object names when it is deleted, so a new workload needs a new object.
    let keeps_its_workload = |wanted: &ScaledObjectSpec| {
        let is_same = |stored: &StoredScaledObject| {
            stored.requirements.target == WorkloadId::new(key, &wanted.scale_target_ref)
        };
        matches!(attached, Attached::No) || owned.is_none_or(is_same)
    };
    let Some(wanted) = wanted.filter(keeps_its_workload) else {
        let unwanted = owned.filter(|_| !sibling_wants_it).map(|stored| match stored.authorship {
            Authorship::Ours => {
                Write::Delete(write::preconditions(&stored.metadata), raised_by_hand(store, stored))
            }
            _ => release(stored, route),
        });
        return Ok(orphaning(store, key, route).or(unwanted));
    };
    if *kind == RouteKind::HttpScaledObject && sibling_wants_it {
        return Ok(None);
    }
    if let Some((reason, finding)) = wanted.obstacle(*kind, route) {
        return Err(Finding::verbatim(reason, finding));
    }
    let Some(stored) = stored else { return Ok(Some(Write::Apply(child(*kind, route, &wanted)))) };
    let inherited =
        sibling.is_some_and(|sibling| stored.belongs_to(sibling) && !is_annotated(sibling, ORPHAN));
    if owned.is_none() && !inherited {
        let message = format!(
            "ScaledObject {} exists and does not belong to this route, because someone else has written it. \
             Delete it, or set the annotation {SKIP}.",
            key.name
        );
        return Err(Finding::verbatim("ScaledObjectConflict", message));
    }
    // With a version, a stale store cannot make us write over an object that is no longer ours.
    let version = &stored.metadata.resource_version;
    if let Some(managers) = &stored.adopted_managers {
        let patch = json!({"metadata": {"resourceVersion": version, "managedFields": managers}});
        return Ok(Some(Write::Patch(patch)));
    }
    let mut child = child(*kind, route, &wanted);
    child.metadata.resource_version = version.clone();
    Ok((owned.is_none() || !stored.matches(&child.metadata, &wanted)).then_some(Write::Apply(child)))
}

/// Returns the workload's replicas if it has more than KEDA would ever give it.
fn raised_by_hand(store: &Store, stored: &StoredScaledObject) -> Option<i32> {
    let replicas = store.attachable_workload(&stored.requirements.target)?.replicas;
    (replicas > stored.spec.max_replica_count?).then_some(replicas)
}

fn child(kind: RouteKind, route: &DynamicObject, spec: &ScaledObjectSpec) -> Box<DynamicObject> {
    let mut child =
        DynamicObject::new(&route.name_any(), &scaled_object::resource()).data(json!({ "spec": spec }));
    let owner = route.controller_owner_ref(&kind.resource());
    child.metadata.owner_references =
        owner.map(|owner| vec![OwnerReference { block_owner_deletion: Some(true), ..owner }]);
    child.metadata.labels = route.metadata.labels.clone();
    child.metadata.annotations = route.metadata.annotations.clone();
    // These annotations are about the route alone, and the first would mislead `kubectl apply` on the child.
    for name in [LAST_APPLIED, AWAKE_UNTIL, SLEEP_AT] {
        child.annotations_mut().remove(name);
    }
    Box::new(child)
}

/// Removes the route from its ScaledObject's owners, if the route has the annotation that asks for that.
pub(super) fn orphaning(store: &Store, key: &ObjectKey, route: &DynamicObject) -> Option<Write> {
    let stored = store.autoscalers.scaled_objects.get(key)?;
    (is_annotated(route, ORPHAN) && stored.belongs_to(route)).then(|| release(stored, route))
}

fn release(stored: &StoredScaledObject, route: &DynamicObject) -> Write {
    let mut owners = stored.owners().to_vec();
    owners.retain(|owner| Some(&owner.uid) != route.metadata.uid.as_ref());
    let version = &stored.metadata.resource_version;
    Write::Patch(json!({"metadata": {"resourceVersion": version, "ownerReferences": owners}}))
}

/// Returns a `Scalable` condition only for a refusal that the user can act on.
pub(super) fn explain(error: &kube::Error) -> Option<Verdict> {
    let kube::Error::Api(status) = error else { return None };
    let message = &status.message;
    match status.code {
        404 => Some(Verdict::no("NoScaledObject", "KEDA's ScaledObject CRD is not installed. Install KEDA.")),
        400..500 => Some(Verdict::no("CreateError", format!("The ScaledObject was refused: {message}"))),
        _ => None,
    }
}

impl Write {
    /// Returns whether the object now differs from the store's copy, so that a watch event will follow.
    pub(super) async fn apply(self, client: &Client, key: &ObjectKey) -> kube::Result<bool> {
        let api = write::api(client, &scaled_object::resource(), &key.namespace);
        let name = &key.name;
        let merge = write::patch_params();
        match self {
            Self::Apply(child) => {
                // A new ScaledObject must not overwrite an existing one that the store has yet to see.
                if child.metadata.resource_version.is_none() && api.get_metadata_opt(name).await?.is_some() {
                    return Ok(true);
                }
                let params = PatchParams::apply(FIELD_MANAGER).force();
                let mut stored = api.patch(name, &params, &Patch::Apply(&child)).await?;
                if let Some(patch) = leftovers(&child.data["spec"], &stored.data["spec"]) {
                    stored = api.patch(name, &merge, &Patch::Merge(patch)).await?;
                }
                // A mutating webhook can turn a write into no change at all.
                Ok(stored.metadata.resource_version != child.metadata.resource_version)
            }
            Self::Patch(patch) => api.patch(name, &merge, &Patch::Merge(patch)).await.map(|_| true),
            Self::RestoreToOne => api
                .patch_status(name, &merge, &Patch::Merge(scaled_object::restore_to(1)))
                .await
                .map(|_| true),
            Self::Delete(mut preconditions, replicas) => {
                if let Some(mut patch) = replicas.map(scaled_object::restore_to) {
                    patch["metadata"]["resourceVersion"] = json!(preconditions.resource_version);
                    let patched = api.patch_status(name, &merge, &Patch::Merge(patch)).await?;
                    preconditions = write::preconditions(&patched.metadata);
                }
                api.delete(name, &DeleteParams::default().preconditions(preconditions)).await.map(|_| true)
            }
        }
    }
}

/// Returns a merge patch that removes unwanted optional fields, which applying keeps if others own them.
fn leftovers(wanted: &Value, stored: &Value) -> Option<Value> {
    let mut patch = None;
    let is_leftover = |pointer: &&str| wanted.pointer(pointer).is_none() && stored.pointer(pointer).is_some();
    for pointer in OPTIONAL_FIELDS.into_iter().filter(is_leftover) {
        let spec = &mut patch.get_or_insert_with(|| json!({}))["spec"];
        *pointer.split('/').skip(1).fold(spec, |parent, field| &mut parent[field]) = Value::Null;
    }
    patch
}
