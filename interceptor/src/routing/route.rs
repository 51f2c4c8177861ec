use std::{sync::Arc, time::Duration};

use rouse_api::{duration::positive, route::Route};
use tokio_util::sync::CancellationToken;

use super::withdrawal::Withdrawal;
use crate::{
    Config,
    backend::Backend,
    budget::Share,
    demand::{Demand, HostCounts},
    telemetry::RouteTelemetry,
};

const DEFAULT_HOLD: Duration = Duration::from_secs(600);
/// A fallback that waited for the default, or for ever, would be no use.
const DEFAULT_HOLD_BEFORE_FALLBACK: Duration = Duration::from_secs(30);

/// A route with everything that a request needs, resolved ahead of time.
pub(crate) struct LiveRoute {
    pub(crate) spec: Arc<Route>,
    pub(crate) policy: Policy,
    pub(crate) backend: Arc<Backend>,
    pub(crate) fallback: Option<Arc<Backend>>,
    pub(crate) demand: Arc<Demand>,
    pub(crate) hosts: Arc<HostCounts>,
    pub(crate) share: Arc<Share>,
    pub(crate) telemetry: Arc<RouteTelemetry>,
    /// Cancelled when the route is edited or deleted, so that its held requests are matched again.
    pub(crate) replaced: CancellationToken,
    pub(crate) withdrawal: Withdrawal,
}

impl AsRef<Route> for LiveRoute {
    fn as_ref(&self) -> &Route {
        &self.spec
    }
}

/// The route's limits with the interceptor's defaults filled in. `None` is unlimited.
pub(crate) struct Policy {
    pub(crate) hold_timeout: Option<Duration>,
    /// How long a start keeps the route active after its clients have left.
    pub(crate) start_timeout: Duration,
    pub(crate) request_timeout: Option<Duration>,
    pub(crate) response_header_timeout: Option<Duration>,
    pub(crate) max_pending: usize,
}

impl Policy {
    pub(super) fn new(route: &Route, config: &Config) -> Self {
        let hold = route.timeouts.readiness.or(config.hold.timeout);
        let header = route.timeouts.response_header.unwrap_or(config.upstream.response_header_timeout);
        Self {
            hold_timeout: match route.cold_start.fallback {
                Some(_) => hold.and_then(positive).or(Some(DEFAULT_HOLD_BEFORE_FALLBACK)),
                None => positive(hold.unwrap_or(DEFAULT_HOLD)),
            },
            start_timeout: match route.cold_start.fallback {
                // The readiness timeout then says when to fall back, and not how long a start may take.
                Some(_) => DEFAULT_HOLD,
                None => positive(hold.unwrap_or(DEFAULT_HOLD)).unwrap_or(Duration::MAX),
            },
            request_timeout: positive(route.timeouts.request.unwrap_or(config.clients.request_timeout)),
            response_header_timeout: positive(header),
            max_pending: match route.cold_start.max_pending.unwrap_or(config.hold.max_pending) {
                0 => usize::MAX,
                limit => limit,
            },
        }
    }
}
