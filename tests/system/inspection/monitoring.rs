//! The chart's dashboard and alerts, on a real Prometheus that scrapes real components.

use rouse_testkit::peers::{prometheus::Prometheus, relay::Mode};

use crate::{install::rendering::render, support::*};

#[tokio::test]
async fn every_panel_has_data_and_each_alert_waits_for_its_fault() -> Result<()> {
    let objects =
        render(json!({"grafanaDashboard": {"enabled": true}, "prometheusRule": {"enabled": true}})).await?;
    let dashboard =
        objects.iter().find_map(|object| object["data"]["rouse.json"].as_str()).context("no dashboard")?;
    let dashboard: Value = serde_json::from_str(dashboard)?;
    let rules =
        &objects.iter().find(|object| object["kind"] == "PrometheusRule").context("no rules")?["spec"];

    let (tenant, _app, proxy) = warm("monitored", json!({}), &[]).await?;
    tenant.routed("late", json!({}), &[]).await?;
    tenant
        .routed(
            "dead",
            json!({"timeouts": {"readiness": "200ms"}, "coldStart": {"maxPendingRequests": 1}}),
            &[],
        )
        .await?;
    let relay = proxy.expose().await?;
    tenant.endpoints("admin", &[relay.address]).await?;
    let scaler = Scaler::start(&tenant, &[]).await?;
    let mut prometheus = Prometheus::with_rules(&[proxy.metrics, scaler.metrics], "/metrics", rules)?;
    prometheus
        .finds("count(interceptor_request_concurrency) == 3 and on() scaler_pinger_endpoints == 1")
        .await?;
    prometheus.finds("absent(ALERTS)").await?;

    let held = proxy.begin("GET", "late", "/", "");
    proxy.until_concurrency("late", 1).await?;
    let _late = tenant.wake("late").await?;
    held.await??;
    // Each failure happens only once, as on a route with little traffic, and must still raise its alert.
    let first = proxy.begin("GET", "dead", "/", "");
    let second = proxy.get("dead", "/").await?;
    ensure!([first.await??.status, second.status].contains(&504));
    eventually("a full hold", async || {
        let replies = tokio::try_join!(proxy.get("dead", "/"), proxy.get("dead", "/"))?;
        ensure!(replies.0.status == 503 || replies.1.status == 503);
        Ok(())
    })
    .await?;
    relay.set(Mode::Closed);
    for alert in ["WakesFail", "HoldIsFull", "ScalerIsBlind", "InterceptorIsUnreachable"] {
        prometheus.finds(&format!("ALERTS{{alertname=\"Rouse{alert}\"}}")).await?;
    }
    proxy.get("dead", "/").await?;
    prometheus.finds("ALERTS{alertname=\"RouseGatewayErrors\", route_name=\"dead\"}").await?;

    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    // A watch takes minutes to go stale, so each alert's expression is run without its threshold.
    let measures = items(&rules["groups"][0]["rules"])
        .into_iter()
        .map(|rule| string(&rule["expr"]).rsplitn(3, ' ').last().map(String::from));
    let panels = items(&dashboard["panels"]).into_iter().flat_map(|panel| items(&panel["targets"]));
    let queries: Vec<_> =
        measures.flatten().chain(panels.map(|target| string(&target["expr"]).to_owned())).collect();
    assert_eq!(queries.len(), 20);
    for query in queries {
        let query = query
            .replace("$namespace", "monitored")
            .replace("$route", ".*")
            .replace("$__rate_interval", "5m");
        prometheus.finds(&format!("count({query})")).await?;
    }
    Ok(())
}
