use std::net::SocketAddr;

use rouse_testkit::{
    cluster::{EXTERNAL_HOST, unused_ipv6},
    peers::http::get,
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};

use crate::support::*;

pub(super) async fn external_name(tenant: &Tenant, name: &str, host: &str, port: u16) -> Result<()> {
    tenant.apply("Service", name, json!({"spec": {"type": "ExternalName", "externalName": host}})).await?;
    tenant.route(name, json!({"target": {"port": port}})).await.map(drop)
}

#[tokio::test]
async fn requests_are_routed_by_host_path_and_header_and_an_unknown_host_gets_404() -> Result<()> {
    let tenant = Tenant::new("matched").await?;
    let host = tenant.host("web");
    let canary = json!({"rules": [{"hosts": [host], "paths": [{"value": "/api"}], "headers": [{"name": "X-Canary"}]}]});
    let (web, other) = (App::start("web").await?, App::start("canary").await?);
    tenant.routed("canary", canary, &[other.address]).await?;
    tenant.service("web", None).await?;
    tenant.endpoints("web", &[web.address]).await?;
    tenant.scaled_route("web", json!({"scaleTargetRef": {"port": null, "portName": "http"}})).await?;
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
async fn odd_and_invalid_routes_disturb_no_other() -> Result<()> {
    let (tenant, app, proxy) = warm("odd", json!({}), &[]).await?;
    let rate = |fields: Value| json!({"scalingMetric": {"requestRate": fields}});
    tenant.routed("days", json!({"timeouts": {"request": "1d"}}), &[app.address]).await?;
    tenant.routed("fine", rate(json!({"targetValue": 1, "granularity": "500ms"})), &[app.address]).await?;
    tenant
        .routed(
            "years",
            rate(json!({"targetValue": 1, "window": "87600h", "granularity": "1ns"})),
            &[app.address],
        )
        .await?;
    tenant
        .routed("portless", json!({"target": {"port": null, "portName": "absent"}}), &[app.address])
        .await?;
    for (name, status) in [("portless", 500), ("years", 200), ("fine", 200), ("days", 404), ("web", 200)] {
        proxy.until_status(name, "/", status).await?;
    }
    proxy.process.line_with("spec.timeouts.request").await.map(drop)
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

#[tokio::test]
async fn clients_and_pods_may_be_on_ipv6_and_a_service_on_both_families() -> Result<()> {
    let (tenant, _four, proxy) = warm("dual-stack", json!({}), &[]).await?;
    let six = App::start_at("six", SocketAddr::new(unused_ipv6().await?, 8080), None).await?;
    tenant.endpoints("web", &[six.address]).await?;
    let over_ipv6 = SocketAddr::new("::1".parse()?, proxy.address.port());
    for name in ["six", "web"] {
        until_equal("the pod", [json!(name), json!("::1")], async || {
            let mut seen = get(over_ipv6, &tenant.host("web"), "/").await?.json()?;
            Ok([seen["app"].take(), seen["headers"]["x-forwarded-for"].take()])
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn service_routing_holds_for_a_pod_and_then_dials_the_service_by_name() -> Result<()> {
    // Only through a proxy does the name show: the Service's relay and a direct dial end at the same pod.
    let egress = TcpListener::bind("127.0.0.1:0").await?;
    let (url, mesh) = (format!("http://{}", egress.local_addr()?), ("KEDA_HTTP_DIRECT_POD_ROUTING", "false"));
    let (tenant, plain) =
        cold("meshed", json!({}), &[mesh, ("HTTP_PROXY", &url), ("NO_PROXY", ".meshed")]).await?;
    let tunnelled = Interceptor::start(&tenant, &[mesh, ("HTTP_PROXY", &url)]).await?;
    let (first, second) =
        (plain.begin("POST", "web", "/", "one"), tunnelled.begin("POST", "web", "/", "two"));
    tokio::try_join!(plain.until_concurrency("web", 1), tunnelled.until_concurrency("web", 1))?;
    let app = tenant.wake("web").await?;
    assert_eq!(first.await??.json()?["body"], "one");

    let (mut tunnel, _) = soon("a tunnel", egress.accept()).await??;
    assert!(read_until(&mut tunnel, "\r\n\r\n").await?.starts_with("CONNECT web.meshed:80 "));
    tunnel.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut pod = TcpStream::connect(app.address).await?;
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut tunnel, &mut pod).await });
    assert_eq!(second.await??.json()?["body"], "two");
    Ok(())
}

#[tokio::test]
async fn an_external_name_is_followed_but_not_to_loopback_or_to_ourselves() -> Result<()> {
    let tenant = Tenant::new("external").await?;
    let outside = App::start_at("outside", (EXTERNAL_HOST.1, unused_port()).into(), None).await?;
    let inside = App::start_at("inside", ([127, 0, 0, 1], unused_port()).into(), None).await?;
    // Being allowed opens a private address, and none of those that are forbidden.
    let allowed = [("KEDA_HTTP_ALLOWED_DESTINATIONS", "external.test,localhost")];
    let other = Interceptor::start(&tenant, &allowed).await?;
    external_name(&tenant, "outside", EXTERNAL_HOST.0, outside.address.port()).await?;
    external_name(&tenant, "loopback", "localhost", inside.address.port()).await?;
    external_name(&tenant, "their-admin", EXTERNAL_HOST.0, other.admin.port()).await?;
    external_name(&tenant, "their-proxy", EXTERNAL_HOST.0, other.address.port()).await?;
    let proxy = Interceptor::start(&tenant, &allowed).await?;
    external_name(&tenant, "own-admin", EXTERNAL_HOST.0, proxy.admin.port()).await?;

    let seen = proxy.get("outside", "/").await?.json()?;
    assert_eq!([&seen["app"], &seen["headers"]["host"]], ["outside", &tenant.host("outside")]);
    for (name, status) in [("loopback", 502), ("own-admin", 502), ("their-admin", 403), ("their-proxy", 508)]
    {
        proxy.until_status(name, "/queue", status).await?;
    }
    let strict =
        Interceptor::start(&tenant, &[allowed[0], ("KEDA_HTTP_ALLOW_EXTERNAL_NAMES", "false")]).await?;
    assert_eq!(strict.get("outside", "/").await?.status, 502);
    assert_eq!([outside.requests(), inside.requests()], [1, 0]);
    Ok(())
}
