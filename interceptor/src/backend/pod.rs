use std::{
    fmt,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use crate::upstream::{Lookup, Pool};

/// What makes two endpoints the same. Readiness, the cap and the IP family are no part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum EndpointId {
    /// A pod's UID, and the port on it.
    Pod(Arc<str>, u16),
    /// An endpoint whose slice names no pod.
    Address(SocketAddr),
    Name(Arc<str>, u16),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    /// `other_family` is a dual-stack pod's second address, for when the first cannot be reached. A Service that
    /// keeps traffic near has its cluster IPs here.
    Pod { address: SocketAddr, other_family: Option<SocketAddr> },
    /// All of a Service's pods as one, where a mesh or kube-proxy is to choose.
    Service { host: Arc<str>, port: u16 },
    /// A name that a tenant of `namespace` chose, and that may lead anywhere.
    External { host: Arc<str>, port: u16, namespace: Arc<str> },
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod { address, .. } => address.fmt(f),
            Self::Service { host, port } | Self::External { host, port, .. } => write!(f, "{host}:{port}"),
        }
    }
}

/// The requests in flight to one endpoint, from all routes. It lives for as long as any of them does.
pub(crate) type InFlight = Arc<AtomicUsize>;

/// One place to send requests.
pub(crate) struct Pod {
    pub(crate) address: Address,
    pub(crate) pool: Pool,
    pub(crate) lookup: Lookup,
    /// Its port has the number of one of our admin ports, so it could be another interceptor.
    pub(crate) may_be_admin: bool,
    /// The last connection was made to `other_family`, so the next tries that first.
    pub(crate) uses_other_family: AtomicBool,
    pub(crate) has_connected: AtomicBool,
    in_flight: InFlight,
    /// Cleared when a connection fails, and set again when a probe gets through.
    up: AtomicBool,
}

impl Pod {
    pub(crate) fn new(address: Address, in_flight: InFlight, may_be_admin: bool) -> Self {
        Self {
            address,
            pool: Pool::default(),
            lookup: Lookup::default(),
            may_be_admin,
            uses_other_family: AtomicBool::new(false),
            has_connected: AtomicBool::new(false),
            in_flight,
            up: AtomicBool::new(true),
        }
    }

    pub(crate) fn is_counted_in(&self, in_flight: &InFlight) -> bool {
        Arc::ptr_eq(&self.in_flight, in_flight)
    }

    pub(crate) fn is_up(&self) -> bool {
        self.up.load(SeqCst)
    }

    /// Returns whether that is a change.
    pub(crate) fn set_up(&self, up: bool) -> bool {
        self.up.swap(up, SeqCst) != up
    }

    pub(super) fn load(&self) -> usize {
        self.in_flight.load(SeqCst)
    }

    pub(super) fn reserve(&self, cap: usize) -> bool {
        self.is_up()
            && self.in_flight.fetch_update(SeqCst, SeqCst, |load| (load < cap).then_some(load + 1)).is_ok()
    }

    pub(super) fn release(&self) {
        self.in_flight.fetch_sub(1, SeqCst);
    }
}

/// Reserves room on the less loaded of two pods, or failing that on any that has some.
pub(super) fn choose(pods: &[Arc<Pod>], cap: usize) -> Option<&Arc<Pod>> {
    let start = match pods.len() {
        0 | 1 => 0,
        count => {
            let first = fastrand::usize(..count);
            let second = (first + fastrand::usize(1..count)) % count;
            let burden = |index: usize| (!pods[index].is_up(), pods[index].load());
            if burden(second) < burden(first) { second } else { first }
        }
    };
    pods[start..].iter().chain(&pods[..start]).find(|pod| pod.reserve(cap))
}
