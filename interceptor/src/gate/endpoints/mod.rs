//! The endpoints behind one destination, and the queue of callers that wait for them.

mod affinity;
mod endpoint;
mod held;
mod permit;
mod queue;
mod slow_start;
mod snapshot;

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

pub(crate) use affinity::AffinityKey;
use arc_swap::{ArcSwap, Guard};
pub(crate) use endpoint::{ConnectionPool, Endpoint, EndpointId};
pub(crate) use held::HeldCallers;
use parking_lot::Mutex;
pub(crate) use permit::Permit;
use queue::Queue;
pub(crate) use queue::{CappedQueues, Position, Ticket};
use rouse_api::route::Destination;
pub(crate) use snapshot::{Availability, Problem, Snapshot, Status};
use tokio::{sync::Notify, time::Instant};

use crate::net::Address;

pub(crate) struct EndpointSet<C: ConnectionPool> {
    pub(crate) destination: Destination,
    snapshot: ArcSwap<Snapshot<C>>,
    /// The queue is made for the first caller that waits, because many destinations never have one.
    queue: Mutex<Option<Box<Queue<C>>>>,
    /// This says whether anyone is in `queue`, so that warm traffic need not lock it.
    has_queue: AtomicBool,
    emptied: Notify,
    capped: Arc<CappedQueues<C>>,
    /// All sets of a Service that release early count their queues in this.
    held: Option<Arc<HeldCallers>>,
}

/// Lets the demand reporter follow an [`EndpointSet`] of any protocol.
pub(crate) trait HasStatus: Send + Sync {
    fn status(&self) -> Status;

    /// Returns whether a pod with this address is listed, ready or not.
    fn lists(&self, ip: IpAddr) -> bool;
}

/// The ports of an attached Service wake as one. The port that has got furthest speaks for all.
pub(crate) struct AllPorts<C: ConnectionPool> {
    pub(crate) first: Arc<EndpointSet<C>>,
    pub(crate) others: Vec<Arc<EndpointSet<C>>>,
}

impl<C: ConnectionPool> HasStatus for AllPorts<C> {
    fn status(&self) -> Status {
        let rank = |status: &Status| (status.has_connected, status.availability == Availability::Refusing);
        let furthest = |best: Status, status: Status| if rank(&status) > rank(&best) { status } else { best };
        self.others.iter().map(|set| set.status()).fold(self.first.status(), furthest)
    }

    fn lists(&self, ip: IpAddr) -> bool {
        self.first.lists(ip)
    }
}

impl<C: ConnectionPool> HasStatus for EndpointSet<C> {
    fn status(&self) -> Status {
        let snapshot = self.snapshot();
        Status {
            availability: snapshot.availability(),
            has_connected: snapshot.ready.iter().any(|endpoint| endpoint.has_connected.load(SeqCst)),
            start_interrupted: snapshot.start_interrupted,
            turned_ready: snapshot.turned_ready,
        }
    }

    fn lists(&self, ip: IpAddr) -> bool {
        let snapshot = self.snapshot();
        let has_it = |endpoint: &Arc<Endpoint<C>>| match endpoint.address {
            Address::Pod { address, other_family } => {
                [Some(address), other_family].iter().flatten().any(|it| it.ip() == ip)
            }
            _ => false,
        };
        snapshot.starting.contains(&ip) || snapshot.ready.iter().any(has_it)
    }
}

impl<C: ConnectionPool> EndpointSet<C> {
    pub(crate) fn new(
        destination: Destination,
        capped: Arc<CappedQueues<C>>,
        held: &Arc<HeldCallers>,
    ) -> Self {
        Self {
            held: destination.releases_early.then(|| held.clone()),
            destination,
            snapshot: ArcSwap::default(),
            queue: Mutex::default(),
            has_queue: AtomicBool::new(false),
            emptied: Notify::new(),
            capped,
        }
    }

