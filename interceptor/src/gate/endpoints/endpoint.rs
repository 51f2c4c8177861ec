//! One place to send callers, and the choice among several.

use std::{
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use tokio::time::Instant;

use crate::net::{Address, DialCache};

/// The connections that a protocol keeps open to one endpoint.
pub(crate) trait ConnectionPool: Default + Send + Sync + 'static {
    /// Has the open connections replaced, because the endpoint is a Service's address and its pods have changed.
    fn rebalance(&self);
}

/// Endpoints with the same identity share one count. Readiness, the cap and the IP family are no part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum EndpointId {
    /// A pod is known by its UID and its port.
    Pod(Arc<str>, u16),
    /// An endpoint whose slice names no pod is known by its address.
    Address(SocketAddr),
    Name(Arc<str>, u16),
}

pub(crate) struct Endpoint<C> {
    pub(crate) address: Address,
    pub(crate) pool: C,
    pub(crate) dial_cache: DialCache,
    /// The port has the number of one of our admin ports, so the endpoint could be another interceptor.
    pub(crate) may_be_admin: bool,
    pub(crate) has_connected: AtomicBool,
    /// A TCP connection that had waited for this pod first found its port open at this time.
    pub(crate) opened_after_wake: OnceLock<Instant>,
    /// This counts the pod's callers from all routes, and lives for as long as any is in flight.
    in_flight: Arc<AtomicUsize>,
    /// This is cleared when a connection fails, and set again when a probe gets through.
    up: AtomicBool,
}

impl<C: Default> Endpoint<C> {
    pub(crate) fn new(address: Address, in_flight: Arc<AtomicUsize>, may_be_admin: bool) -> Self {
        Self {
            address,
            pool: C::default(),
            dial_cache: DialCache::default(),
            may_be_admin,
            has_connected: AtomicBool::new(false),
            opened_after_wake: OnceLock::new(),
            in_flight,
            up: AtomicBool::new(true),
        }
    }
}

impl<C> Endpoint<C> {
    pub(crate) fn shares_counter(&self, in_flight: &Arc<AtomicUsize>) -> bool {
        Arc::ptr_eq(&self.in_flight, in_flight)
    }

    pub(crate) fn is_up(&self) -> bool {
        self.up.load(SeqCst)
    }

    /// Returns whether the state has changed.
    pub(super) fn set_up(&self, up: bool) -> bool {
        self.up.swap(up, SeqCst) != up
    }

    pub(super) fn load(&self) -> usize {
        self.in_flight.load(SeqCst)
    }

    pub(super) fn reserve(&self, cap: usize) -> bool {
        self.is_up()
            && self.in_flight.fetch_update(SeqCst, SeqCst, |load| (load < cap).then_some(load + 1)).is_ok()
    }

    pub(super) fn reserve_past_cap(&self) {
        self.in_flight.fetch_add(1, SeqCst);
    }

    pub(super) fn release(&self) {
        self.in_flight.fetch_sub(1, SeqCst);
    }
}

/// Reserves room on the less loaded of two random endpoints, or failing that on any that has room.
pub(super) fn choose<C>(endpoints: &[Arc<Endpoint<C>>], cap: usize) -> Option<&Arc<Endpoint<C>>> {
    let start = match endpoints.len() {
        0 | 1 => 0,
        count => {
            let first = fastrand::usize(..count);
            let second = (first + fastrand::usize(1..count)) % count;
            let rank = |index: usize| (!endpoints[index].is_up(), endpoints[index].load());
            if rank(second) < rank(first) { second } else { first }
        }
    };
    endpoints[start..].iter().chain(&endpoints[..start]).find(|endpoint| endpoint.reserve(cap))
}
