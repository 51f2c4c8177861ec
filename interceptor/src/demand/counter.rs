//! The request path's side of counting: a few atomics, and no lock unless there is news.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use rouse_api::ObjectKey;
use tokio::sync::Notify;

use super::wakes::Wakes;
use crate::telemetry::metrics::CONCURRENCY;

/// One route's counts. They outlive edits of the route.
pub(crate) struct Demand {
    key: ObjectKey,
    pub(super) concurrency: AtomicU64,
    pub(super) total: AtomicU64,
    pub(super) held: AtomicUsize,
    /// Requests that found no usable pod.
    pub(super) misses: AtomicU64,
    /// The reporter knows of recent requests, so further ones can wait for its next batch.
    pub(super) busy: AtomicBool,
    /// The reporter knows that requests find no pod.
    pub(super) starved: AtomicBool,
    pub(crate) wakes: Wakes,
    gauge: metrics::Gauge,
    news: Arc<News>,
}

/// The routes to report at once. Their flags keep each from appearing more than twice.
#[derive(Default)]
pub(super) struct News {
    pub(super) routes: Mutex<Vec<ObjectKey>>,
    pub(super) arrived: Notify,
}

impl Demand {
    pub(super) fn new(key: ObjectKey, news: Arc<News>) -> Self {
        Self {
            gauge: CONCURRENCY.gauge(&[&key.name, &key.namespace]),
            key,
            concurrency: AtomicU64::new(0),
            total: AtomicU64::new(0),
            held: AtomicUsize::new(0),
            misses: AtomicU64::new(0),
            busy: AtomicBool::new(false),
            starved: AtomicBool::new(false),
            wakes: Wakes::default(),
            news,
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

    /// Notes that a request found no usable pod.
    pub(crate) fn miss(&self) {
        self.misses.fetch_add(1, SeqCst);
        self.announce(&self.starved);
    }

    /// Takes one of the route's places in the hold.
    pub(crate) fn hold(&self, limit: usize) -> Option<Held<'_>> {
        let taken = self.held.fetch_update(SeqCst, SeqCst, |held| (held < limit).then_some(held + 1));
        taken.ok().map(|_| Held(self))
    }

    fn announce(&self, known: &AtomicBool) {
        if !known.load(SeqCst) && !known.swap(true, SeqCst) {
            self.news.routes.lock().push(self.key.clone());
            self.news.arrived.notify_one();
        }
    }
}

pub(crate) struct Counted(Arc<Demand>);

impl Counted {
    pub(crate) fn is_for(&self, demand: &Arc<Demand>) -> bool {
        Arc::ptr_eq(&self.0, demand)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.concurrency.fetch_sub(1, SeqCst);
        self.0.gauge.decrement(1);
    }
}

pub(crate) struct Held<'a>(&'a Demand);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, SeqCst);
    }
}
