//! Merges the requests that all interceptors report for one route into one history.

use std::{collections::HashMap, time::Duration};

use rouse_api::rate::History;
use rouse_proto::demand::{self, RouteDemand};

use super::source::Sample;

#[derive(Default)]
pub(crate) struct Arrivals {
    pub(super) history: History,
    pub(super) by_host: HashMap<String, History>,
    /// The time at which a request last came or ended, or zero if that is not known.
    pub(super) latest: Duration,
    /// The number of requests that arrived while this process was listening.
    pub(crate) total: u64,
}

impl Arrivals {
    /// Adds the requests since the sample `before`. Without one, the source is new, and its whole history is added.
    pub(super) fn add(&mut self, route: &RouteDemand, before: Option<&Sample>, now: Duration) {
        let ago = |millis| now.saturating_sub(Duration::from_millis(millis));
        let window = Duration::from_millis(route.window_ms);
        let record = |history: &mut History, arrived: Option<u64>, steps: &[demand::Arrivals]| match arrived {
            Some(0) => {}
            Some(count) => history.record(ago(route.idle_ms), count, window),
            None => steps.iter().for_each(|step| history.record(ago(step.age_ms), step.count, window)),
        };
        let arrived = before.map(|before| growth(before.total, route.total));
        self.latest = self.latest.max(ago(route.idle_ms));
        self.total = self.total.saturating_add(arrived.unwrap_or(0));
        record(&mut self.history, arrived, &route.history);
        for host in &route.hosts {
            let arrived = before.map(|before| {
                let known = before.host_totals.iter().find(|(name, _)| *name == host.name);
                growth(known.map_or(0, |(_, total)| *total), host.total)
            });
            record(self.by_host.entry(host.name.clone()).or_default(), arrived, &host.history);
        }
        self.by_host.retain(|_, history| history.within(now, window).next().is_some());
    }
}

/// Returns how much a counter has grown. A counter that fell has started again from zero.
pub(super) fn growth(before: u64, after: u64) -> u64 {
    after.checked_sub(before).unwrap_or(after)
}
