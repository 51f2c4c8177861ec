//! What the operator keeps of every ScaledObject, whoever wrote it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, OwnerReference};
use kube::api::{DynamicObject, ObjectMeta};
use rouse_api::{
    ObjectKey,
    burst::{BurstLimits, Obstacle},
    owner_references::owner_of_kind,
    route::RouteKind,
    scaled_object::{self, ScaledObjectSpec},
};
use rouse_diagnosis::{Finding, rules};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Authorship, FIELD_MANAGER, PROJECTED, RouteId, ScaleRequirements, authorship::fields, has_label,
};

pub(crate) struct StoredScaledObject {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: ScaledObjectSpec,
    /// The operator has applied the labels and the annotations that have these keys.
    applied_labels: BTreeSet<String>,
    applied_annotations: BTreeSet<String>,
    /// If the add-on's operator created the object, these managed fields would transfer its fields to us.
    pub(crate) adopted_managers: Option<Vec<ManagedFieldsEntry>>,
    /// Someone other than KEDA and the operator has written to the object, for example to pause it.
    pub(crate) is_edited: bool,
    pub(crate) authorship: Authorship,
    pub(crate) requirements: ScaleRequirements,
    pub(crate) paused: Option<Finding>,
    pub(crate) reported_by_keda: Option<Finding>,
    pub(crate) hpa: Option<ObjectKey>,
    pub(crate) burst_obstacle: Option<Obstacle>,
    /// KEDA would set the workload to zero replicas if the object were deleted.
    pub(crate) restores_to_zero: bool,
}

impl StoredScaledObject {
    pub(crate) fn new(mut object: DynamicObject) -> Self {
        let key = ObjectKey::of(&object.metadata);
        let authorship = Authorship::of(&scaled_object::resource().kind, &object.metadata);
        let managers = object.metadata.managed_fields.take().unwrap_or_default();
        let ours = managers.iter().find(|entry| is_ours(entry)).map_or(&Value::Null, fields);
        let applied = |map: &str| {
            let keys = ours["f:metadata"][map].as_object().into_iter().flat_map(|map| map.keys());
            keys.filter_map(|key| key.strip_prefix("f:").map(String::from)).collect()
        };
        // KEDA's manager is named after its binary, so it is recognised by its finalizer.
        let is_edited = managers.iter().any(|entry| {
            entry.manager.as_deref() != Some(FIELD_MANAGER)
                && entry.subresource.is_none()
                && fields(entry)["f:metadata"]["f:finalizers"].is_null()
        });
        Self {
            spec: ScaledObjectSpec::deserialize(&object.data["spec"]).unwrap_or_default(),
            applied_labels: applied("f:labels"),
            applied_annotations: applied("f:annotations"),
            adopted_managers: adopt_managers(&object.metadata, managers),
            is_edited,
            authorship,
            requirements: ScaleRequirements::of(&key, &object.data["spec"]),
            paused: rules::scaled_object::paused(&object),
            reported_by_keda: rules::scaled_object::reported_by_keda(&object),
            hpa: object.data["status"]["hpaName"].as_str().map(|name| key.sibling(name)),
            burst_obstacle: BurstLimits::of(&object).err().filter(|obstacle| *obstacle != Obstacle::NotInUse),
            restores_to_zero: scaled_object::restores_to_zero(&object),
            metadata: object.metadata,
        }
    }

    /// Returns the routes that the triggers name.
    pub(crate) fn routes(&self) -> impl Iterator<Item = RouteId> {
        let named = self.spec.triggers.iter().filter_map(|trigger| trigger.route());
        named.map(|(kind, name)| (kind, self.requirements.target.key.sibling(name)))
    }

    pub(crate) fn calls(&self, scaler: &ObjectKey) -> bool {
        self.spec.triggers.iter().any(|trigger| trigger.calls(scaler))
    }

    /// Returns whether the operator would create the object again if it were deleted.
    pub(crate) fn is_generated(&self) -> bool {
        let is_route = |owner| {
            RouteKind::ALL.iter().any(|kind| owner_of_kind(&self.metadata, &kind.resource()) == Some(owner))
        };
        let is_projected = has_label(&self.metadata, PROJECTED);
        self.owners().iter().any(|owner| owner.controller == Some(true) && (is_projected || is_route(owner)))
    }

    pub(crate) fn owners(&self) -> &[OwnerReference] {
        self.metadata.owner_references.as_deref().unwrap_or_default()
    }

    pub(crate) fn belongs_to(&self, route: &DynamicObject) -> bool {
        self.owners().iter().any(|owner| Some(&owner.uid) == route.metadata.uid.as_ref())
    }

    /// Returns whether applying this metadata and spec would change nothing.
    pub(crate) fn matches(&self, metadata: &ObjectMeta, spec: &ScaledObjectSpec) -> bool {
        type Map = Option<BTreeMap<String, String>>;
        let same = |wanted: &Map, stored: &Map, applied: &BTreeSet<String>| {
            let has = |map: &Map, key: &String| map.as_ref().and_then(|map| map.get(key).cloned());
            wanted.iter().flatten().all(|(key, _)| has(stored, key) == has(wanted, key))
                && applied.iter().all(|key| has(wanted, key).is_some())
        };
        // A user may name the HPA wherever the operator does not.
        let mut stored = self.spec.clone();
        let wanted_hpa = &spec.advanced.horizontal_pod_autoscaler_config;
        stored.advanced.horizontal_pod_autoscaler_config.name.take_if(|_| wanted_hpa.name.is_none());
        stored == *spec
            && same(&metadata.labels, &self.metadata.labels, &self.applied_labels)
            && same(&metadata.annotations, &self.metadata.annotations, &self.applied_annotations)
    }
}

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
}

/// Merges the add-on's entry into ours, because applying never removes a field that another manager holds.
/// The add-on's manager has no fixed name, so it is recognised by having set the owner reference.
fn adopt_managers(
    metadata: &ObjectMeta,
    managers: Vec<ManagedFieldsEntry>,
) -> Option<Vec<ManagedFieldsEntry>> {
    let parent = owner_of_kind(metadata, &RouteKind::HttpScaledObject.resource())?;
    let reference = format!("k:{}", json!({"uid": parent.uid}));
    let is_creator = |entry: &ManagedFieldsEntry| {
        entry.operation.as_deref() == Some("Update")
            && fields(entry)["f:metadata"]["f:ownerReferences"][&reference].is_object()
    };
    let mut merged = managers.iter().find(|entry| is_creator(entry))?.clone();
    let (merging, mut others): (Vec<_>, Vec<_>) =
        managers.into_iter().partition(|entry| is_creator(entry) || is_ours(entry));
    let mut all = json!({});
    for entry in &merging {
        add_fields(&mut all, fields(entry));
    }
    merged.manager = Some(FIELD_MANAGER.into());
    merged.operation = Some("Apply".into());
    merged.fields_v1 = Some(FieldsV1(all));
    others.push(merged);
    Some(others)
}

fn add_fields(all: &mut Value, more: &Value) {
    for (name, below) in more.as_object().into_iter().flatten() {
        if all[name].is_null() {
            all[name] = json!({});
        }
        add_fields(&mut all[name], below);
    }
}
