//! KEDA's HPAs end up with their routes' targets.

use std::fs;

use k8s_openapi::jiff::Timestamp;
use rouse_testkit::cluster::logs;

use super::tenant;
use crate::{registration::plain_scaler, support::*};

fn touches(tenant: &Tenant) -> Result<Vec<Timestamp>> {
    let log = fs::read_to_string(logs()?.join("audit.log"))?;
    let hpa = format!("/namespaces/{}/horizontalpodautoscalers/", tenant.namespace);
    let lines =
        log.lines().filter(|line| line.contains(&hpa) && line.contains("fieldManager=rouse-operator"));
    lines
        .map(|line| {
            Ok(serde_json::from_value(
                serde_json::from_str::<Value>(line)?["requestReceivedTimestamp"].take(),
            )?)
        })
        .collect()
}

#[tokio::test]
async fn an_hpa_is_touched_until_a_scaler_that_is_behind_gives_it_the_routes_target() -> Result<()> {
    let (tenant, scaler) = (tenant("behind").await?, plain_scaler("behind")?);
    let until_target = async |value: &str| {
        let target = "/spec/metrics/0/external/target/averageValue";
        tenant.until("HorizontalPodAutoscaler", "keda-hpa-web", target, json!(value)).await
    };
    // The operator has dealt with the route's spec before there is an HPA.
    tenant.route("web", json!({"scalingMetric": {"concurrency": {"targetValue": 4}}})).await?;
    condition(&tenant, IR, "web", READY).await?;
    scaler.set_metric("http_web_concurrency", 50);
    let metadata = json!({"scalerAddress": scaler.address.to_string(), "interceptorRoute": "web"});
    let spec =
        json!({"scaleTargetRef": {"name": "web"}, "triggers": [{"type": "external", "metadata": metadata}]});
    tenant.apply("ScaledObject", "web", json!({ "spec": spec })).await?;
    until_target("50").await?;

    // A touch in vain causes no event, so only the operator's own timer brings one this late.
    eventually("a touch long after the first", async || {
        let touches = touches(&tenant)?;
        let span = touches.first().zip(touches.last()).map(|(first, last)| last.duration_since(*first));
        ensure!(span.is_some_and(|span| span.as_secs() >= 25), "touched at {touches:?}");
        Ok(())
    })
    .await?;
    scaler.set_metric("http_web_concurrency", 4);
    until_target("4").await
}
