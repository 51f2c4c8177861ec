//! One route as scalers know it. Times count from the reporter's epoch.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use rouse_api::{
    ObjectKey,
    crd::{Wake, WakeFailure},
    rate::History,
};
use rouse_proto::demand::{self, Arrivals, HostDemand, Need, RouteDemand};

use super::{
    Demand, HostCounts,
    attempt::{Attempt, Observation},
    reporter::BATCH_INTERVAL,
};
use crate::backend::{Backend, Presence};

/// A request that got a placeholder or hung up still wants a pod for this long, which covers the
/// scaler's repeated pushes.
pub(super) const MISS_MEMORY: Duration = Duration::from_secs(12);

/// What follows from the route's spec.
pub(crate) struct Subject {
    pub(crate) backend: Arc<Backend>,
    pub(crate) window: Duration,
    pub(crate) start_timeout: Duration,
    pub(crate) wake_with: Vec<ObjectKey>,
    pub(crate) hosts: Arc<HostCounts>,
}

pub(super) struct Tracked {
    pub(super) demand: Arc<Demand>,
    pub(super) subject: Subject,
    /// A route that names this one is waking.
    pub(super) woken_by_group: bool,
    /// Its own requests want a pod.
    pub(super) starved: bool,
    reported: Reported,
    misses: u64,
    last_request: Duration,
    last_miss: Option<Duration>,
    attempt: Attempt,
    history: History,
    /// Each with its total at the last sample.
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
    waking: Option<Waking>,
}

#[derive(Clone, Copy, PartialEq)]
struct Waking {
    keeps_active: bool,
    lost_a_pod: bool,
}

impl Tracked {
    pub(super) fn new(demand: Demand, subject: Subject) -> Self {
        Self {
            demand: Arc::new(demand),
            subject,
            woken_by_group: false,
            starved: false,
            reported: Reported::default(),
            misses: 0,
            last_request: Duration::ZERO,
            last_miss: None,
            attempt: Attempt::default(),
            history: History::default(),
            hosts: BTreeMap::new(),
        }
    }

    pub(super) fn has_been_reported(&self) -> bool {
        self.reported != Reported::default()
    }

    /// Lets the next request be announced at once, if there has been none for a while. Call it before
    /// sampling: a request then either shows in the sample or sees the flag down.
    pub(super) fn rest_if_quiet(&self, now: Duration) {
        if now - self.last_request >= BATCH_INTERVAL && self.demand.total.load(SeqCst) == self.reported.total
        {
            self.demand.busy.store(false, SeqCst);
        }
    }

    /// Whether it can change without a request announcing that.
    pub(super) fn needs_sampling(&self) -> bool {
        self.demand.busy.load(SeqCst)
            || self.reported.concurrency > 0
            || self.reported.need != Need::None
            || self.woken_by_group
            || self.reported.refusing
            || self.demand.wakes.since().is_some()
    }

    /// Catches up with the counts, and returns a report if scalers need one.
    pub(super) fn sample(&mut self, key: &ObjectKey, now: Duration) -> Option<RouteDemand> {
        // The total first: `begin` raises it last, so a request that it includes is in the other count too.
        let total = self.demand.total.load(SeqCst);
        let concurrency = self.demand.concurrency.load(SeqCst);
        if total != self.reported.total {
            self.history.record(now, total - self.reported.total, self.subject.window);
            self.sample_hosts(now);
            self.last_request = now;
            self.demand.wakes.sample_next_request();
        }
        let (need, presence) = self.sample_need(now);
        let held = self.demand.held.load(SeqCst) as u64;
        let wake = self.ended_wake(presence, need, concurrency);
        let waking = self.demand.wakes.since().map(|since| Waking {
            keeps_active: since.elapsed() < self.subject.start_timeout,
            lost_a_pod: self.subject.backend.view().start_interrupted.is_some_and(|at| at >= since),
        });
        let refusing = presence == Presence::Refusing;
        let sample = Reported {
            concurrency,
            held,
            total,
            need,
            woken_by_group: self.woken_by_group,
            refusing,
            waking,
        };
        let before = std::mem::replace(&mut self.reported, sample);
        let last_request = || self.last_request(now).filter(|_| before.total != total);
        (before != sample || wake.is_some()).then(|| RouteDemand {
            wake,
            last_request: last_request(),
            ..self.report(key, now)
        })
    }

    fn last_request(&self, now: Duration) -> Option<Box<demand::Wake>> {
        self.demand.wakes.last_request().map(|request| aged(request, now.saturating_sub(self.last_request)))
    }

