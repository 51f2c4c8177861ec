//! Times the writer's frequent checks, which are most of an idle scaler's work.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

/// All intervals of one clock count from the same start, so that the thread wakes once for several of them.
#[derive(Clone, Copy)]
pub(super) struct Clock(Instant);

impl Clock {
    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    pub(super) fn every(self, period: Duration) -> Interval {
        let mut ticks = interval_at(self.0, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks
    }
}
