//! A route's metrics, as KEDA is told them.

use std::time::Duration;

use rouse_api::route::{RateMetric, Route, RouteKind};
use rouse_proto::external_scaler::{GetMetricSpecResponse, MetricSpec, MetricValue};

use rouse_demand::{
    ledger::{Ledger, Reading},
    replicas::rate,
};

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

/// When the route turns inactive if nothing more happens.
pub(super) fn active_until(reading: &Reading, route: Option<&Route>, linger: Duration) -> Duration {
    if reading.concurrency > 0 || reading.woken_by_group || reading.starting {
        return Duration::MAX;
    }
    let window = route.and_then(|route| route.metrics.rate).map_or(Duration::ZERO, |rate| rate.window);
    reading.last_request.map_or(Duration::ZERO, |at| at + linger.max(window))
}