    /// Returns the Service's name in DNS and in its pods' certificates.
    pub(crate) fn service_name(&self) -> String {
        format!("{}.{}", self.destination.service.name, self.destination.service.namespace)
    }

    /// The guard must not be held across an await, because a thread has only a few cheap ones.
    pub(crate) fn snapshot(&self) -> Guard<Arc<Snapshot<C>>> {
        self.snapshot.load()
    }

    pub(crate) fn availability(&self) -> Availability {
        self.snapshot().availability()
    }

    /// Returns whether a caller is likely to be forwarded without being held.
    pub(crate) fn has_room_at_once(&self) -> bool {
        let snapshot = self.snapshot();
        let has_room = |pod: &Arc<Endpoint<C>>| {
            pod.is_up() && pod.has_connected.load(SeqCst) && pod.load() < snapshot.cap
        };
        !self.has_queue() && snapshot.ready.iter().any(has_room)
    }

    /// Replaces the endpoints, and releases the callers that the new ones can take.
    pub(crate) fn update(self: &Arc<Self>, mut snapshot: Snapshot<C>) {
        let before = self.snapshot.load_full();
        let was_empty = before.ready.is_empty();
        let is_empty = snapshot.ready.is_empty();
        snapshot.turned_ready = (was_empty && !is_empty).then(Instant::now).or(before.turned_ready);
        let is_interrupted =
            is_empty && before.starting.first().is_some_and(|ip| !snapshot.starting.contains(ip));
        snapshot.start_interrupted = is_interrupted.then(Instant::now).or(before.start_interrupted);
        self.snapshot.store(Arc::new(snapshot));
        if is_empty && !was_empty {
            self.emptied.notify_waiters();
        }
        self.release_queued();
    }

    /// Returns once no pod is listed as ready.
    pub(crate) async fn pods_gone(&self) {
        let emptied = self.emptied.notified();
        if !self.snapshot().ready.is_empty() {
            emptied.await;
        }
    }

    /// Returns a permit for an endpoint that has room, unless other callers were waiting first.
    pub(crate) fn try_permit(self: &Arc<Self>, key: impl FnOnce() -> AffinityKey) -> Option<Permit<C>> {
        let snapshot = self.snapshot();
        if !self.has_queue.load(SeqCst) {
            return self.reserve(&snapshot, snapshot.cap, key);
        }
        // One pod's clients may have filled the hold, so another pod's clients must get by without entering it.
        let key = snapshot.has_affinity.then(key)?;
        let may_pass = self.lock_queue().waits_only_for_other_pods(&snapshot, key);
        if may_pass { self.reserve(&snapshot, snapshot.cap, || key) } else { None }
    }

    /// Returns a permit whatever the queue and the cap, for a caller that is never held.
    pub(crate) fn permit_out_of_turn(
        self: &Arc<Self>,
        key: impl FnOnce() -> AffinityKey,
    ) -> Option<Permit<C>> {
        self.reserve(&self.snapshot(), usize::MAX, key)
    }

    /// Returns such a permit for the one pod that this client always gets, so that a scraper never mixes two pods'
    /// counters.
    pub(crate) fn permit_by_affinity(self: &Arc<Self>, key: AffinityKey) -> Option<Permit<C>> {
        let snapshot = self.snapshot();
        let endpoint = key.choose(&snapshot.ready).filter(|endpoint| endpoint.reserve(usize::MAX))?;
        Some(Permit::new(self, endpoint, snapshot.protocol))
    }

    fn reserve(
        self: &Arc<Self>,
        snapshot: &Snapshot<C>,
        cap: usize,
        key: impl FnOnce() -> AffinityKey,
    ) -> Option<Permit<C>> {
        let endpoint = if snapshot.has_affinity {
            key().choose(&snapshot.ready).filter(|endpoint| endpoint.reserve(cap))
        } else {
            endpoint::choose(&snapshot.ready, cap)
        };
        Some(Permit::new(self, endpoint?, snapshot.protocol))
    }
}

#[cfg(test)]
pub(crate) mod tests;
