//! One route as scalers know it. Times count from the reporter's epoch.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use rouse_api::{
    ObjectKey,
    crd::{Wake, WakeFailure},
    polling::DEFAULT_LINGER,
    rate::History,
};
use rouse_proto::demand::{self, Arrivals, HostDemand, Need, RouteDemand};

use super::{
    Demand, HostCounts,
    attempt::{Attempt, Observation},
    callers::UnknownPeers,
    reporter::BATCH_INTERVAL,
};
use crate::gate::endpoints::{Availability, HasStatus, Status};

/// A request that got a placeholder or hung up still wants a pod for this long, which covers the
/// scaler's repeated pushes.
pub(super) const MISS_MEMORY: Duration = Duration::from_secs(12);

/// These settings follow from the route's spec.
pub(crate) struct RouteSettings {
    pub(crate) endpoints: Arc<dyn HasStatus>,
    pub(crate) window: Duration,
    pub(crate) start_timeout: Duration,
    pub(crate) wake_with: Vec<ObjectKey>,
    /// All of the route's traffic passes through us, so it can be left to sleep when it has none.
    pub(crate) is_attached: bool,
    pub(crate) hosts: Arc<HostCounts>,
}

pub(super) struct TrackedRoute {
    pub(super) demand: Arc<Demand>,
    pub(super) settings: RouteSettings,
    /// This route has been seen to call these routes while it wakes, so they wake with it.
    pub(super) learned: Vec<ObjectKey>,
    pub(super) unknown_peers: UnknownPeers,
    /// A route that names this one is waking, or keeps it awake.
    pub(super) woken_by_group: bool,
    /// Requests to this route recently found no usable pod.
    pub(super) waiting_for_pod: bool,
    reported: Reported,
    misses: u64,
    last_request_at: Duration,
    /// The last of the route's open requests ended at this time.
    last_end: Duration,
    last_miss: Option<Duration>,
    attempt: Attempt,
    history: History,
    /// Each host has its total at the last sample, and its history.
    hosts: BTreeMap<Arc<str>, (u64, History)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Reported {
    concurrency: u64,
    held: u64,
    total: u64,
    need: Need,
    woken_by_group: bool,
    refusing: bool,
    is_waking: bool,
    /// The wake is young enough to keep the route active.
    starting: bool,
    lost_a_pod: bool,
}

impl TrackedRoute {
    pub(super) fn new(demand: Demand, settings: RouteSettings) -> Self {
        Self {
            demand: Arc::new(demand),
            settings,
            learned: Vec::new(),
            unknown_peers: UnknownPeers::default(),
            woken_by_group: false,
            waiting_for_pod: false,
            reported: Reported::default(),
            misses: 0,
            last_request_at: Duration::ZERO,
            last_end: Duration::ZERO,
            last_miss: None,
            attempt: Attempt::default(),
            history: History::default(),
            hosts: BTreeMap::new(),
        }
    }

    /// Returns the routes that wake with this one.
    pub(super) fn woken_routes(&self) -> impl Iterator<Item = &ObjectKey> {
        self.settings.wake_with.iter().chain(&self.learned)
    }

    pub(super) fn is_awake(&self) -> bool {
        !self.settings.endpoints.status().availability.is_cold()
    }

    pub(super) fn has_own_traffic(&self, now: Duration) -> bool {
        self.reported.concurrency > 0
            || self.reported.total > 0 && now - self.last_request_at < DEFAULT_LINGER
    }

    pub(super) fn has_been_reported(&self) -> bool {
        self.reported != Reported::default()
    }

    /// Lets the next request be announced at once, if there has been none for a while. Call this before sampling,
    /// so that a request either shows in the sample or finds `busy` cleared.
    pub(super) fn clear_busy_if_quiet(&self, now: Duration) {
        if now - self.last_request_at >= BATCH_INTERVAL
            && self.demand.total.load(SeqCst) == self.reported.total
        {
            self.demand.busy.store(false, SeqCst);
        }
    }

