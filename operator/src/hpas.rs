//! Makes KEDA ask a scaler for its targets again.
//!
//! KEDA 2.20 does so only when a ScaledObject's spec or its HPA changes. An annotation on the HPA
//! leaves the user's objects alone.

use k8s_openapi::{api::autoscaling::v2::HorizontalPodAutoscaler, jiff::Timestamp};
use kube::{Api, Client, api::Patch};
use rouse_api::{ObjectKey, route::Route};
use serde_json::{Value, json};

use crate::{
    controller::{Failure, unless_outdated},
    patch_params,
    quantity::thousandths,
};

const REFRESHED_AT: &str = "http.keda.sh/refreshed-at";
/// What a `scalingModifiers` formula puts in the place of all external metrics.
const COMPOSITE_METRIC: &str = "composite-metric";

#[derive(PartialEq)]
pub(crate) enum MetricTargets {
    /// Of the external metrics, in thousandths, by the names that their scalers gave them.
    Named(Box<[(String, i128)]>),
    Formula,
}

impl MetricTargets {
    pub(crate) fn of(spec: &Value) -> Self {
        let metrics = spec["metrics"].as_array().into_iter().flatten().map(|metric| &metric["external"]);
        if metrics.clone().any(|it| it["metric"]["name"] == COMPOSITE_METRIC) {
            return Self::Formula;
        }
        let read = |it: &Value| {
            let (_trigger_index, name) = it["metric"]["name"].as_str()?.split_once('-')?;
            Some((
                name.into(),
                thousandths(it["target"].get("averageValue").unwrap_or(&it["target"]["value"]))?,
            ))
        };
        Self::Named(metrics.filter_map(read).collect())
    }

    /// A missing metric counts: KEDA leaves out a trigger whose scaler did not answer.
    pub(crate) fn differ_from(&self, route: &Route) -> bool {
        let Self::Named(held) = self else { return false };
        let wanted: Vec<_> =
            route.metric_targets().map(|(name, target)| (name, i128::from(target) * 1_000)).collect();
        let has = |metrics: &[(String, i128)], name: &String| metrics.iter().any(|(it, _)| it == name);
        wanted.iter().any(|metric| !held.contains(metric))
            || route.metric_names().iter().any(|name| has(held, name) && !has(&wanted, name))
    }
}

pub(crate) async fn touch(client: &Client, hpas: &[ObjectKey]) -> Result<(), Failure> {
    let params = patch_params();
    let patch = json!({"metadata": {"annotations": {REFRESHED_AT: Timestamp::now().to_string()}}});
    for hpa in hpas {
        let api = Api::<HorizontalPodAutoscaler>::namespaced(client.clone(), &hpa.namespace);
        match api.patch_metadata(&hpa.name, &params, &Patch::Merge(&patch)).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                tracing::warn!(%hpa, "may not patch the HPA, so it keeps its old targets");
            }
            result => drop(unless_outdated("touch the HPA", result)?),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rouse_api::route::RouteKind;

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
            MetricTargets::of(&json!({"metrics": Vec::from_iter(metrics)})).differ_from(&route)
        };
        let (name, other) = ("s1-http_my-web_concurrency", ("s0-http_other_rate", "averageValue", "9"));
        assert!(!differ(&[other, (name, "averageValue", "2k")]));
        assert!(!differ(&[(name, "value", "2000000m")]));
        assert!(!differ(&[("composite-metric", "averageValue", "9")]));
        assert!(differ(&[(name, "averageValue", "2")]));
        assert!(differ(&[other]));
        assert!(differ(&[(name, "averageValue", "2k"), ("s1-http_my-web_rate", "averageValue", "5")]));
    }
}
