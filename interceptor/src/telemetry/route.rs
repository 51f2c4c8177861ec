//! One route's metric handles. Labels are paid for once, and the series go when the route does.

use std::{sync::OnceLock, time::Duration};

use http::StatusCode;
use metrics::{Counter, Histogram};
use parking_lot::{Mutex, RwLock};
use rouse_api::ObjectKey;
use tokio::time::Instant;

use super::metrics::{COLD_START, COUNT, DURATION, REJECTIONS};

pub(super) const OTHER_METHOD: &str = "_OTHER";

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

pub(crate) struct RouteTelemetry {
    pub(super) key: ObjectKey,
    requests: RwLock<Vec<Series>>,
    rejections: OnceLock<Counter>,
    holds: [OnceLock<Histogram>; 4],
    failures: Mutex<Failures>,
}

struct Series {
    method: &'static str,
    status: StatusCode,
    count: Counter,
    duration: Histogram,
}

#[derive(Default)]
struct Failures {
    period_end: Option<Instant>,
    logged: usize,
    suppressed: usize,
}

impl RouteTelemetry {
    pub(crate) fn new(key: ObjectKey) -> Self {
        Self {
            key,
            requests: RwLock::default(),
            rejections: OnceLock::new(),
            holds: Default::default(),
            failures: Mutex::default(),
        }
    }

    pub(super) fn completed(&self, method: &'static str, status: StatusCode, duration: Duration) {
        let is_it = |series: &&Series| series.status == status && series.method == method;
        let record = |series: &Series| {
            series.count.increment(1);
            series.duration.record(duration);
        };
        if self.requests.read().iter().find(is_it).map(record).is_some() {
            return;
        }
        let labels = [status.as_str(), method, &self.key.name, &self.key.namespace];
        let series =
            Series { method, status, count: COUNT.counter(&labels), duration: DURATION.histogram(&labels) };
        record(&series);
        let mut requests = self.requests.write();
        if !requests.iter().any(|series| is_it(&series)) {
            requests.push(series);
        }
    }

    pub(crate) fn rejected(&self) {
        self.rejections
            .get_or_init(|| REJECTIONS.counter(&[&self.key.name, &self.key.namespace]))
            .increment(1);
    }

    pub(super) fn held(&self, outcome: HoldOutcome, duration: Duration) {
        let label = match outcome {
            HoldOutcome::Ready => "ready",
            HoldOutcome::Timeout => "timeout",
            HoldOutcome::Cancelled => "cancelled",
            HoldOutcome::WaitingPage => "waiting_page",
        };
        let register = || COLD_START.histogram(&[label, &self.key.name, &self.key.namespace]);
        self.holds[outcome as usize].get_or_init(register).record(duration);
    }

    /// If a failure may be logged now, returns how many were left out since the last that was.
    pub(super) fn admit_failure(&self) -> Option<usize> {
        let (mut failures, now) = (self.failures.lock(), Instant::now());
        if failures.period_end.is_none_or(|end| now >= end) {
            (failures.period_end, failures.logged) = (Some(now + FAILURE_PERIOD), 0);
        }
        if failures.logged == FAILURES_LOGGED {
            failures.suppressed += 1;
            return None;
        }
        failures.logged += 1;
        Some(std::mem::take(&mut failures.suppressed))
    }
}
