//! Who woke a route, how long it took, and who is keeping it awake.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use rouse_api::{
    crd::{RECENT_WAKES, Wake, WakeFailure},
    route::{Observed, typical_start},
};
use serde::Serialize;
use tokio::time::Instant;

use crate::gate::endpoints::Availability;

/// The flags keep a request from taking the lock, or being described, unless it begins a wake or is the first since
/// the last sample.
#[derive(Default)]
pub(crate) struct Wakes {
    waking: AtomicBool,
    is_last_request_fresh: AtomicBool,
    log: Mutex<Log>,
}

/// This is the log as `/wakes` shows it. Its single wakes are boxed, because most routes have none.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Log {
    waking: Option<Box<Wake>>,
    /// The newest wake comes first.
    pub(super) recent_wakes: VecDeque<Wake>,
    last_request: Option<Box<Wake>>,
    #[serde(skip)]
    since: Option<Instant>,
    /// This estimate comes from the route's status, and so from the starts that any interceptor saw.
    #[serde(skip)]
    shared_estimate: Option<Duration>,
    /// The last wake failed, as this process or the route's status last said.
    #[serde(skip)]
    has_failed: bool,
}

/// This is what a client that is turned away can be told about the start under way.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StartProgress {
    pub(crate) elapsed: Duration,
    pub(crate) typical: Option<Duration>,
}

impl Wakes {
    pub(crate) fn note_request(&self, describe: impl FnOnce() -> Wake) {
        if !self.is_last_request_fresh.load(SeqCst) && !self.is_last_request_fresh.swap(true, SeqCst) {
            self.log.lock().last_request = Some(Box::new(describe()));
        }
    }

    pub(super) fn last_request(&self) -> Option<Wake> {
        self.log.lock().last_request.as_deref().cloned()
    }

    pub(super) fn sample_next_request(&self) {
        self.is_last_request_fresh.store(false, SeqCst);
    }

    /// Begins a wake, unless one is under way.
    pub(crate) fn begin(&self, availability: Availability, describe: impl FnOnce() -> Wake) {
        if !self.waking.load(SeqCst) {
            let mut log = self.log.lock();
            if !self.waking.swap(true, SeqCst) {
                // A pod that is starting already began at a time that we do not know.
                log.waking =
                    Some(Box::new(Wake { irregular: availability != Availability::Absent, ..describe() }));
                log.since = Some(Instant::now());
            }
        }
    }

    /// Returns how long the wake under way has taken so far, or zero.
    pub(crate) fn age(&self) -> Duration {
        self.since().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(super) fn since(&self) -> Option<Instant> {
        self.waking.load(SeqCst).then(|| self.log.lock().since)?
    }

    /// Returns the wake that has not ended yet, and its age.
    pub(super) fn under_way(&self) -> Option<(Wake, Duration)> {
        let age = self.since()?.elapsed();
        Some((self.log.lock().waking.as_deref()?.clone(), age))
    }

    pub(super) fn mark_irregular(&self) {
        if let Some(wake) = &mut self.log.lock().waking {
            wake.irregular = true;
        }
    }

    /// Ends the wake under way, and returns its record.
    pub(super) fn end(&self, outcome: Result<Duration, WakeFailure>) -> Option<Wake> {
        let wake = self.cancel()?;
        let start_milliseconds = outcome.ok().map(|took| took.as_millis() as i64);
        Some(self.record(Wake { start_milliseconds, failure: outcome.err(), ..wake }))
    }

    pub(super) fn cancel(&self) -> Option<Wake> {
        let mut log = self.log.lock();
        self.waking.store(false, SeqCst);
        log.since = None;
        log.waking.take().map(|wake| *wake)
    }

    /// Records that the app answers again, if its last wake had failed. It may never sleep, and so never wake,
    /// again.
    pub(super) fn recover(&self) -> Option<Wake> {
        let log = self.log.lock();
        let request = log.has_failed.then(|| log.last_request.clone())??;
        drop(log);
        Some(self.record(Wake { start_milliseconds: Some(0), irregular: true, ..*request }))
    }

    fn record(&self, wake: Wake) -> Wake {
        let mut log = self.log.lock();
        log.has_failed = wake.failure.is_some();
        let recent = &mut log.recent_wakes;
        recent.truncate(RECENT_WAKES - 1);
        recent.push_front(wake.clone());
        wake
    }

    /// Takes what the route's status says, which covers the wakes that other interceptors saw.
    pub(crate) fn set_shared(&self, observed: &Observed) {
        let mut log = self.log.lock();
        log.shared_estimate = observed.typical_start;
        if let Some(wake) = &observed.last_wake
            && log.recent_wakes.front().is_none_or(|own| own.time < wake.time)
        {
            log.has_failed = wake.failure.is_some();
        }
    }

    pub(crate) fn progress(&self) -> StartProgress {
        let log = self.log.lock();
        StartProgress {
            elapsed: log.since.map_or(Duration::ZERO, |since| since.elapsed()),
            typical: log.shared_estimate.or_else(|| typical_start(&log.recent_wakes)),
        }
    }

    pub(super) fn log(&self) -> Log {
        self.log.lock().clone()
    }
}
