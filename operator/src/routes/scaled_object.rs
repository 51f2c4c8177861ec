//! The ScaledObject that belongs to an HTTPScaledObject.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, Preconditions},
};
use rouse_api::{
    ObjectKey,
    crd::HTTPScaledObjectSpec,
    route::RouteKind,
    scaled_object::{self, ScaledObjectSpec},
};
use serde_json::{Value, json};

use super::{cache::Id, conditions::Verdict};
use crate::FIELD_MANAGER;

const SKIP: &str = "httpscaledobject.keda.sh/skip-scaledobject-creation";
const ORPHAN: &str = "httpscaledobject.keda.sh/orphan-scaledobject";
/// It describes the parent, and would mislead `kubectl apply` on the child.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Fields that an HTTPScaledObject may leave out, as JSON pointers into the spec.
const OPTIONAL_FIELDS: [&str; 6] = [
    "/minReplicaCount",
    "/maxReplicaCount",
    "/cooldownPeriod",
    "/initialCooldownPeriod",
    "/scaleTargetRef/apiVersion",
    "/scaleTargetRef/kind",
];

/// What is kept of any ScaledObject.
pub(super) struct Stored {
    metadata: ObjectMeta,
    spec: ScaledObjectSpec,
    /// The keys of the labels and of the annotations that we applied.
    applied: [BTreeSet<String>; 2],
    /// KEDA's message, if it reports the object as not ready.
    pub(super) failure: Option<String>,
    pub(super) hpa: Option<String>,
}

impl Stored {
    pub(super) fn new(DynamicObject { mut metadata, mut data, .. }: DynamicObject) -> Self {
        let entries = metadata.managed_fields.take().into_iter().flatten();
        let mut ours = entries.filter(|entry| {
            entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
        });
        let fields = ours.next().and_then(|entry| entry.fields_v1).map_or(Value::Null, |fields| fields.0);
        let applied = ["f:labels", "f:annotations"].map(|map| {
            let keys = fields["f:metadata"][map].as_object().into_iter().flat_map(|map| map.keys());
            keys.filter_map(|key| key.strip_prefix("f:").map(String::from)).collect()
        });
        let mut conditions = data["status"]["conditions"].as_array().into_iter().flatten();
        let failure =
            conditions.find(|condition| condition["type"] == "Ready" && condition["status"] == "False");
        let failure =
            failure.map(|condition| condition["message"].as_str().unwrap_or("not ready").to_owned());
        let spec = data
            .get_mut("spec")
            .and_then(|spec| serde_json::from_value(spec.take()).ok())
            .unwrap_or_default();
        Self { metadata, spec, applied, failure, hpa: data["status"]["hpaName"].as_str().map(String::from) }
    }

    /// The routes that its triggers name. `key` is its own.
    pub(super) fn routes(&self, key: &ObjectKey) -> impl Iterator<Item = Id> {
        self.spec
            .triggers
            .iter()
            .filter_map(|trigger| trigger.route())
            .map(|(kind, name)| (kind, key.sibling(name)))
    }

    fn owners(&self) -> &[OwnerReference] {
        self.metadata.owner_references.as_deref().unwrap_or_default()
    }

    fn matches(&self, metadata: &ObjectMeta, spec: &ScaledObjectSpec) -> bool {
        let same =
            |wanted: &Option<BTreeMap<_, _>>, stored: &Option<BTreeMap<_, _>>, applied: &BTreeSet<String>| {
                let has = |map: &Option<BTreeMap<String, String>>, key: &String| {
                    map.as_ref().and_then(|map| map.get(key).cloned())
                };
                wanted.iter().flatten().all(|(key, _)| has(stored, key) == has(wanted, key))
                    && applied.iter().all(|key| has(wanted, key).is_some())
            };
        self.spec == *spec
            && same(&metadata.labels, &self.metadata.labels, &self.applied[0])
            && same(&metadata.annotations, &self.metadata.annotations, &self.applied[1])
    }
}

