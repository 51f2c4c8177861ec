//! Tells the interceptor, the scaler and the live page what changed, as a cluster's watches would.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use jiff::Timestamp;
use rouse_api::{
    ObjectKey,
    crd::Sleep,
    route::{Observed, Route, RouteKind},
    service::{Endpoint, Endpoints, PodState, ServiceKind},
};
use rouse_platform::source::{Change, Producer};

use super::{
    manifests::{Manifests, Scaling},
    process::ReplicaEvent,
};

pub(super) struct Publisher {
    interceptor: Producer<Change>,
    scaler: Producer<Change>,
    page: Producer<Change>,
    admin: SocketAddr,
    manifests: Manifests,
    /// For each replica's number, its workload, its address and its state.
    replicas: BTreeMap<u64, (ObjectKey, SocketAddr, PodState)>,
    endpoints: BTreeMap<ObjectKey, Endpoints>,
    by_hand: BTreeMap<ObjectKey, ByHand>,
}

/// What `rouse wake` and `rouse sleep` would have left on a route in a cluster.
#[derive(Default)]
struct ByHand {
    awake_until: Option<Timestamp>,
    sleep_at: Option<Timestamp>,
    last_sleep: Option<Box<Sleep>>,
}

impl Publisher {
    pub(super) fn new([interceptor, scaler, page]: [Producer<Change>; 3], admin: SocketAddr) -> Self {
        Self {
            interceptor,
            scaler,
            page,
            admin,
            manifests: Manifests::default(),
            replicas: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            by_hand: BTreeMap::new(),
        }
    }

    pub(super) async fn set_manifests(&mut self, mut manifests: Manifests) {
        // A headless Service would let a route dial an unlisted port, but only listed ones lead to a process.
        for service in manifests.services.values_mut().filter(|it| it.kind == ServiceKind::Headless) {
            service.kind = ServiceKind::ClusterIp;
        }
        let before = std::mem::replace(&mut self.manifests, manifests);
        self.by_hand.retain(|key, _| self.manifests.has_route(key));
        let routes = differences(&before.routes, &self.manifests.routes);
        let mut changes: Vec<_> = routes.map(|((kind, key), _)| self.route_change(kind, &key)).collect();

        // The scaler finds the interceptor through this EndpointSlice, as it would in a cluster.
        let key = ObjectKey::new("local", "interceptor");
        let admin = slice_of_one(&key, Box::default(), self.admin, PodState::Ready);
        self.scaler.send([changes.clone(), vec![Change::Endpoints(key, Some(admin))]].concat()).await;

        let services = differences(&before.services, &self.manifests.services);
        changes.extend(services.map(|(key, service)| Change::Service(key, service)));
        let bodies = differences(&before.bodies, &self.manifests.bodies);
        changes.extend(bodies.map(|(key, bodies)| Change::Bodies(key, bodies)));
        self.publish(changes).await;
    }

    pub(super) async fn set_replica(&mut self, event: ReplicaEvent) {
        let ReplicaEvent { workload, number, address, state } = event;
        match state {
            Some(state) => self.replicas.insert(number, (workload, address, state)),
            None => self.replicas.remove(&number),
        };
        self.publish(Vec::new()).await;
    }

    pub(super) async fn annotate(
        &mut self,
        route: &ObjectKey,
        awake_until: Option<Timestamp>,
        sleep_at: Option<Timestamp>,
    ) {
        self.edit(route, |by_hand| {
            by_hand.awake_until = awake_until;
            by_hand.sleep_at = sleep_at;
        })
        .await;
    }

