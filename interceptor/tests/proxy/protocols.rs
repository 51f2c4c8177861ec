//! Every pairing of HTTP versions, streaming in both directions, gRPC and WebSockets.

use bytes::Bytes;
use futures::{SinkExt, StreamExt, future::try_join_all};
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use rouse_proto::external_scaler::ScaledObjectRef;
use rouse_testkit::peers::{grpc, nginx::Nginx, words::Words};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::{Message, client::IntoClientRequest};
use tonic::{Code, transport::Endpoint};

use crate::fixture::*;

const H2C: Option<&str> = Some("kubernetes.io/h2c");

/// One app, reached over HTTP/1.1 by the route `h1` and over h2c by the route `h2`.
async fn both_versions(namespace: &str) -> Result<(App, Interceptor)> {
    let tenant = Tenant::new(namespace);
    let app = start_app("web").await?;
    tenant.routed("h1", json!({}), &[app.address]).await?;
    tenant.routed("h2", json!({}), &[app.address]).await?;
    tenant.service("h2", H2C).await?;
    Ok((app, Interceptor::start(&tenant, &[]).await?))
}

const PAIRINGS: [(bool, &str); 4] = [(false, "h1"), (false, "h2"), (true, "h1"), (true, "h2")];

async fn next_frame(body: &mut Incoming) -> Result<Frame<Bytes>> {
    Ok(soon("a frame", body.frame()).await?.context("the body ended")??)
}

