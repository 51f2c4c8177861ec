//! Keeps each [`Backend`] in step with its Service and EndpointSlices.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    sync::{Arc, Weak, atomic::AtomicUsize},
};

use rouse_api::{
    ObjectKey,
    route::Destination,
    service::{Balancing, Endpoints, PodState, PortRef, Service, ServiceKind, ServicePort},
};
use rouse_platform::destination::{is_public, is_special};

use super::AddressOwners;
use crate::{
    Config, Ports,
    backend::{Address, Backend, CappedQueues, EndpointId, Pod, Problem, View},
};

pub(super) struct Services {
    entries: HashMap<ObjectKey, Entry>,
    /// The Service of each slice, which a deletion does not name.
    owners: HashMap<ObjectKey, ObjectKey>,
    changed: HashSet<ObjectKey>,
    dialling: Dialling,
    pub(super) addresses: Arc<AddressOwners>,
}

struct Dialling {
    direct: bool,
    external_names: bool,
    own_ports: Ports,
}

#[derive(Default)]
struct Entry {
    service: Option<Service>,
    slices: Vec<(ObjectKey, Endpoints)>,
    /// Each with the number of routes that use it.
    backends: Vec<(Arc<Backend>, usize)>,
    /// A count outlasts its endpoint's readiness and its route's settings, for as long as a request is in flight.
    in_flight: Box<[(EndpointId, Weak<AtomicUsize>)]>,
    capped: Arc<CappedQueues>,
    /// The addresses that [`AddressOwners`] has of this Service.
    indexed: Box<[IpAddr]>,
}

