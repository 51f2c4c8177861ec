//! Keeps a link to every interceptor behind the admin Service.

mod link;
mod poll;

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use link::{Link, Status};
use metrics::{Counter, Gauge, Histogram};
use rouse_api::{ObjectKey, service::Endpoints};

use crate::{
    Config,
    metrics::{ENDPOINTS, FETCH_DURATION, FETCH_ERRORS, UNREACHABLE},
    state::State,
};

pub(crate) struct Interceptors {
    admin_port: u16,
    slices: HashMap<ObjectKey, Vec<IpAddr>>,
    links: HashMap<IpAddr, Link>,
    context: Arc<Context>,
    listed: Gauge,
    unreachable: Gauge,
}

/// What all links share.
struct Context {
    state: Arc<State>,
    poll_interval: Duration,
    fetch_duration: Histogram,
    fetch_errors: Counter,
}

impl Interceptors {
    pub(crate) fn new(config: Config, state: Arc<State>) -> Self {
        let context = Context {
            state,
            poll_interval: config.poll_interval,
            fetch_duration: FETCH_DURATION.histogram(&[]),
            fetch_errors: FETCH_ERRORS.counter(&[]),
        };
        Self {
            admin_port: config.admin_port,
            slices: HashMap::new(),
            links: HashMap::new(),
            context: Arc::new(context),
            listed: ENDPOINTS.gauge(&[]),
            unreachable: UNREACHABLE.gauge(&[]),
        }
    }

    /// Pods count in every state: one that is draining still has requests.
    pub(crate) fn set_endpoints(&mut self, slice: ObjectKey, endpoints: Option<Endpoints>) {
        match endpoints {
            Some(endpoints) => {
                self.slices.insert(slice, endpoints.pods.into_iter().map(|(ip, _)| ip).collect())
            }
            None => self.slices.remove(&slice),
        };
    }

    /// Starts and stops links to match the slices.
    pub(crate) fn relink(&mut self) {
        let mut listed: HashSet<IpAddr> = self.slices.values().flatten().copied().collect();
        // A dual-stack Service lists each pod twice.
        if listed.iter().any(IpAddr::is_ipv4) {
            listed.retain(IpAddr::is_ipv4);
        }
        self.links.retain(|ip, _| listed.contains(ip));
        for ip in listed {
            let start = || Link::start(SocketAddr::new(ip, self.admin_port), self.context.clone());
            self.links.entry(ip).or_insert_with(start);
        }
        self.update_metrics();
    }

    pub(crate) async fn heard_from_all(&mut self) {
        for link in self.links.values_mut() {
            // A link's task ends only when the link is dropped.
            let _ = link.status.wait_for(|status| *status == Status::Heard).await;
        }
    }

    pub(crate) fn update_metrics(&self) {
        self.listed.set(self.links.len() as f64);
        self.unreachable
            .set(self.links.values().filter(|link| *link.status.borrow() == Status::Failing).count() as f64);
    }
}
