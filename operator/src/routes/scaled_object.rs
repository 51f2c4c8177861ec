//! The ScaledObject that belongs to a route.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use rouse_api::{
    ObjectKey,
    route::RouteKind,
    scaled_object::{self, ORPHAN, SKIP, ScaledObjectSpec, is_annotated},
};
use serde_json::{Value, json};

use rouse_platform::cluster::status::Verdict;

use super::StoredScaledObject;
use crate::{
    FIELD_MANAGER,
    cache::{Cache, RouteId},
    children::authorship::{Authorship, LAST_APPLIED},
    patch_params,
};

/// Fields that a route may leave out, as JSON pointers into the spec.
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
    /// A merge patch of the metadata.
    Patch(Value),
    Delete(Preconditions),
}

/// What to do about the ScaledObject of a valid route. An error says why it cannot have one.
///
/// Two routes of one name have one ScaledObject between them. The InterceptorRoute has the first
/// claim, and the object passes from one to the other in place, so that the workload does not dip.
pub(super) fn plan(
    cache: &Cache,
    (kind, key): &RouteId,
    route: &DynamicObject,
) -> Result<Option<Write>, Verdict> {
    let scaler = cache.scaler_for(&key.namespace);
    let wish = |kind, route: &DynamicObject| ScaledObjectSpec::wanted_by(kind, route, &scaler);
    let other_kind = RouteKind::ALL[1 - *kind as usize];
    let sibling = cache.routes.get(&(other_kind, key.clone())).filter(|entry| entry.route.is_ok());
    let sibling = sibling.map(|entry| &entry.object);
    let sibling_wants_it = sibling.is_some_and(|sibling| wish(other_kind, sibling).is_some());
    let stored = cache.scaled_objects.get(key).map(|stored| &**stored);
    if stored.is_some_and(|stored| stored.metadata.deletion_timestamp.is_some()) {
        return Ok(None);
    }
    let owned = stored.filter(|stored| stored.belongs_to(route));

    if let Some(theirs) = owned.filter(|stored| stored.authorship >= Authorship::Applied) {
        return Ok(Some(release(theirs, route)));
    }

    let Some(wanted) = wish(*kind, route) else {
        let unwanted = owned.filter(|_| !sibling_wants_it).map(|stored| match stored.authorship {
            Authorship::Ours => Write::Delete(stored.preconditions()),
            _ => release(stored, route),
        });
        return Ok(orphaning(cache, key, route).or(unwanted));
    };
    if *kind == RouteKind::HttpScaledObject && sibling_wants_it {
        return Ok(None);
    } else if let Some((reason, finding)) = wanted.obstacle(*kind, route) {
        return Err(Verdict::no(reason, finding.to_string()));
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
        return Err(Verdict::no("ScaledObjectConflict", message));
    }
    // With a version, a cache that is behind cannot make us write over an object that is no longer ours.
    let version = &stored.metadata.resource_version;
    if let Some(managers) = &stored.taken_over {
        return Ok(Some(Write::Patch(
            json!({"metadata": {"resourceVersion": version, "managedFields": managers}}),
        )));
    }
    let mut child = child(*kind, route, &wanted);
    child.metadata.resource_version = version.clone();
    Ok((owned.is_none() || !stored.matches(&child.metadata, &wanted)).then_some(Write::Apply(child)))
}

fn child(kind: RouteKind, route: &DynamicObject, spec: &ScaledObjectSpec) -> Box<DynamicObject> {
    let mut child =
        DynamicObject::new(&route.name_any(), &scaled_object::resource()).data(json!({ "spec": spec }));
    let owner = route.controller_owner_ref(&kind.resource());
    child.metadata.owner_references =
        owner.map(|owner| vec![OwnerReference { block_owner_deletion: Some(true), ..owner }]);
    child.metadata.labels = route.metadata.labels.clone();
    child.metadata.annotations = route.metadata.annotations.clone();
    // That annotation describes the parent, and would mislead `kubectl apply` on the child.
    child.annotations_mut().remove(LAST_APPLIED);
    Box::new(child)
}

/// Takes the route off its ScaledObject's owners, if it asks for that.
pub(super) fn orphaning(cache: &Cache, key: &ObjectKey, route: &DynamicObject) -> Option<Write> {
    let stored = cache
        .scaled_objects
        .get(key)
        .filter(|stored| is_annotated(route, ORPHAN) && stored.belongs_to(route))?;
    Some(release(stored, route))
}

fn release(stored: &StoredScaledObject, route: &DynamicObject) -> Write {
    let others: Vec<_> =
        stored.owners().iter().filter(|owner| Some(&owner.uid) != route.metadata.uid.as_ref()).collect();
    Write::Patch(
        json!({"metadata": {"resourceVersion": stored.metadata.resource_version, "ownerReferences": others}}),
    )
}

/// Only refusals that the user can act on belong in the status.
pub(super) fn explain(error: &kube::Error) -> Option<Verdict> {
    let kube::Error::Api(status) = error else { return None };
    match status.code {
        404 => Some(Verdict::no("NoScaledObject", "KEDA's ScaledObject CRD is not installed. Install KEDA.")),
        400..500 => {
            Some(Verdict::no("CreateError", format!("The ScaledObject was refused: {}", status.message)))
        }
        _ => None,
    }
}

impl Write {
    /// Returns whether the stored object now differs from the cached one, so that an event is due.
    pub(super) async fn carry_out(self, api: &Api<DynamicObject>, name: &str) -> kube::Result<bool> {
        let merge = patch_params();
        match self {
            Self::Apply(child) => {
                // Nor over one that the cache has not shown us yet.
                if child.metadata.resource_version.is_none() && api.get_metadata_opt(name).await?.is_some() {
                    return Ok(true);
                }
                let mut stored = api
                    .patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&child))
                    .await?;
                if let Some(patch) = leftovers(&child.data["spec"], &stored.data["spec"]) {
                    stored = api.patch(name, &merge, &Patch::Merge(patch)).await?;
                }
                // A mutating webhook can turn a write into no change at all.
                Ok(stored.metadata.resource_version != child.metadata.resource_version)
            }
            Self::Patch(patch) => api.patch(name, &merge, &Patch::Merge(patch)).await.map(|_| true),
            Self::Delete(preconditions) => {
                api.delete(name, &DeleteParams::default().preconditions(preconditions)).await.map(|_| true)
            }
        }
    }
}

/// A merge patch that removes the optional fields which another manager holds. Applying
/// leaves those in place.
fn leftovers(wanted: &Value, stored: &Value) -> Option<Value> {
    let mut patch = None;
    for pointer in OPTIONAL_FIELDS
        .iter()
        .filter(|field| wanted.pointer(field).is_none() && stored.pointer(field).is_some())
    {
        let spec = &mut patch.get_or_insert_with(|| json!({}))["spec"];
        *pointer.split('/').skip(1).fold(spec, |parent, field| &mut parent[field]) = Value::Null;
    }
    patch
}
