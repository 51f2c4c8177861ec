//! Routes and their demand, with a way to wait for either to change.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rouse_api::{
    ObjectKey,
    route::{Catalog, Route, RouteKind},
};
use rouse_proto::{demand::Report, queue::Counts};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::ledger::{Fleet, Ledger};

/// The clock's reading at start. It leaves room to date arrivals that came before.
const CLOCK_START: Duration = Duration::from_nanos(u64::MAX);

pub(crate) struct State {
    started: Instant,
    inner: Mutex<Inner>,
    /// Cancelled once routes have loaded and interceptors have had their time to report.
    pub(crate) warm: CancellationToken,
}

#[derive(Default)]
struct Inner {
    catalog: Catalog,
    ledger: Ledger,
    subscribers: HashMap<ObjectKey, watch::Sender<()>>,
}

impl State {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), inner: Mutex::default(), warm: CancellationToken::new() }
    }

    pub(crate) fn now(&self) -> Duration {
        CLOCK_START + self.started.elapsed()
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Catalog, &Ledger) -> T) -> T {
        let inner = self.inner.lock();
        read(&inner.catalog, &inner.ledger)
    }

    pub(crate) fn set_route(&self, kind: RouteKind, key: &ObjectKey, route: Option<Arc<Route>>) {
        self.edit(|Inner { catalog, ledger, .. }| {
            let changed = catalog.set(kind, key, route);
            if changed && catalog.serving(key).is_none() {
                ledger.forget(key);
            }
            Vec::from_iter(changed.then(|| key.clone()))
        });
    }

    pub(crate) fn report(&self, report: Report, fleet: Fleet) {
        self.edit(|inner| inner.ledger.apply(report, fleet, self.now()));
    }

    pub(crate) fn polled(&self, instance: u64, counts: Counts, fleet: Fleet) {
        self.edit(|Inner { catalog, ledger, .. }| {
            ledger.apply_counts(instance, counts, fleet, catalog, self.now())
        });
    }

    /// The instance is gone, and its requests with it.
    pub(crate) fn retire(&self, instance: u64) {
        self.edit(|inner| inner.ledger.retire(instance));
    }

    pub(crate) fn expire(&self) {
        self.edit(|Inner { catalog, ledger, .. }| ledger.expire(catalog, self.now()));
    }

    /// `edit` returns the routes that it changed.
    fn edit(&self, edit: impl FnOnce(&mut Inner) -> Vec<ObjectKey>) {
        let mut inner = self.inner.lock();
        let changed = edit(&mut inner);
        changed
            .iter()
            .filter_map(|key| inner.subscribers.get(key))
            .for_each(|sender| sender.send_replace(()));
    }

    pub(crate) fn subscribe(self: &Arc<Self>, key: ObjectKey) -> Subscription {
        let receiver = self.inner.lock().subscribers.entry(key.clone()).or_default().subscribe();
        Subscription { state: self.clone(), key, receiver }
    }
}

pub(crate) struct Subscription {
    state: Arc<State>,
    key: ObjectKey,
    receiver: watch::Receiver<()>,
}

impl Subscription {
    /// Returns once the route or its demand has changed since the last call.
    pub(crate) async fn changed(&mut self) {
        // The sender is removed only with its last subscription.
        let _ = self.receiver.changed().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let subscribers = &mut self.state.inner.lock().subscribers;
        if subscribers.get(&self.key).is_some_and(|sender| sender.receiver_count() == 1) {
            subscribers.remove(&self.key);
        }
    }
}
