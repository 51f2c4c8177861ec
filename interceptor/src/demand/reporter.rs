//! Turns counts into reports. An idle route costs nothing: only routes with recent requests are
//! sampled.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures::{Stream, stream};
use parking_lot::Mutex;
use rouse_api::{ObjectKey, rate::History};
use rouse_proto::{
    demand::{Arrivals, HEARTBEAT, Need, Report, RouteDemand},
    queue,
};
use tokio::{
    sync::broadcast,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::counter::{Demand, News};
use crate::backend::{Backend, Presence};

pub(super) const BATCH_INTERVAL: Duration = Duration::from_millis(200);
/// A request that got a placeholder or hung up still wants a pod for this long, which covers the
/// scaler's repeated pushes.
pub(super) const MISS_MEMORY: Duration = Duration::from_secs(12);
/// A subscriber that falls further behind gets a new snapshot instead.
const BACKLOG: usize = 256;

pub(crate) struct Reporter {
    pub(crate) instance: u64,
    epoch: Instant,
    state: Mutex<State>,
    news: Arc<News>,
    /// Sent to under the `state` lock, so that a snapshot and a subscription line up.
    reports: broadcast::Sender<Arc<Report>>,
}

#[derive(Default)]
struct State {
    routes: HashMap<ObjectKey, Tracked>,
    sampled: HashSet<ObjectKey>,
}

/// A route as scalers know it. Times count from the reporter's epoch.
struct Tracked {
    demand: Arc<Demand>,
    backend: Arc<Backend>,
    window: Duration,
    concurrency: u64,
    total: u64,
    need: Need,
    misses: u64,
    last_request: Duration,
    last_miss: Option<Duration>,
    history: History,
}

impl Reporter {
    pub(crate) fn new() -> Self {
        Self {
            instance: fastrand::u64(1..),
            epoch: Instant::now(),
            state: Mutex::default(),
            news: Arc::default(),
            reports: broadcast::Sender::new(BACKLOG),
        }
    }

    /// Starts reporting a route, or takes note of its new settings.
    pub(crate) fn track(&self, key: &ObjectKey, backend: Arc<Backend>, window: Duration) -> Arc<Demand> {
        let mut state = self.state.lock();
        let tracked = state.routes.entry(key.clone()).or_insert_with(|| Tracked {
            demand: Arc::new(Demand::new(key.clone(), self.news.clone())),
            backend: backend.clone(),
            window,
            concurrency: 0,
            total: 0,
            need: Need::None,
            misses: 0,
            last_request: Duration::ZERO,
            last_miss: None,
            history: History::default(),
        });
        (tracked.backend, tracked.window) = (backend, window);
        tracked.demand.clone()
    }

    pub(crate) fn forget(&self, key: &ObjectKey) {
        let mut state = self.state.lock();
        if let Some(tracked) = state.routes.remove(key).filter(|tracked| tracked.total > 0) {
            self.publish(vec![RouteDemand { removed: true, ..tracked.report(key, Duration::ZERO) }]);
        }
    }

    pub(crate) fn counts(&self) -> queue::Counts {
        let count = |Tracked { demand, .. }: &Tracked| queue::Count {
            concurrency: demand.concurrency.load(SeqCst) as i64,
            request_count: demand.total.load(SeqCst) as i64,
        };
        self.state.lock().routes.iter().map(|(key, tracked)| (key.to_string(), count(tracked))).collect()
    }

    pub(crate) async fn run(&self) -> Infallible {
        let mut next_batch = None;
        loop {
            tokio::select! {
                () = self.news.arrived.notified() => self.report_news(),
                () = sleep_until(next_batch.unwrap_or(self.epoch)), if next_batch.is_some() => {
                    self.flush();
                    next_batch = None;
                }
            }
            if next_batch.is_none() && !self.state.lock().sampled.is_empty() {
                next_batch = Some(Instant::now() + BATCH_INTERVAL);
            }
        }
    }

    fn report_news(&self) {
        let keys = std::mem::take(&mut *self.news.routes.lock());
        let (mut state, now) = (self.state.lock(), self.epoch.elapsed());
        let changed = keys.iter().filter_map(|key| state.routes.get_mut(key)?.sample(key, now)).collect();
        state.sampled.extend(keys);
        self.publish(changed);
    }

    /// Reports every change since the last batch.
    pub(crate) fn flush(&self) {
        let (State { routes, sampled }, now) = (&mut *self.state.lock(), self.epoch.elapsed());
        let mut changed = Vec::new();
        sampled.retain(|key| {
            let Some(tracked) = routes.get_mut(key) else { return false };
            if now - tracked.last_request >= BATCH_INTERVAL
                && tracked.demand.total.load(SeqCst) == tracked.total
            {
                // Cleared before sampling: a request either shows in the sample or sees the flag down.
                tracked.demand.busy.store(false, SeqCst);
            }
            changed.extend(tracked.sample(key, now));
            tracked.demand.busy.load(SeqCst) || tracked.concurrency > 0 || tracked.need != Need::None
        });
        self.publish(changed);
    }

    fn publish(&self, routes: Vec<RouteDemand>) {
        if !routes.is_empty() {
            // Fails only when no scaler is listening.
            let _ = self.reports.send(Arc::new(self.report(false, routes)));
        }
    }

    fn report(&self, snapshot: bool, routes: Vec<RouteDemand>) -> Report {
        Report { instance: self.instance, snapshot, routes }
    }

    fn snapshot(&self) -> (Report, broadcast::Receiver<Arc<Report>>) {
        let (state, now) = (self.state.lock(), self.epoch.elapsed());
        let routes = state.routes.iter().filter(|(_, tracked)| tracked.total > 0).map(|(key, tracked)| {
            let history = tracked.history.within(now, tracked.window);
            let history = history.map(|(age, count)| Arrivals { age_ms: millis(age), count }).collect();
            RouteDemand { history, ..tracked.report(key, now) }
        });
        (self.report(true, routes.collect()), self.reports.subscribe())
    }

    /// A snapshot, then changes and heartbeats until `stop`.
    pub(crate) fn subscribe(self: Arc<Self>, stop: CancellationToken) -> impl Stream<Item = Report> {
        stream::unfold(None, move |receiver: Option<broadcast::Receiver<Arc<Report>>>| {
            let (reporter, stop) = (self.clone(), stop.clone());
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

impl Tracked {
    /// Catches up with the counts, and returns a report if scalers need one.
    fn sample(&mut self, key: &ObjectKey, now: Duration) -> Option<RouteDemand> {
        let before = (self.concurrency, self.total, self.need);
        // The total first: `begin` raises it last, so a request that it includes is in the other count too.
        let total = self.demand.total.load(SeqCst);
        self.concurrency = self.demand.concurrency.load(SeqCst);
        if total != self.total {
            self.history.record(now, total - self.total, self.window);
            (self.total, self.last_request) = (total, now);
        }
        self.need = self.sample_need(now);
        (before != (self.concurrency, self.total, self.need)).then(|| self.report(key, now))
    }

    fn sample_need(&mut self, now: Duration) -> Need {
        // As with `busy`: a miss either shows below or sees the flag down.
        self.demand.starved.store(false, SeqCst);
        let misses = self.demand.misses.load(SeqCst);
        if std::mem::replace(&mut self.misses, misses) != misses {
            self.last_miss = Some(now);
        }
        let presence = self.backend.presence();
        self.last_miss.take_if(|at| presence == Presence::Usable || now - *at >= MISS_MEMORY);
        let wanted = self.last_miss.is_some() || self.demand.held.load(SeqCst) > 0;
        let need = match presence {
            Presence::Refusing | Presence::Starting if wanted => Need::Starting,
            Presence::Absent if wanted => Need::Pod,
            _ => return Need::None,
        };
        self.demand.starved.store(true, SeqCst);
        need
    }

    fn report(&self, key: &ObjectKey, now: Duration) -> RouteDemand {
        RouteDemand {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            removed: false,
            concurrency: self.concurrency,
            total: self.total,
            need: self.need.into(),
            idle_ms: millis(now.saturating_sub(self.last_request)),
            window_ms: millis(self.window),
            history: Vec::new(),
        }
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
