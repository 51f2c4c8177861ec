//! Who woke a route, how long it took, and who is keeping it awake.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use rouse_api::{
    crd::{RECENT_WAKES, Wake},
    route::typical_start,
};
use serde::Serialize;
use tokio::time::Instant;

/// Flags keep requests from taking the lock, or being described, unless they are news.
#[derive(Default)]
pub(crate) struct Wakes {
    waking: AtomicBool,
    sampled: AtomicBool,
    log: Mutex<Log>,
}

/// As `/wakes` shows it.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Log {
    waking: Option<Wake>,
    /// Newest first.
    recent_wakes: VecDeque<Wake>,
    last_request: Option<Wake>,
    #[serde(skip)]
    since: Option<Instant>,
    /// From the route's status, and so from the starts that any interceptor saw.
    #[serde(skip)]
    shared_estimate: Option<Duration>,
}

/// What a client that is turned away can be told.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outlook {
    pub(crate) elapsed: Duration,
    pub(crate) typical: Option<Duration>,
}

impl Outlook {
    /// In whole seconds, unless the start is overdue or there is nothing to go by.
    pub(crate) fn remaining(&self) -> Option<u64> {
        self.typical?.checked_sub(self.elapsed).map(|left| left.as_secs() + 1)
    }
}

impl Wakes {
    pub(crate) fn note_request(&self, describe: impl FnOnce() -> Wake) {
        if !self.sampled.load(SeqCst) && !self.sampled.swap(true, SeqCst) {
            self.log.lock().last_request = Some(describe());
        }
    }

    pub(super) fn last_request(&self) -> Option<Wake> {
        self.log.lock().last_request.clone()
    }

    pub(super) fn sample_next_request(&self) {
        self.sampled.store(false, SeqCst);
    }

    /// Does nothing while a wake is under way.
    pub(crate) fn begin(&self, describe: impl FnOnce() -> Wake) {
        if !self.waking.load(SeqCst) {
            let mut log = self.log.lock();
            if !self.waking.swap(true, SeqCst) {
                (log.waking, log.since) = (Some(describe()), Some(Instant::now()));
            }
        }
    }

    pub(super) fn since(&self) -> Option<Instant> {
        self.waking.load(SeqCst).then(|| self.log.lock().since)?
    }

    pub(super) fn cause(&self) -> Option<Wake> {
        self.log.lock().waking.clone()
    }

    /// Ends the wake, with the time at which a pod was ready if one was.
    pub(super) fn end(&self, ready: Option<Instant>) -> Option<Wake> {
        let mut log = self.log.lock();
        self.waking.store(false, SeqCst);
        let (mut wake, since) = (log.waking.take()?, log.since.take()?);
        if let Some(ready) = ready {
            // A request that only just missed a pod's arrival woke nothing.
            wake.start_milliseconds = Some(ready.checked_duration_since(since)?.as_millis() as i64);
        }
        log.recent_wakes.truncate(RECENT_WAKES - 1);
        log.recent_wakes.push_front(wake.clone());
        Some(wake)
    }

    pub(crate) fn set_shared_estimate(&self, estimate: Option<Duration>) {
        self.log.lock().shared_estimate = estimate;
    }

    pub(crate) fn outlook(&self) -> Outlook {
        let log = self.log.lock();
        Outlook {
            elapsed: log.since.map_or(Duration::ZERO, |since| since.elapsed()),
            typical: log.shared_estimate.or_else(|| typical_start(&log.recent_wakes)),
        }
    }

    pub(super) fn has_any(&self) -> bool {
        !self.log.lock().recent_wakes.is_empty()
    }

    pub(super) fn log(&self) -> Log {
        self.log.lock().clone()
    }
}
