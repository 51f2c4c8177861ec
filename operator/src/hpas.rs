//! Makes KEDA ask a scaler for its targets again.
//!
//! KEDA 2.20 does so only when a ScaledObject's spec or its HPA changes. An annotation on the HPA
//! leaves the user's objects alone.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::{api::autoscaling::v2::HorizontalPodAutoscaler, jiff::Timestamp};
use kube::{Api, Client, api::Patch};
use rouse_api::{ObjectKey, route::Route};
use serde_json::{Value, json};

use crate::{
    controller::{Failure, unless_outdated},
    patch_params,
    quantity::thousandths,
};

/// Between touches of an HPA that keeps the wrong targets.
pub(crate) const RECHECK: Duration = Duration::from_secs(30);
const REFRESHED_AT: &str = "http.keda.sh/refreshed-at";

/// An HPA's external metrics, by the names that their scalers gave them, with targets in thousandths.
#[derive(PartialEq)]
pub(crate) struct MetricTargets(Box<[(String, i128)]>);

impl MetricTargets {
    pub(crate) fn of(spec: &Value) -> Self {
        let read = |metric: &Value| {
            let (name, target) = (&metric["external"]["metric"]["name"], &metric["external"]["target"]);
            let (_trigger_index, name) = name.as_str()?.split_once('-')?;
            Some((name.into(), thousandths(target.get("averageValue").unwrap_or(&target["value"]))?))
        };
        Self(spec["metrics"].as_array().into_iter().flatten().filter_map(read).collect())
    }

    /// An HPA that has none of the route's metrics, as under a formula, cannot be judged.
    pub(crate) fn differ_from(&self, route: &Route) -> bool {
        let names = route.metric_names();
        let held: BTreeSet<_> = self.0.iter().filter(|(name, _)| names.contains(name)).cloned().collect();
        let wanted = route.metric_targets().map(|(name, target)| (name, i128::from(target) * 1_000));
        !held.is_empty() && held != wanted.collect()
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
        let metrics = json!({"concurrency": {"targetValue": 2_000}, "requestRate": {"targetValue": 5}});
        let spec = json!({"target": {"service": "web", "port": 80}, "scalingMetric": metrics});
        let object = json!({"metadata": {"namespace": "shop", "name": "my-web"}, "spec": spec});
        let route = Route::from_object(RouteKind::InterceptorRoute, &serde_json::from_value(object).unwrap())
            .unwrap();
        let differ = |metrics: &[(&str, &str, &str)]| {
            let metrics = metrics.iter().map(|(name, field, amount)| json!({"external": {"metric": {"name": name}, "target": {*field: amount}}}));
            MetricTargets::of(&json!({"metrics": Vec::from_iter(metrics)})).differ_from(&route)
        };
        let (concurrency, rate) =
            (("s1-http_my-web_concurrency", "averageValue", "2k"), ("s1-http_my-web_rate", "value", "5000m"));
        assert!(!differ(&[("s0-http_other_rate", "averageValue", "9"), concurrency, rate]));
        assert!(!differ(&[("composite-metric", "averageValue", "9")]));
        assert!(differ(&[concurrency]));
        assert!(differ(&[concurrency, (rate.0, rate.1, "6")]));
    }
}
