//! ScaledObjects and HPAs, indexed by the workloads that they scale and the routes that they scale on.

use std::collections::{BTreeMap, HashMap};

use rouse_api::{ObjectKey, workload::WorkloadId};
use tokio::time::Instant;

use super::index::{Index, set};
use crate::model::{Change, Examination, Hpa, RouteId, StoredScaledObject};

#[derive(Default)]
pub(crate) struct Autoscalers {
    pub(crate) scaled_objects: BTreeMap<ObjectKey, Box<StoredScaledObject>>,
    pub(crate) scaled_objects_by_target: Index<WorkloadId, ObjectKey>,
    pub(crate) scaled_objects_by_route: Index<RouteId, ObjectKey>,
    /// The examinations are keyed by ScaledObject.
    examinations: HashMap<ObjectKey, Box<Examination>>,
    pub(crate) hpas: BTreeMap<ObjectKey, Hpa>,
    pub(super) hpas_by_target: Index<WorkloadId, ObjectKey>,
    /// Says when the operator last made KEDA refresh each HPA's targets.
    pub(crate) hpas_refreshed_at: HashMap<ObjectKey, Instant>,
}

impl Autoscalers {
    /// Returns the last examination of a ScaledObject's workload, unless the requirements have changed since.
    pub(crate) fn examination(&self, key: &ObjectKey) -> Option<&Examination> {
        let examination = self.examinations.get(key)?;
        (examination.requirements == self.scaled_objects.get(key)?.requirements).then_some(examination)
    }

    pub(crate) fn hpa_of(&self, scaled_object: &ObjectKey) -> Option<&ObjectKey> {
        self.scaled_objects.get(scaled_object)?.hpa.as_ref()
    }

    pub(super) fn set_scaled_object(
        &mut self,
        key: ObjectKey,
        after: Option<Box<StoredScaledObject>>,
    ) -> Vec<Change> {
        let before = self.scaled_objects.remove(&key);
        let old_routes = Vec::from_iter(before.iter().flat_map(|stored| stored.routes()));
        let new_routes = Vec::from_iter(after.iter().flat_map(|stored| stored.routes()));
        let old_target = before.as_ref().map(|stored| stored.requirements.target.clone());
        let new_target = after.as_ref().map(|stored| stored.requirements.target.clone());
        self.scaled_objects_by_route.replace(&key, &old_routes, &new_routes);
        self.scaled_objects_by_target.replace(&key, old_target.as_slice(), new_target.as_slice());
        let is_same = before.as_ref().zip(after.as_ref()).is_some_and(|(before, after)| {
            before.requirements == after.requirements
                && before.reported_by_keda == after.reported_by_keda
                && before.is_generated() == after.is_generated()
        });
        match after {
            Some(after) => drop(self.scaled_objects.insert(key.clone(), after)),
            None => drop(self.examinations.remove(&key)),
        }
        let affects_diagnosis = !is_same || old_routes != new_routes;
        let former_routes = old_routes.into_iter().map(|(_, route)| route).collect();
        let workloads = old_target.into_iter().chain(new_target).map(Change::Workload);
        workloads.chain([Change::ScaledObject { key, former_routes, affects_diagnosis }]).collect()
    }

    pub(super) fn set_hpa(&mut self, key: ObjectKey, hpa: Option<Hpa>) -> Vec<Change> {
        if self.hpas.get(&key) == hpa.as_ref() {
            return Vec::new();
        }
        let after = hpa.as_ref().map(|hpa| hpa.target.clone());
        let before = set(&mut self.hpas, key.clone(), hpa).map(|hpa| hpa.target);
        if after.is_none() {
            self.hpas_refreshed_at.remove(&key);
        }
        self.hpas_by_target.replace(&key, before.as_slice(), after.as_slice());
        before.into_iter().chain(after).map(Change::Hpa).collect()
    }

    pub(super) fn set_examination(&mut self, key: ObjectKey, examination: Box<Examination>) -> Vec<Change> {
        let change = Change::Workload(examination.requirements.target.clone());
        if self.scaled_objects.contains_key(&key) {
            self.examinations.insert(key, examination);
        }
        vec![change]
    }
}
