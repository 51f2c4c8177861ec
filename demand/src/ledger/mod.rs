//! Keeps what the interceptors have reported. All times are on the store's clock.
//!
//! Concurrency belongs to the interceptor that has the requests, and goes when that interceptor does. Arrivals are
//! merged into one history for each route, which outlives any interceptor.

mod activity;
mod arrivals;
mod coverage;
mod source;

use std::{
    collections::{HashMap, HashSet},
    mem,
    time::Duration,
};

pub use activity::Activity;
use arrivals::{Arrivals, growth};
use rouse_api::{ObjectKey, route::Catalog};
use rouse_proto::{
    demand::{Need, Report, RouteDemand},
    queue::Counts,
};
pub(crate) use source::{Fleet, ListedFleet, Origin};
use source::{SILENCE_LIMIT, Sample, Source, SourceState};

/// A removed interceptor's totals are kept this long, so that its requests are not counted twice if it returns.
const RETENTION: Duration = Duration::from_secs(15 * 60);

/// The methods that change the ledger return the routes whose demand may have changed.
#[derive(Default)]
pub(crate) struct Ledger {
    /// The key is the instance, a random number that an interceptor chooses when it starts.
    sources: HashMap<u64, Source>,
    arrivals: HashMap<ObjectKey, Arrivals>,
    pub(crate) fleets: Vec<ListedFleet>,
}

impl Ledger {
    pub(crate) fn apply(&mut self, report: Report, origin: Origin, now: Duration) -> Vec<ObjectKey> {
        let is_known = self.sources.contains_key(&report.instance);
        let source = self.sources.entry(report.instance).or_insert_with(|| Source {
            origin,
            state: SourceState::Reporting,
            last_report: now,
            routes: HashMap::new(),
            rates: HashMap::new(),
        });
        source.origin = origin;
        source.last_report = now;
        let mut changed = source.set_state(SourceState::Reporting);
        let mut unmentioned = if report.snapshot { mem::take(&mut source.routes) } else { HashMap::new() };
        for route in report.routes {
            let key = ObjectKey::new(&route.namespace, &route.name);
            let before = unmentioned.remove(&key).or_else(|| source.routes.remove(&key)).unwrap_or_default();
            let sample = Sample::from(&route);
            if sample != before || route.removed {
                changed.push(key.clone());
            }
            if route.removed {
                continue;
            }
            if growth(before.total, route.total) > 0 {
                self.arrivals.entry(key.clone()).or_default().add(&route, is_known.then_some(&before), now);
            }
            let has_finished = before.concurrency > 0 && sample.concurrency == 0;
            if has_finished || before.woken_by_group && !sample.woken_by_group {
                // The route lingers from the end of a long request or of its group's wake, which KEDA's last poll may
                // precede by a whole interval.
                self.arrivals.entry(key.clone()).or_default().latest = now;
            }
            source.routes.insert(key, sample);
        }
        changed.extend(unmentioned.into_keys());
        changed
    }

    /// Applies a poll of `/queue`, which has totals but does not say when their requests arrived.
    pub(crate) fn apply_counts(
        &mut self,
        instance: u64,
        counts: Counts,
        origin: Origin,
        catalog: &Catalog,
        now: Duration,
    ) -> Vec<ObjectKey> {
        // The requests in a first poll may be of any age, whereas later growth has only just arrived.
        let idle_ms = if self.sources.contains_key(&instance) { 0 } else { u64::MAX };
        let mut rates = HashMap::new();
        let mut routes = Vec::new();
        for (key, count) in counts {
            let Some(key) = ObjectKey::parse(&key) else { continue };
            routes.push(RouteDemand {
                namespace: key.namespace.to_string(),
                name: key.name.to_string(),
                concurrency: count.concurrency.try_into().unwrap_or(0),
                total: count.request_count.unwrap_or(0).try_into().unwrap_or(0),
                idle_ms,
                window_ms: catalog.rate_window(&key).as_millis() as u64,
                ..RouteDemand::default()
            });
            if count.request_count.is_none() && count.rate > 0.0 {
                rates.insert(key, count.rate);
            }
        }
        let mut changed = self.apply(Report { instance, snapshot: true, routes }, origin, now);
        let Some(source) = self.sources.get_mut(&instance) else { return changed };
        for (key, rate) in &rates {
            // A rate that holds or rises has had new requests, whereas one that falls may only be running out.
            if source.rates.get(key).is_none_or(|before| rate >= before) {
                self.arrivals.entry(key.clone()).or_default().latest = now;
                changed.push(key.clone());
            }
        }
        source.rates = rates;
        changed
    }

