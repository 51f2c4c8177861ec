//! KEDA's HPAs end up with their routes' targets.

use std::fs;

use anyhow::bail;
use k8s_openapi::jiff::Timestamp;
use rouse_testkit::cluster::logs;

use super::tenant;
use crate::{registration::plain_scaler, support::*};

fn touches(tenant: &Tenant) -> Result<Vec<Timestamp>> {
    let log = fs::read_to_string(logs()?.join("audit.log"))?;
    let hpa = format!("/namespaces/{}/horizontalpodautoscalers/", tenant.namespace);
    let lines =
        log.lines().filter(|line| line.contains(&hpa) && line.contains("fieldManager=rouse-operator"));
    let events = lines.map(serde_json::from_str::<Value>);
    events.map(|event| Ok(serde_json::from_value(event?["requestReceivedTimestamp"].take())?)).collect()
}

#[tokio::test]
async fn an_hpa_is_touched_until_a_scaler_that_is_behind_gives_it_the_routes_target() -> Result<()> {
    let tenant = tenant("behind").await?;
    let scaler = plain_scaler("behind")?;
    let until_target = async |value: &str| {
        let target = "/spec/metrics/0/external/target/averageValue";
        tenant.until("HorizontalPodAutoscaler", "keda-hpa-web", target, json!(value)).await
    };
    // The route is reconciled before there is an HPA, so its new spec causes no refresh.
    tenant.route("web", json!({"scalingMetric": {"concurrency": {"targetValue": 4}}})).await?;
    condition(&tenant, IR, "web", READY).await?;
    scaler.set_metric("http_web_concurrency", 50);
    let metadata = json!({"scalerAddress": scaler.address.to_string(), "interceptorRoute": "web"});
    let triggers = [json!({"type": "external", "metadata": metadata})];
    let spec = json!({"scaleTargetRef": {"name": "web"}, "pollingInterval": 3_600, "triggers": triggers});
    tenant.apply("ScaledObject", "web", json!({ "spec": spec })).await?;
    until_target("50").await?;

    // Each patch makes the operator reconcile the route. After the last, only the operator's own timer does.
    for round in 0..10 {
        tenant
            .patch("ScaledObject", "web", json!({"metadata": {"labels": {"round": round.to_string()}}}))
            .await?;
    }
    let (first, second) = eventually("a second touch", async || match touches(&tenant)?[..] {
        [first, second, ..] => Ok((first, second)),
        ref fewer => bail!("touched at {fewer:?}"),
    })
    .await?;
    assert!(second.duration_since(first).as_secs() >= 29, "touched at {first} and again at {second}");
    scaler.set_metric("http_web_concurrency", 4);
    until_target("4").await
}