    /// Records a sleep on every route of the workloads behind `route`, or its refusal. Returns those workloads.
    pub(super) async fn record_sleep(&mut self, route: &ObjectKey, mut sleep: Sleep) -> Vec<ObjectKey> {
        let mut workloads = Vec::new();
        let mut routes = vec![route.clone()];
        for (key, workload) in &self.manifests.workloads {
            let Scaling::OnDemand(spec) = &workload.scaling else { continue };
            let named =
                Vec::from_iter(spec.triggers.iter().filter_map(|it| Some(key.sibling(it.route()?.1))));
            if named.contains(route) && spec.min_replica_count.unwrap_or(0) == 0 {
                workloads.push(key.clone());
                routes.extend(named);
            }
        }
        if workloads.is_empty() {
            sleep.refusal = Some("it has a minimum of replicas, or no process that Rouse starts".into());
        }
        for key in routes {
            self.edit(&key, |by_hand| {
                // Another route's own request is neither answered nor forgotten.
                let earlier = by_hand.last_sleep.take().and_then(|earlier| earlier.requested);
                let requested = if key == *route { sleep.requested.clone() } else { earlier };
                by_hand.last_sleep = Some(Box::new(Sleep { requested, ..sleep.clone() }));
            })
            .await;
        }
        workloads
    }

    /// Only the scaler acts on these values, so the interceptor is not told.
    async fn edit(&mut self, route: &ObjectKey, edit: impl FnOnce(&mut ByHand)) {
        if self.manifests.has_route(route) {
            edit(self.by_hand.entry(route.clone()).or_default());
            let changes = RouteKind::ALL.map(|kind| self.route_change(kind, route));
            self.scaler.send(changes.into()).await;
        }
    }

    fn route_change(&self, kind: RouteKind, key: &ObjectKey) -> Change {
        let mut route = self.manifests.routes.get(&(kind, key.clone())).cloned();
        let mut observed = Observed::default();
        if let Some((route, by_hand)) = route.as_mut().zip(self.by_hand.get(key)) {
            let Route { awake, .. } = Arc::make_mut(route);
            awake.until = by_hand.awake_until;
            awake.sleep_at = by_hand.sleep_at;
            observed.last_sleep.clone_from(&by_hand.last_sleep);
        }
        Change::Route(kind, key.clone(), route, observed)
    }

    /// Sends `changes` and those of the endpoints to the page and the interceptor, as one batch.
    async fn publish(&mut self, mut changes: Vec<Change>) {
        let Manifests { services, selections, .. } = &self.manifests;
        let mut endpoints = self.manifests.endpoints.clone();
        // Each process has a port of its own, and so a slice of its own in each Service that selects it.
        for (number, (workload, address, state)) in &self.replicas {
            for (service, _) in selections.iter().filter(|(_, selected)| selected == workload) {
                let ports = services.get(service).into_iter().flat_map(|service| &service.ports);
                let ports = ports.filter_map(|port| Some((port.name.clone()?, address.port()))).collect();
                let slice = slice_of_one(service, ports, *address, *state);
                endpoints.insert(service.sibling(&format!("{}#{number}", service.name)), slice);
            }
        }
        let before = std::mem::replace(&mut self.endpoints, endpoints);
        changes.extend(differences(&before, &self.endpoints).map(|(key, it)| Change::Endpoints(key, it)));
        self.page.send(changes.clone()).await;
        self.interceptor.send(changes).await;
    }
}

fn slice_of_one(
    service: &ObjectKey,
    ports: Box<[(Box<str>, u16)]>,
    pod: SocketAddr,
    state: PodState,
) -> Endpoints {
    let pods = Box::new([Endpoint { ip: pod.ip(), state, uid: None, name: None }]);
    Endpoints { service: service.clone(), ports, serves: None, is_private: false, pods }
}

/// Returns each entry that is new or has changed, and `None` for each key that is gone.
fn differences<K: Ord + Clone, V: PartialEq + Clone>(
    before: &BTreeMap<K, V>,
    after: &BTreeMap<K, V>,
) -> impl Iterator<Item = (K, Option<V>)> {
    let set = after.iter().filter(|(key, value)| before.get(key) != Some(value));
    let gone = before.keys().filter(|key| !after.contains_key(key));
    set.map(|(key, value)| (key.clone(), Some(value.clone()))).chain(gone.map(|key| (key.clone(), None)))
}
