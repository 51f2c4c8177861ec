//! What the interceptors have reported. Times are readings of the scaler's clock.
//!
//! Concurrency belongs to the interceptor that has the requests, and goes with it. Arrivals are
//! merged into one history per route, which outlives any interceptor.

mod coverage;

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    time::Duration,
};

pub use coverage::Listed;
use rouse_api::{
    ObjectKey,
    rate::History,
    route::{Catalog, Route},
};
use rouse_proto::{
    demand::{self, Need, Report, RouteDemand},
    queue::Counts,
};

/// How long the counts of an interceptor that has gone silent still stand.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// How long its totals are kept once it is no longer listed, so that its arrivals are not counted twice if it returns.
const MEMORY: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Ledger {
    /// By instance.
    sources: HashMap<u64, Source>,
    arrivals: HashMap<ObjectKey, Arrivals>,
    fleets: Vec<Listed>,
}

/// Whose interceptor a report is from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Fleet {
    #[default]
    Own,
    /// Its demand wakes and scales apps, but says nothing about our own interceptors.
    Peer,
}

#[derive(Default)]
struct Source {
    fleet: Fleet,
    address: Option<SocketAddr>,
    heard: Duration,
    /// Its counts stand.
    current: bool,
    /// When they last stopped standing, it was still listed.
    silent: bool,
    routes: HashMap<ObjectKey, Sample>,
    /// The requests a second of its busy routes, if it is an add-on's interceptor that is too old to give totals.
    rates: HashMap<ObjectKey, f64>,
}

#[derive(Clone, Default, PartialEq)]
struct Sample {
    concurrency: u64,
    held: u64,
    /// Totals.
    hosts: Vec<(String, u64)>,
    total: u64,
    need: Need,
    woken_by_group: bool,
    starting: bool,
    refusing: bool,
    waking: bool,
    lost_a_pod: bool,
}

#[derive(Default)]
struct Arrivals {
    history: History,
    by_host: HashMap<String, History>,
    latest: Duration,
    /// Those that came while we were listening.
    total: u64,
}

/// One route, summed over interceptors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub concurrency: u64,
    pub held: u64,
    pub need: Need,
    /// A route that it wakes with is waking.
    pub woken_by_group: bool,
    /// A start that a request caused is under way, and within its time.
    pub starting: bool,
    /// A wake is under way, however long it has taken.
    pub waking: bool,
    pub lost_a_pod: bool,
    /// Some interceptor finds that no ready pod takes connections.
    pub refusing: bool,
    pub last_request: Option<Duration>,
}

impl Ledger {
    /// Each of these returns the routes whose readings may have changed.
    pub fn apply(&mut self, report: Report, fleet: Fleet, now: Duration) -> Vec<ObjectKey> {
        let first_contact = !self.sources.contains_key(&report.instance);
        let source = self.sources.entry(report.instance).or_default();
        (source.fleet, source.heard) = (fleet, now);
        let mut changed = Vec::new();
        if !std::mem::replace(&mut source.current, true) {
            changed.extend(source.routes.keys().cloned());
        }
        let mut unmentioned =
            if report.snapshot { std::mem::take(&mut source.routes) } else { HashMap::new() };
        for route in report.routes {
            let key = ObjectKey::new(&route.namespace, &route.name);
            let before = unmentioned.remove(&key).or_else(|| source.routes.remove(&key)).unwrap_or_default();
            let sample = Sample {
                concurrency: route.concurrency,
                held: route.held,
                hosts: route.hosts.iter().map(|host| (host.name.clone(), host.total)).collect(),
                total: route.total,
                need: route.need(),
                woken_by_group: route.woken_by_group,
                starting: route.starting,
                refusing: route.refusing,
                waking: route.waking.is_some(),
                lost_a_pod: route.lost_a_pod,
            };
            if sample != before || route.removed {
                changed.push(key.clone());
            }
            if route.removed {
                continue;
            }
            if growth(before.total, route.total) > 0 {
                self.arrivals.entry(key.clone()).or_default().add(
                    &route,
                    Some(&before).filter(|_| !first_contact),
                    now,
                );
            }
            if before.woken_by_group && !sample.woken_by_group {
                // From here it lingers, as after a request.
                self.arrivals.entry(key.clone()).or_default().latest = now;
            }
            source.routes.insert(key, sample);
        }
        changed.extend(unmentioned.into_keys());
        changed
    }

