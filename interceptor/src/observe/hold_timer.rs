//! Measures how long a caller waits for a pod to start.

use std::sync::Arc;

use tokio::time::Instant;

use super::{HoldOutcome, RouteMetrics};

/// A timer that is dropped while it runs records a cancelled wait.
#[derive(Default)]
pub(crate) struct HoldTimer(Option<Running>);

struct Running {
    route: Arc<RouteMetrics>,
    since: Instant,
    last_released: Instant,
}

impl HoldTimer {
    pub(crate) fn start(&mut self, route: &Arc<RouteMetrics>, since: Instant) {
        self.0 = Some(Running { route: route.clone(), since, last_released: since });
    }

    /// Notes that the caller is being sent to a pod. The wait has ended at this time if that pod answers.
    pub(crate) fn released(&mut self) {
        if let Some(running) = &mut self.0 {
            running.last_released = Instant::now();
        }
    }

    pub(crate) fn stop(&mut self, outcome: HoldOutcome) {
        if let Some(Running { route, since, last_released }) = self.0.take() {
            let end = if matches!(outcome, HoldOutcome::Ready) { last_released } else { Instant::now() };
            route.held(outcome, end - since);
        }
    }
}

impl Drop for HoldTimer {
    fn drop(&mut self) {
        self.stop(HoldOutcome::Cancelled);
    }
}
