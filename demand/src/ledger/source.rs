//! Describes one interceptor process, and what it last reported.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use rouse_api::ObjectKey;
use rouse_proto::demand::{Need, RouteDemand};

/// An interceptor's counts stand for this long after its last report.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fleet {
    Own,
    /// A peer fleet's demand wakes and scales apps, but does not scale our own interceptors.
    Peer,
}

/// Where a report comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub(crate) fleet: Fleet,
    pub(crate) address: SocketAddr,
}

/// A fleet whose EndpointSlices list a ready interceptor, whether or not that interceptor has reported.
#[derive(Default)]
pub(crate) struct ListedFleet {
    /// A tenant's fleet serves only this namespace.
    pub(crate) namespace: Option<Arc<str>>,
    pub(crate) addresses: Vec<SocketAddr>,
    /// The addresses of the interceptors that are ready, and so get traffic.
    pub(crate) ready: Vec<SocketAddr>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SourceState {
    Reporting,
    /// The interceptor is still listed, but has sent nothing for [`SILENCE_LIMIT`]. It may still have requests.
    TimedOut,
    /// The interceptor has restarted or is no longer listed, so its requests are gone.
    Removed,
}

pub(super) struct Source {
    pub(super) origin: Origin,
    pub(super) state: SourceState,
    pub(super) last_report: Duration,
    pub(super) routes: HashMap<ObjectKey, Sample>,
    /// The requests a second of each busy route. Only add-on interceptors before 0.14, which have no totals, fill this.
    pub(super) rates: HashMap<ObjectKey, f64>,
}

impl Source {
    /// Changes the state, and returns the routes whose demand that affects.
    pub(super) fn set_state(&mut self, state: SourceState) -> Vec<ObjectKey> {
        let before = std::mem::replace(&mut self.state, state);
        if before == state { Vec::new() } else { self.routes.keys().cloned().collect() }
    }
}

/// One interceptor's latest figures for one route. `demand.proto` explains the fields.
#[derive(Default, PartialEq)]
pub(super) struct Sample {
    pub(super) concurrency: u64,
    pub(super) held: u64,
    pub(super) total: u64,
    pub(super) host_totals: Box<[(String, u64)]>,
    pub(super) need: Need,
    pub(super) woken_by_group: bool,
    pub(super) starting: bool,
    pub(super) refusing: bool,
    pub(super) waking: bool,
    pub(super) lost_a_pod: bool,
}

impl From<&RouteDemand> for Sample {
    fn from(route: &RouteDemand) -> Self {
        Self {
            concurrency: route.concurrency,
            held: route.held,
            total: route.total,
            host_totals: route.hosts.iter().map(|host| (host.name.clone(), host.total)).collect(),
            need: route.need(),
            woken_by_group: route.woken_by_group,
            starting: route.starting,
            refusing: route.refusing,
            waking: route.waking.is_some(),
            lost_a_pod: route.lost_a_pod,
        }
    }
}
