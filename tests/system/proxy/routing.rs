//! Routes and bodies as the API server stores them, and where names and addresses lead.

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
    let url = format!("http://{}", egress.local_addr()?);
    let mesh = ("KEDA_HTTP_DIRECT_POD_ROUTING", "false");
    let (tenant, plain) =
        cold("meshed", json!({}), &[mesh, ("HTTP_PROXY", &url), ("NO_PROXY", ".meshed")]).await?;
    let tunnelled = Interceptor::start(&tenant, &[mesh, ("HTTP_PROXY", &url)]).await?;
    let first = plain.begin("POST", "web", "/", "one");
    let second = tunnelled.begin("POST", "web", "/", "two");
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

#[tokio::test]
async fn by_default_forwarding_headers_are_trusted_only_from_private_addresses() -> Result<()> {
    let (_tenant, _app, proxy) = warm("forged", json!({}), &[]).await?;
    // A range for documentation stands in for the internet, inside the cluster's own network namespace.
    output_of(Command::new("ip").args(["address", "add", "203.0.113.9/32", "dev", "lo"])).await?;
    for (source, expected) in [(unused_ip(), json!("192.0.2.7")), ([203, 0, 113, 9].into(), Value::Null)] {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        let mut client = Connection::over(socket.connect(proxy.address).await?, false).await?;
        let request = proxy.request("GET", "web", "/").header("x-real-ip", "192.0.2.7");
        assert_eq!(client.send(request.body(full(""))?).await?.json()?["headers"]["x-real-ip"], expected);
    }
    Ok(())
}

#[tokio::test]
async fn bodies_come_from_labelled_config_maps_and_follow_their_edits() -> Result<()> {
    let from = |path, source: Value| json!({"rules": [{"paths": [{"value": path}]}], "response": {"bodyFromConfigMap": source}});
    let statics = [
        from("/no-key", json!({"name": "pages", "key": "absent"})),
        from("/unlabelled", json!({"name": "private", "key": "index.html"})),
        merged(from("/always", json!({"name": "pages"})), json!({"responseMode": "Always"})),
        merged(from("/gone", json!({"name": "pages"})), json!({"response": {"statusCode": 410}})),
        from("/", json!({"name": "pages"})),
    ];
    let (tenant, proxy) = cold("bodies", json!({"staticRoutes": statics}), &[]).await?;
    let data = json!({"index.html": "home", "site.css": "p {}"});
    tenant.apply("ConfigMap", "private", json!({ "data": data })).await?;
    tenant
        .apply(
            "ConfigMap",
            "pages",
            json!({"metadata": {"labels": {"http.keda.sh/response-body": "true"}}, "data": data}),
        )
        .await?;
    proxy.until_status("web", "/", 200).await?;
    for (path, status, body, content_type) in [
        ("/", 200, "home", Some("text/html; charset=utf-8")),
        ("/site.css", 200, "p {}", Some("text/css; charset=utf-8")),
        ("/missing.png", 503, "", None),
        ("/always", 404, "", None),
        ("/gone", 410, "", None),
        ("/no-key", 500, "Internal Server Error\n", Some("text/plain; charset=utf-8")),
        ("/unlabelled", 500, "Internal Server Error\n", Some("text/plain; charset=utf-8")),
    ] {
        let reply = proxy.get("web", path).await?;
        assert_eq!(
            (reply.status, reply.text(), reply.header("content-type")),
            (status, body, content_type),
            "{path}"
        );
    }
    tenant.patch("ConfigMap", "pages", json!({"data": {"index.html": "new"}})).await?;
    until_equal("the new body", "new", async || Ok(proxy.get("web", "/").await?.text().to_owned())).await
}