    /// Returns whether the route can change without a request announcing that.
    pub(super) fn needs_sampling(&self) -> bool {
        self.demand.busy.load(SeqCst)
            || self.reported.concurrency > 0
            || self.reported.need != Need::None
            || self.woken_by_group
            || !self.unknown_peers.is_empty()
            || self.reported.refusing
            || self.demand.wakes.since().is_some()
    }

    /// Catches up with the counts, and returns a report if scalers need one.
    pub(super) fn sample(&mut self, key: &ObjectKey, now: Duration) -> Option<RouteDemand> {
        // The total is read first, because `begin` raises it last. A request that it includes is then in the
        // concurrency too.
        let total = self.demand.total.load(SeqCst);
        let concurrency = self.demand.concurrency.load(SeqCst);
        if total != self.reported.total {
            self.history.record(now, total - self.reported.total, self.settings.window);
            self.sample_hosts(now);
            self.last_request_at = now;
            self.demand.wakes.sample_next_request();
        }
        self.unknown_peers.extend(std::mem::take(&mut self.demand.peers.lock()), now);
        let (need, status) = self.sample_need(now);
        let held = self.demand.held.load(SeqCst) as u64;
        let wake = self.ended_wake(status, need, concurrency);
        let since = self.demand.wakes.since();
        let sample = Reported {
            concurrency,
            held,
            total,
            need,
            woken_by_group: self.woken_by_group,
            refusing: status.availability == Availability::Refusing,
            is_waking: since.is_some(),
            starting: since.is_some_and(|since| since.elapsed() < self.settings.start_timeout),
            lost_a_pod: since.is_some() && status.start_interrupted >= since,
        };
        let before = std::mem::replace(&mut self.reported, sample);
        if before.concurrency > 0 && concurrency == 0 {
            self.last_end = now;
        }
        if before == sample && wake.is_none() {
            return None;
        }
        let last_request = self.last_request(now).filter(|_| before.total != total);
        Some(RouteDemand { wake, last_request, ..self.report(key, now) })
    }

    fn last_request(&self, now: Duration) -> Option<Box<demand::Wake>> {
        let request = self.demand.wakes.last_request()?;
        Some(to_proto(request, now.saturating_sub(self.last_request_at)))
    }

    fn sample_hosts(&mut self, now: Duration) {
        let mut before = std::mem::take(&mut self.hosts);
        for (name, total) in self.settings.hosts.totals().filter(|(_, total)| *total > 0) {
            let (seen, mut history) = before.remove(name).unwrap_or_default();
            if total != seen {
                history.record(now, total.checked_sub(seen).unwrap_or(total), self.settings.window);
            }
            self.hosts.insert(name.clone(), (total, history));
        }
    }

    fn sample_need(&mut self, now: Duration) -> (Need, Status) {
        // The flag is cleared first, so that a miss either shows below or announces itself.
        self.demand.waiting_for_pod.store(false, SeqCst);
        let misses = self.demand.misses.load(SeqCst);
        if std::mem::replace(&mut self.misses, misses) != misses {
            self.last_miss = Some(now);
        }
        let status = self.settings.endpoints.status();
        let availability = status.availability;
        self.last_miss.take_if(|at| availability == Availability::Ready || now - *at >= MISS_MEMORY);
        let wanted = self.last_miss.is_some() || self.demand.held.load(SeqCst) > 0;
        self.waiting_for_pod = wanted && availability != Availability::Ready;
        if self.waiting_for_pod {
            self.demand.waiting_for_pod.store(true, SeqCst);
        }
        let need = match availability {
            _ if !wanted && !self.woken_by_group => Need::None,
            Availability::Ready => Need::None,
            Availability::Refusing | Availability::Starting => Need::Starting,
            Availability::Absent => Need::Pod,
        };
        (need, status)
    }

