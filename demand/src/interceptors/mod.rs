//! Keeps a link to every interceptor behind the admin Service, and behind the admin Services of peer fleets.

mod dial;
mod link;
mod poll;

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
};

use link::{Context, Link, Status};
use metrics::Gauge;
use rouse_api::{
    ObjectKey,
    service::{Endpoints, PodState},
};
use rouse_platform::tls::mutual::Mutual;
use tokio::task::JoinSet;

use crate::{
    config::Config,
    ledger::{Fleet, ListedFleet, Origin},
    metrics::{ENDPOINTS, FETCH_DURATION, FETCH_ERRORS, UNREACHABLE},
    store::Store,
};

pub(crate) struct Interceptors {
    slices: HashMap<ObjectKey, Endpoints>,
    links: HashMap<Origin, Link>,
    pub(crate) tasks: JoinSet<Infallible>,
    context: Arc<Context>,
    listed: Gauge,
    unreachable: Gauge,
}

impl Interceptors {
    pub(crate) fn new(config: Config, mutual: Option<Arc<Mutual>>, store: Arc<Store>) -> Self {
        let fetch_duration = FETCH_DURATION.histogram(&[]);
        let fetch_errors = FETCH_ERRORS.counter(&[]);
        Self {
            slices: HashMap::new(),
            links: HashMap::new(),
            tasks: JoinSet::new(),
            context: Arc::new(Context { store, config, mutual, fetch_duration, fetch_errors }),
            listed: ENDPOINTS.gauge(&[]),
            unreachable: UNREACHABLE.gauge(&[]),
        }
    }

    pub(crate) fn set_endpoints(&mut self, slice: ObjectKey, endpoints: Option<Endpoints>) {
        match endpoints {
            Some(endpoints) => self.slices.insert(slice, endpoints),
            None => self.slices.remove(&slice),
        };
    }

    /// Starts and stops links to match the EndpointSlices.
    pub(crate) fn update_links(&mut self) {
        let mut listed: HashSet<_> = self.slices.values().flat_map(|it| self.interceptors_in(it)).collect();
        // A dual-stack Service lists each pod twice.
        if listed.iter().any(|origin| origin.address.is_ipv4()) {
            listed.retain(|origin| origin.address.is_ipv4());
        }
        self.links.retain(|origin, _| listed.contains(origin));
        for origin in listed {
            self.links.entry(origin).or_insert_with(|| Link::start(origin, &self.context, &mut self.tasks));
        }
        self.context.store.set_fleets(self.fleets());
        self.update_metrics();
    }

    /// Returns the fleets that have a ready interceptor, and so may have traffic.
    fn fleets(&self) -> Vec<ListedFleet> {
        let mut fleets = HashMap::new();
        for slice in self.slices.values() {
            let new = || ListedFleet { namespace: slice.serves.clone(), ..ListedFleet::default() };
            let fleet = fleets.entry(&slice.service).or_insert_with(new);
            for (origin, pod) in self.interceptors_in(slice).zip(&slice.pods) {
                if self.links.contains_key(&origin) {
                    fleet.addresses.push(origin.address);
                    if pod.state == PodState::Ready {
                        fleet.ready.push(origin.address);
                    }
                }
            }
        }
        fleets.into_values().filter(|fleet| !fleet.ready.is_empty()).collect()
    }

    /// Returns the slice's pods in every state, because an interceptor that is draining still has requests.
    fn interceptors_in(&self, slice: &Endpoints) -> impl Iterator<Item = Origin> {
        let Config { admin_service, admin_port, .. } = &self.context.config;
        let fleet = if slice.service == *admin_service { Fleet::Own } else { Fleet::Peer };
        let port = match slice.ports.first() {
            Some(&(_, number)) if fleet == Fleet::Peer => number,
            _ => *admin_port,
        };
        slice.pods.iter().map(move |pod| Origin { fleet, address: SocketAddr::new(pod.ip, port) })
    }

    pub(crate) async fn heard_from_all(&mut self) {
        for link in self.links.values_mut() {
            // This cannot fail, because a link's task ends only when the link is dropped.
            let _ = link.status.wait_for(|status| *status == Status::Heard).await;
        }
    }

    pub(crate) fn update_metrics(&self) {
        self.listed.set(self.links.len() as f64);
        let failing = self.links.values().filter(|link| *link.status.borrow() == Status::Failing);
        self.unreachable.set(failing.count() as f64);
    }
}
