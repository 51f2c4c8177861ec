//! Keeps each [`EndpointSet`] in step with its Service and EndpointSlices.

mod entry;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use entry::Entry;
pub(crate) use entry::StartingPod;
use rouse_api::{
    ObjectKey,
    route::Destination,
    service::{Endpoints, Service},
};

use super::endpoints::{ConnectionPool, EndpointSet, HeldCallers};
use crate::{
    config::Config,
    net::{Address, AddressOwners},
};

pub(crate) struct Services<C: ConnectionPool> {
    /// The values are boxed, because up to half of a hash table's slots are empty.
    entries: HashMap<ObjectKey, Box<Entry<C>>>,
    /// This has the Service of each slice, because a deletion does not name it.
    owners: HashMap<ObjectKey, ObjectKey>,
    changed: HashSet<ObjectKey>,
    /// The starting pods of these Services may have changed since they were last taken.
    touched: HashSet<ObjectKey>,
    config: Arc<Config>,
    pub(crate) addresses: Arc<AddressOwners>,
}

impl<C: ConnectionPool> Services<C> {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self {
            entries: HashMap::new(),
            owners: HashMap::new(),
            changed: HashSet::new(),
            touched: HashSet::new(),
            config,
            addresses: Arc::default(),
        }
    }

    pub(crate) fn set_service(&mut self, key: ObjectKey, service: Option<Service>) {
        self.edit(key, |entry| entry.service = service);
    }

    pub(crate) fn is_diverted(&self, key: &ObjectKey) -> bool {
        self.entries
            .get(key)
            .and_then(|entry| entry.service.as_ref())
            .is_some_and(|service| service.is_diverted)
    }

    pub(crate) fn set_endpoints(&mut self, slice: ObjectKey, endpoints: Option<Endpoints>) {
        if let Some(owner) = self.owners.remove(&slice) {
            self.edit(owner, |entry| entry.slices.retain(|(key, _)| *key != slice));
        }
        if let Some(endpoints) = endpoints {
            self.owners.insert(slice.clone(), endpoints.service.clone());
            self.edit(endpoints.service.clone(), |entry| {
                entry.slices.reserve_exact(1);
                entry.slices.push((slice, endpoints));
            });
        }
    }

    /// Sets whether a starting pod passes its probes.
    pub(crate) fn set_passed(&mut self, service: ObjectKey, uid: Arc<str>, has_passed: bool) {
        self.edit(service, |entry| {
            entry.passed.retain(|other| *other != uid);
            entry.passed.extend(has_passed.then_some(uid));
        });
    }

    /// Returns the pods to probe, and the callers who wait for them, for each Service that has been touched.
    pub(crate) fn take_starting_pods(&mut self) -> Vec<(ObjectKey, Vec<StartingPod>, Arc<HeldCallers>)> {
        let describe = |key: ObjectKey| match self.entries.get(&key) {
            Some(entry) => (key, entry.starting_pods(), entry.held.clone()),
            None => (key, Vec::new(), Arc::default()),
        };
        std::mem::take(&mut self.touched).into_iter().map(describe).collect()
    }

    fn edit(&mut self, key: ObjectKey, edit: impl FnOnce(&mut Entry<C>)) {
        edit(self.entries.entry(key.clone()).or_default());
        self.changed.insert(key);
    }

    /// Applies the edits made so far to the endpoint sets, which releases held requests.
    pub(crate) fn refresh(&mut self) {
        let changed = std::mem::take(&mut self.changed);
        // Addresses go first, because a released request may be checked against them.
        for key in &changed {
            if let Some(entry) = self.entries.get_mut(key) {
                entry.index(key, &self.addresses);
            }
        }
        for key in changed {
            let sets = self.entries.get(&key).into_iter().flat_map(|entry| &entry.sets);
            for set in Vec::from_iter(sets.map(|(set, _)| set.clone())) {
                self.update(&set);
            }
            self.drop_if_unused(&key);
        }
    }

    fn update(&mut self, set: &Arc<EndpointSet<C>>) {
        let Some(entry) = self.entries.get_mut(&set.destination.service) else { return };
        let snapshot = entry.snapshot(set, &self.config);
        let is_external =
            snapshot.ready.iter().any(|endpoint| matches!(endpoint.address, Address::External { .. }));
        if is_external && self.addresses.start() {
            self.entries.iter_mut().for_each(|(key, entry)| entry.index(key, &self.addresses));
        }
        set.update(snapshot);
    }

    /// Routes with the same destination share an endpoint set, and with it pods, pools and a queue.
    pub(crate) fn acquire(&mut self, destination: &Destination) -> Arc<EndpointSet<C>> {
        let entry = self.entries.entry(destination.service.clone()).or_default();
        if let Some((set, users)) = entry.sets.iter_mut().find(|(other, _)| other.destination == *destination)
        {
            *users += 1;
            return set.clone();
        }
        let set = Arc::new(EndpointSet::new(destination.clone(), entry.capped.clone(), &entry.held));
        entry.sets.reserve_exact(1);
        entry.sets.push((set.clone(), 1));
        self.update(&set);
        self.touched.insert(destination.service.clone());
        set
    }

    pub(crate) fn release(&mut self, set: &Arc<EndpointSet<C>>) {
        let key = &set.destination.service;
        if let Some(entry) = self.entries.get_mut(key) {
            entry.sets.retain_mut(|(other, users)| {
                *users -= usize::from(Arc::ptr_eq(other, set));
                *users > 0
            });
        }
        self.drop_if_unused(key);
    }

    fn drop_if_unused(&mut self, key: &ObjectKey) {
        self.touched.insert(key.clone());
        let unused =
            |entry: &Entry<C>| entry.service.is_none() && entry.slices.is_empty() && entry.sets.is_empty();
        if self.entries.get(key).map(Box::as_ref).is_some_and(unused) {
            self.entries.remove(key);
        }
    }
}
