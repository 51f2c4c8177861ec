//! A route's metrics, as KEDA is told them.

use std::time::Duration;

use rouse_api::route::{RateMetric, Route, RouteKind};
use rouse_proto::external_scaler::{GetMetricSpecResponse, MetricSpec, MetricValue};

use crate::ledger::{Ledger, Reading};

const BURST_SPAN: Duration = Duration::from_millis(1_500);

/// KEDA reads the float fields from 2.17 on, and the integers before.
pub(super) fn spec(metric_name: String, target: i64) -> MetricSpec {
    MetricSpec { metric_name, target_size: target, target_size_float: target as f64 }
}

pub(super) fn value(metric_name: String, value: f64) -> MetricValue {
    MetricValue { metric_name, metric_value: value.ceil() as i64, metric_value_float: value }
}

pub(super) fn specs(route: &Route) -> GetMetricSpecResponse {
    GetMetricSpecResponse {
        metric_specs: route.metric_targets().map(|(name, target)| spec(name, target)).collect(),
    }
}

/// KEDA relabels every value as the metric that it asked for, so only that one may be returned.
/// Each asks for at least `floor` replicas.
pub(super) fn values(
    route: &Route,
    wanted: &str,
    floor: i32,
    ledger: &Ledger,
    now: Duration,
) -> Vec<MetricValue> {
    let [concurrency_name, rate_name] = route.metric_names();
    let floored =
        |name, target: i64, reading: f64| value(name, reading.max(f64::from(floor) * target as f64));
    let concurrency = |target| floored(concurrency_name, target, ledger.estimated_concurrency(&route.key));
    let rate = |metric: RateMetric| floored(rate_name, metric.target, rate(route, metric, ledger, now));
    let all = route.metrics.concurrency.map(concurrency).into_iter().chain(route.metrics.rate.map(rate));
    let has_only_one = route.kind == RouteKind::HttpScaledObject;
    all.filter(|value| has_only_one || wanted.is_empty() || value.metric_name == wanted).collect()
}

/// Requests per second, rounded up so that any request at all reads above zero.
fn rate(route: &Route, metric: RateMetric, ledger: &Ledger, now: Duration) -> f64 {
    let rate = ledger.rate(route, metric.window, metric.granularity, now);
    match route.kind {
        RouteKind::HttpScaledObject => rate.ceil(),
        RouteKind::InterceptorRoute => (rate * 1_000.0).ceil() / 1_000.0,
    }
}

/// The replicas that the HPA would choose from the route's metrics.
pub(crate) fn steady_demand(route: &Route, ledger: &Ledger, now: Duration) -> f64 {
    let concurrency =
        route.metrics.concurrency.map(|target| ledger.estimated_concurrency(&route.key) / target as f64);
    let rate = route.metrics.rate.map(|metric| rate(route, metric, ledger, now) / metric.target as f64);
    concurrency.into_iter().chain(rate).fold(0.0, f64::max)
}

/// The replicas that the last few seconds call for. A rate over its whole window would lag a burst.
pub(crate) fn burst_demand(route: &Route, ledger: &Ledger, now: Duration) -> f64 {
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

/// When the route turns inactive if nothing more happens.
pub(super) fn active_until(reading: &Reading, route: Option<&Route>, linger: Duration) -> Duration {
    if reading.concurrency > 0 || reading.summoned || reading.starting {
        return Duration::MAX;
    }
    let window = route.and_then(|route| route.metrics.rate).map_or(Duration::ZERO, |rate| rate.window);
    reading.last_request.map_or(Duration::ZERO, |at| at + linger.max(window))
}