#[tokio::test]
async fn curl_gets_through_in_every_pairing_of_versions() -> Result<()> {
    let (_app, proxy) = both_versions("versions").await?;
    for (route, version) in [("h1", "HTTP/1.1"), ("h2", "HTTP/2.0")] {
        // `--http2` offers an upgrade to h2c, which is declined.
        for flag in ["--http1.0", "--http1.1", "--http2", "--http2-prior-knowledge"] {
            let host = format!("{route}.versions.test");
            let url = format!("http://{}/r/a%2fb//c?x=R%26D&x=2", proxy.address);
            let mut curl = Command::new("curl");
            curl.args([
                "-sf",
                flag,
                "-H",
                &format!("Host: {host}"),
                "-H",
                "Cookie: a=1",
                "-d",
                "hello",
                &url,
            ]);
            let seen: Value = serde_json::from_str(&output_of(&mut curl).await?)?;
            let origin = if route == "h2" { format!("http://{host}") } else { String::new() };
            assert_eq!(seen["target"], format!("{origin}/r/a%2fb//c?x=R%26D&x=2"), "{flag}");
            assert_eq!(
                [&seen["version"], &seen["body"], &seen["headers"]["content-length"]],
                [version, "hello", "5"],
                "{flag}"
            );
            assert_eq!(seen["headers"]["host"].as_str(), (route == "h1").then_some(&*host));
            assert!(
                seen["headers"].get("upgrade").or(seen["headers"].get("http2-settings")).is_none(),
                "{seen}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once_and_end_with_their_trailers() -> Result<()> {
    let (_app, proxy) = both_versions("duplex").await?;
    for (http2, route) in PAIRINGS {
        let (frames, body) = streamed();
        let request =
            proxy.request("POST", route, "/echo").header("te", "trailers").header("trailer", "x-sum");
        let mut connection = Connection::open(proxy.address, http2).await?;
        let mut response = connection.start(request.body(body)?).await?.into_body();
        // Each event has to come back before the next is sent, so any buffering would hang.
        for event in (0..10).map(|number| Bytes::from(format!("data: {number}\n\n"))) {
            frames.send(Frame::data(event.clone())).await?;
            assert_eq!(next_frame(&mut response).await?.data_ref(), Some(&event));
        }
        assert_eq!(proxy.counts(route).await?[0], 1);
        // Over HTTP/1 the test app itself takes only 16 KiB.
        let length = if route == "h2" { 20 * 1024 } else { 15 * 1024 };
        let trailers = HeaderMap::from_iter([("x-sum".parse()?, "s".repeat(length).parse()?)]);
        frames.send(Frame::trailers(trailers.clone())).await?;
        drop(frames);
        assert!(next_frame(&mut response).await?.trailers_ref() == Some(&trailers), "{http2} to {route}");
        proxy.until_concurrency(route, 0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_reader_that_stops_holds_back_the_writer_and_then_gets_every_byte() -> Result<()> {
    const CHUNK: usize = 64 * 1024;
    const CHUNKS: usize = 1_024;
    let (_app, proxy) = both_versions("backpressure").await?;
    for (http2, route) in [(false, "h1"), (true, "h2")] {
        let (frames, body) = streamed();
        let mut connection = Connection::open(proxy.address, http2).await?;
        let mut response =
            connection.start(proxy.request("POST", route, "/echo").body(body)?).await?.into_body();
        let chunk = Bytes::from(vec![7; CHUNK]);
        let mut sent = 0;
        let patience = std::time::Duration::from_millis(500);
        while frames.send_timeout(Frame::data(chunk.clone()), patience).await.is_ok() {
            sent += 1;
            ensure!(sent < CHUNKS, "64 MiB were taken although nothing was read");
        }
        drop(frames);
        let mut received = 0;
        while let Some(frame) = soon("a frame", response.frame()).await? {
            received += frame?.data_ref().map_or(0, Bytes::len);
        }
        assert_eq!(received, sent * CHUNK);
    }
    Ok(())
}

#[tokio::test]
async fn large_heads_pass_and_split_cookies_are_joined_for_http1() -> Result<()> {
    let (_app, proxy) = both_versions("large-heads").await?;
    let cookie = format!("big={}", "c".repeat(32 * 1024));
    for (http2, route) in PAIRINGS {
        let request = proxy.request("GET", route, "/").header("cookie", &cookie).header("cookie", "small=1");
        let request = (0..150).fold(request, |request, number| request.header(format!("x-{number}"), number));
        let seen =
            Connection::open(proxy.address, http2).await?.send(request.body(full(""))?).await?.json()?;
        let separator = if http2 { "; " } else { "\n" };
        assert!(
            seen["headers"]["cookie"] == format!("{cookie}{separator}small=1")
                && seen["headers"]["x-149"] == "149"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_get_keeps_a_body_of_unknown_length() -> Result<()> {
    let (_app, proxy) = both_versions("get-body").await?;
    for (http2, route) in PAIRINGS {
        let (frames, body) = streamed();
        frames.send(Frame::data("query".into())).await?;
        drop(frames);
        let request = proxy.request("GET", route, "/").header("transfer-encoding", "chunked").body(body)?;
        assert_eq!(
            Connection::open(proxy.address, http2).await?.send(request).await?.json()?["body"],
            "query"
        );
    }
    Ok(())
}

#[tokio::test]
async fn streams_beyond_a_pods_limit_get_another_connection() -> Result<()> {
    let (app, proxy) = both_versions("many-streams").await?;
    // From one client connection, since each worker has its own to the pod.
    let client = Connection::open(proxy.address, true).await?;
    let call = |_| {
        let mut client = client.share()?;
        let request = proxy.request("GET", "h2", "/gate").body(full(""))?;
        Ok(tokio::spawn(async move { client.send(request).await }))
    };
    let calls = (0..250).map(call).collect::<Result<Vec<_>>>()?;
    app.has_had(250).await?;
    app.open_gate();
    let connections =
        try_join_all(calls).await?.into_iter().map(|reply| Ok(reply?.json()?["connection"].to_string()));
    assert_eq!(connections.collect::<Result<std::collections::HashSet<_>>>()?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn nginx_serves_files_ranges_and_heads_through_the_proxy() -> Result<()> {
    let tenant = Tenant::new("files");
    let address = unused_address();
    let nginx =
        Nginx::start(Command::new("nginx"), address, 64, &format!("server {{ listen {address}; }}")).await?;
    let content = "0123456789".repeat(300_000);
    std::fs::write(nginx.root().join("file"), &content)?;
    tenant.routed("web", json!({}), &[address]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    for http2 in [false, true] {
        let mut connection = Connection::open(proxy.address, http2).await?;
        let mut send = async |request: http::request::Builder| connection.send(request.body(full(""))?).await;
        let whole = send(proxy.request("GET", "web", "/file")).await?;
        assert!(whole.body == content && whole.header("connection").is_none());
        let head = send(proxy.request("HEAD", "web", "/file")).await?;
        assert_eq!((head.header("content-length"), head.text()), (Some("3000000"), ""));
        let cached =
            send(proxy.request("GET", "web", "/file").header("if-none-match", &whole.headers["etag"]))
                .await?;
        let part = send(proxy.request("GET", "web", "/file").header("range", "bytes=2-4")).await?;
        assert_eq!((cached.status, part.status, part.text()), (304, 206, "234"));
    }
    Ok(())
}

fn grpc_channel(proxy: &Interceptor, host: &str) -> Result<tonic::transport::Channel> {
    Ok(Endpoint::try_from(format!("http://{}", proxy.address))?
        .http2_max_header_list_size(1 << 20)
        .origin(format!("http://{host}").parse()?)
        .connect_lazy())
}

#[tokio::test]
async fn grpc_calls_of_all_four_kinds_work_from_zero() -> Result<()> {
    let (tenant, proxy) = cold("grpc", json!({}), &[]).await?;
    tenant.service("web", H2C).await?;
    let client = Words::new(grpc_channel(&proxy, &tenant.host("web"))?);
    let calls = async {
        tokio::try_join!(
            client.unary("one"),
            client.server_stream("a b c"),
            client.client_stream(&["a", "b"]),
            client.ping_pong(&["x", "y"])
        )
    };
    let wake = async {
        proxy.until_concurrency("web", 4).await?;
        let address = unused_address();
        let server = Words::serve(address).await?;
        tenant.endpoints("web", &[address]).await.map(|()| server)
    };
    let ((unary, down, up, both), _server) =
        soon("the calls", async { tokio::try_join!(async { Ok(calls.await?) }, wake) }).await??;
    assert_eq!((&*unary, down.concat(), &*up, both.concat()), ("one", "abc".into(), "a b", "xy".into()));

    // The server's own status comes in trailers, after a message.
    let failure = client.server_stream("a fail").await.err().context("the call succeeded")?;
    assert_eq!((failure.code(), failure.message().len()), (Code::Aborted, 20 * 1024));
    Ok(())
}

#[tokio::test]
async fn our_own_errors_reach_a_grpc_caller_as_statuses() -> Result<()> {
    let (tenant, proxy) = cold("grpc-errors", json!({"timeouts": {"readiness": "1ms"}}), &[]).await?;
    for (route, code) in [("web", Code::DeadlineExceeded), ("nobody", Code::Unimplemented)] {
        let mut client = grpc::ScalerClient::new(grpc_channel(&proxy, &tenant.host(route))?);
        assert_eq!(
            client.is_active(ScaledObjectRef::default()).await.err().map(|status| status.code()),
            Some(code)
        );
    }
    proxy.until_metric(r#"interceptor_request_count_total{code="504",method="POST",route_name="web",route_namespace="$NS"} 1"#).await
}

pub(super) type WebSocket = tokio_tungstenite::WebSocketStream<TcpStream>;

/// Opens a WebSocket to the route `web`, which has no pod until the request is held. Returns both ends.
pub(super) async fn web_socket_from_zero(
    tenant: &Tenant,
    proxy: &Interceptor,
) -> Result<(WebSocket, WebSocket)> {
    let mut request = format!("ws://{}/chat", tenant.host("web")).into_client_request()?;
    request.headers_mut().insert("connection", "keep-alive, Upgrade".parse()?);
    let client = async {
        Ok(tokio_tungstenite::client_async(request, TcpStream::connect(proxy.address).await?).await?.0)
    };
    let server = async {
        proxy.until_concurrency("web", 1).await?;
        let pod = TcpListener::bind(unused_address()).await?;
        tenant.endpoints("web", &[pod.local_addr()?]).await?;
        anyhow::Ok(tokio_tungstenite::accept_async(pod.accept().await?.0).await?)
    };
    soon("a WebSocket", async { tokio::try_join!(client, server) }).await?
}

pub(super) async fn pass(from: &mut WebSocket, to: &mut WebSocket, text: &str) -> Result<()> {
    let (sent, received) = tokio::join!(from.send(Message::text(text)), soon("a message", to.next()));
    sent?;
    ensure!(received?.context("the WebSocket closed")?? == Message::text(text));
    Ok(())
}

#[tokio::test]
async fn a_web_socket_is_held_relayed_both_ways_and_counted_until_it_closes() -> Result<()> {
    let (tenant, proxy) = cold("web-socket", json!({}), &[]).await?;
    let (mut client, mut server) = web_socket_from_zero(&tenant, &proxy).await?;
    pass(&mut server, &mut client, "welcome").await?;
    pass(&mut client, &mut server, &"long ".repeat(200_000)).await?;
    assert_eq!(proxy.counts("web").await?, [1, 1]);
    drop(client);
    assert!(!matches!(soon("the close", server.next()).await?, Some(Ok(_))));
    drop(server);
    proxy.until_concurrency("web", 0).await
}

#[tokio::test]
async fn posts_survive_an_http2_pod_that_keeps_retiring_its_connections() -> Result<()> {
    let tenant = Tenant::new("goaway");
    let app = start_app("web").await?;
    let address = unused_address();
    let version = output_of(Command::new("sh").args(["-c", "nginx -v 2>&1"])).await?;
    let minor: u32 = version.split('.').nth(1).context("no version")?.parse()?;
    let listen =
        if minor < 25 { format!("listen {address} http2;") } else { format!("listen {address}; http2 on;") };
    let server = format!(
        "keepalive_requests 50; server {{ {listen} location / {{ proxy_pass http://{}; }} }}",
        app.address
    );
    let _nginx = Nginx::start(Command::new("nginx"), address, 1_024, &server).await?;
    tenant.routed("web", json!({}), &[address]).await?;
    tenant.service("web", H2C).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let clients = (0..16).map(async |client| {
        let mut connection = Connection::open(proxy.address, false).await?;
        for body in (0..60).map(|number| format!("{client}/{number}")) {
            let reply = connection.send(proxy.request("POST", "web", "/").body(full(body.clone()))?).await?;
            ensure!(reply.json()?["body"] == body, "{reply:?}");
        }
        Ok(())
    });
    try_join_all(clients).await?;
    assert_eq!(app.requests(), 16 * 60);
    Ok(())
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_and_an_upload_that_is_never_read_times_out() -> Result<()> {
    let tenant = Tenant::new("refusing");
    let pod = TcpListener::bind(unused_address()).await?;
    tenant.routed("web", json!({}), &[pod.local_addr()?]).await?;
    tenant.service("web", H2C).await?;
    let proxy = Interceptor::start(&tenant, &[("KEDA_HTTP_CLIENT_TIMEOUT", "3s")]).await?;
    // One client connection, because each worker has its own connection to the pod.
    let client = Connection::open(proxy.address, true).await?;
    let post = |body: String| {
        let request = proxy.request("POST", "web", "/").header("content-length", body.len()).body(full(body));
        let client = client.share();
        tokio::spawn(async move { client?.send(request?).await })
    };
    let reply = post("x".repeat(1_000_000));
    let mut connection = h2::server::Builder::new()
        .initial_window_size(1)
        .handshake::<_, Bytes>(pod.accept().await?.0)
        .await?;
    let serve = async {
        let _unread = connection.accept().await.context("no request")??;
        let (_, mut refused) = connection.accept().await.context("no request")??;
        refused.send_reset(h2::Reason::REFUSED_STREAM);
        let (again, mut respond) = connection.accept().await.context("no second attempt")??;
        assert_eq!(again.headers()["content-length"], "5");
        respond.send_response(http::Response::new(()), true)?;
        while connection.accept().await.is_some() {}
        anyhow::bail!("the connection closed")
    };
    let ask = async { Ok([reply.await??.status, post("small".into()).await??.status]) };
    let statuses: Result<_> = tokio::select! { statuses = ask => statuses, failure = serve => failure };
    assert_eq!(statuses?, [504, 200]);
    proxy.until_concurrency("web", 0).await
}

#[tokio::test]
async fn our_own_answer_to_a_head_has_a_length_and_no_body() -> Result<()> {
    let (_, proxy) = cold("head", json!({}), &[]).await?;
    for flag in ["--http1.1", "--http2-prior-knowledge"] {
        let head = output_of(Command::new("curl").args(["-sI", flag, &format!("http://{}/", proxy.address)]))
            .await?;
        assert!(head.to_lowercase().contains("content-length: 10\r\n"), "{head}");
    }
    Ok(())
}

#[tokio::test]
async fn an_upload_passes_in_large_pieces() -> Result<()> {
    const LENGTH: usize = 1 << 20;
    let (_tenant, _app, proxy) = warm("uploading", json!({}), &[]).await?;
    let request = proxy.request("POST", "web", "/echo").body(full("x".repeat(LENGTH)))?;
    let mut echo = Connection::open(proxy.address, false).await?.start(request).await?.into_body();
    let mut pieces = Vec::new();
    while let Some(frame) = soon("the echo", echo.frame()).await? {
        pieces.extend(frame?.data_ref().map(|data| data.len()));
    }
    assert!(pieces.iter().sum::<usize>() == LENGTH && pieces.len() < 1_000, "{} pieces", pieces.len());
    Ok(())
}

#[tokio::test]
async fn a_port_that_names_grpc_or_http2_in_any_usual_way_is_sent_http2() -> Result<()> {
    let tenant = Tenant::new("app-protocols");
    let app = start_app("web").await?;
    let names = ["grpc", "h2c", "http2", "GRPC", "grpc-web"];
    for (number, name) in names.into_iter().enumerate() {
        tenant.routed(&format!("web-{number}"), json!({}), &[app.address]).await?;
        tenant.service(&format!("web-{number}"), Some(name)).await?;
    }
    let proxy = Interceptor::start(&tenant, &[]).await?;
    for (number, name) in names.into_iter().enumerate() {
        let seen = proxy.get(&format!("web-{number}"), "/").await?.json()?;
        assert_eq!(seen["version"], if name == "grpc-web" { "HTTP/1.1" } else { "HTTP/2.0" }, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_held_grpc_call_tells_its_pod_only_the_time_that_is_left() -> Result<()> {
    let (tenant, proxy) = cold("grpc-timeout", json!({}), &[]).await?;
    tenant.service("web", H2C).await?;
    let request = proxy.request("POST", "web", "/").header("content-type", "application/grpc");
    let request = request.header("grpc-timeout", "90S").body(full(""))?;
    let mut connection = Connection::open(proxy.address, true).await?;
    let sent = std::time::Instant::now();
    let call = tokio::spawn(async move { connection.send(request).await });
    proxy.until_concurrency("web", 1).await?;
    // The pause is the input, as the time for which the call is held.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    let _app = tenant.wake("web").await?;
    let seen = call.await??.json()?;
    let timeout = seen["headers"]["grpc-timeout"].as_str().context("the header is gone")?;
    let micros: u128 = timeout.strip_suffix('u').context(timeout.to_owned())?.parse()?;
    assert!((90_000_000 - sent.elapsed().as_micros() - 1..=89_700_000).contains(&micros), "{timeout}");
    Ok(())
}

#[tokio::test]
async fn an_http2_pod_gets_a_target_that_http2_cannot_carry_with_escapes() -> Result<()> {
    let (_app, proxy) = both_versions("raw-to-h2").await?;
    let request = "GET /<a>`?q={\"é\"}&size=>5 HTTP/1.0\r\nHost: h2.raw-to-h2.test\r\n\r\n";
    let response = raw(proxy.address, request).await?;
    assert!(response.contains("/%3Ca%3E%60?q={%22é%22}&size=%3E5\""), "{response}");
    Ok(())
}
