//! The request path's side of counting: a few atomics, and no lock unless scalers must hear of a request at once.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use rouse_api::{ObjectKey, crd::Wake};
use tokio::sync::Notify;

use super::{callers::MAX_PEERS, wakes::Wakes};
use crate::{
    gate::endpoints::{Availability, Status},
    observe::metrics::CONCURRENCY,
};

/// These are one route's counts, which outlive edits of the route.
pub(crate) struct Demand {
    key: ObjectKey,
    pub(super) concurrency: AtomicU64,
    pub(super) total: AtomicU64,
    pub(super) held: AtomicUsize,
    /// This many requests have found no usable pod.
    pub(super) misses: AtomicU64,
    /// The reporter knows of recent requests, so further ones can wait for its next batch.
    pub(super) busy: AtomicBool,
    /// The reporter knows that requests find no pod.
    pub(super) waiting_for_pod: AtomicBool,
    pub(crate) wakes: Wakes,
    /// These addresses have connected since the last sample.
    pub(super) peers: Mutex<Vec<IpAddr>>,
    gauge: metrics::Gauge,
    urgent: Arc<Urgent>,
}

/// These routes are to be reported at once. The flags `busy` and `waiting_for_pod` keep each from appearing more
/// than twice.
#[derive(Default)]
pub(super) struct Urgent {
    pub(super) routes: Mutex<Vec<ObjectKey>>,
    pub(super) arrived: Notify,
}

impl Demand {
    pub(super) fn new(key: ObjectKey, urgent: Arc<Urgent>) -> Self {
        Self {
            gauge: CONCURRENCY.gauge(&[&key.name, &key.namespace]),
            key,
            concurrency: AtomicU64::new(0),
            total: AtomicU64::new(0),
            held: AtomicUsize::new(0),
            misses: AtomicU64::new(0),
            busy: AtomicBool::new(false),
            waiting_for_pod: AtomicBool::new(false),
            wakes: Wakes::default(),
            peers: Mutex::default(),
            urgent,
        }
    }

    /// Returns counts that no scaler hears of, for an attached Service whose route is gone.
    pub(crate) fn unreported(key: ObjectKey) -> Arc<Self> {
        Arc::new(Self::new(key, Arc::default()))
    }

    pub(crate) fn note_peer(&self, peer: IpAddr) {
        let mut peers = self.peers.lock();
        if peers.len() < MAX_PEERS && !peers.contains(&peer) {
            peers.push(peer);
        }
    }

    /// Counts a request until the guard drops.
    pub(crate) fn begin(self: &Arc<Self>) -> Counted {
        self.concurrency.fetch_add(1, SeqCst);
        self.total.fetch_add(1, SeqCst);
        self.gauge.increment(1);
        self.announce(&self.busy);
        Counted(self.clone())
    }

    /// Notes that a caller found no free pod. That begins a wake unless the route has a pod which has started.
    pub(crate) fn note_miss(&self, status: Status, describe: impl FnOnce() -> Wake) {
        let availability = status.availability;
        // Pods that have never taken a connection have not started, whatever they are listed as.
        if availability.is_cold() || availability == Availability::Refusing && !status.has_connected {
            self.wakes.begin(availability, describe);
        }
        if availability != Availability::Ready {
            self.miss();
        }
    }

    pub(super) fn miss(&self) {
        self.misses.fetch_add(1, SeqCst);
        self.announce(&self.waiting_for_pod);
    }

    /// Takes one of the route's places in the hold.
    pub(crate) fn hold(&self, limit: usize) -> Option<HoldSlot<'_>> {
        let taken = self.held.fetch_update(SeqCst, SeqCst, |held| (held < limit).then_some(held + 1));
        taken.ok().map(|_| HoldSlot(self))
    }

    fn announce(&self, known: &AtomicBool) {
        if !known.load(SeqCst) && !known.swap(true, SeqCst) {
            self.urgent.routes.lock().push(self.key.clone());
            self.urgent.arrived.notify_one();
        }
    }
}

pub(crate) struct Counted(pub(crate) Arc<Demand>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.concurrency.fetch_sub(1, SeqCst);
        self.0.gauge.decrement(1);
    }
}

pub(crate) struct HoldSlot<'a>(&'a Demand);

impl Drop for HoldSlot<'_> {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, SeqCst);
    }
}
