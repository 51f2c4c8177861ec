//! Decides whether enough interceptors are reporting to know a route's demand, and estimates the share of the rest.

use std::{net::SocketAddr, time::Duration};

use rouse_api::ObjectKey;

use super::{
    Ledger,
    source::{Fleet, ListedFleet, SILENCE_LIMIT, Sample, SourceState},
};

impl Ledger {
    /// Returns whether any of our own interceptors is reporting.
    pub(crate) fn has_data(&self) -> bool {
        self.reporting().any(|source| source.origin.fleet == Fleet::Own)
    }

    /// Returns false if the route's requests may be with interceptors that are not reporting.
    pub(crate) fn knows(&self, key: &ObjectKey) -> bool {
        let is_heard = |address: &SocketAddr| self.is_heard(address);
        let heard = || self.samples(key, SourceState::Reporting);
        let lost = || self.samples(key, SourceState::TimedOut);
        let is_busy = |sample: &Sample| sample.concurrency > 0;
        let misses_requests = lost().any(is_busy) && !heard().any(is_busy);
        let misses_route = lost().next().is_some() && heard().next().is_none();
        let misses_fleet = self.fleets_of(key).any(|fleet| !fleet.addresses.iter().any(is_heard));
        // Demand at some of the ready interceptors is enough to estimate from, but a lack of it proves nothing.
        let now = self.reporting().map(|source| source.last_report).max().unwrap_or_default();
        let is_recent = self.arrivals(key).is_some_and(|arrivals| arrivals.latest + SILENCE_LIMIT > now);
        let may_miss_all = !is_recent && !heard().any(is_busy) && self.unheard(key).next().is_some();
        self.has_data() && !(misses_fleet || misses_requests || misses_route || may_miss_all)
    }

    /// Returns the likely ratio of all demand to reported demand, if traffic is spread evenly over ready interceptors.
    pub(crate) fn unheard_factor(&self, key: &ObjectKey) -> f64 {
        let factors = self.fleets_of(key).map(|fleet| {
            let heard = fleet.ready.iter().filter(|address| self.is_heard(address)).count();
            fleet.ready.len() as f64 / heard.max(1) as f64
        });
        factors.fold(1.0, f64::max)
    }

    /// Allows for silent interceptors by their last counts or by an even share, whichever gives more.
    pub(crate) fn estimated_concurrency(&self, key: &ObjectKey) -> f64 {
        let heard = self.activity(key).concurrency as f64;
        let lost: f64 = self.samples(key, SourceState::TimedOut).map(|it| it.concurrency as f64).sum();
        (heard + lost).max(heard * self.unheard_factor(key))
    }

    /// Returns the requests in `window`, with an allowance for silent interceptors. The allowance covers only the time
    /// since they last reported, because their earlier requests are in the history.
    pub(crate) fn estimated_arrivals(
        &self,
        key: &ObjectKey,
        host: Option<&str>,
        window: Duration,
        now: Duration,
    ) -> u64 {
        let count = |span| self.steps_within(key, host, span, now).fold(0, u64::saturating_add);
        let silences = self.unheard(key).map(|address| {
            let sources = self.sources.values().filter(|source| source.origin.address == *address);
            sources.map(|source| now - source.last_report).fold(window, Duration::min)
        });
        let missed = silences.max().map_or(0.0, |span| count(span) as f64 * (self.unheard_factor(key) - 1.0));
        count(window).saturating_add(missed as u64)
    }

    /// Returns the addresses of the ready interceptors that may serve the route and are not reporting.
    fn unheard(&self, key: &ObjectKey) -> impl Iterator<Item = &SocketAddr> {
        self.fleets_of(key).flat_map(|fleet| &fleet.ready).filter(|address| !self.is_heard(address))
    }

    fn is_heard(&self, address: &SocketAddr) -> bool {
        self.reporting().any(|source| source.origin.address == *address)
    }

    fn fleets_of(&self, key: &ObjectKey) -> impl Iterator<Item = &ListedFleet> {
        self.fleets.iter().filter(|fleet| fleet.namespace.as_ref().is_none_or(|it| *it == key.namespace))
    }
}