    /// Takes a poll of `/queue`, which has totals but says nothing of when their requests came.
    pub fn apply_counts(
        &mut self,
        instance: u64,
        counts: Counts,
        fleet: Fleet,
        catalog: &Catalog,
        now: Duration,
    ) -> Vec<ObjectKey> {
        let idle_ms = if self.sources.contains_key(&instance) { 0 } else { u64::MAX };
        let rates = counts.iter().filter(|(_, count)| count.request_count.is_none() && count.rate > 0.0);
        let rates: HashMap<_, _> =
            rates.filter_map(|(key, count)| Some((ObjectKey::parse(key)?, count.rate))).collect();
        let routes = counts.into_iter().filter_map(|(key, count)| {
            let key = ObjectKey::parse(&key)?;
            Some(RouteDemand {
                namespace: key.namespace.to_string(),
                name: key.name.to_string(),
                concurrency: count.concurrency.try_into().unwrap_or(0),
                total: count.request_count.unwrap_or(0).try_into().unwrap_or(0),
                idle_ms,
                window_ms: catalog.rate_window(&key).as_millis() as u64,
                ..RouteDemand::default()
            })
        });
        let mut changed =
            self.apply(Report { instance, snapshot: true, routes: routes.collect() }, fleet, now);
        let source = self.sources.entry(instance).or_default();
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

    pub fn locate(&mut self, instance: u64, address: SocketAddr) {
        self.sources.entry(instance).and_modify(|source| source.address = Some(address));
    }

    pub fn set_fleets(&mut self, fleets: Vec<Listed>) {
        self.fleets = fleets;
    }

    pub fn retire(&mut self, instance: u64) -> Vec<ObjectKey> {
        self.sources.get_mut(&instance).map(|source| source.retire(false)).unwrap_or_default()
    }

    pub fn expire(&mut self, catalog: &Catalog, now: Duration) -> Vec<ObjectKey> {
        let known = self.sources.len();
        self.sources.retain(|_, source| source.current || source.silent || now - source.heard < MEMORY);
        if self.sources.len() < known {
            // Interceptors may report routes that this scaler does not watch.
            let reported = |key| self.sources.values().any(|source| source.routes.contains_key(key));
            let orphans: Vec<_> = self
                .arrivals
                .keys()
                .filter(|key| catalog.serving(key).is_none() && !reported(key))
                .cloned()
                .collect();
            orphans.iter().for_each(|key| self.forget(key));
        }
        let silent =
            self.sources.values_mut().filter(|source| source.current && now - source.heard >= SILENCE_LIMIT);
        silent.flat_map(|source| source.retire(true)).collect()
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.arrivals.remove(key);
    }

    /// The routes whose requests find no pod, not even a starting one.
    pub fn without_a_pod(&self) -> Vec<ObjectKey> {
        let samples = self.current().flat_map(|source| &source.routes);
        let wanting: HashSet<_> =
            samples.filter(|(_, sample)| sample.need == Need::Pod).map(|(key, _)| key).collect();
        wanting.into_iter().cloned().collect()
    }

    pub fn reading(&self, key: &ObjectKey) -> Reading {
        let last_request = self.arrivals.get(key).map(|arrivals| arrivals.latest).filter(|at| !at.is_zero());
        let samples = self.current().filter_map(|source| source.routes.get(key));
        samples.fold(Reading { last_request, ..Reading::default() }, |sum, sample| Reading {
            concurrency: sum.concurrency.saturating_add(sample.concurrency),
            held: sum.held.saturating_add(sample.held),
            need: sum.need.max(sample.need),
            woken_by_group: sum.woken_by_group || sample.woken_by_group,
            starting: sum.starting || sample.starting,
            waking: sum.waking || sample.waking,
            lost_a_pod: sum.lost_a_pod || sample.lost_a_pod,
            refusing: sum.refusing || sample.refusing,
            last_request,
        })
    }

    fn arrivals_within(&self, key: &ObjectKey, window: Duration, now: Duration) -> u64 {
        self.steps_within(key, window, now).fold(0, u64::saturating_add)
    }

    /// Returns the route's requests a second over `window`. A young route's are spread over at least `shortest`.
    pub fn rate(&self, route: &Route, window: Duration, shortest: Duration, now: Duration) -> f64 {
        let key = &route.key;
        let arrivals = self.estimated_arrivals(key, window, now, |span| self.arrivals_within(key, span, now));
        // An old add-on gives a rate and no totals, and so adds nothing to the arrivals.
        let given: f64 = self.current().filter_map(|source| source.rates.get(key)).sum();
        per_second(route, window, shortest, arrivals) + given
    }

    /// Returns the requests a second to one of the route's hosts, if it has several.
    pub fn rate_for_host(&self, route: &Route, host: &str, window: Duration, now: Duration) -> f64 {
        let key = &route.key;
        let arrivals =
            self.estimated_arrivals(key, window, now, |span| self.arrivals_for_host(key, host, span, now));
        per_second(route, window, Duration::ZERO, arrivals)
    }

    pub fn total(&self, key: &ObjectKey) -> u64 {
        self.arrivals.get(key).map_or(0, |arrivals| arrivals.total)
    }

    fn arrivals_for_host(&self, key: &ObjectKey, host: &str, window: Duration, now: Duration) -> u64 {
        let history = self.arrivals.get(key).and_then(|arrivals| arrivals.by_host.get(host));
        history
            .into_iter()
            .flat_map(|it| it.within(now, window))
            .fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    /// The arrivals in each step of the history.
    pub fn steps_within(&self, key: &ObjectKey, span: Duration, now: Duration) -> impl Iterator<Item = u64> {
        let steps =
            self.arrivals.get(key).into_iter().flat_map(move |arrivals| arrivals.history.within(now, span));
        steps.map(|(_, count)| count)
    }

    /// Over all routes.
    pub fn total_concurrency(&self) -> u64 {
        let samples = self.own().flat_map(|source| source.routes.values());
        samples.fold(0, |sum, sample| sum.saturating_add(sample.concurrency))
    }

    fn own(&self) -> impl Iterator<Item = &Source> {
        self.current().filter(|source| source.fleet == Fleet::Own)
    }

    fn current(&self) -> impl Iterator<Item = &Source> {
        self.sources.values().filter(|source| source.current)
    }
}

impl Source {
    fn retire(&mut self, silent: bool) -> Vec<ObjectKey> {
        (self.current, self.silent) = (false, silent);
        self.routes.keys().cloned().collect()
    }
}

impl Arrivals {
    /// Adds the requests since `before` or, from a source that is new to us, its whole history.
    fn add(&mut self, route: &RouteDemand, before: Option<&Sample>, now: Duration) {
        let ago = |millis| now.saturating_sub(Duration::from_millis(millis));
        let window = Duration::from_millis(route.window_ms);
        self.latest = self.latest.max(ago(route.idle_ms));
        self.total = self.total.saturating_add(before.map_or(0, |before| growth(before.total, route.total)));
        let record = |history: &mut History, arrived: Option<u64>, steps: &[demand::Arrivals]| match arrived {
            Some(0) => {}
            Some(count) => history.record(ago(route.idle_ms), count, window),
            None => steps.iter().for_each(|step| history.record(ago(step.age_ms), step.count, window)),
        };
        record(&mut self.history, before.map(|before| growth(before.total, route.total)), &route.history);
        for host in &route.hosts {
            let seen = |before: &Sample| {
                before.hosts.iter().find(|(name, _)| *name == host.name).map_or(0, |it| it.1)
            };
            let arrived = before.map(|before| growth(seen(before), host.total));
            record(self.by_host.entry(host.name.clone()).or_default(), arrived, &host.history);
        }
        self.by_host.retain(|_, history| history.within(now, window).next().is_some());
    }
}

/// A young route's rate would read low if the time before it existed counted as quiet.
fn per_second(route: &Route, window: Duration, shortest: Duration, arrivals: u64) -> f64 {
    let age = route.created.elapsed().unwrap_or_default();
    arrivals as f64 / age.max(shortest).max(Duration::from_secs(1)).min(window).as_secs_f64()
}

/// A total that fell has started again from zero.
fn growth(before: u64, after: u64) -> u64 {
    after.checked_sub(before).unwrap_or(after)
}

#[cfg(test)]
mod tests;
