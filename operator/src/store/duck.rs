//! The kinds that ScalableKinds list, the objects of those kinds, and ScaleAdapters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{ObjectKey, crd::ScaleAdapterSpec, route::decode_spec, workload::WorkloadId};
use rouse_platform::cluster::status::Verdict;

use super::index::{Index, set};
use crate::model::{
    Change, Key, ListedObjects,
    duck::{Listing, Mapping, is_labelled},
};

#[derive(Default)]
pub(crate) struct Duck {
    /// The kinds are keyed by the name of their ScalableKind.
    pub(crate) kinds: BTreeMap<Arc<str>, ListedKind>,
    pub(crate) adapters: BTreeMap<ObjectKey, Box<DynamicObject>>,
    pub(crate) adapters_by_target: Index<WorkloadId, ObjectKey>,
    /// Maps each projection to the last Event that the operator recorded on its parent.
    pub(crate) reported: BTreeMap<Key, Verdict>,
}

pub(crate) struct ListedKind {
    pub(crate) scalable_kind: DynamicObject,
    /// The `Arc` stays the same while only the status changes, so that the watch is not restarted.
    pub(crate) listing: Result<Arc<Listing>, String>,
    /// The first list of `objects` is complete.
    pub(crate) is_synced: bool,
    pub(crate) objects: BTreeMap<ObjectKey, Box<DynamicObject>>,
}

/// What the admin allows one ScaleAdapter to do.
pub(crate) struct Permission<'a> {
    pub(crate) kind: &'a ListedKind,
    pub(crate) listing: &'a Listing,
    pub(crate) mapping: Mapping,
    /// The adapter's spec asks for this count.
    pub(crate) replicas: Option<i32>,
}

impl Duck {
    /// Returns the kind only if its ScalableKind is valid.
    pub(crate) fn listed(&self, group: &str, kind: &str) -> Option<(&ListedKind, &Listing)> {
        let mut valid = self.kinds.values().filter_map(|it| Some((it, it.listing.as_deref().ok()?)));
        valid.find(|(_, listing)| listing.resource.group == group && listing.resource.kind == kind)
    }

    /// Checks a ScaleAdapter against its target's ScalableKind. Every limit on adapters is enforced here.
    pub(crate) fn permit(&self, adapter: &DynamicObject) -> Result<Permission<'_>, Verdict> {
        let spec: ScaleAdapterSpec =
            decode_spec(adapter, drop).map_err(|fault| Verdict::no("InvalidSpec", format!("{fault}.")))?;
        let WorkloadId { group, kind, key } = WorkloadId::behind_adapter(adapter);
        let listed = self.listed(&group, &kind).filter(|(_, listing)| listing.applies_in(&key.namespace));
        let Some((listed, listing)) = listed else {
            let message = format!(
                "No valid ScalableKind lists {kind} of {group:?} for this namespace. Ask an admin for one."
            );
            return Err(Verdict::no("KindNotListed", message));
        };
        let mapping = listing.mapping_for(spec.fields.as_ref());
        let mapping = mapping.map_err(|fault| Verdict::no("FieldNotAllowed", format!("{fault}.")))?;
        Ok(Permission { kind: listed, listing, mapping, replicas: spec.replicas })
    }

    /// Returns the adapters that name this object and are allowed to write it.
    pub(crate) fn permitted_adapters(
        &self,
        target: &WorkloadId,
    ) -> impl Iterator<Item = &ObjectKey> + use<'_> {
        let keys = self.adapters_by_target.get(target);
        keys.filter(|key| self.adapters.get(*key).is_some_and(|adapter| self.permit(adapter).is_ok()))
    }

    pub(super) fn set_adapter(&mut self, key: ObjectKey, adapter: Option<Box<DynamicObject>>) -> Vec<Change> {
        let after = adapter.as_deref().map(WorkloadId::behind_adapter);
        let before = set(&mut self.adapters, key.clone(), adapter).as_deref().map(WorkloadId::behind_adapter);
        self.adapters_by_target.replace(&key, before.as_slice(), after.as_slice());
        before.into_iter().chain(after).chain([WorkloadId::adapter(&key)]).map(Change::Adapter).collect()
    }

    pub(super) fn set_kind(&mut self, name: Arc<str>, object: Option<Box<DynamicObject>>) -> Vec<Change> {
        let spec_version = |object: &DynamicObject| (object.uid(), object.metadata.generation);
        if let Some((listed, object)) = self.kinds.get_mut(&name).zip(object.as_deref())
            && spec_version(&listed.scalable_kind) == spec_version(object)
        {
            listed.scalable_kind = object.clone();
            return vec![Change::ScalableKind(name)];
        }
        let listed = object.map(|object| ListedKind {
            listing: Listing::parse(&object).map(Arc::new),
            scalable_kind: *object,
            is_synced: false,
            objects: BTreeMap::new(),
        });
        set(&mut self.kinds, name.clone(), listed);
        vec![Change::ScalableKind(name), Change::AllowedKinds]
    }

    pub(super) fn set_objects(
        &mut self,
        name: Arc<str>,
        objects: ListedObjects,
        is_synced: bool,
    ) -> Vec<Change> {
        let Some(listed) = self.kinds.get_mut(&name) else { return Vec::new() };
        let Ok(listing) = &listed.listing else { return Vec::new() };
        let mut changes = Vec::new();
        if is_synced && !listed.is_synced {
            changes.extend([Change::ScalableKind(name.clone()), Change::AllowedKinds]);
        }
        listed.is_synced = is_synced;
        let mut namespaces = BTreeSet::new();
        for (key, object) in objects {
            let has_label = object.as_deref().is_some_and(is_labelled);
            let had_label = set(&mut listed.objects, key.clone(), object).as_deref().is_some_and(is_labelled);
            if has_label != had_label {
                namespaces.insert(key.namespace.clone());
            }
            let object = WorkloadId {
                group: listing.resource.group.clone(),
                kind: listing.resource.kind.clone(),
                key,
            };
            changes.push(Change::ListedObject { kind: name.clone(), object });
        }
        if !namespaces.is_empty() {
            changes.push(Change::Relabelled { kind: name, namespaces });
        }
        changes
    }
}
