//! Clients try to use up an interceptor's memory and descriptors.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::{DESCRIPTORS, Fixture, MEMORY_LIMIT, kibibytes};
use crate::support::*;

/// Opens connections that each send these bytes, and read little or nothing. The proxy may reset any of them.
async fn flood(address: SocketAddr, count: usize, bytes: &str) -> Result<Vec<TcpStream>> {
    let open = async |_| {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(4_096)?;
        let mut client = match socket.connect(address).await {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(None),
            connected => connected?,
        };
        let _ = client.write_all(bytes.as_bytes()).await;
        anyhow::Ok(Some(client))
    };
    let clients: Vec<_> =
        soon("a flood", stream::iter(0..count).map(open).buffer_unordered(64).try_collect()).await??;
    Ok(clients.into_iter().flatten().collect())
}

/// Returns once each connection has had the start of an answer, or has been closed.
async fn until_answered(clients: &mut [TcpStream]) -> Result<()> {
    soon("answers", join_all(clients.iter_mut().map(|client| client.read_u8()))).await.map(drop)
}

/// Starts 2,000 requests on each of some HTTP/2 connections that never read a body.
async fn flood_http2(
    fixture: &Fixture,
    connections: usize,
    path: &str,
) -> Result<Vec<h2::client::ResponseFuture>> {
    let mut responses = Vec::new();
    for _ in 0..connections {
        let stream = TcpStream::connect(fixture.proxy.address).await?;
        let (client, connection) =
            h2::client::Builder::new().initial_window_size(1).handshake::<_, Bytes>(stream).await?;
        tokio::spawn(connection);
        for _ in 0..2_000 {
            let request = Request::get(format!("http://{}{path}", fixture.loud.host("web"))).body(())?;
            responses.push(client.clone().ready().await?.send_request(request, true)?.0);
        }
    }
    Ok(responses)
}

#[tokio::test]
async fn clients_that_do_not_read_their_downloads_give_way() -> Result<()> {
    let fixture = Fixture::start("unread-downloads", DESCRIPTORS).await?;
    let request = format!("GET /endless HTTP/1.1\r\nHost: {}\r\n\r\n", fixture.loud.host("web"));
    let mut clients = flood(fixture.proxy.address, 2_700, &request).await?;
    until_answered(&mut clients).await?;
    fixture.check_others_unharmed().await
}

#[tokio::test]
async fn relayed_connections_that_are_not_read_give_way() -> Result<()> {
    let records = [("KEDA_HTTP_ADMIN_NAMESPACE", "unread-relays"), ("KEDA_HTTP_TENANT_RECORDS", "rouse")];
    let fixture = Fixture::with_settings("unread-relays", DESCRIPTORS, &records).await?;
    let loud = &fixture.loud;
    let address = SocketAddr::new(fixture.proxy.address.ip(), 15_001);
    loud.apply("Service", "raw", json!({"spec": {"ports": [{"name": "http", "port": 80}]}})).await?;
    loud.endpoints("raw-rouse", &[fixture.apps[0].address]).await?;
    let labels = json!({"metadata": {"labels": {"http.keda.sh/pods-of": "raw"}}});
    loud.patch("EndpointSlice", "raw-rouse-ipv4", labels).await?;
    let record =
        json!({"route": "raw", "ports": [{"port": 80, "listener": address.port(), "protocol": "tcp"}]});
    loud.apply("ConfigMap", "rouse-attached.unread-relays", json!({"metadata": {"labels": {"http.keda.sh/record-of": "rouse"}}, "data": {"raw": record.to_string()}}))
        .await?;
    let status = async || Ok(rouse_testkit::peers::http::get(address, "raw", "/").await?.status);
    until_equal("an answer through the relay", 200, status).await?;

    let mut clients = flood(address, 2_700, "GET /endless HTTP/1.1\r\nHost: raw\r\n\r\n").await?;
    until_answered(&mut clients).await?;
    eventually("the namespace to give way", async || {
        let metrics = fixture.proxy.scrape().await?;
        let is_shed = |line: &str| line.starts_with("rouse_shed_total") && line.contains("unread-relays");
        ensure!(metrics.lines().any(is_shed), "nothing has been shed");
        Ok(())
    })
    .await?;
    fixture.check_others_unharmed().await
}

