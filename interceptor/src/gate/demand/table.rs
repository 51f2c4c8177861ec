//! All tracked routes: which of them to sample, and which wake with which.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use rouse_api::{ObjectKey, crd::Wake};
use rouse_proto::demand::RouteDemand;

use super::tracked::TrackedRoute;

#[derive(Default)]
pub(super) struct Table {
    /// The values are boxed, because up to half of a hash table's slots are empty.
    pub(super) routes: HashMap<ObjectKey, Box<TrackedRoute>>,
    pub(super) sampled: HashSet<ObjectKey>,
    /// These routes have `wakeWith`, and their own requests are waiting for a pod. A route that is only woken by
    /// its group is not among them, or two routes that name each other would never sleep.
    waking: HashSet<ObjectKey>,
    woken_by_group: HashSet<ObjectKey>,
}

impl Table {
    /// Samples some routes, and returns the changes that scalers need to hear.
    pub(super) fn sample_these(&mut self, keys: Vec<ObjectKey>, now: Duration) -> Vec<RouteDemand> {
        let mut changed = Vec::from_iter(keys.iter().filter_map(|key| self.sample(key, now)));
        if keys.iter().any(|key| self.waking.contains(key)) {
            changed.extend(self.wake_groups(now));
        }
        changed
    }

    pub(super) fn sample_all(&mut self, now: Duration) -> Vec<RouteDemand> {
        let mut changed = Vec::new();
        for key in std::mem::take(&mut self.sampled) {
            if let Some(tracked) = self.routes.get(&key) {
                tracked.rest_if_quiet(now);
            }
            changed.extend(self.sample(&key, now));
        }
        changed.extend(self.wake_groups(now));
        changed
    }

    fn sample(&mut self, key: &ObjectKey, now: Duration) -> Option<RouteDemand> {
        self.waking.remove(key);
        let tracked = self.routes.get_mut(key)?;
        let report = tracked.sample(key, now);
        if tracked.needs_sampling() {
            self.sampled.insert(key.clone());
        }
        if tracked.waiting_for_pod && !tracked.settings.wake_with.is_empty() {
            self.waking.insert(key.clone());
        }
        report
    }

    fn wake_groups(&mut self, now: Duration) -> Vec<RouteDemand> {
        let reached = self.reached();
        let before = std::mem::replace(&mut self.woken_by_group, reached.keys().cloned().collect());
        let turned: Vec<_> = before.symmetric_difference(&self.woken_by_group).cloned().collect();
        let changes = turned.iter().filter_map(|key| {
            let origin = reached.get(key);
            let cause = origin.and_then(|origin| {
                let (wake, _) = self.routes.get(origin)?.demand.wakes.under_way()?;
                Some(Wake { via: Some(origin.name.to_string()), ..wake })
            });
            let tracked = self.routes.get_mut(key)?;
            tracked.woken_by_group = origin.is_some();
            let availability = tracked.settings.endpoints.status().availability;
            if let Some(cause) = cause.filter(|_| availability.is_cold()) {
                tracked.demand.wakes.begin(availability, || cause);
            }
            self.sample(key, now)
        });
        changes.collect()
    }

    /// Returns the routes that the waking ones name, directly or through others, each with one waking route that
    /// leads to it.
    fn reached(&self) -> HashMap<ObjectKey, ObjectKey> {
        let mut reached = HashMap::new();
        for origin in &self.waking {
            let mut next = vec![origin];
            while let Some(route) = next.pop() {
                let Some(tracked) = self.routes.get(route) else { continue };
                for member in &tracked.settings.wake_with {
                    if member != origin && self.routes.contains_key(member) && !reached.contains_key(member) {
                        reached.insert(member.clone(), origin.clone());
                        next.push(member);
                    }
                }
            }
        }
        reached
    }
}
