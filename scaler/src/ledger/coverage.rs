//! Whether the interceptors that are heard are enough to know a route's demand. Unknown is never zero.

use std::{net::SocketAddr, sync::Arc};

use rouse_api::ObjectKey;

use super::{Ledger, SILENCE_LIMIT, Sample};

/// A fleet with a ready interceptor, whether or not it has been heard.
pub(crate) struct Listed {
    /// The one namespace that it serves, if it is a tenant's.
    pub(crate) namespace: Option<Arc<str>>,
    pub(crate) addresses: Vec<SocketAddr>,
    /// Those of the addresses that get traffic.
    pub(crate) ready: Vec<SocketAddr>,
}

impl Ledger {
    /// Without any interceptor of our own, a reading of zero would only mean that we do not know.
    pub(crate) fn has_data(&self) -> bool {
        self.own().next().is_some()
    }

    /// The same for one route, whose requests may be with interceptors that we do not hear.
    pub(crate) fn knows(&self, key: &ObjectKey) -> bool {
        let is_heard = |address: &SocketAddr| self.current().any(|source| source.address == Some(*address));
        let serves =
            |fleet: &&Listed| fleet.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace);
        let fleets = || self.fleets.iter().filter(serves);
        let silent = || self.sources.values().filter(|source| source.silent && !source.current);
        let heard = || self.current().filter_map(|source| source.routes.get(key));
        let lost = || silent().filter_map(|source| source.routes.get(key));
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
}
