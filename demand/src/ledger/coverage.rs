//! Whether the interceptors that are heard are enough to know a route's demand. Unknown is never zero.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use rouse_api::ObjectKey;

use super::{Ledger, SILENCE_LIMIT, Sample};

/// A fleet with a ready interceptor, whether or not it has been heard.
pub struct Listed {
    /// The one namespace that it serves, if it is a tenant's.
    pub namespace: Option<Arc<str>>,
    pub addresses: Vec<SocketAddr>,
    /// Those of the addresses that get traffic.
    pub ready: Vec<SocketAddr>,
}

impl Ledger {
    /// Without any interceptor of our own, a reading of zero would only mean that we do not know.
    pub fn has_data(&self) -> bool {
        self.own().next().is_some()
    }

    /// The same for one route, whose requests may be with interceptors that we do not hear.
    pub fn knows(&self, key: &ObjectKey) -> bool {
        let is_heard = |address: &SocketAddr| self.is_heard(address);
        let fleets = || self.fleets_of(key);
        let heard = || self.current().filter_map(|source| source.routes.get(key));
        let lost = || self.lapsed_samples(key);
        let is_busy = |sample: &Sample| sample.concurrency > 0;
        let misses_requests = lost().any(is_busy) && !heard().any(is_busy);
        let misses_route = lost().next().is_some() && heard().next().is_none();
        let misses_fleet = fleets().any(|fleet| !fleet.addresses.iter().any(is_heard));
        // Demand that the others report is close enough to act on, but silence from them proves nothing.
        let now = self.current().map(|source| source.heard).max().unwrap_or_default();
        let is_recent = self.arrivals.get(key).is_some_and(|arrivals| arrivals.latest + SILENCE_LIMIT > now);
        let may_miss_all =
            !is_recent && !heard().any(is_busy) && !fleets().flat_map(|it| &it.ready).all(is_heard);
        self.has_data() && !(misses_fleet || misses_requests || misses_route || may_miss_all)
    }

    /// How many times the demand that is heard the whole is likely to be, with traffic spread over ready interceptors.
    pub fn unheard_factor(&self, key: &ObjectKey) -> f64 {
        let factors = self.fleets_of(key).map(|fleet| {
            let heard = fleet.ready.iter().filter(|address| self.is_heard(address)).count();
            fleet.ready.len() as f64 / heard.max(1) as f64
        });
        factors.fold(1.0, f64::max)
    }

    /// The route's concurrency with an allowance for interceptors that are not heard, or a part would pass for the whole.
    pub fn estimated_concurrency(&self, key: &ObjectKey) -> f64 {
        let heard = self.reading(key).concurrency as f64;
        let lapsed: f64 = self.lapsed_samples(key).map(|sample| sample.concurrency as f64).sum();
        (heard + lapsed).max(heard * self.unheard_factor(key))
    }

    /// The arrivals in `window`, which `count` gives for any span up to now, with an allowance for the time since an
    /// interceptor was last heard. What it reported before that is counted already.
    pub(super) fn estimated_arrivals(
        &self,
        key: &ObjectKey,
        window: Duration,
        now: Duration,
        count: impl Fn(Duration) -> u64,
    ) -> u64 {
        let unheard =
            self.fleets_of(key).flat_map(|fleet| &fleet.ready).filter(|address| !self.is_heard(address));
        let silences = unheard.map(|address| {
            let sources = self.sources.values().filter(|source| source.address == Some(*address));
            sources.map(|source| now - source.heard).min().unwrap_or(window)
        });
        let missed = silences
            .max()
            .map_or(0.0, |span| count(span.min(window)) as f64 * (self.unheard_factor(key) - 1.0));
        count(window).saturating_add(missed as u64)
    }

    fn is_heard(&self, address: &SocketAddr) -> bool {
        self.current().any(|source| source.address == Some(*address))
    }

    fn fleets_of(&self, key: &ObjectKey) -> impl Iterator<Item = &Listed> {
        self.fleets
            .iter()
            .filter(|fleet| fleet.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace))
    }

    /// What the interceptors that are silent but still listed last said of the route.
    fn lapsed_samples(&self, key: &ObjectKey) -> impl Iterator<Item = &Sample> {
        let silent = self.sources.values().filter(|source| source.silent && !source.current);
        silent.filter_map(move |source| source.routes.get(key))
    }
}
