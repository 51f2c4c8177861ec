//! One Service with its EndpointSlices, and the endpoints that follow from them.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, SocketAddr},
    sync::{Arc, Weak, atomic::AtomicUsize},
};

use rouse_api::{
    ObjectKey,
    route::Destination,
    service::{self, Balancing, Endpoints, PodState, PortRef, Service, ServiceKind, ServicePort},
};
use rouse_platform::destination::{is_public, is_special};

use crate::{
    config::Config,
    gate::endpoints::{
        CappedQueues, ConnectionPool, Endpoint, EndpointId, EndpointSet, HeldCallers, Problem, Snapshot,
    },
    net::{Address, AddressOwners},
};

const MAX_PROBED_PODS: usize = 4;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StartingPod {
    pub(crate) uid: Arc<str>,
    pub(crate) name: Arc<str>,
    pub(crate) ip: IpAddr,
}

#[derive(Default)]
pub(super) struct Entry<C: ConnectionPool> {
    pub(super) service: Option<Service>,
    pub(super) slices: Vec<(ObjectKey, Endpoints)>,
    /// Each set has the number of routes that use it.
    pub(super) sets: Vec<(Arc<EndpointSet<C>>, usize)>,
    /// A count outlasts its endpoint's readiness and its route's settings, for as long as a request is in flight.
    in_flight: Box<[(EndpointId, Weak<AtomicUsize>)]>,
    pub(super) capped: Arc<CappedQueues<C>>,
    pub(super) held: Arc<HeldCallers>,
    /// The pods with these UIDs are listed as starting, and have passed their probes.
    pub(super) passed: Vec<Arc<str>>,
    /// [`AddressOwners`] has these addresses of the Service.
    indexed: Box<[IpAddr]>,
}

