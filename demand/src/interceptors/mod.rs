//! Keeps a link to every interceptor behind the admin Service, and behind its peers.

mod config;
mod dial;
mod link;
mod poll;

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

pub use config::Config;
use link::{Link, Status};
use metrics::{Counter, Gauge, Histogram};
use rouse_api::{
    ObjectKey,
    service::{Endpoints, PodState},
};
use rouse_platform::{cluster::Scope, tls::mutual::Mutual};
use tokio::task::JoinSet;

use crate::{
    ledger::{Fleet, Listed},
    metrics::{ENDPOINTS, FETCH_DURATION, FETCH_ERRORS, UNREACHABLE},
    state::State,
};

pub struct Interceptors {
    admin_port: u16,
    admin_service: ObjectKey,
    slices: HashMap<ObjectKey, Endpoints>,
    links: HashMap<(SocketAddr, Fleet), Link>,
    tasks: JoinSet<Infallible>,
    context: Arc<Context>,
    listed: Gauge,
    unreachable: Gauge,
}

/// What all links share.
struct Context {
    state: Arc<State>,
    scope: Scope,
    mutual: Option<Arc<Mutual>>,
    poll_interval: Duration,
    fetch_duration: Histogram,
    fetch_errors: Counter,
}

impl Interceptors {
    pub fn new(config: Config, mutual: Option<Arc<Mutual>>, state: Arc<State>) -> Self {
        let context = Context {
            state,
            scope: config.scope,
            mutual,
            poll_interval: config.poll_interval,
            fetch_duration: FETCH_DURATION.histogram(&[]),
            fetch_errors: FETCH_ERRORS.counter(&[]),
        };
        Self {
            admin_port: config.admin_port,
            admin_service: config.admin_service,
            slices: HashMap::new(),
            links: HashMap::new(),
            tasks: JoinSet::new(),
            context: Arc::new(context),
            listed: ENDPOINTS.gauge(&[]),
            unreachable: UNREACHABLE.gauge(&[]),
        }
    }

    pub fn set_endpoints(&mut self, slice: ObjectKey, endpoints: Option<Endpoints>) {
        match endpoints {
            Some(endpoints) => self.slices.insert(slice, endpoints),
            None => self.slices.remove(&slice),
        };
    }

    /// Starts and stops links to match the slices.
    pub fn relink(&mut self) {
        let mut listed: HashSet<_> =
            self.slices.values().flat_map(|slice| self.interceptors_in(slice)).collect();
        // A dual-stack Service lists each pod twice.
        if listed.iter().any(|(address, _)| address.is_ipv4()) {
            listed.retain(|(address, _)| address.is_ipv4());
        }
        self.links.retain(|interceptor, _| listed.contains(interceptor));
        for (address, fleet) in listed {
            self.links
                .entry((address, fleet))
                .or_insert_with(|| Link::start(address, fleet, self.context.clone(), &mut self.tasks));
        }
        self.context.state.set_fleets(self.fleets());
        self.update_metrics();
    }

    /// The fleets that have a ready interceptor, and so may have traffic.
    fn fleets(&self) -> Vec<Listed> {
        let mut fleets = HashMap::new();
        for slice in self.slices.values() {
            let new = || Listed { namespace: slice.serves.clone(), addresses: Vec::new(), ready: Vec::new() };
            let fleet = fleets.entry(&slice.service).or_insert_with(new);
            for (link, pod) in self.interceptors_in(slice).zip(&slice.pods) {
                if self.links.contains_key(&link) {
                    fleet.addresses.push(link.0);
                    fleet.ready.extend((pod.state == PodState::Ready).then_some(link.0));
                }
            }
        }
        fleets.into_values().filter(|fleet| !fleet.ready.is_empty()).collect()
    }

    /// Panics if a link's task has, since that interceptor would otherwise never be heard again.
    pub async fn supervise(&mut self) -> Infallible {
        rouse_platform::first_panic(&mut self.tasks).await
    }

    /// Pods count in every state: one that is draining still has requests.
    fn interceptors_in(&self, slice: &Endpoints) -> impl Iterator<Item = (SocketAddr, Fleet)> {
        let (fleet, port) = match slice.ports.first() {
            _ if slice.service == self.admin_service => (Fleet::Own, self.admin_port),
            port => (Fleet::Peer, port.map_or(self.admin_port, |&(_, number)| number)),
        };
        slice.pods.iter().map(move |pod| (SocketAddr::new(pod.ip, port), fleet))
    }

    pub async fn heard_from_all(&mut self) {
        for link in self.links.values_mut() {
            // A link's task ends only when the link is dropped.
            let _ = link.status.wait_for(|status| *status == Status::Heard).await;
        }
    }

    pub fn update_metrics(&self) {
        self.listed.set(self.links.len() as f64);
        self.unreachable
            .set(self.links.values().filter(|link| *link.status.borrow() == Status::Failing).count() as f64);
    }
}