    pub(crate) fn remove_source(&mut self, instance: u64) -> Vec<ObjectKey> {
        self.sources.get_mut(&instance).map_or(Vec::new(), |source| source.set_state(SourceState::Removed))
    }

    /// Times out the sources that have gone silent, and forgets the sources that were removed long ago.
    pub(crate) fn expire(&mut self, catalog: &Catalog, now: Duration) -> Vec<ObjectKey> {
        let known = self.sources.len();
        self.sources.retain(|_, it| it.state != SourceState::Removed || now - it.last_report < RETENTION);
        if self.sources.len() < known {
            // Interceptors may report routes that this process does not watch, and so never sees deleted.
            self.arrivals.retain(|key, _| {
                catalog.serving(key).is_some() || self.sources.values().any(|it| it.routes.contains_key(key))
            });
        }
        let reporting = self.sources.values_mut().filter(|source| source.state == SourceState::Reporting);
        let silent = reporting.filter(|source| now - source.last_report >= SILENCE_LIMIT);
        silent.flat_map(|source| source.set_state(SourceState::TimedOut)).collect()
    }

    pub(crate) fn forget(&mut self, key: &ObjectKey) {
        self.arrivals.remove(key);
    }

    pub(crate) fn routes_without_pod(&self) -> Vec<ObjectKey> {
        let samples = self.reporting().flat_map(|source| &source.routes);
        let keys: HashSet<_> = samples.filter(|(_, it)| it.need == Need::Pod).map(|(key, _)| key).collect();
        keys.into_iter().cloned().collect()
    }

    pub(crate) fn activity(&self, key: &ObjectKey) -> Activity {
        let idle = Activity { last_request: self.last_request(key), ..Activity::default() };
        self.samples(key, SourceState::Reporting).fold(idle, Activity::with)
    }

    pub(crate) fn last_request(&self, key: &ObjectKey) -> Option<Duration> {
        self.arrivals(key).map(|arrivals| arrivals.latest).filter(|at| !at.is_zero())
    }

    pub(crate) fn arrivals(&self, key: &ObjectKey) -> Option<&Arrivals> {
        self.arrivals.get(key)
    }

    /// Returns the number of requests in each step of the last `span`, to the whole route or to one of its hosts.
    pub(crate) fn steps_within(
        &self,
        key: &ObjectKey,
        host: Option<&str>,
        span: Duration,
        now: Duration,
    ) -> impl Iterator<Item = u64> {
        let history = self.arrivals(key).and_then(|arrivals| match host {
            Some(host) => arrivals.by_host.get(host),
            None => Some(&arrivals.history),
        });
        history.into_iter().flat_map(move |history| history.within(now, span)).map(|(_, count)| count)
    }

    /// Returns the requests a second at add-on interceptors that give no totals, and so add nothing to the arrivals.
    pub(crate) fn polled_rate(&self, key: &ObjectKey) -> f64 {
        self.reporting().filter_map(|source| source.rates.get(key)).sum()
    }

    pub(crate) fn total_concurrency(&self) -> u64 {
        let own = self.reporting().filter(|source| source.origin.fleet == Fleet::Own);
        own.flat_map(|it| it.routes.values()).map(|sample| sample.concurrency).fold(0, u64::saturating_add)
    }

    fn samples(&self, key: &ObjectKey, state: SourceState) -> impl Iterator<Item = &Sample> {
        self.sources.values().filter(move |it| it.state == state).filter_map(move |it| it.routes.get(key))
    }

    fn reporting(&self) -> impl Iterator<Item = &Source> {
        self.sources.values().filter(|source| source.state == SourceState::Reporting)
    }
}

#[cfg(test)]
mod tests;
