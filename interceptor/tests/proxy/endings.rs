//! Exchanges in which one side stops early.

use rouse_testkit::peers::http::read_to_close;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::fixture::*;

struct Ends {
    tenant: Tenant,
    proxy: Interceptor,
    pod: TcpListener,
}

impl Ends {
    async fn start(namespace: &str) -> Result<Self> {
        let tenant = Tenant::new(namespace);
        let pod = TcpListener::bind(unused_address()).await?;
        tenant.routed("web", json!({}), &[pod.local_addr()?]).await?;
        Ok(Self { proxy: Interceptor::start(&tenant, &[]).await?, tenant, pod })
    }

    /// Returns the client's socket and the pod's, once the client has the response's head.
    async fn exchange(&self, request: &str, response: &str) -> Result<(TcpStream, TcpStream)> {
        let mut client = TcpStream::connect(self.proxy.address).await?;
        client
            .write_all(format!("{request}\r\nHost: {}\r\n\r\n", self.tenant.host("web")).as_bytes())
            .await?;
        let (mut pod, _) = soon("a connection", self.pod.accept()).await??;
        read_until(&mut pod, "\r\n\r\n").await?;
        pod.write_all(response.as_bytes()).await?;
        read_until(&mut client, "\r\n\r\n").await?;
        Ok((client, pod))
    }

    async fn tunnel(&self) -> Result<(TcpStream, TcpStream)> {
        let upgrade = "Connection: Upgrade\r\nUpgrade: chat";
        let response = format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n\r\n");
        self.exchange(&format!("GET / HTTP/1.1\r\n{upgrade}"), &response).await
    }
}

/// Sends seven bytes. The pauses are the input: together they are longer than the silence that ends a tunnel.
async fn trickle(socket: &mut TcpStream) -> Result<()> {
    for _ in 0..7 {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        socket.write_all(b"x").await?;
    }
    Ok(())
}

async fn until_reset(socket: &mut TcpStream) -> Result<()> {
    let end = soon("the end", socket.read(&mut [0])).await?;
    assert_eq!(end.map_err(|error| error.kind()), Err(std::io::ErrorKind::ConnectionReset));
    Ok(())
}

#[tokio::test]
async fn an_http_1_0_client_can_tell_a_response_that_was_cut_short_from_a_whole_one() -> Result<()> {
    let ends = Ends::start("cut-short").await?;
    let start = "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n";
    let (mut client, mut pod) = ends.exchange("GET / HTTP/1.0", start).await?;
    pod.write_all(b"0\r\n\r\n").await?;
    assert_eq!(read_to_close(&mut client).await?, "half");

    let (mut client, pod) = ends.exchange("GET / HTTP/1.0", start).await?;
    read_until(&mut client, "half").await?;
    drop(pod);
    until_reset(&mut client).await
}

#[tokio::test]
async fn a_tunnel_whose_client_has_closed_ends_once_its_pod_is_silent() -> Result<()> {
    let ends = Ends::start("silent-tunnel").await?;
    let (mut client, mut pod) = ends.tunnel().await?;
    client.shutdown().await?;
    assert_eq!(read_to_close(&mut pod).await?, "");
    trickle(&mut pod).await?;
    read_until(&mut client, "xxxxxxx").await?;
    // The pod has not finished, so the client must not take this for a whole answer.
    until_reset(&mut client).await?;
    ends.proxy.until_concurrency("web", 0).await
}

#[tokio::test]
async fn a_tunnel_is_the_same_for_a_client_that_also_said_close() -> Result<()> {
    let ends = Ends::start("closing-tunnel").await?;
    let response = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n";
    let (mut client, mut pod) =
        ends.exchange("GET / HTTP/1.1\r\nConnection: Upgrade, close\r\nUpgrade: chat", response).await?;
    pod.shutdown().await?;
    assert_eq!(read_to_close(&mut client).await?, "");
    client.write_all(b"more").await?;
    read_until(&mut pod, "more").await.map(drop)
}

#[tokio::test]
async fn a_client_goes_on_sending_through_a_tunnel_whose_pod_has_closed_its_side() -> Result<()> {
    let ends = Ends::start("half-tunnel").await?;
    let (mut client, mut pod) = ends.tunnel().await?;
    pod.shutdown().await?;
    assert_eq!(read_to_close(&mut client).await?, "");
    trickle(&mut client).await?;
    read_until(&mut pod, "xxxxxxx").await?;
    until_reset(&mut pod).await?;
    ends.proxy.until_concurrency("web", 0).await
}

#[tokio::test]
async fn a_tunnel_that_one_side_breaks_off_is_broken_off_to_the_other_even_while_that_sends() -> Result<()> {
    let ends = Ends::start("broken-tunnel").await?;
    for (is_broken_by_pod, is_sending) in [(true, false), (false, false), (true, true), (false, true)] {
        let (client, pod) = ends.tunnel().await?;
        let (mut breaking, mut other) = if is_broken_by_pod { (pod, client) } else { (client, pod) };
        if is_sending {
            // Once nothing more fits, the proxy is waiting to write, and so that is where it meets the reset.
            let piece = [0; 64 * 1024];
            let pause = std::time::Duration::from_millis(200);
            while tokio::time::timeout(pause, other.write_all(&piece)).await.is_ok() {}
            breaking.read_exact(&mut [0]).await?;
        }
        breaking.set_zero_linger()?;
        drop(breaking);
        until_reset(&mut other).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_upload_that_its_pod_does_not_read_is_let_go_with_its_request() -> Result<()> {
    let Ends { tenant, pod, .. } = Ends::start("unread-upload").await?;
    tenant.route("web", json!({"timeouts": {"request": "2s"}})).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let request = proxy.begin("POST", "web", "/", &"x".repeat(8 << 20));
    let (unread, _) = soon("a connection", pod.accept()).await??;
    // The client may be cut off in its upload before it reads the 504.
    let _ = request.await?;
    soon("a reset", unread.ready(tokio::io::Interest::ERROR)).await?.map(drop).map_err(Into::into)
}

#[tokio::test]
async fn a_client_that_reads_late_gets_the_whole_of_a_response_that_closes_its_connection() -> Result<()> {
    let (tenant, _app, proxy) = warm("late-reader", json!({}), &[]).await?;
    let body = "x".repeat(100_000);
    let upload = proxy.request("PUT", "web", "/stats").body(full(body.clone()))?;
    assert_eq!(rouse_testkit::peers::http::send(proxy.address, upload).await?.status, 200);
    for ending in ["HTTP/1.1\r\nConnection: close", "HTTP/1.0"] {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(4_096)?;
        let mut client = socket.connect(proxy.address).await?;
        client
            .write_all(format!("GET /stats {ending}\r\nHost: {}\r\n\r\n", tenant.host("web")).as_bytes())
            .await?;
        read_until(&mut client, "200 OK").await?;
        proxy.until_concurrency("web", 0).await?;
        assert!(rouse_testkit::peers::http::read_to_close(&mut client).await?.ends_with(&body));
    }
    Ok(())
}
