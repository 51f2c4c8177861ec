//! Turns the demand for a route into the number of replicas that it calls for.

use std::time::Duration;

use rouse_api::route::{RateMetric, Route, RouteKind};

use crate::ledger::Ledger;

const BURST_SPAN: Duration = Duration::from_millis(1_500);

/// Requests per second, rounded up so that any request at all reads above zero.
pub fn rate(route: &Route, metric: RateMetric, ledger: &Ledger, now: Duration) -> f64 {
    let rate = ledger.rate(route, metric.window, metric.granularity, now);
    match route.kind {
        RouteKind::HttpScaledObject => rate.ceil(),
        RouteKind::InterceptorRoute => (rate * 1_000.0).ceil() / 1_000.0,
    }
}

/// The replicas that the HPA would choose from the route's metrics.
pub fn steady_demand(route: &Route, ledger: &Ledger, now: Duration) -> f64 {
    let concurrency =
        route.metrics.concurrency.map(|target| ledger.estimated_concurrency(&route.key) / target as f64);
    let rate = route.metrics.rate.map(|metric| rate(route, metric, ledger, now) / metric.target as f64);
    concurrency.into_iter().chain(rate).fold(0.0, f64::max)
}

/// The replicas that the last few seconds call for. A rate over its whole window would lag a burst.
pub fn burst_demand(route: &Route, ledger: &Ledger, now: Duration) -> f64 {
    let concurrency =
        route.metrics.concurrency.map(|target| ledger.reading(&route.key).concurrency as f64 / target as f64);
    let rate = route.metrics.rate.map(|metric| {
        let span = BURST_SPAN.max(metric.window / 50).min(metric.window);
        // Without its busiest step, so that one spike is no rate. That also makes up for the oldest
        // step having begun before the span did.
        let steps = || ledger.steps_within(&route.key, span, now);
        (steps().fold(0, u64::saturating_add) - steps().max().unwrap_or(0)) as f64
            / span.as_secs_f64()
            / metric.target as f64
    });
    concurrency.into_iter().chain(rate).fold(0.0, f64::max)
}