impl<C: ConnectionPool> Entry<C> {
    /// Tells the index of addresses which are this Service's.
    pub(super) fn index(&mut self, key: &ObjectKey, addresses: &AddressOwners) {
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

    pub(super) fn snapshot(&mut self, set: &EndpointSet<C>, config: &Config) -> Snapshot<C> {
        let Destination { service: key, port: wanted, max_requests_per_pod, .. } = &set.destination;
        let broken = |problem| Snapshot { problem: Some(problem), ..Snapshot::default() };
        let no_such_port = || broken(Problem::NoSuchPort(key.clone(), wanted.clone()));
        let Some(service) = &self.service else {
            // The Service may be applied a moment after its route, so requests wait for it. A port
            // name, as in the add-on, has to resolve first.
            return if matches!(wanted, PortRef::Name(_)) { no_such_port() } else { Snapshot::default() };
        };
        let Some(port) = service.port(wanted) else { return no_such_port() };
        let mut ready = self.pods(service, &port, |pod| pod.state == PodState::Ready);
        // kube-proxy may choose an endpoint that does not count as ready here, and avoids no address.
        let addresses =
            || self.slices.iter().flat_map(|(_, slice)| slice.listed(&port)).map(|(address, _)| address);
        let may_be_admin = addresses().any(|address| config.ports.is_admin(address.port()));
        // The cluster IP of a Service that is being attached leads back to the interceptors.
        let is_attached = self.slices.iter().any(|(_, slice)| slice.is_private);
        let may_delegate =
            !is_attached && !ready.is_empty() && !addresses().any(|address| is_special(address.ip()));
        if ready.is_empty() && set.destination.releases_early {
            let has_passed =
                |pod: &service::Endpoint| pod.uid.as_ref().is_some_and(|uid| self.passed.contains(uid));
            ready = self.pods(service, &port, |pod| pod.state == PodState::Starting && has_passed(pod));
        }
        let mut cap = max_requests_per_pod.map_or(usize::MAX, usize::from);
        // A cap can be kept only by choosing the pod.
        let is_by_topology =
            may_delegate && service.balancing == Balancing::ByTopology && max_requests_per_pod.is_none();

        let endpoints = match &service.kind {
            ServiceKind::ExternalName(host) if self.slices.is_empty() => {
                if !config.upstream.external_names {
                    return broken(Problem::ExternalNamesOff(key.clone()));
                }
                let namespace = key.namespace.clone();
                let address = Address::External { host: host.clone(), port: port.number, namespace };
                vec![(EndpointId::Name(host.clone(), port.number), address)]
            }
            // An ExternalName with slices of its own is dialled by address, since its name may lead anywhere.
            ServiceKind::ClusterIp | ServiceKind::Headless if !config.upstream.direct && may_delegate => {
                cap = cap.saturating_mul(ready.len());
                let host = Arc::<str>::from(set.service_name());
                let id = EndpointId::Name(host.clone(), port.number);
                vec![(id, Address::Service { host, port: port.number })]
            }
            ServiceKind::ClusterIp if is_by_topology => {
                let mut addresses = service.cluster_ips.iter().map(|&ip| SocketAddr::new(ip, port.number));
                let first = addresses.next();
                let other_family = addresses.next();
                let endpoint =
                    |address| (EndpointId::Address(address), Address::Pod { address, other_family });
                Vec::from_iter(first.map(endpoint))
            }
            _ => ready,
        };
        // A pod that stays ready keeps its connections and its record of refusals.
        let before = set.snapshot();
        let known: HashMap<_, _> = before.ready.iter().map(|pod| (&pod.address, pod)).collect();
        let counts = std::mem::take(&mut self.in_flight).into_iter();
        let mut counts: HashMap<_, _> =
            counts.filter_map(|(id, count)| Some((id, count.upgrade()?))).collect();
        let pods = endpoints.into_iter().map(|(id, address)| {
            let in_flight = counts.entry(id).or_default().clone();
            match known.get(&address) {
                Some(&pod) if pod.shares_counter(&in_flight) && pod.may_be_admin == may_be_admin => {
                    if is_by_topology || matches!(address, Address::Service { .. }) {
                        pod.pool.rebalance();
                    }
                    pod.clone()
                }
                _ => Arc::new(Endpoint::new(address, in_flight, may_be_admin)),
            }
        });
        let pods = pods.collect();
        self.in_flight = counts.into_iter().map(|(id, count)| (id, Arc::downgrade(&count))).collect();
        let listed = self.slices.iter().flat_map(|(_, slice)| &slice.pods);
        let unready =
            listed.filter(|endpoint| endpoint.state == PodState::Starting).map(|endpoint| endpoint.ip);
        let starting = unready.collect();
        let has_affinity = service.balancing == Balancing::ByClient;
        Snapshot { ready: pods, cap, starting, has_affinity, protocol: port.protocol, ..Snapshot::default() }
    }

    /// Returns the pods to probe, which are the first few that are starting while none is ready.
    pub(super) fn starting_pods(&self) -> Vec<StartingPod> {
        let pods = || self.slices.iter().flat_map(|(_, slice)| &slice.pods);
        let is_wanted = self.sets.iter().any(|(set, _)| set.destination.releases_early);
        if !is_wanted || pods().any(|pod| pod.state == PodState::Ready) {
            return Vec::new();
        }
        let named = pods().filter_map(|pod| {
            Some(StartingPod { uid: pod.uid.clone()?, name: pod.name.clone()?, ip: pod.ip })
        });
        let mut starting = Vec::from_iter(named);
        starting.sort_unstable();
        starting.dedup_by_key(|pod| pod.uid.clone());
        starting.truncate(MAX_PROBED_PODS);
        starting
    }

    /// Returns each wanted pod once, with its address in the Service's first IP family, and that in the other if it
    /// has one.
    fn pods(
        &self,
        service: &Service,
        port: &ServicePort,
        is_wanted: impl Fn(&service::Endpoint) -> bool,
    ) -> Vec<(EndpointId, Address)> {
        let mut pods = BTreeMap::<_, (SocketAddr, Option<SocketAddr>)>::new();
        let listed = self.slices.iter().flat_map(|(_, slice)| slice.listed(port));
        for (address, pod) in listed.filter(|(_, pod)| is_wanted(pod)) {
            let id = pod
                .uid
                .as_ref()
                .map_or(EndpointId::Address(address), |uid| EndpointId::Pod(uid.clone(), address.port()));
            let (first, other_family) = pods.entry(id).or_insert((address, None));
            if first.is_ipv6() != address.is_ipv6() {
                let is_preferred = address.is_ipv6() == service.prefers_ipv6;
                *other_family = Some(if is_preferred { std::mem::replace(first, address) } else { address });
            }
        }
        pods.into_iter()
            .map(|(id, (address, other_family))| (id, Address::Pod { address, other_family }))
            .collect()
    }
}
