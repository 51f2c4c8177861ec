//! Finishing requests before the interceptor stops.

use tokio::net::TcpStream;

use super::protocols::{pass, web_socket_from_zero};
use crate::fixture::*;

#[tokio::test]
async fn a_slow_request_a_held_one_and_a_web_socket_all_drain() -> Result<()> {
    let settings = [("KEDA_HTTP_SHUTDOWN_DELAY", "0s"), ("KEDA_HTTP_DRAIN_TIMEOUT", "0s")];
    let (tenant, proxy) = cold("drained", json!({}), &settings).await?;
    let app = start_app("slow").await?;
    tenant.routed("slow", json!({}), &[app.address]).await?;
    tenant.routed("asleep", json!({}), &[]).await?;
    proxy.until_concurrency("asleep", 0).await?;
    let (mut client, mut server) = web_socket_from_zero(&tenant, &proxy).await?;
    let mut http2 = Connection::open(proxy.address, true).await?;
    let request = proxy.request("GET", "slow", "/gate").body(full(""))?;
    let slow = tokio::spawn(async move { http2.send(request).await });
    let held = proxy.begin("GET", "asleep", "/", "");
    let _idle = TcpStream::connect(proxy.address).await?;
    tokio::try_join!(app.has_had(1), proxy.until_concurrency("asleep", 1))?;

    proxy.shut_down();
    until_equal("whether it listens", false, async || Ok(TcpStream::connect(proxy.address).await.is_ok()))
        .await?;
    app.open_gate();
    let _woken = tenant.wake("asleep").await?;
    assert_eq!([slow.await??.status, held.await??.status], [200, 200]);
    pass(&mut client, &mut server, "still here").await?;
    drop((client, server));
    proxy.ended().await
}
