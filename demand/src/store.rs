//! Holds the routes and their demand behind one lock, and tells subscribers when either changes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use rouse_api::{
    ObjectKey,
    crd::Wake,
    route::{Awake, Observed, Route, RouteKind},
};
use rouse_proto::{demand::Report, queue::Counts};
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    journal::to_wake,
    ledger::{ListedFleet, Origin},
    view::View,
};

/// The clock starts far above zero, so that requests which arrived before this process started can be dated.
const CLOCK_START: Duration = Duration::from_nanos(u64::MAX);
const WAKE_BACKLOG: usize = 1_024;

/// A pod behind one attached route has connected to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub caller: ObjectKey,
    pub called: ObjectKey,
}

pub struct Store {
    started: Instant,
    view: Mutex<View>,
    subscribers: Mutex<HashMap<ObjectKey, watch::Sender<()>>>,
    warm: CancellationToken,
    wakes: broadcast::Sender<(ObjectKey, Wake)>,
    calls: broadcast::Sender<Call>,
}

impl Store {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            view: Mutex::default(),
            subscribers: Mutex::default(),
            warm: CancellationToken::new(),
            wakes: broadcast::Sender::new(WAKE_BACKLOG),
            calls: broadcast::Sender::new(WAKE_BACKLOG),
        })
    }

    /// Returns whether the routes have loaded and the interceptors have had their time to report.
    pub fn is_warm(&self) -> bool {
        self.warm.is_cancelled()
    }

    pub async fn until_warm(&self) {
        self.warm.cancelled().await;
    }

    /// Calls `read` with the store locked, so all that it reads belongs to one moment.
    pub fn read<T>(&self, read: impl FnOnce(&View) -> T) -> T {
        self.lock(|view| read(view))
    }

    pub fn subscribe(self: &Arc<Self>, key: ObjectKey) -> Subscription {
        let receiver = self.subscribers.lock().entry(key.clone()).or_default().subscribe();
        Subscription { store: self.clone(), key, receiver }
    }

    /// Returns a receiver of every interceptor's report of a wake that has ended, with the key of its route.
    pub fn subscribe_to_wakes(&self) -> broadcast::Receiver<(ObjectKey, Wake)> {
        self.wakes.subscribe()
    }

    /// Returns a receiver of the calls that interceptors have seen around the time of a wake.
    pub fn subscribe_to_calls(&self) -> broadcast::Receiver<Call> {
        self.calls.subscribe()
    }

    pub(crate) fn set_warm(&self) {
        self.warm.cancel();
    }

    pub(crate) fn set_route(
        &self,
        kind: RouteKind,
        key: &ObjectKey,
        route: Option<Arc<Route>>,
        observed: Observed,
    ) {
        self.edit(|View { catalog, ledger, journal, bursting, bypassed, schedule, wall_clock, .. }| {
            let mut turned_bypassed = false;
            if kind == RouteKind::InterceptorRoute {
                if route.is_some() && observed.is_bypassed {
                    turned_bypassed = bypassed.insert(key.clone());
                } else {
                    bypassed.remove(key);
                }
                match &route {
                    Some(route) if route.burst => bursting.insert(key.clone(), observed.clone()),
                    _ => bursting.remove(key),
                };
            }
            let changed = catalog.set(kind, key, route);
            let rescheduled = match catalog.serving(key) {
                Some(route) if route.kind == kind => {
                    schedule.set(key, &route.awake, observed.last_sleep.clone(), *wall_clock)
                }
                // The route of the other kind may have just taken over, and its status is not at hand.
                Some(route) => {
                    let last_sleep = schedule.last_sleep(key).cloned().map(Box::new);
                    schedule.set(key, &route.awake, last_sleep, *wall_clock)
                }
                None => schedule.set(key, &Awake::default(), None, *wall_clock),
            };
            if changed && catalog.serving(key).is_none() {
                ledger.forget(key);
                journal.forget(key);
            } else if catalog.serving(key).is_some_and(|route| route.kind == kind) {
                journal.record_status(key, observed);
            }
            if changed || turned_bypassed || rescheduled { vec![key.clone()] } else { Vec::new() }
        });
    }

    pub(crate) fn apply_report(&self, mut report: Report, origin: Origin) {
        self.edit(|View { catalog, ledger, journal, now, .. }| {
            let received = Timestamp::now();
            for route in &mut report.routes {
                let key = ObjectKey::new(&route.namespace, &route.name);
                if catalog.serving(&key).is_none() {
                    continue;
                }
                for caller in route.callers.drain(..) {
                    let _ = self.calls.send(Call { caller: key.sibling(&caller), called: key.clone() });
                }
                if let Some(request) = route.last_request.take() {
                    journal.record_request(&key, to_wake(*request, received));
                }
                if let Some(wake) = route.waking.clone() {
                    journal.record_waking(&key, to_wake(*wake, received), ledger.activity(&key).waking);
                }
                if let Some(wake) = route.wake.take() {
                    let wake = to_wake(*wake, received);
                    journal.record_wake(&key, wake.clone());
                    // Sending fails without a subscriber, which is normal in all but the leading scaler.
                    let _ = self.wakes.send((key, wake));
                }
            }
            ledger.apply(report, origin, *now)
        });
    }

    pub(crate) fn apply_counts(&self, instance: u64, counts: Counts, origin: Origin) {
        self.edit(|view| view.ledger.apply_counts(instance, counts, origin, &view.catalog, view.now));
    }

    pub(crate) fn set_fleets(&self, fleets: Vec<ListedFleet>) {
        self.lock(|view| view.ledger.fleets = fleets);
    }

    pub(crate) fn remove_source(&self, instance: u64) {
        self.edit(|view| view.ledger.remove_source(instance));
    }

    pub(crate) fn expire(&self) {
        self.edit(|view| view.ledger.expire(&view.catalog, view.now));
        self.edit(|view| view.schedule.advance(view.wall_clock));
    }

    /// Runs `edit`, and notifies the subscribers of the routes that it returns.
    fn edit(&self, edit: impl FnOnce(&mut View) -> Vec<ObjectKey>) {
        let changed = self.lock(edit);
        let subscribers = self.subscribers.lock();
        for sender in changed.iter().filter_map(|key| subscribers.get(key)) {
            sender.send_replace(());
        }
    }

    fn lock<T>(&self, work: impl FnOnce(&mut View) -> T) -> T {
        let mut view = self.view.lock();
        view.now = CLOCK_START + self.started.elapsed();
        view.wall_clock = Timestamp::now();
        work(&mut view)
    }
}

pub struct Subscription {
    store: Arc<Store>,
    key: ObjectKey,
    receiver: watch::Receiver<()>,
}

impl Subscription {
    /// Returns once the route or its demand has changed since the last call.
    pub async fn changed(&mut self) {
        // This cannot fail, because the sender is removed only with its last subscription.
        let _ = self.receiver.changed().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscribers = self.store.subscribers.lock();
        if subscribers.get(&self.key).is_some_and(|sender| sender.receiver_count() == 1) {
            subscribers.remove(&self.key);
        }
    }
}
