//! Clients that send too much, or too little.

use rouse_testkit::peers::http::read_to_close;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::fixture::*;

#[tokio::test]
async fn heads_past_the_limits_get_431_and_are_counted() -> Result<()> {
    let (_, app, proxy) = warm("too-large", json!({}), &[]).await?;
    for http2 in [false, true] {
        let many = (0..600).fold(proxy.request("GET", "web", "/"), |request, number| {
            request.header(format!("x-{number}"), 1)
        });
        let large = (0..14).fold(proxy.request("GET", "web", "/"), |request, number| {
            request.header(format!("x-{number}"), "x".repeat(10_000))
        });
        for request in [many, large] {
            assert_eq!(
                Connection::open(proxy.address, http2).await?.send(request.body(full(""))?).await?.status,
                431
            );
        }
    }
    assert_eq!(app.requests(), 0);
    proxy.until_metric(r#"interceptor_request_count_total{code="431",method="_OTHER",route_name="",route_namespace=""} 2"#).await
}

#[tokio::test]
async fn slow_clients_are_cut_off_and_one_that_rests_between_requests_is_not() -> Result<()> {
    let (tenant, _app, proxy) =
        warm("slow-clients", json!({}), &[("KEDA_HTTP_CLIENT_TIMEOUT", "2s")]).await?;
    let start = format!("POST / HTTP/1.1\r\nHost: {}\r\n", tenant.host("web"));
    let connect = async |bytes: &str| {
        let mut stream = TcpStream::connect(proxy.address).await?;
        stream.write_all(bytes.as_bytes()).await?;
        anyhow::Ok(stream)
    };
    let mut resting = connect(&format!("{start}\r\n")).await?;
    read_until(&mut resting, "HTTP/1.1\"}").await?;
    let mut slow_second_head = connect(&format!("{start}\r\n{start}")).await?;
    let mut slow_body = connect(&format!("{start}Content-Length: 9\r\n\r\nhalf")).await?;
    let mut slow_chunks = connect(&format!("{start}Transfer-Encoding: chunked\r\n\r\n")).await?;
    for mut stream in [connect("").await?, connect(&start).await?, connect("PRI * HTTP/2.0\r\n").await?] {
        assert_eq!(read_to_close(&mut stream).await?, "");
    }
    assert_eq!(read_to_close(&mut slow_second_head).await?.matches("HTTP/1.1 200").count(), 1);
    assert!(read_to_close(&mut slow_body).await?.starts_with("HTTP/1.1 408 "));

    assert!(read_to_close(&mut slow_chunks).await?.starts_with("HTTP/1.1 408 "));

    resting.write_all(format!("{start}Connection: close\r\n\r\n").as_bytes()).await?;
    assert!(read_to_close(&mut resting).await?.starts_with("HTTP/1.1 200 "));
    Ok(())
}

#[tokio::test]
async fn an_idle_connection_is_closed_in_the_end() -> Result<()> {
    let (tenant, _app, proxy) =
        warm("idle-clients", json!({}), &[("KEDA_HTTP_CLIENT_IDLE_TIMEOUT", "500ms")]).await?;
    let response =
        raw(proxy.address, format!("GET / HTTP/1.1\r\nHost: {}\r\n\r\n", tenant.host("web"))).await?;
    assert!(response.starts_with("HTTP/1.1 200 ") && !response.contains("Connection: close"), "{response}");
    Ok(())
}

#[tokio::test]
async fn an_http2_client_may_hold_and_cancel_a_thousand_streams() -> Result<()> {
    let (tenant, proxy) = cold("cancelled-streams", json!({}), &[]).await?;
    let (client, connection) = h2::client::handshake(TcpStream::connect(proxy.address).await?).await?;
    tokio::spawn(connection);
    let url = |route| format!("http://{}/", tenant.host(route));
    let start = async |route| {
        anyhow::Ok(client.clone().ready().await?.send_request(Request::get(url(route)).body(())?, true)?)
    };
    let mut streams = Vec::new();
    for _ in 0..1_000 {
        streams.push(start("web").await?);
    }
    proxy.until_concurrency("web", 1_000).await?;
    until_equal("the advertised limit", 2_048, async || Ok(client.current_max_send_streams())).await?;
    streams.iter_mut().for_each(|(_, stream)| stream.send_reset(h2::Reason::CANCEL));
    proxy.until_concurrency("web", 0).await?;
    assert_eq!(soon("a response", start("nobody").await?.0).await??.status(), 404);
    Ok(())
}

#[tokio::test]
async fn an_http2_client_that_reads_nothing_is_cut_off_and_one_that_waits_for_its_pod_is_not() -> Result<()> {
    let (tenant, app, proxy) = warm("h2-unread", json!({}), &[("KEDA_HTTP_CLIENT_TIMEOUT", "2s")]).await?;
    let mut patient = Connection::open(proxy.address, true).await?;
    let waiting = patient.start(proxy.request("GET", "web", "/gate-body").body(full(""))?).await?;

    let stream = TcpStream::connect(proxy.address).await?;
    let (client, connection) =
        h2::client::Builder::new().initial_window_size(0).handshake::<_, bytes::Bytes>(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(format!("http://{}/gate-body", tenant.host("web"))).body(())?;
    let _unread = client.ready().await?.send_request(request, true)?.0.await?;
    until_equal("the counts", [1, 2], async || proxy.counts("web").await).await?;
    app.open_gate();
    assert_eq!(Reply::read(waiting).await?.text(), "firstlast");
    Ok(())
}
