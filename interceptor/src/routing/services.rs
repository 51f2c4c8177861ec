//! Keeps each [`Backend`] in step with its Service and EndpointSlices.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use rouse_api::{
    ObjectKey,
    route::Destination,
    service::{Endpoints, PodState, PortRef, Service, ServiceKind},
};

use crate::{
    backend::{Address, Backend, Pod, Problem, View},
    config,
};

pub(super) struct Services {
    entries: HashMap<ObjectKey, Entry>,
    /// The Service of each slice, which a deletion does not name.
    owners: HashMap<ObjectKey, ObjectKey>,
    changed: HashSet<ObjectKey>,
    dialling: Dialling,
}

#[derive(Clone, Copy)]
struct Dialling {
    direct: bool,
    external_names: bool,
}

#[derive(Default)]
struct Entry {
    service: Option<Service>,
    slices: Vec<(ObjectKey, Endpoints)>,
    /// Each with the number of routes that use it.
    backends: Vec<(Arc<Backend>, usize)>,
}

impl Services {
    pub(super) fn new(config: &config::Upstream) -> Self {
        let dialling = Dialling { direct: config.direct, external_names: config.external_names };
        Self { entries: HashMap::new(), owners: HashMap::new(), changed: HashSet::new(), dialling }
    }

    pub(super) fn set_service(&mut self, key: ObjectKey, service: Option<Service>) {
        self.edit(key).service = service;
    }

    pub(super) fn set_endpoints(&mut self, slice: ObjectKey, endpoints: Option<Endpoints>) {
        if let Some(owner) = self.owners.remove(&slice) {
            self.edit(owner).slices.retain(|(key, _)| *key != slice);
        }
        if let Some(endpoints) = endpoints {
            self.owners.insert(slice.clone(), endpoints.service.clone());
            let slices = &mut self.edit(endpoints.service.clone()).slices;
            slices.reserve_exact(1);
            slices.push((slice, endpoints));
        }
    }

    fn edit(&mut self, key: ObjectKey) -> &mut Entry {
        self.changed.insert(key.clone());
        self.entries.entry(key).or_default()
    }

    /// Shows the edits made so far to the backends, which releases held requests.
    pub(super) fn refresh(&mut self) {
        for key in std::mem::take(&mut self.changed) {
            if let Some(entry) = self.entries.get(&key) {
                entry
                    .backends
                    .iter()
                    .for_each(|(backend, _)| backend.update(entry.view(backend, self.dialling)));
            }
            self.drop_if_unused(&key);
        }
    }

    /// Routes with the same destination share a backend, and with it pods, pools and a queue.
    pub(super) fn acquire(&mut self, destination: &Destination) -> Arc<Backend> {
        let entry = self.entries.entry(destination.service.clone()).or_default();
        if let Some((backend, users)) =
            entry.backends.iter_mut().find(|(other, _)| other.destination == *destination)
        {
            *users += 1;
            return backend.clone();
        }
        let backend = Arc::new(Backend::new(destination.clone()));
        backend.update(entry.view(&backend, self.dialling));
        entry.backends.push((backend.clone(), 1));
        backend
    }

    pub(super) fn release(&mut self, backend: &Arc<Backend>) {
        let key = &backend.destination.service;
        if let Some(entry) = self.entries.get_mut(key) {
            entry.backends.retain_mut(|(other, users)| {
                *users -= usize::from(Arc::ptr_eq(other, backend));
                *users > 0
            });
        }
        self.drop_if_unused(key);
    }

    fn drop_if_unused(&mut self, key: &ObjectKey) {
        let unused =
            |entry: &Entry| entry.service.is_none() && entry.slices.is_empty() && entry.backends.is_empty();
        if self.entries.get(key).is_some_and(unused) {
            self.entries.remove(key);
        }
    }
}

impl Entry {
    fn view(&self, backend: &Backend, dialling: Dialling) -> View {
        let Destination { service: key, port: wanted, max_requests_per_pod, .. } = &backend.destination;
        let broken = |problem| View { problem: Some(problem), ..View::default() };
        let no_such_port = || broken(Problem::NoSuchPort(key.clone(), wanted.clone()));
        let Some(service) = &self.service else {
            // The Service may be applied a moment after its route, so requests wait for it. A port
            // name, as in the add-on, has to resolve first.
            return if matches!(wanted, PortRef::Name(_)) { no_such_port() } else { View::default() };
        };
        let Some(port) = service.port(wanted) else { return no_such_port() };
        let slices = || self.slices.iter().map(|(_, endpoints)| endpoints);
        let ready: BTreeSet<_> = slices().flat_map(|endpoints| endpoints.ready(&port)).collect();
        let mut cap = max_requests_per_pod.map_or(usize::MAX, usize::from);

        let addresses = match &service.kind {
            ServiceKind::ExternalName(host) if self.slices.is_empty() => {
                if !dialling.external_names {
                    return broken(Problem::ExternalNamesOff(key.clone()));
                }
                vec![Address::External { host: host.clone(), port: port.number }]
            }
            // An ExternalName with slices of its own is dialled by address, since its name may lead anywhere.
            ServiceKind::ClusterIp | ServiceKind::Headless if !dialling.direct && !ready.is_empty() => {
                cap = cap.saturating_mul(ready.len());
                vec![Address::Service { host: backend.service_name().into(), port: port.number }]
            }
            _ => ready.into_iter().map(Address::Pod).collect(),
        };
        // A pod that stays keeps its connections, its load and its record of refusals.
        let before = backend.view();
        let known: HashMap<_, _> = before.pods.iter().map(|pod| (&pod.address, pod)).collect();
        let pod =
            |address| known.get(&address).map_or_else(|| Arc::new(Pod::new(address)), |&pod| pod.clone());
        View {
            pods: addresses.into_iter().map(pod).collect(),
            cap,
            starting: slices().flat_map(|slice| &slice.pods).any(|(_, state)| *state == PodState::Starting),
            protocol: port.protocol,
            ..View::default()
        }
    }
}
