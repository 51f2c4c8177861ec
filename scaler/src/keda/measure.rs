//! Builds the metric specs and values that KEDA is given for a route.

use rouse_api::route::{RateMetric, Route, RouteKind};
use rouse_proto::external_scaler::{GetMetricSpecResponse, MetricSpec, MetricValue};

/// Fills both fields, because KEDA reads the float from version 2.17 on, and the integer before that.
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

/// Returns the values of the route's metrics, each raised so that it asks for at least `floor` replicas.
pub(super) fn values(
    route: &Route,
    wanted: &str,
    floor: Option<i32>,
    concurrency: f64,
    rate: impl Fn(RateMetric) -> f64,
) -> Vec<MetricValue> {
    let [concurrency_name, rate_name] = route.metric_names();
    let floor = f64::from(floor.unwrap_or(0));
    let floored = |name, target: i64, reading: f64| value(name, reading.max(floor * target as f64));
    let concurrency = route.metrics.concurrency.map(|target| floored(concurrency_name, target, concurrency));
    let rate = route.metrics.rate.map(|metric| floored(rate_name, metric.target, rate(metric)));
    // KEDA relabels every value as the metric that it asked for, so no other may be returned.
    let keeps_all = wanted.is_empty() || route.kind == RouteKind::HttpScaledObject;
    concurrency.into_iter().chain(rate).filter(|value| keeps_all || value.metric_name == wanted).collect()
}