/// Returns how many bytes the kernel has queued to send from a local port, on open and closed sockets alike.
fn queued_by_kernel(port: u16) -> Result<usize> {
    let sockets = std::fs::read_to_string("/proc/net/tcp")? + &std::fs::read_to_string("/proc/net/tcp6")?;
    let queued = |line: &str| {
        let [_, local, _, _, queues, ..] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        let (sending, _) = queues.split_once(':').filter(|_| local.ends_with(&format!(":{port:04X}")))?;
        usize::from_str_radix(sending, 16).ok()
    };
    Ok(sockets.lines().filter_map(queued).sum())
}

#[tokio::test]
async fn responses_that_have_ended_and_are_not_read_give_way() -> Result<()> {
    let fixture = Fixture::start("unread-endings", DESCRIPTORS).await?;
    let proxy = &fixture.proxy;
    let host = fixture.loud.host("web");
    // A response of this size fits in the kernel's queue, and so ends at once.
    let body = Request::put("/stats").header("host", &host).body(full("x".repeat(100_000)))?;
    assert_eq!(rouse_testkit::peers::http::send(proxy.address, body).await?.status, 200);
    let mut clients = Vec::new();
    for option in ["keep-alive", "close"].repeat(50) {
        let request = format!("GET /stats HTTP/1.1\r\nHost: {host}\r\nConnection: {option}\r\n\r\n");
        let mut some = flood(proxy.address, 32, &request).await?;
        until_answered(&mut some).await?;
        clients.append(&mut some);
    }
    // The kernel would drop them by itself after the client timeout, which this wait is shorter than.
    let within_budget = async {
        while queued_by_kernel(proxy.address.port())? > MEMORY_LIMIT / 2 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(Duration::from_secs(30), within_budget)
        .await
        .context("the kernel keeps too much")??;
    fixture.check_others_unharmed().await
}

#[tokio::test]
async fn a_peer_that_floods_the_admin_port_shuts_out_no_probe() -> Result<()> {
    let fixture = Fixture::start("admin-flood", DESCRIPTORS).await?;
    let mut silent = Vec::new();
    for _ in 0..1_500 {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 2], 0).into())?;
        silent.push(soon("a connection", socket.connect(fixture.proxy.admin)).await??);
    }
    // A silent connection is closed after a minute in any case, which this wait is shorter than.
    assert_eq!(tokio::time::timeout(Duration::from_secs(30), silent[0].read(&mut [0])).await??, 0);
    let stream = TcpStream::connect(fixture.proxy.metrics).await?;
    let (client, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    until_equal("the limit on streams", 4, async || Ok(client.current_max_send_streams())).await?;
    fixture.check_others_unharmed().await
}

#[tokio::test]
async fn http2_streams_that_are_not_read_give_way() -> Result<()> {
    let fixture = Fixture::start("unread-streams", DESCRIPTORS).await?;
    let _responses = soon("answers", join_all(flood_http2(&fixture, 3, "/endless").await?)).await?;
    fixture.check_others_unharmed().await
}

#[tokio::test]
async fn heads_that_never_end_give_way() -> Result<()> {
    let fixture = Fixture::start("unfinished", DESCRIPTORS).await?;
    let _clients =
        flood(fixture.proxy.address, 2_600, &format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(120_000)))
            .await?;
    fixture.check_others_unharmed().await
}

