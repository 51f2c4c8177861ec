//! What is kept of any ScaledObject.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, OwnerReference};
use kube::api::{DynamicObject, ObjectMeta, Preconditions};
use rouse_api::{
    ObjectKey,
    burst::{Leeway, Obstacle},
    owner_references::owner_of_kind,
    route::RouteKind,
    scaled_object::{self, ScaledObjectSpec},
};
use serde_json::{Value, json};

use rouse_platform::cluster::status::Verdict;

use crate::{
    FIELD_MANAGER,
    cache::RouteId,
    children::authorship::{Authorship, fields},
    duck::projection::PROJECTED,
    targets::Subject,
};

pub(crate) struct StoredScaledObject {
    pub(super) metadata: ObjectMeta,
    spec: ScaledObjectSpec,
    /// The keys of the labels and of the annotations that we applied.
    applied: [BTreeSet<String>; 2],
    /// If the add-on's operator made it, the managed fields that give us that operator's share.
    pub(super) taken_over: Option<Vec<ManagedFieldsEntry>>,
    /// Somebody other than KEDA has added to it, as with a pause.
    pub(crate) is_edited: bool,
    pub(super) authorship: Authorship,
    pub(crate) subject: Subject,
    pub(crate) pause: Option<Verdict>,
    /// What KEDA says keeps it from scaling.
    pub(crate) failure: Option<Verdict>,
    pub(crate) hpa: Option<ObjectKey>,
    pub(super) burst_obstacle: Option<Obstacle>,
}

impl StoredScaledObject {
    pub(crate) fn new(object: DynamicObject) -> Self {
        let burst_obstacle = Leeway::of(&object).err().filter(|obstacle| *obstacle != Obstacle::NotInUse);
        let DynamicObject { mut metadata, mut data, .. } = object;
        let authorship = Authorship::of(&scaled_object::resource().kind, &metadata);
        let managers = metadata.managed_fields.take().unwrap_or_default();
        let ours = managers.iter().find(|entry| is_ours(entry)).map_or(&Value::Null, fields);
        let applied = ["f:labels", "f:annotations"].map(|map| {
            let keys = ours["f:metadata"][map].as_object().into_iter().flat_map(|map| map.keys());
            keys.filter_map(|key| key.strip_prefix("f:").map(String::from)).collect()
        });
        // KEDA's manager is named after its binary, so it is known by its finalizer.
        let is_edited = managers.iter().any(|entry| {
            entry.manager.as_deref() != Some(FIELD_MANAGER)
                && entry.subresource.is_none()
                && fields(entry)["f:metadata"]["f:finalizers"].is_null()
        });
        let (pause, failure) = (pause(&metadata), failure(&metadata, &data["status"]));
        let subject = Subject::of(&ObjectKey::of(&metadata), &data["spec"]);
        let spec = data
            .get_mut("spec")
            .and_then(|spec| serde_json::from_value(spec.take()).ok())
            .unwrap_or_default();
        let hpa = data["status"]["hpaName"].as_str().map(|name| ObjectKey::of(&metadata).sibling(name));
        Self {
            taken_over: take_over(&metadata, managers),
            metadata,
            spec,
            applied,
            is_edited,
            authorship,
            subject,
            pause,
            failure,
            hpa,
            burst_obstacle,
        }
    }

    /// The routes that its triggers name. `key` is its own.
    pub(crate) fn routes(&self, key: &ObjectKey) -> impl Iterator<Item = RouteId> {
        let named = self.spec.triggers.iter().filter_map(|trigger| trigger.route());
        named.map(|(kind, name)| (kind, key.sibling(name)))
    }

    pub(crate) fn calls(&self, scaler: &ObjectKey) -> bool {
        self.spec.triggers.iter().any(|trigger| trigger.calls(scaler))
    }

    /// Whether the operator would write it again if it were gone.
    pub(crate) fn is_generated(&self) -> bool {
        let is_route = |owner| {
            RouteKind::ALL.iter().any(|kind| owner_of_kind(&self.metadata, &kind.resource()) == Some(owner))
        };
        let is_projected = self.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(PROJECTED));
        self.owners().iter().any(|owner| owner.controller == Some(true) && (is_projected || is_route(owner)))
    }

    pub(crate) fn preconditions(&self) -> Preconditions {
        Preconditions {
            uid: self.metadata.uid.clone(),
            resource_version: self.metadata.resource_version.clone(),
        }
    }

    pub(super) fn owners(&self) -> &[OwnerReference] {
        self.metadata.owner_references.as_deref().unwrap_or_default()
    }

    pub(super) fn belongs_to(&self, route: &DynamicObject) -> bool {
        self.owners().iter().any(|owner| Some(&owner.uid) == route.metadata.uid.as_ref())
    }

    pub(super) fn matches(&self, metadata: &ObjectMeta, spec: &ScaledObjectSpec) -> bool {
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
            && same(&metadata.labels, &self.metadata.labels, &self.applied[0])
            && same(&metadata.annotations, &self.metadata.annotations, &self.applied[1])
    }
}

fn pause(metadata: &ObjectMeta) -> Option<Verdict> {
    let (name, annotation) = (metadata.name.as_deref()?, scaled_object::paused_by(metadata)?);
    Some(Verdict::no("Paused", format!("ScaledObject {name} is paused. Remove the annotation {annotation}.")))
}

fn failure(metadata: &ObjectMeta, status: &Value) -> Option<Verdict> {
    let name = metadata.name.as_deref().unwrap_or_default();
    let failed = |kind: &str| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == kind && condition["status"] == "False")
    };
    let (reason, fix, condition) = match failed("Ready") {
        Some(ready) => ("ScaledObjectNotReady", "", ready),
        None => {
            let hpa = failed("HPAActive").filter(|hpa| hpa["reason"] == "InvalidSelector")?;
            ("SelectorMissing", "The workload wakes but cannot grow. Give its /scale a selector. ", hpa)
        }
    };
    let message = condition["message"].as_str().unwrap_or("not ready");
    Some(Verdict::no(reason, format!("{fix}KEDA says of ScaledObject {name}: {message}")))
}

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
}

/// Applying never removes a field that another manager holds. The add-on's manager is named after
/// its binary, which differs between builds, so it is known by having set the owner reference.
fn take_over(metadata: &ObjectMeta, managers: Vec<ManagedFieldsEntry>) -> Option<Vec<ManagedFieldsEntry>> {
    let parent = owner_of_kind(metadata, &RouteKind::HttpScaledObject.resource())?;
    let reference = format!("k:{}", json!({"uid": parent.uid}));
    let is_creator = |entry: &ManagedFieldsEntry| {
        entry.operation.as_deref() == Some("Update")
            && fields(entry)["f:metadata"]["f:ownerReferences"][&reference].is_object()
    };
    let mut merged = managers.iter().find(|entry| is_creator(entry))?.clone();
    let (shares, mut others): (Vec<_>, Vec<_>) =
        managers.into_iter().partition(|entry| is_creator(entry) || is_ours(entry));
    let mut all = json!({});
    shares.iter().for_each(|entry| add_fields(&mut all, fields(entry)));
    (merged.manager, merged.operation) = (Some(FIELD_MANAGER.into()), Some("Apply".into()));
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
