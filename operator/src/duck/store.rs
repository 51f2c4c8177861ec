//! What the operator knows of listed kinds, their objects and their adapters.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::duck_typing::{Listing, SCALABLE_LABEL};
use kube::{ResourceExt, api::DynamicObject};
use rouse_api::ObjectKey;
use rouse_platform::cluster::status::Verdict;

use crate::{
    cache::{Index, in_namespace},
    controller::Key,
    targets::Target,
};

pub(super) type Objects = Vec<(ObjectKey, Option<Box<DynamicObject>>)>;

pub(crate) enum Event {
    Kind(Arc<str>, Option<Box<DynamicObject>>),
    /// With whether all of that kind have now been seen.
    Objects(Arc<str>, Objects, bool),
    Adapter(ObjectKey, Option<Box<DynamicObject>>),
    /// What a labelled object was last told.
    Reported(Key, Option<Verdict>),
}

pub(super) struct Listed {
    pub(super) object: DynamicObject,
    /// The same `Arc` for as long as only the status changes.
    pub(super) listing: Result<Arc<Listing>, String>,
    pub(super) synced: bool,
    pub(super) objects: BTreeMap<ObjectKey, Box<DynamicObject>>,
}

#[derive(Default)]
pub(crate) struct Store {
    pub(super) kinds: BTreeMap<Arc<str>, Listed>,
    pub(super) adapters: HashMap<ObjectKey, Box<DynamicObject>>,
    pub(super) reported: HashMap<Key, Verdict>,
    adapters_by_target: Index<Target, ObjectKey>,
}

pub(super) fn is_labelled(object: &DynamicObject) -> bool {
    object.labels().get(SCALABLE_LABEL).is_some_and(|value| value == "true")
}

pub(super) fn target_of(adapter: &DynamicObject) -> Target {
    Target::named_by(&ObjectKey::of(&adapter.metadata), &adapter.data["spec"]["targetRef"])
}

impl Store {
    pub(crate) fn adapters_on(
        &self,
        target: &Target,
    ) -> impl Iterator<Item = (&ObjectKey, &DynamicObject)> + use<'_> {
        self.adapters_by_target.get(target).filter_map(|key| Some((key, &**self.adapters.get(key)?)))
    }

    pub(super) fn listed(&self, group: &str, kind: &str) -> Option<(&Listed, &Listing)> {
        let valid = self.kinds.values().filter_map(|listed| Some((listed, listed.listing.as_deref().ok()?)));
        valid
            .into_iter()
            .find(|(_, listing)| listing.resource.group == group && listing.resource.kind == kind)
    }

    /// Returns what may now need a write, and the workloads that a change to an adapter concerns.
    pub(crate) fn apply(&mut self, event: Event) -> (BTreeSet<Key>, Vec<Target>) {
        match event {
            Event::Kind(name, object) => (self.set_kind(name, object), Vec::new()),
            Event::Objects(name, objects, synced) => (self.set_objects(name, objects, synced), Vec::new()),
            Event::Adapter(key, object) => {
                let mut targets = vec![super::adapter::as_target(&key)];
                targets.extend(self.set_adapter(key, object));
                (targets.iter().flat_map(|target| self.adapter_keys(target)).collect(), targets)
            }
            Event::Reported(key, verdict) => {
                self.reported.remove(&key);
                self.reported.extend(verdict.map(|verdict| (key, verdict)));
                Default::default()
            }
        }
    }

    fn set_kind(&mut self, name: Arc<str>, object: Option<Box<DynamicObject>>) -> BTreeSet<Key> {
        let version = |object: &DynamicObject| (object.uid(), object.metadata.generation);
        if let (Some(listed), Some(object)) = (self.kinds.get_mut(&name), &object)
            && version(&listed.object) == version(object)
        {
            listed.object = (**object).clone();
            return BTreeSet::from([Key::ScalableKind(name)]);
        }
        let concerned = self.everything().chain([Key::ScalableKind(name.clone())]).collect();
        self.kinds.remove(&name);
        self.kinds.extend(object.map(|object| {
            let listing = Listing::parse(&object).map(Arc::new);
            (name, Listed { listing, object: *object, synced: false, objects: BTreeMap::new() })
        }));
        concerned
    }

    fn set_objects(&mut self, name: Arc<str>, objects: Objects, synced: bool) -> BTreeSet<Key> {
        let Some(listed) = self.kinds.get_mut(&name) else { return BTreeSet::new() };
        let Ok(listing) = listed.listing.clone() else { return BTreeSet::new() };
        let newly_synced = !std::mem::replace(&mut listed.synced, synced) && synced;
        let (mut concerned, mut changed, mut relabelled) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
        for (key, object) in objects {
            let was = listed.objects.remove(&key).is_some_and(|object| is_labelled(&object));
            let is = object.as_deref().is_some_and(is_labelled);
            listed.objects.extend(object.map(|object| (key.clone(), object)));
            concerned.insert(Key::Projection(name.clone(), key.clone()));
            relabelled.extend((was != is).then(|| key.namespace.clone()));
            changed.push(Target {
                group: listing.resource.group.clone(),
                kind: listing.resource.kind.clone(),
                key,
            });
        }
        concerned.extend(changed.iter().flat_map(|target| self.adapter_keys(target)));
        // An owned object's label counts only while its owner has none.
        for (kind, listed) in &self.kinds {
            let nearby = relabelled.iter().flat_map(|namespace| in_namespace(&listed.objects, namespace));
            let heirs = nearby.filter(|(_, it)| is_labelled(it) && !it.owner_references().is_empty());
            concerned.extend(heirs.map(|(key, _)| Key::Projection(kind.clone(), key.clone())));
        }
        if newly_synced {
            concerned.extend(self.everything());
        }
        concerned.extend((newly_synced || !relabelled.is_empty()).then_some(Key::ScalableKind(name)));
        concerned
    }

    fn set_adapter(&mut self, key: ObjectKey, object: Option<Box<DynamicObject>>) -> Vec<Target> {
        let (before, after) =
            (self.adapters.remove(&key).as_deref().map(target_of), object.as_deref().map(target_of));
        before.iter().for_each(|target| self.adapters_by_target.remove(target, &key));
        after.iter().for_each(|target| self.adapters_by_target.insert(target.clone(), key.clone()));
        self.adapters.extend(object.map(|object| (key, object)));
        before.into_iter().chain(after).collect()
    }

    fn adapter_keys(&self, target: &Target) -> impl Iterator<Item = Key> + use<'_> {
        self.adapters_by_target.get(target).cloned().map(Key::Adapter)
    }

    fn everything(&self) -> impl Iterator<Item = Key> {
        let labelled = self.kinds.iter().flat_map(|(name, listed)| {
            let objects = listed.objects.iter().filter(|(_, object)| is_labelled(object));
            objects.map(|(key, _)| Key::Projection(name.clone(), key.clone()))
        });
        labelled.chain(self.adapters.keys().cloned().map(Key::Adapter))
    }
}