#[tokio::test]
async fn idle_clients_keep_nothing_of_their_uploads() -> Result<()> {
    let fixture = Fixture::start("uploaded", DESCRIPTORS).await?;
    let head = format!(
        "POST /discard HTTP/1.1\r\nHost: {}\r\nContent-Length: 300000\r\n\r\n",
        fixture.loud.host("web")
    );
    let request = head + &"x".repeat(300_000);
    let upload = async |client: &mut TcpStream| {
        client.write_all(request.as_bytes()).await?;
        read_until(client, "\r\n\r\n").await
    };
    let mut clients = Vec::new();
    // These uploads' buffers would take twice the limit if they were kept. The connections themselves fit.
    for _ in 0..700 {
        let mut client = TcpStream::connect(fixture.proxy.address).await?;
        assert!(upload(&mut client).await?.starts_with("HTTP/1.1 200 "));
        clients.push(client);
    }
    assert!(upload(&mut clients[0]).await?.starts_with("HTTP/1.1 200 "));
    // From here on, idle connections are closed to make room, and a new one may be told to retry.
    for _ in 0..2_600 {
        let mut client = TcpStream::connect(fixture.proxy.address).await?;
        let _ = upload(&mut client).await;
        clients.push(client);
    }
    fixture.check_others_unharmed().await
}

#[tokio::test]
async fn one_hung_app_cannot_take_every_descriptor() -> Result<()> {
    let fixture = Fixture::start("hung", 512).await?;
    let responses = flood_http2(&fixture, 3, "/gate").await?;
    let answers = stream::iter(responses).buffer_unordered(usize::MAX).take(5_400).collect::<Vec<_>>();
    let answers = soon("refusals", answers).await?;
    let refusal = answers.iter().flatten().next().context("every stream was reset")?;
    assert!(refusal.status() == 503 && refusal.headers().contains_key("retry-after"), "{refusal:?}");

    let request = format!("GET /gate HTTP/1.1\r\nHost: {}\r\n\r\n", fixture.loud.host("web"));
    let _clients = flood(fixture.proxy.address, 2_600, &request).await?;
    assert!(
        fixture
            .proxy
            .scrape()
            .await?
            .contains(r#"rouse_shed_total{action="refused",route_namespace="hung"}"#)
    );
    fixture.check_others_unharmed().await
}

#[tokio::test]
async fn held_requests_pay_for_their_fields_and_their_bodies() -> Result<()> {
    let fields: String = (0..500).map(|number| format!("X{number}: 1\r\n")).collect();
    let body = format!("Content-Length: 200000\r\n\r\n{}", "x".repeat(200_000));
    let chunks = format!("Transfer-Encoding: chunked\r\n\r\nfffff\r\n{}", "x".repeat(150_000));
    for (name, count, rest) in
        [("fields", 4_300, fields + "\r\n"), ("held-bodies", 2_000, body), ("chunks", 1_000, chunks)]
    {
        let fixture = Fixture::start(name, DESCRIPTORS).await?;
        let request = format!("POST / HTTP/1.1\r\nHost: {}\r\n{rest}", fixture.loud.host("asleep"));
        let mut clients = flood(fixture.proxy.address, count, &request).await?;
        let answers =
            stream::iter(clients.iter_mut().map(|client| client.read_u8())).buffer_unordered(usize::MAX);
        soon("refusals", answers.take(count / 10 * 9).count()).await?;
        fixture.check_others_unharmed().await?;
    }
    Ok(())
}

#[tokio::test]
async fn memory_comes_back_after_many_aborted_connections() -> Result<()> {
    let fixture = Fixture::start("aborted", DESCRIPTORS).await?;
    let before = kibibytes(&fixture.proxy, "RssAnon")?;
    let request = format!("GET /endless HTTP/1.1\r\nHost: {}\r\n\r\n", fixture.loud.host("web"));
    for _ in 0..8 {
        let mut clients = flood(fixture.proxy.address, 500, &request).await?;
        until_answered(&mut clients).await?;
    }
    eventually("the memory", async || {
        let after = kibibytes(&fixture.proxy, "RssAnon")?;
        ensure!(after < before + 4 * 1024, "{before} KiB before, and {after} KiB now");
        Ok(())
    })
    .await?;
    fixture.check_others_unharmed().await
}
