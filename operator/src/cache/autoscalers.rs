//! Who scales each workload, and what is known of it.

use std::collections::{BTreeSet, HashMap};

use rouse_api::ObjectKey;
use tokio::time::Instant;

use super::{Cache, Index, changes::routes_named};
use crate::{
    children::Kind,
    controller::Key,
    duck::adapter,
    routes::StoredScaledObject,
    targets::{Examination, Hpa, Target},
};

#[derive(Default)]
pub(crate) struct Autoscalers {
    /// By ScaledObject.
    pub(crate) examinations: HashMap<ObjectKey, Box<Examination>>,
    scaled_objects: Index<Target, ObjectKey>,
    hpas: HashMap<ObjectKey, Hpa>,
    hpas_by_target: Index<Target, ObjectKey>,
    touched: HashMap<ObjectKey, Instant>,
}

impl Autoscalers {
    pub(crate) fn scaled_objects_on(&self, target: &Target) -> impl Iterator<Item = &ObjectKey> + use<'_> {
        self.scaled_objects.get(target)
    }

    pub(crate) fn hpa(&self, key: &ObjectKey) -> Option<&Hpa> {
        self.hpas.get(key)
    }

    pub(crate) fn touched_at(&self, hpa: &ObjectKey) -> Option<Instant> {
        self.touched.get(hpa).copied()
    }

    /// Only of HPAs whose deletion we will hear of.
    pub(super) fn set_touched(&mut self, hpas: Vec<ObjectKey>) {
        self.touched
            .extend(hpas.into_iter().filter(|it| self.hpas.contains_key(it)).map(|it| (it, Instant::now())));
    }

    pub(crate) fn hpas_on(&self, target: &Target) -> impl Iterator<Item = (&ObjectKey, &Hpa)> + use<'_> {
        self.hpas_by_target.get(target).filter_map(|key| self.hpas.get_key_value(key))
    }

    /// Returns the workloads that the change concerns.
    fn set_hpa(&mut self, key: ObjectKey, hpa: Option<Hpa>) -> Vec<Target> {
        if self.hpas.get(&key) == hpa.as_ref() {
            return Vec::new();
        }
        if hpa.is_none() {
            self.touched.remove(&key);
        }
        let (before, after) =
            (self.hpas.remove(&key).map(|it| it.target), hpa.as_ref().map(|it| it.target.clone()));
        before.iter().for_each(|target| self.hpas_by_target.remove(target, &key));
        after.iter().for_each(|target| self.hpas_by_target.insert(target.clone(), key.clone()));
        self.hpas.extend(hpa.map(|hpa| (key, hpa)));
        before.into_iter().chain(after).collect()
    }
}

/// Each returns what may now need a write.
impl Cache {
    pub(super) fn set_scaled_object(
        &mut self,
        key: ObjectKey,
        stored: Option<Box<StoredScaledObject>>,
    ) -> BTreeSet<Key> {
        let mut concerned: BTreeSet<_> =
            routes_named([key.clone()]).chain(self.fleet_keys(&key.namespace)).collect();
        let before = self.scaled_objects.remove(&key);
        let essence = |it: &StoredScaledObject| {
            (it.subject.clone(), it.failure.clone(), it.is_generated(), Vec::from_iter(it.routes(&key)))
        };
        if before.as_deref().map(essence) != stored.as_deref().map(essence) {
            concerned.insert(Key::Workload(key.clone()));
        }
        if let Some(before) = before {
            before.routes(&key).for_each(|id| self.triggers.remove(&id, &key));
            self.autoscalers.scaled_objects.remove(&before.subject.target, &key);
            concerned.extend(routes_named(before.routes(&key).map(|(_, route)| route)));
            concerned.extend(self.told_of(&before.subject.target));
        }
        let Some(stored) = stored else {
            self.autoscalers.examinations.remove(&key);
            return concerned;
        };
        let target = stored.subject.target.clone();
        stored.routes(&key).for_each(|id| self.triggers.insert(id, key.clone()));
        self.autoscalers.scaled_objects.insert(target.clone(), key.clone());
        self.scaled_objects.insert(key, stored);
        concerned.extend(self.told_of(&target));
        concerned
    }

    pub(super) fn set_hpa(&mut self, key: ObjectKey, hpa: Option<Hpa>) -> BTreeSet<Key> {
        let targets = self.autoscalers.set_hpa(key, hpa);
        let scaled_objects = targets.iter().flat_map(|target| self.autoscalers.scaled_objects_on(target));
        scaled_objects
            .cloned()
            .map(Key::Workload)
            .chain(targets.iter().flat_map(|target| self.told_of(target)))
            .collect()
    }

    pub(super) fn set_examination(&mut self, key: ObjectKey, examination: Box<Examination>) -> BTreeSet<Key> {
        let concerned = self.told_of(&examination.subject.target);
        if self.scaled_objects.contains_key(&key) {
            self.autoscalers.examinations.insert(key, examination);
        }
        concerned
    }

    /// Those who report on this workload, or on an adapter before it.
    pub(super) fn told_of(&self, target: &Target) -> BTreeSet<Key> {
        let mut concerned = BTreeSet::new();
        let adapters = self.duck.adapters_on(target).map(|(key, _)| adapter::as_target(key));
        for key in adapters.chain([target.clone()]).flat_map(|it| self.autoscalers.scaled_objects_on(&it)) {
            let routes = self.scaled_objects.get(key).into_iter().flat_map(|stored| stored.routes(key));
            concerned.extend(routes_named(routes.map(|(_, route)| route)));
            concerned.extend(self.children.parent_of(&(Kind::ScaledObject, key.clone())).cloned());
        }
        concerned
    }
}
