//! HTTP on an attached port, and the health checks and scrapes that wake nothing.

use std::collections::HashSet;

use rouse_testkit::peers::{grpc, http::send};

use super::*;

async fn start(namespace: &str, settings: &[(&str, &str)]) -> Result<Attached> {
    Attached::start(namespace, json!({}), json!({}), settings).await
}

async fn get_as(address: SocketAddr, agent: &str, path: &str) -> Result<Reply> {
    send(address, Request::get(path).header("host", "web").header("user-agent", agent).body(full(""))?).await
}

#[tokio::test]
async fn any_host_is_held_and_then_answered_and_the_shared_port_has_no_such_route() -> Result<()> {
    let attached = start("attached-http", &[("KEDA_HTTP_PROXY_HEALTH_PATH", "/up")]).await?;
    let app = start_app("web").await?;
    let wake = async {
        attached.until_demand([1, 1]).await?;
        attached.list(&[app.address]).await
    };
    let (reply, ()) = tokio::try_join!(get(attached.address, "10.96.0.7:80", "/up"), wake)?;
    assert_eq!((reply.status, reply.header("x-keda-http-cold-start")), (200, Some("true")));
    assert_eq!(get(attached.proxy.address, "web", "/").await?.status, 404);
    assert_eq!(
        get(attached.proxy.admin, "admin", "/listeners").await?.json()?.as_array().map(Vec::len),
        Some(1)
    );
    Ok(())
}

#[tokio::test]
async fn checks_and_scrapes_get_200_while_the_app_sleeps_reach_it_while_it_is_up_and_never_count()
-> Result<()> {
    let attached = start("attached-checks", &[]).await?;
    let monitors = [
        ("kube-probe/1.34", "/"),
        ("ELB-HealthChecker/2.0", "/status"),
        ("Mozilla/5.0+(compatible; UptimeRobot/2.0; http://www.uptimerobot.com/)", "/"),
        ("Go-http-client/1.1", "/healthz"),
        ("Prometheus/3.5.0", "/metrics"),
    ];
    for (agent, path) in monitors {
        let reply = get_as(attached.address, agent, path).await?;
        assert_eq!((reply.status, reply.text().is_empty()), (200, path == "/metrics"), "{agent}");
    }
    assert!(grpc::is_serving(attached.address, "any").await?);

    let app = start_app("web").await?;
    attached.list(&[app.address]).await?;
    for (agent, path) in monitors {
        eventually(agent, async || get_as(attached.address, agent, path).await?.json()).await?;
    }
    assert_eq!(attached.demand().await?, [0, 0]);
    let write = Request::post("/api/v1/write").header("host", "web").header("user-agent", "Prometheus/3.5.0");
    assert_eq!(send(attached.address, write.body(full("samples"))?).await?.status, 200);
    attached.until_demand([0, 1]).await
}

#[tokio::test]
async fn a_scraper_keeps_to_one_pod_and_gets_nothing_from_an_interceptor_that_it_takes_for_one() -> Result<()>
{
    let attached = Attached::start("attached-scrapes", json!({"metrics": true}), json!({}), &[]).await?;
    let apps = [start_app("one").await?, start_app("two").await?];
    attached.list(&apps.each_ref().map(|app| app.address)).await?;
    let scrape = async || get(attached.address, "web", "/metrics").await?.json();
    eventually("a pod's answer", scrape).await?;
    let mut names = HashSet::new();
    for _ in 0..20 {
        names.insert(scrape().await?["app"].as_str().context("the app gave no name")?.to_owned());
    }
    assert_eq!(names.len(), 1);
    let discovered = get(attached.address, &attached.address.to_string(), "/metrics").await?;
    assert_eq!((discovered.status, discovered.text()), (200, ""));
    assert_eq!(attached.demand().await?, [0, 0]);
    Ok(())
}

#[tokio::test]
async fn a_service_without_its_route_is_still_served_and_its_clients_move_off_as_it_is_given_back()
-> Result<()> {
    let attached = start("attached-leaving", &[]).await?;
    let app = start_app("web").await?;
    attached.list(&[app.address]).await?;
    attached.tenant.delete("InterceptorRoute", "web").await?;
    attached.until_demand([u64::MAX; 2]).await?;
    let request = b"GET / HTTP/1.1\r\nHost: web\r\n\r\n";
    let mut idle = tokio::net::TcpStream::connect(attached.address).await?;
    tokio::io::AsyncWriteExt::write_all(&mut idle, request).await?;
    let head = read_until(&mut idle, "}").await?.to_lowercase();
    assert!(head.starts_with("http/1.1 200") && !head.contains("connection: close"), "{head}");

    attached.tenant.patch("Service", "web", json!({"spec": {"selector": {ATTACHED: null}}})).await?;
    let closes = async || Ok(get(attached.address, "web", "/").await?.header("connection") == Some("close"));
    until_equal("a request to close", true, closes).await?;
    attached.give_back().await?;
    soon("the idle connection to close", tokio::io::copy(&mut idle, &mut tokio::io::sink())).await??;
    Ok(())
}

#[tokio::test]
async fn a_draining_interceptor_accepts_until_it_is_off_every_slice() -> Result<()> {
    let attached = start("attached-drain", &[("KEDA_HTTP_SHUTDOWN_DELAY", "0s")]).await?;
    let app = start_app("web").await?;
    attached.list(&[app.address]).await?;
    attached.proxy.shut_down();
    until_equal("readiness", 503, async || Ok(get(attached.proxy.admin, "admin", "/readyz").await?.status))
        .await?;
    for _ in 0..20 {
        assert_eq!(get(attached.address, "web", "/").await?.status, 200);
    }
    attached.proxy.is_unlisted.cancel();
    attached.proxy.ended().await
}

#[tokio::test]
async fn a_write_or_a_query_on_a_port_for_metrics_wakes_the_app_and_reaches_it() -> Result<()> {
    let attached = Attached::start("attached-logs", json!({"metrics": true}), json!({}), &[]).await?;
    let app = start_app("web").await?;
    let push = Request::post("/loki/api/v1/push").header("host", "web").body(full("lines"))?;
    let wake = async {
        attached.until_demand([2, 2]).await?;
        attached.list(&[app.address]).await
    };
    let (pushed, queried, ()) = tokio::try_join!(
        send(attached.address, push),
        get(attached.address, "web", "/loki/api/v1/query"),
        wake
    )?;
    assert_eq!([&pushed.json()?["app"], &queried.json()?["app"]], ["web"; 2]);
    Ok(())
}