    fn ended_wake(&mut self, status: Status, need: Need, concurrency: u64) -> Option<Box<demand::Wake>> {
        let wakes = &self.demand.wakes;
        let availability = status.availability;
        let has_connected = availability == Availability::Ready && status.has_connected;
        let Some(since) = wakes.since() else {
            let recovery = if has_connected { wakes.recover() } else { None };
            return recovery.map(|wake| to_proto(wake, Duration::ZERO));
        };
        if availability == Availability::Ready && status.turned_ready.is_some_and(|at| at < since) {
            // A request that only just missed a pod's arrival, or waited for it to listen, woke nothing.
            wakes.cancel();
            self.attempt = Attempt::default();
            return None;
        }
        if status.start_interrupted >= Some(since) {
            wakes.mark_irregular();
        }
        let age = since.elapsed();
        let observation = Observation {
            age,
            availability,
            turned_ready: status.turned_ready.and_then(|at| at.checked_duration_since(since)),
            has_connected,
            has_requests: concurrency > 0,
            is_wanted: need != Need::None,
        };
        let outcome = self.attempt.observe(observation, self.settings.start_timeout)?;
        self.attempt = Attempt::default();
        wakes.end(outcome).map(|wake| to_proto(wake, age))
    }

    pub(super) fn report(&self, key: &ObjectKey, now: Duration) -> RouteDemand {
        let reported = &self.reported;
        let hosts = self.hosts.iter().map(|(name, (total, _))| HostDemand {
            name: name.to_string(),
            total: *total,
            history: Vec::new(),
        });
        RouteDemand {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            hosts: hosts.collect(),
            concurrency: reported.concurrency,
            held: reported.held,
            total: reported.total,
            need: reported.need.into(),
            woken_by_group: reported.woken_by_group,
            refusing: reported.refusing,
            lost_a_pod: reported.lost_a_pod,
            starting: reported.starting,
            waking: self.demand.wakes.under_way().map(|(wake, age)| to_proto(wake, age)),
            idle_ms: millis(now.saturating_sub(self.last_request_at.max(self.last_end))),
            window_ms: millis(self.settings.window),
            ..RouteDemand::default()
        }
    }

    /// Returns the requests a second over the route's window, or zero for a route without one.
    pub(super) fn rate(&self, now: Duration) -> f64 {
        let window = self.settings.window;
        let arrivals: u64 = self.history.within(now, window).map(|(_, count)| count).sum();
        if window.is_zero() { 0.0 } else { arrivals as f64 / window.as_secs_f64() }
    }

    /// Returns a report that also has the histories of arrivals.
    pub(super) fn snapshot(&self, key: &ObjectKey, now: Duration) -> RouteDemand {
        let steps = |history: &History| {
            let steps = history.within(now, self.settings.window);
            steps.map(|(age, count)| Arrivals { age_ms: millis(age), count }).collect()
        };
        let mut report = self.report(key, now);
        report.history = steps(&self.history);
        report.last_request = self.last_request(now);
        for (host, (_, history)) in report.hosts.iter_mut().zip(self.hosts.values()) {
            host.history = steps(history);
        }
        report
    }
}

fn to_proto(wake: Wake, age: Duration) -> Box<demand::Wake> {
    let Wake { method, path, user_agent, source, via, start_milliseconds, failure, irregular, .. } = wake;
    let failure = match failure {
        None => demand::Failure::None,
        Some(WakeFailure::NoPod) => demand::Failure::NoPod,
        Some(WakeFailure::NotReady) => demand::Failure::NotReady,
        Some(WakeFailure::Refused) => demand::Failure::Refused,
    };
    Box::new(demand::Wake {
        age_ms: millis(age),
        start_ms: start_milliseconds.map(i64::unsigned_abs),
        method,
        path,
        user_agent,
        source,
        via,
        failure: failure.into(),
        irregular,
    })
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