pub(super) enum Write {
    Apply(Box<DynamicObject>),
    /// A merge patch that takes our owner reference off.
    Disown(Value),
    Delete(Preconditions),
}

/// What to do about `parent`'s ScaledObject. An error says why it cannot have one.
pub(super) fn plan(
    parent: &DynamicObject,
    spec: &HTTPScaledObjectSpec,
    stored: Option<&Stored>,
    scaler_address: &str,
) -> Result<Option<Write>, Verdict> {
    let is_parent = |owner: &OwnerReference| Some(&owner.uid) == parent.metadata.uid.as_ref();
    let owned = stored.filter(|stored| stored.owners().iter().any(is_parent));
    let annotated = |name| parent.annotations().get(name).is_some_and(|value| value == "true");
    if annotated(ORPHAN) {
        return Ok(owned.map(|stored| {
            let others: Vec<_> = stored.owners().iter().filter(|owner| !is_parent(owner)).collect();
            let version = &stored.metadata.resource_version;
            Write::Disown(json!({"metadata": {"resourceVersion": version, "ownerReferences": others}}))
        }));
    }
    if annotated(SKIP) {
        let live = owned.filter(|stored| stored.metadata.deletion_timestamp.is_none());
        return Ok(live.map(|stored| {
            Write::Delete(Preconditions { uid: stored.metadata.uid.clone(), resource_version: None })
        }));
    }
    if spec
        .scaling_metric
        .as_ref()
        .is_some_and(|metric| metric.concurrency.is_some() && metric.request_rate.is_some())
    {
        let message =
            "spec.scalingMetric: set concurrency or requestRate. For both, use an InterceptorRoute.";
        return Err(Verdict::no("InvalidSpec", message));
    }
    let name = parent.name_any();
    let wanted = ScaledObjectSpec::generate(&name, spec, scaler_address);
    if wanted.scale_target_ref.name.is_empty() {
        return Err(Verdict::no(
            "TargetNotFound",
            "spec.scaleTargetRef.name is not set. Name the workload there.",
        ));
    }
    if stored.is_some() && owned.is_none() {
        let message = format!(
            "ScaledObject {name} exists and does not belong to this route. Delete it, or set the annotation {SKIP}."
        );
        return Err(Verdict::no("ScaledObjectConflict", message));
    }

    let mut child = DynamicObject::new(&name, &scaled_object::resource()).data(json!({ "spec": wanted }));
    let owner = parent.controller_owner_ref(&RouteKind::HttpScaledObject.resource());
    child.metadata.owner_references =
        owner.map(|owner| vec![OwnerReference { block_owner_deletion: Some(true), ..owner }]);
    child.metadata.labels = parent.metadata.labels.clone();
    child.metadata.annotations = parent.metadata.annotations.clone();
    child.annotations_mut().remove(LAST_APPLIED);
    // With a version, a cache that is behind cannot make us write over an object that is no longer ours.
    child.metadata.resource_version = owned.and_then(|stored| stored.metadata.resource_version.clone());
    let settled = owned.is_some_and(|stored| {
        stored.matches(&child.metadata, &wanted) || stored.metadata.deletion_timestamp.is_some()
    });
    Ok((!settled).then(|| Write::Apply(Box::new(child))))
}

impl Write {
    /// Returns whether the stored object now differs from the cached one, so that an event is due.
    pub(super) async fn carry_out(self, api: &Api<DynamicObject>, name: &str) -> kube::Result<bool> {
        let merge = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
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
            Self::Disown(patch) => api.patch(name, &merge, &Patch::Merge(patch)).await.map(|_| true),
            Self::Delete(preconditions) => {
                api.delete(name, &DeleteParams::default().preconditions(preconditions)).await.map(|_| true)
            }
        }
    }
}

/// A merge patch that removes the optional fields which another manager, such as the add-on's
/// operator, still holds. Applying leaves those in place.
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
