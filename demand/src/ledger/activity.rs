//! Sums one route's samples over the interceptors that are reporting.

use std::time::Duration;

use rouse_api::route::Route;
use rouse_proto::demand::Need;

use super::source::Sample;

/// The signs that a route is in use. Its counts are private, so that they are read only through a known
/// [`Demand`](crate::Demand).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    pub(crate) concurrency: u64,
    pub(crate) held: u64,
    pub(crate) last_request: Option<Duration>,
    /// A route that names this one in `wakeWith` is waking.
    pub woken_by_group: bool,
    pub need: Need,
    /// A wake is in progress, however long it has taken.
    pub waking: bool,
    /// A wake is in progress, and is still within the route's readiness timeout.
    pub starting: bool,
    /// A pod has gone during the current wake, without having been ready.
    pub lost_a_pod: bool,
    /// Some interceptor finds that no ready pod takes connections.
    pub refusing: bool,
}

impl Activity {
    /// Returns the time at which the route turns inactive if nothing more happens. A request keeps it active for
    /// `linger` or for the window of its rate metric, whichever is longer.
    pub(crate) fn active_until(&self, route: Option<&Route>, linger: Duration) -> Duration {
        if self.concurrency > 0 || self.woken_by_group || self.starting {
            return Duration::MAX;
        }
        let window = route.and_then(|route| route.metrics.rate).map_or(Duration::ZERO, |rate| rate.window);
        self.last_request.map_or(Duration::ZERO, |at| at + linger.max(window))
    }

    pub(super) fn with(mut self, sample: &Sample) -> Self {
        self.concurrency = self.concurrency.saturating_add(sample.concurrency);
        self.held = self.held.saturating_add(sample.held);
        self.need = self.need.max(sample.need);
        self.woken_by_group |= sample.woken_by_group;
        self.waking |= sample.waking;
        self.starting |= sample.starting;
        self.lost_a_pod |= sample.lost_a_pod;
        self.refusing |= sample.refusing;
        self
    }
}
