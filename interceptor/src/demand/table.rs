//! All tracked routes: which of them to sample, and which wake with which.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use rouse_api::{ObjectKey, crd::Wake};
use rouse_proto::demand::RouteDemand;

use super::tracked::Tracked;

#[derive(Default)]
pub(super) struct Table {
    /// The values are boxed, because up to half of a hash table's slots are empty.
    pub(super) routes: HashMap<ObjectKey, Box<Tracked>>,
    pub(super) sampled: HashSet<ObjectKey>,
    /// The routes that name others and whose own requests want a pod. Being summoned does not make
    /// one a caller, or two that name each other would never stop.
    callers: HashSet<ObjectKey>,
    woken_by_group: HashSet<ObjectKey>,
}

impl Table {
    /// Both return what scalers need to hear.
    pub(super) fn sample_these(&mut self, keys: Vec<ObjectKey>, now: Duration) -> Vec<RouteDemand> {
        let mut changed = Vec::from_iter(keys.iter().filter_map(|key| self.sample(key, now)));
        if keys.iter().any(|key| self.callers.contains(key)) {
            changed.extend(self.summon(now));
        }
        changed
    }

    pub(super) fn sample_all(&mut self, now: Duration) -> Vec<RouteDemand> {
        let mut changed = Vec::new();
        for key in std::mem::take(&mut self.sampled) {
            self.routes.get(&key).inspect(|tracked| tracked.rest_if_quiet(now));
            changed.extend(self.sample(&key, now));
        }
        changed.extend(self.summon(now));
        changed
    }

    fn sample(&mut self, key: &ObjectKey, now: Duration) -> Option<RouteDemand> {
        self.callers.remove(key);
        let tracked = self.routes.get_mut(key)?;
        let report = tracked.sample(key, now);
        self.sampled.extend(tracked.needs_sampling().then(|| key.clone()));
        self.callers.extend((tracked.starved && !tracked.subject.wake_with.is_empty()).then(|| key.clone()));
        report
    }

    fn summon(&mut self, now: Duration) -> Vec<RouteDemand> {
        let reached = self.reached();
        let before = std::mem::replace(&mut self.woken_by_group, reached.keys().cloned().collect());
        let turned: Vec<_> = before.symmetric_difference(&self.woken_by_group).cloned().collect();
        let changes = turned.iter().filter_map(|key| {
            let caller = reached.get(key);
            let cause = caller.and_then(|caller| {
                Some(Wake {
                    via: Some(caller.name.to_string()),
                    ..self.routes.get(caller)?.demand.wakes.cause()?
                })
            });
            let tracked = self.routes.get_mut(key)?;
            tracked.woken_by_group = caller.is_some();
            if let Some(cause) = cause.filter(|_| tracked.subject.backend.view().pods.is_empty()) {
                let presence = tracked.subject.backend.presence();
                tracked.demand.wakes.begin(presence, || cause);
            }
            self.sample(key, now)
        });
        changes.collect()
    }

    /// The routes that callers name, and those that these name in turn, each with one of its callers.
    fn reached(&self) -> HashMap<ObjectKey, ObjectKey> {
        let mut reached = HashMap::new();
        for caller in &self.callers {
            let mut next = vec![caller];
            while let Some(route) = next.pop() {
                for member in
                    self.routes.get(route).into_iter().flat_map(|tracked| &tracked.subject.wake_with)
                {
                    if member != caller && self.routes.contains_key(member) && !reached.contains_key(member) {
                        reached.insert(member.clone(), caller.clone());
                        next.push(member);
                    }
                }
            }
        }
        reached
    }
}
