//! Routes and their demand, with a way to wait for either to change.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use rouse_api::{
    ObjectKey,
    crd::Wake,
    route::{Catalog, Observed, Route, RouteKind},
};
use rouse_proto::{
    demand::{self, Report},
    queue::Counts,
};
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    journal::{Journal, dated},
    ledger::{Fleet, Ledger, Listed},
    replicas::burst_demand,
};

/// The clock's reading at start. It leaves room to date arrivals that came before.
const CLOCK_START: Duration = Duration::from_nanos(u64::MAX);

const WAKE_BACKLOG: usize = 1_024;

pub struct State {
    started: Instant,
    inner: Mutex<Inner>,
    /// Cancelled once routes have loaded and interceptors have had their time to report.
    pub warm: CancellationToken,
    /// Those that have ended, each with its route.
    pub wakes: broadcast::Sender<(ObjectKey, Wake)>,
}

#[derive(Default)]
struct Inner {
    catalog: Catalog,
    ledger: Ledger,
    journal: Journal,
    /// The routes that have `burst`.
    bursting: HashMap<ObjectKey, Observed>,
    subscribers: HashMap<ObjectKey, watch::Sender<()>>,
}

impl Default for State {
    fn default() -> Self {
        Self::new()
    }
}

impl State {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            inner: Mutex::default(),
            warm: CancellationToken::new(),
            wakes: broadcast::Sender::new(WAKE_BACKLOG),
        }
    }

    pub fn now(&self) -> Duration {
        CLOCK_START + self.started.elapsed()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Catalog, &Ledger) -> T) -> T {
        let inner = self.inner.lock();
        read(&inner.catalog, &inner.ledger)
    }

    pub fn read_with_journal<T>(&self, read: impl FnOnce(&Catalog, &Ledger, &Journal) -> T) -> T {
        let inner = self.inner.lock();
        read(&inner.catalog, &inner.ledger, &inner.journal)
    }

    pub fn observed(&self, key: &ObjectKey) -> Observed {
        self.inner.lock().bursting.get(key).cloned().unwrap_or_default()
    }

    /// In replicas, for each route that has `burst`.
    pub fn burst_demands(&self) -> Vec<(ObjectKey, f64)> {
        let Inner { catalog, ledger, bursting, .. } = &*self.inner.lock();
        let routes = bursting.keys().filter_map(|key| catalog.serving(key));
        routes.map(|route| (route.key.clone(), burst_demand(route, ledger, self.now()))).collect()
    }

    pub fn set_route(&self, kind: RouteKind, key: &ObjectKey, route: Option<Arc<Route>>, observed: Observed) {
        self.edit(|Inner { catalog, ledger, journal, bursting, .. }| {
            if kind == RouteKind::InterceptorRoute {
                bursting.remove(key);
                bursting.extend(
                    route.iter().filter(|route| route.burst).map(|_| (key.clone(), observed.clone())),
                );
            }
            let changed = catalog.set(kind, key, route);
            if changed && catalog.serving(key).is_none() {
                ledger.forget(key);
                journal.forget(key);
            } else if catalog.serving(key).is_some_and(|route| route.kind == kind) {
                journal.recall(key, observed);
            }
            Vec::from_iter(changed.then(|| key.clone()))
        });
    }

    pub fn report(&self, mut report: Report, fleet: Fleet) {
        self.edit(|Inner { catalog, ledger, journal, .. }| {
            for route in &mut report.routes {
                let key = ObjectKey::new(&route.namespace, &route.name);
                let date = |it: Option<Box<demand::Wake>>| {
                    it.filter(|_| catalog.serving(&key).is_some()).map(|it| dated(*it, Timestamp::now()))
                };
                date(route.last_request.take()).into_iter().for_each(|request| journal.called(&key, request));
                if let Some(wake) = date(route.waking.clone()) {
                    journal.waking(&key, wake, ledger.reading(&key).waking);
                }
                if let Some(wake) = date(route.wake.take()) {
                    journal.woken(&key, wake.clone());
                    // Only the replica that writes is listening.
                    let _ = self.wakes.send((key, wake));
                }
            }
            ledger.apply(report, fleet, self.now())
        });
    }

    pub fn polled(&self, instance: u64, counts: Counts, fleet: Fleet) {
        self.edit(|Inner { catalog, ledger, .. }| {
            ledger.apply_counts(instance, counts, fleet, catalog, self.now())
        });
    }

    pub fn locate(&self, instance: u64, address: SocketAddr) {
        self.inner.lock().ledger.locate(instance, address);
    }

    pub fn set_fleets(&self, fleets: Vec<Listed>) {
        self.inner.lock().ledger.set_fleets(fleets);
    }

    /// The instance is gone, and its requests with it.
    pub fn retire(&self, instance: u64) {
        self.edit(|inner| inner.ledger.retire(instance));
    }

    pub fn expire(&self) {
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

    pub fn subscribe(self: &Arc<Self>, key: ObjectKey) -> Subscription {
        let receiver = self.inner.lock().subscribers.entry(key.clone()).or_default().subscribe();
        Subscription { state: self.clone(), key, receiver }
    }
}

pub struct Subscription {
    state: Arc<State>,
    key: ObjectKey,
    receiver: watch::Receiver<()>,
}

impl Subscription {
    /// Returns once the route or its demand has changed since the last call.
    pub async fn changed(&mut self) {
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
