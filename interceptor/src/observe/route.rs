//! One route's metric handles. Labels are paid for once, and the series go when the route does.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::StatusCode;
use metrics::{Counter, Histogram};
use parking_lot::{Mutex, RwLock};
use rouse_api::ObjectKey;
use tokio::time::Instant;

use super::metrics::{COLD_START, COUNT, DURATION, REJECTIONS};

pub(super) const OTHER_METHOD: &str = "_OTHER";

/// Every route may have this many pairs of method and status. An app chooses its statuses, so more are rationed.
const OWN_PAIRS: usize = 8;
const MAX_PAIRS_PER_ROUTE: usize = 64;
const MAX_EXTRA_PAIRS_PER_NAMESPACE: usize = 1_000;

/// A route may log this many failures in each period.
const FAILURES_LOGGED: usize = 10;
const FAILURE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(crate) enum HoldOutcome {
    Ready,
    Timeout,
    Cancelled,
    WaitingPage,
}

/// Counts the pairs of method and status that one namespace's routes have beyond their own.
#[derive(Default)]
pub(crate) struct SeriesAllowance(AtomicUsize);

impl SeriesAllowance {
    fn take(&self) -> bool {
        let more = |taken| (taken < MAX_EXTRA_PAIRS_PER_NAMESPACE).then_some(taken + 1);
        self.0.fetch_update(Relaxed, Relaxed, more).is_ok()
    }
}

pub(crate) struct RouteMetrics {
    pub(super) key: ObjectKey,
    requests: RwLock<Vec<Series>>,
    allowance: Arc<SeriesAllowance>,
    /// This is allocated on first use, so that a route which has only been served at once does not pay for it.
    incidents: OnceLock<Box<Incidents>>,
}

#[derive(Default)]
struct Incidents {
    /// These handles count the pairs that got no series, by the first digit of the status.
    overflow: Mutex<BTreeMap<u16, Handles>>,
    rejections: OnceLock<Counter>,
    holds: [OnceLock<Histogram>; 4],
    failures: Mutex<Failures>,
}

struct Series {
    method: &'static str,
    status: StatusCode,
    handles: Handles,
}

struct Handles {
    count: Counter,
    duration: Histogram,
}

impl Handles {
    fn new(key: &ObjectKey, code: &str, method: &str) -> Self {
        let labels = [code, method, &key.name, &key.namespace];
        Self { count: COUNT.counter(&labels), duration: DURATION.histogram(&labels) }
    }

    fn record(&self, duration: Duration) {
        self.count.increment(1);
        self.duration.record(duration);
    }
}

#[derive(Default)]
struct Failures {
    period_end: Option<Instant>,
    logged: usize,
    suppressed: usize,
}

impl RouteMetrics {
    pub(crate) fn new(key: ObjectKey, allowance: Arc<SeriesAllowance>) -> Self {
        Self { key, requests: RwLock::default(), allowance, incidents: OnceLock::new() }
    }

    fn incidents(&self) -> &Incidents {
        self.incidents.get_or_init(Box::default)
    }

    pub(super) fn completed(&self, method: &'static str, status: StatusCode, duration: Duration) {
        let is_it = |series: &&Series| series.status == status && series.method == method;
        let record =
            |requests: &[Series]| requests.iter().find(is_it).map(|series| series.handles.record(duration));
        if record(&self.requests.read()).is_some() {
            return;
        }
        let mut requests = self.requests.write();
        let has_room = |pairs| pairs < OWN_PAIRS || pairs < MAX_PAIRS_PER_ROUTE && self.allowance.take();
        if !requests.iter().any(|series| is_it(&series)) && has_room(requests.len()) {
            let handles = Handles::new(&self.key, status.as_str(), method);
            requests.push(Series { method, status, handles });
        }
        if record(&requests).is_none() {
            self.completed_in_class(status, duration);
        }
    }

    /// Counts a request by the class of its status. The code is written like `5xx`, which alerts on `5..` still
    /// match.
    fn completed_in_class(&self, status: StatusCode, duration: Duration) {
        let class = status.as_u16() / 100;
        let register = || Handles::new(&self.key, &format!("{class}xx"), OTHER_METHOD);
        self.incidents().overflow.lock().entry(class).or_insert_with(register).record(duration);
    }

    pub(crate) fn rejected(&self) {
        let register = || REJECTIONS.counter(&[&self.key.name, &self.key.namespace]);
        self.incidents().rejections.get_or_init(register).increment(1);
    }

    pub(super) fn held(&self, outcome: HoldOutcome, duration: Duration) {
        let label = match outcome {
            HoldOutcome::Ready => "ready",
            HoldOutcome::Timeout => "timeout",
            HoldOutcome::Cancelled => "cancelled",
            HoldOutcome::WaitingPage => "waiting_page",
        };
        let register = || COLD_START.histogram(&[label, &self.key.name, &self.key.namespace]);
        self.incidents().holds[outcome as usize].get_or_init(register).record(duration);
    }

    /// If a failure may be logged now, returns how many were left out since the last that was.
    pub(super) fn admit_failure(&self) -> Option<usize> {
        let mut failures = self.incidents().failures.lock();
        let now = Instant::now();
        if failures.period_end.is_none_or(|end| now >= end) {
            failures.period_end = Some(now + FAILURE_PERIOD);
            failures.logged = 0;
        }
        if failures.logged == FAILURES_LOGGED {
            failures.suppressed += 1;
            return None;
        }
        failures.logged += 1;
        Some(std::mem::take(&mut failures.suppressed))
    }
}

impl Drop for RouteMetrics {
    fn drop(&mut self) {
        self.allowance.0.fetch_sub(self.requests.get_mut().len().saturating_sub(OWN_PAIRS), Relaxed);
    }
}
