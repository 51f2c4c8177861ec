//! Builds the metric specs and values that KEDA is given for a route.

use rouse_api::route::{RateMetric, Route, RouteKind};
use rouse_proto::external_scaler::{GetMetricSpecResponse, MetricSpec, MetricValue};

pub(super) fn specs(route: &Route) -> GetMetricSpecResponse {
    let specs = route.metric_targets().map(|(name, target)| MetricSpec::new(name, target as f64));
    GetMetricSpecResponse { metric_specs: specs.collect() }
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
    let floored =
        |name, target: i64, reading: f64| MetricValue::new(name, reading.max(floor * target as f64));
    let concurrency = route.metrics.concurrency.map(|target| floored(concurrency_name, target, concurrency));
    let rate = route.metrics.rate.map(|metric| floored(rate_name, metric.target, rate(metric)));
    // KEDA relabels every value as the metric that it asked for, so no other may be returned.
    let keeps_all = wanted.is_empty() || route.kind == RouteKind::HttpScaledObject;
    concurrency.into_iter().chain(rate).filter(|value| keeps_all || value.metric_name == wanted).collect()
}
