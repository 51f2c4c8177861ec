//! Matching a request to a route.

use rouse_testkit::peers::http::get;

use crate::fixture::*;

#[tokio::test]
async fn requests_are_routed_by_host_path_and_header_and_an_unknown_host_gets_404() -> Result<()> {
    let tenant = Tenant::new("matched");
    let host = tenant.host("web");
    // The windows are short, because the test waits for the rate to return to zero.
    let rate = json!({"requestRate": {"targetValue": 1, "window": "1s"}});
    let canary = json!({"scalingMetric": rate, "rules": [{"hosts": [host], "paths": [{"value": "/api"}], "headers": [{"name": "X-Canary"}]}]});
    let web = start_app("web").await?;
    let other = start_app("canary").await?;
    tenant.routed("canary", canary, &[other.address]).await?;
    tenant.service("web", None).await?;
    tenant.endpoints("web", &[web.address]).await?;
    tenant
        .scaled_route(
            "web",
            json!({"scaleTargetRef": {"port": null, "portName": "http"}, "scalingMetric": rate}),
        )
        .await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;

    let canary = async |path| proxy.send(proxy.request("GET", "web", path).header("x-canary", "")).await;
    assert_eq!(
        [&canary("/api/x").await?.json()?["app"], &canary("/apix").await?.json()?["app"]],
        ["canary", "web"]
    );
    assert_eq!(canary("/api/%2e%2e/admin").await?.status, 400);
    assert_eq!(
        get(proxy.address, &format!("{}.:8080", host.to_uppercase()), "/api").await?.json()?["app"],
        "web"
    );

    let unknown = proxy.get("nobody", "/").await?;
    assert_eq!((unknown.status, unknown.text()), (404, "Not Found\n"));
    assert_eq!(
        [unknown.header("content-type"), unknown.header("x-content-type-options")],
        [Some("text/plain; charset=utf-8"), Some("nosniff")]
    );
    let expected = json!({"matched/canary": {"Concurrency": 0, "RequestCount": 1, "RPS": 0.0}, "matched/web": {"Concurrency": 0, "RequestCount": 2, "RPS": 0.0}});
    until_equal("the queue", expected, async || proxy.queue().await).await
}

#[tokio::test]
async fn a_catch_all_captures_neither_probes_nor_the_health_path() -> Result<()> {
    let catch_all = json!({"rules": [{"headers": [{"name": "host"}], "paths": [{"value": "/lb"}, {"value": "/readyz"}]}]});
    let (_, proxy) = cold("probed", catch_all, &[("KEDA_HTTP_PROXY_HEALTH_PATH", "/lb")]).await?;
    assert_eq!(get(proxy.address, "10.0.0.1", "/lb").await?.text(), "OK");
    assert_eq!(get(proxy.admin, "10.0.0.1", "/readyz").await?.text(), "OK");
    assert_eq!(proxy.counts("web").await?, [0, 0]);
    Ok(())
}
