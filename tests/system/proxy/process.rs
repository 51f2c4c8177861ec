//! Signals, and the limits of the process.

use std::{io::ErrorKind, net::SocketAddr};

use rouse_testkit::{
    peers::{http::get, nginx::Nginx},
    process::built,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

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
async fn a_request_that_is_held_at_sigterm_is_served_and_the_process_then_succeeds() -> Result<()> {
    let (tenant, mut proxy) = cold("drain-clean", json!({}), &[("KEDA_HTTP_SHUTDOWN_DELAY", "0s")]).await?;
    let held = proxy.begin("GET", "web", "/", "");
    proxy.until_concurrency("web", 1).await?;
    proxy.process.signal(Signal::TERM)?;
    let app = App::start("web").await?;
    tenant.endpoints("web", &[app.address]).await?;
    assert_eq!(held.await??.status, 200);
    assert!(proxy.process.stop().await?.success());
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

#[tokio::test]
async fn idle_clients_that_take_every_descriptor_make_way_for_a_real_one() -> Result<()> {
    let tenant = Tenant::new("descriptors").await?;
    let app = App::start("web").await?;
    tenant.routed("web", json!({}), &[app.address]).await?;
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 128 && exec \"$0\" interceptor"]).arg(built("rouse")?);
    let proxy = Interceptor::launch(&tenant, limited, &[("KEDA_HTTP_CLIENT_TIMEOUT", "1h")])?.ready().await?;
    let _idle = futures::future::try_join_all((0..150).map(|_| TcpStream::connect(proxy.address))).await?;
    assert_eq!(proxy.get("web", "/").await?.status, 200);
    Ok(())
}

#[tokio::test]
async fn an_http_1_0_client_can_tell_that_the_interceptor_was_killed_during_its_response() -> Result<()> {
    let tenant = Tenant::new("killed-midway").await?;
    let listener = TcpListener::bind((unused_ip(), 8080)).await?;
    tenant.routed("web", json!({}), &[listener.local_addr()?]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let mut client = TcpStream::connect(proxy.address).await?;
    client.write_all(format!("GET / HTTP/1.0\r\nHost: {}\r\n\r\n", tenant.host("web")).as_bytes()).await?;
    let (mut pod, _) = soon("a connection", listener.accept()).await??;
    read_until(&mut pod, "\r\n\r\n").await?;
    pod.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n").await?;
    read_until(&mut client, "half").await?;

    proxy.process.signal(Signal::KILL)?;
    let end = soon("the end", client.read(&mut [0])).await?;
    assert_eq!(end.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    Ok(())
}

/// Clients and the interceptor would together need more descriptors than one process may have.
#[tokio::test]
async fn eight_thousand_held_requests_all_reach_a_pod_that_takes_4096_connections() -> Result<()> {
    let (tenant, proxy) = cold("stampede", json!({}), &[]).await?;
    let address = SocketAddr::new(unused_ip(), 8080);
    let _nginx = Nginx::start(
        Command::new("nginx"),
        address,
        4_096,
        &format!("server {{ listen {address}; return 200; }}"),
    )
    .await?;
    let request = format!("POST / HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", tenant.host("web"));
    let mut clients = Vec::new();
    for _ in 0..8_000 {
        let mut client = TcpStream::connect(proxy.address).await?;
        client.write_all(request.as_bytes()).await?;
        clients.push(client);
    }
    proxy.until_concurrency("web", 8_000).await?;
    tenant.endpoints("web", &[address]).await?;
    for mut client in clients {
        let response = rouse_testkit::peers::http::read_to_close(&mut client).await?;
        assert!(response.starts_with("HTTP/1.1 200 "), "{response}");
    }
    Ok(())
}