impl Services {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            entries: HashMap::new(),
            owners: HashMap::new(),
            changed: HashSet::new(),
            dialling: Dialling {
                direct: config.upstream.direct,
                external_names: config.upstream.external_names,
                own_ports: config.ports.clone(),
            },
            addresses: Arc::default(),
        }
    }

    pub(super) fn set_service(&mut self, key: ObjectKey, service: Option<Service>) {
        self.edit(key, |entry| entry.service = service);
    }

    pub(super) fn set_endpoints(&mut self, slice: ObjectKey, endpoints: Option<Endpoints>) {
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

    fn edit(&mut self, key: ObjectKey, edit: impl FnOnce(&mut Entry)) {
        edit(self.entries.entry(key.clone()).or_default());
        self.changed.insert(key);
    }

    /// Shows the edits made so far to the backends, which releases held requests.
    pub(super) fn refresh(&mut self) {
        let changed = std::mem::take(&mut self.changed);
        // Addresses go first, because a released request may be checked against them.
        for key in &changed {
            if let Some(entry) = self.entries.get_mut(key) {
                entry.index(key, &self.addresses);
            }
        }
        for key in changed {
            let backends = self.entries.get(&key).into_iter().flat_map(|entry| &entry.backends);
            for backend in Vec::from_iter(backends.map(|(backend, _)| backend.clone())) {
                self.update(&backend);
            }
            self.drop_if_unused(&key);
        }
    }

    fn update(&mut self, backend: &Arc<Backend>) {
        let Some(entry) = self.entries.get_mut(&backend.destination.service) else { return };
        let view = entry.view(backend, &self.dialling);
        let is_external = view.pods.iter().any(|pod| matches!(pod.address, Address::External { .. }));
        if is_external && self.addresses.start() {
            self.entries.iter_mut().for_each(|(key, entry)| entry.index(key, &self.addresses));
        }
        backend.update(view);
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
        let backend = Arc::new(Backend::new(destination.clone(), entry.capped.clone()));
        entry.backends.reserve_exact(1);
        entry.backends.push((backend.clone(), 1));
        self.update(&backend);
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
    /// Tells the index of addresses which are this Service's.
    fn index(&mut self, key: &ObjectKey, addresses: &AddressOwners) {
        if !addresses.is_started() {
            return;
        }
        let cluster_ips = self.service.iter().flat_map(|service| service.cluster_ips.iter().copied());
        let endpoints = self.slices.iter().flat_map(|(_, slice)| &slice.pods);
        // A slice that is written by hand can list a public address, which stays open to all.
        let own = endpoints.filter(|endpoint| endpoint.uid.is_some() || !is_public(endpoint.ip));
        let current = cluster_ips.chain(own.map(|endpoint| endpoint.ip)).collect();
        let before = std::mem::replace(&mut self.indexed, current);
        addresses.replace(&key.namespace, &before, &self.indexed);
    }

    fn view(&mut self, backend: &Backend, dialling: &Dialling) -> View {
        let Destination { service: key, port: wanted, max_requests_per_pod, .. } = &backend.destination;
        let broken = |problem| View { problem: Some(problem), ..View::default() };
        let no_such_port = || broken(Problem::NoSuchPort(key.clone(), wanted.clone()));
        let Some(service) = &self.service else {
            // The Service may be applied a moment after its route, so requests wait for it. A port
            // name, as in the add-on, has to resolve first.
            return if matches!(wanted, PortRef::Name(_)) { no_such_port() } else { View::default() };
        };
        let Some(port) = service.port(wanted) else { return no_such_port() };
        let ready = self.ready_pods(service, &port);
        // kube-proxy may choose an endpoint that does not count as ready here, and avoids no address.
        let addresses =
            || self.slices.iter().flat_map(|(_, slice)| slice.listed(&port)).map(|(address, _)| address);
        let may_be_admin = addresses().any(|address| dialling.own_ports.is_admin(address.port()));
        let may_delegate = !ready.is_empty() && !addresses().any(|address| is_special(address.ip()));
        let mut cap = max_requests_per_pod.map_or(usize::MAX, usize::from);
        // A cap can be kept only by choosing the pod.
        let is_by_topology =
            may_delegate && service.balancing == Balancing::ByTopology && max_requests_per_pod.is_none();

        let endpoints = match &service.kind {
            ServiceKind::ExternalName(host) if self.slices.is_empty() => {
                if !dialling.external_names {
                    return broken(Problem::ExternalNamesOff(key.clone()));
                }
                let namespace = key.namespace.clone();
                let address = Address::External { host: host.clone(), port: port.number, namespace };
                vec![(EndpointId::Name(host.clone(), port.number), address)]
            }
            // An ExternalName with slices of its own is dialled by address, since its name may lead anywhere.
            ServiceKind::ClusterIp | ServiceKind::Headless if !dialling.direct && may_delegate => {
                cap = cap.saturating_mul(ready.len());
                let host = Arc::<str>::from(backend.service_name());
                vec![(
                    EndpointId::Name(host.clone(), port.number),
                    Address::Service { host, port: port.number },
                )]
            }
            ServiceKind::ClusterIp if is_by_topology => {
                let mut addresses = service.cluster_ips.iter().map(|&ip| SocketAddr::new(ip, port.number));
                let first = addresses.next();
                let other_family = addresses.next();
                Vec::from_iter(
                    first.map(|address| {
                        (EndpointId::Address(address), Address::Pod { address, other_family })
                    }),
                )
            }
            _ => Vec::from_iter(
                ready
                    .into_iter()
                    .map(|(id, (address, other_family))| (id, Address::Pod { address, other_family })),
            ),
        };
        // A pod that stays ready keeps its connections and its record of refusals.
        let before = backend.view();
        let known: HashMap<_, _> = before.pods.iter().map(|pod| (&pod.address, pod)).collect();
        let counts = std::mem::take(&mut self.in_flight).into_iter();
        let mut counts: HashMap<_, _> =
            counts.filter_map(|(id, count)| Some((id, count.upgrade()?))).collect();
        let pods = endpoints.into_iter().map(|(id, address)| {
            let in_flight = counts.entry(id).or_default().clone();
            match known.get(&address) {
                Some(&pod) if pod.is_counted_in(&in_flight) && pod.may_be_admin == may_be_admin => {
                    if is_by_topology || matches!(address, Address::Service { .. }) {
                        pod.pool.rebalance();
                    }
                    pod.clone()
                }
                _ => Arc::new(Pod::new(address, in_flight, may_be_admin)),
            }
        });
        let pods = pods.collect();
        self.in_flight = counts.into_iter().map(|(id, count)| (id, Arc::downgrade(&count))).collect();
        let listed = self.slices.iter().flat_map(|(_, slice)| &slice.pods);
        let unready =
            listed.filter(|endpoint| endpoint.state == PodState::Starting).map(|endpoint| endpoint.ip);
        let starting = unready.collect();
        let has_affinity = service.balancing == Balancing::ByClient;
        View { pods, cap, starting, has_affinity, protocol: port.protocol, ..View::default() }
    }

    /// Each ready pod once, with its address in the Service's first IP family, and that in the other if it has one.
    fn ready_pods(
        &self,
        service: &Service,
        port: &ServicePort,
    ) -> BTreeMap<EndpointId, (SocketAddr, Option<SocketAddr>)> {
        let prefers_ipv6 = service.prefers_ipv6;
        let mut pods = BTreeMap::<_, (SocketAddr, Option<SocketAddr>)>::new();
        for (address, uid) in self.slices.iter().flat_map(|(_, slice)| slice.ready(port)) {
            let id =
                uid.map_or(EndpointId::Address(address), |uid| EndpointId::Pod(uid.clone(), address.port()));
            let (first, other_family) = pods.entry(id).or_insert((address, None));
            if first.is_ipv6() != address.is_ipv6() {
                let is_preferred = address.is_ipv6() == prefers_ipv6;
                *other_family = Some(if is_preferred { std::mem::replace(first, address) } else { address });
            }
        }
        pods
    }
}
