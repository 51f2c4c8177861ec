//! Where a route leads, with all that the gate needs resolved ahead of time.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    demand::Demand,
    endpoints::{Availability, ConnectionPool, EndpointSet},
    policy::Policy,
};
use crate::{budget::Share, observe::RouteMetrics};

/// Calls say something about chains of wakes only for this long after an app has turned ready.
const CALLS_NOTED_FOR: Duration = Duration::from_secs(120);

pub(crate) struct Target<C: ConnectionPool> {
    pub(crate) policy: Policy,
    pub(crate) primary: Arc<EndpointSet<C>>,
    pub(crate) fallback: Option<Arc<EndpointSet<C>>>,
    pub(crate) demand: Arc<Demand>,
    /// The share of the route's namespace pays for its callers.
    pub(crate) share: Arc<Share>,
    pub(crate) metrics: Arc<RouteMetrics>,
    /// This is cancelled when the route is edited or deleted, so that its held callers are routed again.
    pub(crate) replaced: CancellationToken,
}

impl<C: ConnectionPool> Target<C> {
    /// A fallback with a [problem](super::endpoints::Problem) is not down, because it refuses its callers at once.
    pub(super) fn is_fallback_down(&self) -> bool {
        let is_down = |set: &Arc<EndpointSet<C>>| {
            set.availability() != Availability::Ready && set.snapshot().problem.is_none()
        };
        self.fallback.as_ref().is_some_and(is_down)
    }

    /// Notes who has connected to an attached Service, which may show that another app calls this one as it wakes.
    pub(crate) fn note_peer(&self, peer: IpAddr) {
        let snapshot = self.primary.snapshot();
        if snapshot.ready.is_empty() || snapshot.turned_ready.is_some_and(|at| at.elapsed() < CALLS_NOTED_FOR)
        {
            self.demand.note_peer(peer);
        }
    }
}
