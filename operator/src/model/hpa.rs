//! What the operator keeps of every HorizontalPodAutoscaler.

use k8s_openapi::api::autoscaling::v2::{ExternalMetricSource, HorizontalPodAutoscaler, MetricSpec};
use rouse_api::{
    ObjectKey,
    owner_references::owner_of_kind,
    route::Route,
    scaled_object::{self, WorkloadRef},
    workload::WorkloadId,
};

use rouse_api::quantity::thousandths;

/// A `scalingModifiers` formula replaces all external metrics with one of this name.
const COMPOSITE_METRIC: &str = "composite-metric";

#[derive(PartialEq)]
pub(crate) struct Hpa {
    pub(crate) target: WorkloadId,
    pub(crate) metrics: MetricTargets,
    pub(crate) is_owned_by_keda: bool,
    /// The HPA gives these reasons for not scaling. A change in them has the workload examined again.
    failure_reasons: Vec<String>,
}

impl Hpa {
    pub(crate) fn new(key: &ObjectKey, object: HorizontalPodAutoscaler) -> Self {
        let spec = object.spec.unwrap_or_default();
        let to = spec.scale_target_ref;
        let workload = WorkloadRef { api_version: to.api_version, kind: Some(to.kind), name: to.name };
        let conditions = object.status.and_then(|status| status.conditions).unwrap_or_default();
        let reasons = conditions.into_iter().filter_map(|condition| condition.reason);
        Self {
            target: WorkloadId::new(key, &workload),
            metrics: MetricTargets::of(&spec.metrics.unwrap_or_default()),
            is_owned_by_keda: owner_of_kind(&object.metadata, &scaled_object::resource()).is_some(),
            failure_reasons: reasons.filter(|it| it == "FailedGetScale" || it == "InvalidSelector").collect(),
        }
    }
}

#[derive(PartialEq)]
pub(crate) enum MetricTargets {
    /// Each external metric has the name that its scaler gave it, and its target in thousandths.
    Named(Box<[(String, i128)]>),
    Formula,
}

impl MetricTargets {
    fn of(metrics: &[MetricSpec]) -> Self {
        let external = metrics.iter().filter_map(|metric| metric.external.as_ref());
        if external.clone().any(|it| it.metric.name == COMPOSITE_METRIC) {
            return Self::Formula;
        }
        let read = |ExternalMetricSource { metric, target }: &ExternalMetricSource| {
            let (_trigger_index, name) = metric.name.split_once('-')?;
            let amount = target.average_value.as_ref().or(target.value.as_ref())?;
            Some((name.into(), thousandths(&amount.0)?))
        };
        Self::Named(external.filter_map(read).collect())
    }

    /// A missing metric is a difference too, because KEDA leaves out a trigger whose scaler did not answer.
    pub(crate) fn differ_from(&self, route: &Route) -> bool {
        let Self::Named(stored) = self else { return false };
        let wanted = Vec::from_iter(route.metric_targets().map(|(name, it)| (name, i128::from(it) * 1_000)));
        let has = |metrics: &[(String, i128)], name: &String| metrics.iter().any(|(it, _)| it == name);
        wanted.iter().any(|metric| !stored.contains(metric))
            || route.metric_names().iter().any(|name| has(stored, name) && !has(&wanted, name))
    }
}

#[cfg(test)]
mod tests {
    use rouse_api::route::RouteKind;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_hpa_is_judged_by_the_routes_own_metrics_however_they_are_spelled() {
        let metrics = json!({"concurrency": {"targetValue": 2_000}});
        let spec = json!({"target": {"service": "web", "port": 80}, "scalingMetric": metrics});
        let object = json!({"metadata": {"namespace": "shop", "name": "my-web"}, "spec": spec});
        let route = Route::from_object(RouteKind::InterceptorRoute, &serde_json::from_value(object).unwrap())
            .unwrap();
        let differ = |metrics: &[(&str, &str, &str)]| {
            let metrics = metrics.iter().map(|(name, field, amount)| json!({"external": {"metric": {"name": name}, "target": {*field: amount}}}));
            MetricTargets::of(&serde_json::from_value::<Vec<_>>(metrics.collect()).unwrap())
                .differ_from(&route)
        };
        let name = "s1-http_my-web_concurrency";
        let other = ("s0-http_other_rate", "averageValue", "9");
        assert!(!differ(&[other, (name, "averageValue", "2k")]));
        assert!(!differ(&[(name, "value", "2000000m")]));
        assert!(!differ(&[("composite-metric", "averageValue", "9")]));
        assert!(differ(&[(name, "averageValue", "2")]));
        assert!(differ(&[other]));
        assert!(differ(&[(name, "averageValue", "2k"), ("s1-http_my-web_rate", "averageValue", "5")]));
    }
}
