//! Where a route leads, with all that the gate needs resolved ahead of time.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    demand::Demand,
    endpoints::{ConnectionPool, EndpointSet},
    policy::Policy,
};
use crate::{budget::Share, observe::RouteMetrics};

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