    fn sample_hosts(&mut self, now: Duration) {
        let mut before = std::mem::take(&mut self.hosts);
        for (name, total) in self.subject.hosts.totals().filter(|(_, total)| *total > 0) {
            let (seen, mut history) = before.remove(name).unwrap_or_default();
            if total != seen {
                history.record(now, total.checked_sub(seen).unwrap_or(total), self.subject.window);
            }
            self.hosts.insert(name.clone(), (total, history));
        }
    }

    fn sample_need(&mut self, now: Duration) -> (Need, Presence) {
        // As with `busy`: a miss either shows below or sees the flag down.
        self.demand.starved.store(false, SeqCst);
        let misses = self.demand.misses.load(SeqCst);
        if std::mem::replace(&mut self.misses, misses) != misses {
            self.last_miss = Some(now);
        }
        let presence = self.subject.backend.presence();
        self.last_miss.take_if(|at| presence == Presence::Usable || now - *at >= MISS_MEMORY);
        let wanted = self.last_miss.is_some() || self.demand.held.load(SeqCst) > 0;
        self.starved = wanted && presence != Presence::Usable;
        if self.starved {
            self.demand.starved.store(true, SeqCst);
        }
        let need = match presence {
            Presence::Refusing | Presence::Starting if wanted || self.woken_by_group => Need::Starting,
            Presence::Absent if wanted || self.woken_by_group => Need::Pod,
            _ => Need::None,
        };
        (need, presence)
    }

    fn ended_wake(&mut self, presence: Presence, need: Need, concurrency: u64) -> Option<Box<demand::Wake>> {
        let wakes = &self.demand.wakes;
        let view = self.subject.backend.view();
        let has_connected = presence == Presence::Usable && view.has_connected();
        let Some(since) = wakes.since() else {
            return has_connected.then(|| wakes.recover()).flatten().map(|wake| aged(wake, Duration::ZERO));
        };
        if presence == Presence::Usable && view.turned_ready.is_some_and(|at| at < since) {
            // A request that only just missed a pod's arrival, or waited for it to listen, woke nothing.
            wakes.cancel();
            self.attempt = Attempt::default();
            return None;
        }
        if view.start_interrupted.is_some_and(|at| at >= since) {
            wakes.mark_irregular();
        }
        let age = since.elapsed();
        let observation = Observation {
            age,
            presence,
            turned_ready: view.turned_ready.and_then(|at| at.checked_duration_since(since)),
            has_connected,
            has_requests: concurrency > 0,
            is_wanted: need != Need::None,
        };
        let outcome = self.attempt.observe(observation, self.subject.start_timeout)?;
        self.attempt = Attempt::default();
        wakes.end(outcome).map(|wake| aged(wake, age))
    }

    pub(super) fn report(&self, key: &ObjectKey, now: Duration) -> RouteDemand {
        let Reported { concurrency, held, total, need, woken_by_group, refusing, waking } = self.reported;
        let hosts = self.hosts.iter().map(|(name, (total, _))| HostDemand {
            name: name.to_string(),
            total: *total,
            history: Vec::new(),
        });
        RouteDemand {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            concurrency,
            held,
            hosts: hosts.collect(),
            total,
            need: need.into(),
            woken_by_group,
            refusing,
            lost_a_pod: waking.is_some_and(|waking| waking.lost_a_pod),
            starting: waking.is_some_and(|waking| waking.keeps_active),
            waking: self.demand.wakes.under_way().map(|(wake, age)| aged(wake, age)),
            idle_ms: millis(now.saturating_sub(self.last_request)),
            window_ms: millis(self.subject.window),
            ..RouteDemand::default()
        }
    }

    /// Returns the requests a second over the route's window, or zero for a route without one.
    pub(super) fn rate(&self, now: Duration) -> f64 {
        let window = self.subject.window;
        let arrivals: u64 = self.history.within(now, window).map(|(_, count)| count).sum();
        if window.is_zero() { 0.0 } else { arrivals as f64 / window.as_secs_f64() }
    }

    /// A report with the histories.
    pub(super) fn snapshot(&self, key: &ObjectKey, now: Duration) -> RouteDemand {
        let steps = |history: &History| {
            let steps = history.within(now, self.subject.window);
            steps.map(|(age, count)| Arrivals { age_ms: millis(age), count }).collect()
        };
        let mut report = RouteDemand {
            history: steps(&self.history),
            last_request: self.last_request(now),
            ..self.report(key, now)
        };
        report
            .hosts
            .iter_mut()
            .zip(self.hosts.values())
            .for_each(|(host, (_, history))| host.history = steps(history));
        report
    }
}

fn aged(wake: Wake, age: Duration) -> Box<demand::Wake> {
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
