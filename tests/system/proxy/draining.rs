use rouse_testkit::peers::http::get;
use tokio::net::TcpStream;

use super::protocols::{pass, web_socket_from_zero};
use crate::support::*;

#[tokio::test]
async fn during_the_delay_probes_fail_and_requests_are_served_without_keep_alive() -> Result<()> {
    let settings = [("KEDA_HTTP_SHUTDOWN_DELAY", "1h"), ("KEDA_HTTP_PROXY_HEALTH_PATH", "/lb")];
    let (_, _app, proxy) = warm("drain-delay", json!({}), &settings).await?;
    proxy.process.signal(Signal::TERM)?;
    proxy.until_status("web", "/lb", 503).await?;
    assert_eq!(
        [
            get(proxy.admin, "admin", "/readyz").await?.status,
            get(proxy.admin, "admin", "/livez").await?.status
        ],
        [503, 200]
    );
    let reply = proxy.get("web", "/").await?;
    assert_eq!((reply.status, reply.header("connection")), (200, Some("close")));
    Ok(())
}

#[tokio::test]
async fn a_slow_request_a_held_one_and_a_web_socket_all_drain() -> Result<()> {
    let settings = [("KEDA_HTTP_SHUTDOWN_DELAY", "0s"), ("KEDA_HTTP_DRAIN_TIMEOUT", "0s")];
    let (tenant, mut proxy) = cold("drained", json!({}), &settings).await?;
    let app = App::start("slow").await?;
    tenant.routed("slow", json!({}), &[app.address]).await?;
    tenant.routed("asleep", json!({}), &[]).await?;
    proxy.until_concurrency("asleep", 0).await?;
    let (mut client, mut server) = web_socket_from_zero(&tenant, &proxy).await?;
    let (mut http2, request) =
        (Connection::open(proxy.address, true).await?, proxy.request("GET", "slow", "/gate").body(full(""))?);
    let (slow, held) =
        (tokio::spawn(async move { http2.send(request).await }), proxy.begin("GET", "asleep", "/", ""));
    let _idle = TcpStream::connect(proxy.address).await?;
    tokio::try_join!(app.has_had(1), proxy.until_concurrency("asleep", 1))?;

    proxy.process.signal(Signal::TERM)?;
    until_equal("whether it listens", false, async || Ok(TcpStream::connect(proxy.address).await.is_ok()))
        .await?;
    app.open_gate();
    let _woken = tenant.wake("asleep").await?;
    assert_eq!([slow.await??.status, held.await??.status], [200, 200]);
    pass(&mut client, &mut server, "still here").await?;
    drop((client, server));
    assert!(soon("an exit", proxy.process.ended()).await??.success());
    Ok(())
}

#[tokio::test]
async fn a_held_request_that_outlasts_the_drain_is_told_to_retry() -> Result<()> {
    let settings = [("KEDA_HTTP_SHUTDOWN_DELAY", "0s"), ("KEDA_HTTP_DRAIN_TIMEOUT", "100ms")];
    let (_, mut proxy) = cold("drain-timeout", json!({}), &settings).await?;
    let held = proxy.begin("GET", "web", "/", "");
    proxy.until_concurrency("web", 1).await?;
    assert!(proxy.process.stop().await?.success());
    let reply = held.await??;
    assert_eq!((reply.status, reply.header("retry-after")), (503, Some("5")));
    Ok(())
}
