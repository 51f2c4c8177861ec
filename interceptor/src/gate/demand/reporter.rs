//! Turns counts into reports. An idle route costs nothing: only routes with recent requests, and those
//! with `wakeWith`, are sampled.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures::{Stream, stream};
use parking_lot::Mutex;
use rouse_api::ObjectKey;
use rouse_proto::{
    demand::{HEARTBEAT, Report, RouteDemand},
    queue,
};
use tokio::{
    sync::broadcast,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    counter::{Demand, Urgent},
    table::Table,
    tracked::{RouteSettings, TrackedRoute},
    wakes::Log,
};

pub(super) const BATCH_INTERVAL: Duration = Duration::from_millis(200);
/// A subscriber that falls further behind gets a new snapshot instead.
const BACKLOG: usize = 256;

pub(crate) struct Reporter {
    pub(crate) instance: u64,
    epoch: Instant,
    table: Mutex<Table>,
    urgent: Arc<Urgent>,
    /// Reports are sent under the `table` lock, so that a snapshot and a subscription line up.
    reports: broadcast::Sender<Arc<Report>>,
}

impl Reporter {
    pub(crate) fn new() -> Self {
        Self {
            instance: fastrand::u64(1..),
            epoch: Instant::now(),
            table: Mutex::default(),
            urgent: Arc::default(),
            reports: broadcast::Sender::new(BACKLOG),
        }
    }

    /// Starts reporting a route, or takes note of its new settings.
    pub(crate) fn track(&self, key: &ObjectKey, settings: RouteSettings) -> Arc<Demand> {
        let Table { routes, leaders, attached, outside_rings, .. } = &mut *self.table.lock();
        outside_rings.take();
        leaders.remove(key);
        attached.remove(key);
        attached.extend(settings.is_attached.then(|| key.clone()));
        if !settings.wake_with.is_empty() {
            leaders.insert(key.clone());
            self.urgent.arrived.notify_one();
        }
        if let Some(tracked) = routes.get_mut(key) {
            tracked.settings = settings;
            return tracked.demand.clone();
        }
        let tracked = TrackedRoute::new(Demand::new(key.clone(), self.urgent.clone()), settings);
        routes.entry(key.clone()).or_insert(Box::new(tracked)).demand.clone()
    }

    /// Sets the routes that wake with this one because it has been seen to call them.
    pub(crate) fn set_learned(&self, key: &ObjectKey, learned: Vec<ObjectKey>) {
        if let Some(tracked) = self.table.lock().routes.get_mut(key) {
            tracked.learned = learned;
        }
    }

    pub(crate) fn forget(&self, key: &ObjectKey) {
        let mut table = self.table.lock();
        table.outside_rings.take();
        table.leaders.remove(key);
        table.attached.remove(key);
        if let Some(tracked) = table.routes.remove(key).filter(|tracked| tracked.has_been_reported()) {
            self.publish(vec![RouteDemand { removed: true, ..tracked.report(key, Duration::ZERO) }]);
        }
    }

    pub(crate) fn counts(&self) -> queue::Counts {
        let now = self.epoch.elapsed();
        let count = |tracked: &TrackedRoute| queue::Count {
            concurrency: tracked.demand.concurrency.load(SeqCst) as i64,
            request_count: Some(tracked.demand.total.load(SeqCst) as i64),
            rate: tracked.rate(now),
        };
        self.table.lock().routes.iter().map(|(key, tracked)| (key.to_string(), count(tracked))).collect()
    }

    /// Returns the wakes of every route that has had demand.
    pub(crate) fn wakes(&self) -> BTreeMap<String, Log> {
        let table = self.table.lock();
        let logs = table.routes.iter().filter_map(|(key, tracked)| {
            let log = tracked.demand.wakes.log();
            (tracked.has_been_reported() || !log.recent_wakes.is_empty()).then(|| (key.to_string(), log))
        });
        logs.collect()
    }

    pub(crate) async fn run(&self) -> Infallible {
        let mut next_batch = None;
        loop {
            tokio::select! {
                () = self.urgent.arrived.notified() => self.report_urgent(),
                () = sleep_until(next_batch.unwrap_or(self.epoch)), if next_batch.is_some() => {
                    self.flush();
                    next_batch = None;
                }
            }
            if next_batch.is_none() && self.table.lock().needs_sampling() {
                next_batch = Some(Instant::now() + BATCH_INTERVAL);
            }
        }
    }

    fn report_urgent(&self) {
        let keys = std::mem::take(&mut *self.urgent.routes.lock());
        let mut table = self.table.lock();
        self.publish(table.sample_these(keys, self.epoch.elapsed()));
    }

    /// Reports every change since the last batch.
    pub(crate) fn flush(&self) {
        let mut table = self.table.lock();
        self.publish(table.sample_all(self.epoch.elapsed()));
    }

    fn publish(&self, routes: Vec<RouteDemand>) {
        if !routes.is_empty() {
            // Sending fails only when no scaler is listening.
            let _ = self.reports.send(Arc::new(self.report(false, routes)));
        }
    }

    fn report(&self, snapshot: bool, routes: Vec<RouteDemand>) -> Report {
        Report { instance: self.instance, snapshot, routes }
    }

    fn snapshot(&self) -> (Report, broadcast::Receiver<Arc<Report>>) {
        let table = self.table.lock();
        let now = self.epoch.elapsed();
        let routes = table.routes.iter().filter(|(_, tracked)| tracked.has_been_reported());
        let routes = routes.map(|(key, tracked)| tracked.snapshot(key, now));
        (self.report(true, routes.collect()), self.reports.subscribe())
    }

    /// Yields a snapshot, and then changes and heartbeats until `stop`.
    pub(crate) fn subscribe(self: Arc<Self>, stop: CancellationToken) -> impl Stream<Item = Report> {
        stream::unfold(None, move |receiver: Option<broadcast::Receiver<Arc<Report>>>| {
            let reporter = self.clone();
            let stop = stop.clone();
            async move {
                if let Some(mut receiver) = receiver {
                    let next = tokio::select! {
                        biased;
                        next = timeout(HEARTBEAT, receiver.recv()) => next,
                        () = stop.cancelled() => return None,
                    };
                    match next {
                        Ok(Ok(report)) => return Some((Arc::unwrap_or_clone(report), Some(receiver))),
                        Err(_silence) => return Some((reporter.report(false, Vec::new()), Some(receiver))),
                        Ok(Err(_lagged)) => {}
                    }
                }
                let (snapshot, receiver) = reporter.snapshot();
                Some((snapshot, Some(receiver)))
            }
        })
    }
}
