//! What changes in a message on its way through, and what does not, byte by byte.

use rouse_testkit::peers::http::read_to_close;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};

use crate::fixture::*;

/// A route `web` to a pod that the test plays on a bare socket.
pub(super) struct Wire {
    pub(super) proxy: Interceptor,
    pod: TcpListener,
    host: String,
}

impl Wire {
    pub(super) async fn new(namespace: &str, route: Value, settings: &[(&str, &str)]) -> Result<Self> {
        let tenant = Tenant::new(namespace);
        let pod = TcpListener::bind(unused_address()).await?;
        tenant.routed("web", route, &[pod.local_addr()?]).await?;
        Ok(Self { proxy: Interceptor::start(&tenant, settings).await?, pod, host: tenant.host("web") })
    }

    /// Sends `request`, in which `$HOST` is the route's. Returns both sockets and the head that the pod got.
    pub(super) async fn open(&self, request: &str) -> Result<(TcpStream, TcpStream, String)> {
        let mut client = TcpStream::connect(self.proxy.address).await?;
        client.write_all(request.replace("$HOST", &self.host).as_bytes()).await?;
        let (mut pod, _) = soon("a connection to the pod", self.pod.accept()).await??;
        let head = read_until(&mut pod, "\r\n\r\n").await?.replace(&self.host, "$HOST");
        Ok((client, pod, head))
    }

    /// Returns the head that the pod got, and all that the client got.
    async fn exchange(&self, request: &str, response: &str) -> Result<(String, String)> {
        let (mut client, mut pod, head) = self.open(request).await?;
        pod.write_all(response.as_bytes()).await?;
        drop(pod);
        Ok((head, read_to_close(&mut client).await?))
    }
}

const GET: &str = "GET / HTTP/1.1\r\nHost: $HOST\r\nConnection: close\r\n\r\n";
const EMPTY: &str = "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";

fn lines(head: &str) -> Vec<&str> {
    let mut lines: Vec<_> =
        head.lines().filter(|line| !line.is_empty() && !line.starts_with("Date: ")).collect();
    lines[1..].sort_unstable();
    lines
}

/// Such a client's connection is closed without lingering, and its last bytes are held back for that.
#[tokio::test]
async fn a_client_that_says_close_gets_a_stream_as_it_comes_and_a_large_reply_whole() -> Result<()> {
    let (tenant, app, proxy) = warm("closing", json!({}), &[]).await?;
    let head = |line: &str, length: usize| {
        format!(
            "{line} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n",
            tenant.host("web")
        )
    };
    let mut client = TcpStream::connect(proxy.address).await?;
    client.write_all(head("GET /gate-body", 0).as_bytes()).await?;
    read_until(&mut client, "first\r\n").await?;
    app.open_gate();
    assert!(rouse_testkit::peers::http::read_to_close(&mut client).await?.ends_with("last\r\n0\r\n\r\n"));

    // With the stray line end of RFC 9112, section 2.2, while most of the reply is still to be sent.
    let body = "x".repeat(100_000);
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(16 * 1024)?;
    let mut client = socket.connect(proxy.address).await?;
    client.write_all((head("POST /", body.len()) + &body).as_bytes()).await?;
    app.has_had(2).await?;
    proxy.until_concurrency("web", 0).await?;
    client.write_all(b"\r\n").await?;
    let response = rouse_testkit::peers::http::read_to_close(&mut client).await?;
    assert!(response.contains(&body) && response.ends_with('}'), "{} bytes", response.len());
    Ok(())
}

#[tokio::test]
async fn names_keep_their_spelling_and_only_hop_by_hop_headers_go() -> Result<()> {
    let wire = Wire::new("spelling", json!({}), &[]).await?;
    let request = "GET /a/../b%2f//?q=%zz;&&=|{} HTTP/1.1\r\nHost: $HOST\r\nSOAPAction: a\r\nx_lower: é\r\n\
                   Connection: close, X-Secret, Host\r\nX-Secret: 1\r\nKeep-Alive: 5\r\nProxy-Authorization: x\r\n\
                   TE: gzip, trailers\r\nForwarded: for=x\r\nX-Forwarded-For: 1.1.1.1\r\nX-Forwarded-For: 2.2.2.2\r\n\
                   X-Forwarded-Proto: https\r\nX-Forwarded-Port: 443\r\n\r\n";
    let response = "HTTP/1.1 299 Odd\r\nETAG: x\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\n\
                    Content-Length: 0\r\n\r\n";
    let (forwarded, relayed) = wire.exchange(request, response).await?;
    let expected = [
        "GET /a/../b%2f//?q=%zz;&&=|{} HTTP/1.1",
        "Host: $HOST",
        "SOAPAction: a",
        "TE: trailers",
        "X-Forwarded-For: 1.1.1.1, 2.2.2.2, 127.0.0.1",
        "X-Forwarded-Host: $HOST",
        "X-Forwarded-Port: 443",
        "X-Forwarded-Proto: https",
        "x_lower: é",
    ];
    assert_eq!(lines(&forwarded), expected);
    let expected = [
        "HTTP/1.1 299 Odd",
        "Connection: close",
        "Content-Length: 0",
        "ETAG: x",
        "Set-Cookie: a",
        "Set-Cookie: b",
        "X-Keda-Http-Cold-Start: false",
    ];
    assert_eq!(lines(&relayed), expected);
    Ok(())
}

#[tokio::test]
async fn a_header_named_close_goes_only_if_connection_names_it_and_te_is_sent_once() -> Result<()> {
    let wire = Wire::new("close-header", json!({}), &[]).await?;
    for (connection, is_kept) in [("", true), ("Connection: close\r\n", false)] {
        let request = format!("GET / HTTP/1.0\r\nHost: $HOST\r\nClose: 1\r\n{connection}\r\n");
        assert_eq!(wire.exchange(&request, EMPTY).await?.0.contains("Close: 1"), is_kept);
    }
    let request = "GET / HTTP/1.0\r\nHost: $HOST\r\nTE: trailers\r\nTE: trailers\r\n\r\n";
    assert_eq!(wire.exchange(request, EMPTY).await?.0.matches("trailers").count(), 1);
    Ok(())
}

#[tokio::test]
async fn names_keep_their_spelling_when_http2_clients_share_the_pod() -> Result<()> {
    let settings = [("KEDA_HTTP_MAX_IDLE_CONNS_PER_HOST", "1")];
    let Wire { proxy, pod, host } = Wire::new("mixed-spelling", json!({}), &settings).await?;
    // Every reply has the number of its connection.
    tokio::spawn(async move {
        for number in 0..100 {
            let (mut stream, _) = pod.accept().await?;
            tokio::spawn(async move {
                let reply = format!("HTTP/1.1 204 No Content\r\nETAG: {number}\r\n\r\n");
                while read_until(&mut stream, "\r\n\r\n").await.is_ok() {
                    stream.write_all(reply.as_bytes()).await?;
                }
                anyhow::Ok(())
            });
        }
        anyhow::Ok(())
    });
    let over_http2 = async || {
        let request = proxy.request("GET", "web", "/").body(full(""))?;
        let reply = Connection::open(proxy.address, true).await?.send(request).await?;
        reply.header("etag").map(str::to_owned).context("no ETag")
    };
    let over_http1 = async || raw(proxy.address, GET.replace("$HOST", &host)).await;

    let pooled = eventually("HTTP/2 clients to reuse a connection", async || {
        let number = over_http2().await?;
        ensure!(over_http2().await? == number);
        Ok(number)
    })
    .await?;
    let reply = over_http1().await?;
    assert!(reply.contains(&format!("\r\nETAG: {pooled}\r\n")), "{reply}");
    eventually("both versions to share the pool's one place", async || {
        ensure!(over_http1().await?.contains(&format!("\r\nETAG: {}\r\n", over_http2().await?)));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn forwarding_headers_are_believed_only_from_listed_networks() -> Result<()> {
    let settings =
        [("KEDA_HTTP_TRUSTED_PROXIES", "192.0.2.0/24, ::1"), ("KEDA_HTTP_ENABLE_COLD_START_HEADER", "false")];
    let (_, _app, proxy) = warm("trusted", json!({}), &settings).await?;
    for (from, expected) in [
        ("127.0.0.1", [Some("127.0.0.1"), Some("http"), None]),
        ("::1", [Some("1.1.1.1, ::1"), Some("https"), Some("1")]),
    ] {
        let request = proxy
            .request("GET", "web", "/")
            .header("x-forwarded-for", "1.1.1.1")
            .header("x-forwarded-proto", "https");
        let address = std::net::SocketAddr::new(from.parse()?, proxy.address.port());
        let reply =
            rouse_testkit::peers::http::send(address, request.header("x_real_ip", "1").body(full(""))?)
                .await?;
        let seen = reply.json()?;
        assert_eq!(
            ["x-forwarded-for", "x-forwarded-proto", "x_real_ip"].map(|name| seen["headers"][name].as_str()),
            expected
        );
        assert_eq!(reply.header("x-keda-http-cold-start"), None);
    }
    Ok(())
}

#[tokio::test]
async fn sloppy_but_harmless_requests_are_served() -> Result<()> {
    let wire = Wire::new("sloppy", json!({}), &[]).await?;
    for (request, first_line) in [
        (
            "GET http://$HOST/x?y HTTP/1.1\r\nHost: other.test\r\nConnection: close\r\n\r\n",
            "GET /x?y HTTP/1.1",
        ),
        ("GET http://$HOST?y HTTP/1.0\r\n\r\n", "GET /?y HTTP/1.1"),
        ("GET http://$HOST HTTP/1.0\r\n\r\n", "GET / HTTP/1.1"),
        ("\r\nGET / HTTP/1.1\nHost: $HOST\nConnection: close\n\n", "GET / HTTP/1.1"),
        ("GET  /  HTTP/1.0\r\nHost: $HOST\r\n\r\n", "GET / HTTP/1.1"),
        ("OPTIONS * HTTP/1.0\r\nHost: $HOST\r\n\r\n", "OPTIONS * HTTP/1.1"),
        (
            "PURGE /é HTTP/1.0\r\nHost: $HOST\r\nContent-Length: 0\r\nContent-Length: 0\r\n\r\n",
            "PURGE /é HTTP/1.1",
        ),
    ] {
        let (forwarded, relayed) = wire.exchange(request, EMPTY).await.context(request)?;
        assert_eq!(lines(&forwarded)[0], first_line);
        assert!(
            forwarded.contains("\r\nHost: $HOST\r\n") && relayed.contains(" 204 "),
            "{forwarded}{relayed}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_target_reaches_the_pod_byte_for_byte() -> Result<()> {
    let wire = Wire::new("raw-targets", json!({}), &[]).await?;
    let every: String = ('!'..='~').filter(|it| !"#?".contains(*it)).collect();
    for target in [r#"/search?q={"a":"b"}"#, "/items?size=>5", &format!("/{every}?{every}?")] {
        let (forwarded, _) = wire.exchange(&GET.replacen('/', target, 1), EMPTY).await?;
        assert_eq!(lines(&forwarded)[0], format!("GET {target} HTTP/1.1"));
    }
    Ok(())
}

#[tokio::test]
async fn a_length_stays_even_if_connection_names_it() -> Result<()> {
    let wire = Wire::new("named-length", json!({}), &[]).await?;
    let request =
        "POST / HTTP/1.1\r\nHost: $HOST\r\nConnection: close, Content-Length\r\nContent-Length: 2\r\n\r\nab";
    let (mut client, mut pod, forwarded) = wire.open(request).await?;
    assert!(forwarded.contains("\r\nContent-Length: 2\r\n"), "{forwarded}");
    read_until(&mut pod, "ab").await?;
    pod.write_all(b"HTTP/1.1 200 OK\r\nConnection: Content-Length\r\nContent-Length: 2\r\n\r\ncd").await?;
    let relayed = read_to_close(&mut client).await?;
    assert!(relayed.contains("\r\nContent-Length: 2\r\n") && relayed.ends_with("\r\n\r\ncd"), "{relayed}");
    Ok(())
}

#[tokio::test]
async fn a_pod_that_sends_more_than_its_response_is_not_asked_again_on_that_connection() -> Result<()> {
    let wire = Wire::new("surplus", json!({}), &[]).await?;
    let (mut client, mut pod, _) = wire.open(GET).await?;
    pod.write_all(b"HTTP/1.1 204 No Content\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await?;
    assert_eq!(read_to_close(&mut client).await?.matches("HTTP/1.1 ").count(), 1);
    assert_eq!(read_to_close(&mut pod).await?, "");
    Ok(())
}

#[tokio::test]
async fn trailers_pass_unannounced_but_cannot_name_a_client_or_a_length() -> Result<()> {
    let wire = Wire::new("trailers", json!({}), &[]).await?;
    let head = "POST / HTTP/1.1\r\nHost: $HOST\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
    let trailers = "0\r\nX-Real-IP: 1.1.1.1\r\nContent-Length: 1\r\nHost: a\r\nSum: 1\r\n\r\n";
    let (mut client, mut pod, _) = wire.open(&[head, trailers].concat()).await?;
    assert_eq!(read_until(&mut pod, "\r\n\r\n").await?, "0\r\nSum: 1\r\n\r\n");
    pod.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nSum: 2\r\n\r\n").await?;
    assert!(read_to_close(&mut client).await?.ends_with("\r\n\r\n0\r\nSum: 2\r\n\r\n"));
    Ok(())
}

#[tokio::test]
async fn ambiguous_or_malformed_requests_are_refused_and_never_forwarded() -> Result<()> {
    let (tenant, app, proxy) = warm("ambiguous", json!({}), &[]).await?;
    let post = |headers: &str| {
        format!(
            "POST / HTTP/1.1\r\nHost: $HOST\r\n{headers}\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: $HOST\r\n\r\n"
        )
    };
    let both = post("Content-Length: 5\r\nTransfer-Encoding: chunked");
    let cases = [
        (both.clone(), 400),
        (post("Transfer-Encoding: chunked\r\ncontent-LENGTH: 5"), 400),
        (post("Content-Length: 5\r\nContent-Length: 6"), 400),
        (post("Content-Length: +5"), 400),
        (post("Content-Length : 5"), 400),
        (post("Transfer-Encoding: chunked, chunked"), 400),
        (post("Transfer-Encoding: identity\r\nTransfer-Encoding: chunked"), 400),
        (post("Transfer-Encoding: chunked, gzip"), 400),
        (post("X: a\r\n Transfer-Encoding: chunked"), 400),
        (post("Transfer-Encoding: gzip, chunked"), 501),
        (post("Transfer-Encoding: chunked").replacen("1.1", "1.0", 1), 400),
        (post("Host: other.test"), 400),
        ("GET / HTTP/1.1\r\n\r\n".into(), 400),
        ("GET / HTTP/1.1\r\nHost: $HOST:1@other.test\r\n\r\n".into(), 400),
        ("GET * HTTP/1.1\r\nHost: $HOST\r\n\r\n".into(), 400),
        ("CONNECT $HOST:443 HTTP/1.1\r\nHost: $HOST\r\n\r\n".into(), 501),
        ("\u{16}\u{3}\u{1}\0\r\n\r\n".into(), 400),
    ];
    for (request, status) in cases {
        let response = raw(proxy.address, request.replace("$HOST", &tenant.host("web"))).await?;
        assert!(
            response.get(9..12) == Some(&status.to_string()) && response.matches("HTTP/1.").count() == 1,
            "{request}{response}"
        );
    }
    assert_eq!(app.requests(), 0);

    // Behind other requests on the same connection, whose bodies look like heads.
    let decoy = "POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\n";
    let sized = format!("POST / HTTP/1.1\r\nHost: $HOST\r\nContent-Length: {}\r\n\r\n{decoy}", decoy.len());
    let chunked = format!(
        "POST / HTTP/1.1\r\nHost: $HOST\r\nTransfer-Encoding: chunked\r\n\r\n{:x};x=1\r\n{decoy}\r\n0\r\nA: b\r\n\r\n",
        decoy.len()
    );
    let responses = raw(
        proxy.address,
        [&*sized, &chunked, &chunked, &sized, &both].concat().replace("$HOST", &tenant.host("web")),
    )
    .await?;
    let statuses: Vec<_> =
        responses.match_indices("HTTP/1.1 ").map(|(at, _)| &responses[at + 9..at + 12]).collect();
    assert_eq!((statuses, app.requests()), (vec!["200", "200", "200", "200", "400"], 4));
    Ok(())
}

#[tokio::test]
async fn a_broken_upload_never_looks_complete_to_the_pod() -> Result<()> {
    let wire = Wire::new("broken-upload", json!({}), &[]).await?;
    let (mut client, mut pod, _) =
        wire.open("POST / HTTP/1.1\r\nHost: $HOST\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n").await?;
    read_until(&mut pod, "a\r\n").await?;
    client.write_all(b"zz\r\n").await?;
    assert!(read_to_close(&mut client).await?.starts_with("HTTP/1.1 400 "));
    assert_eq!(read_to_close(&mut pod).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_pods_bad_response_is_a_502_and_a_cut_one_stays_cut() -> Result<()> {
    let wire = Wire::new("bad-pod", json!({}), &[]).await?;
    for response in [
        "",
        "not HTTP\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\nab",
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
    ] {
        let (_, relayed) = wire.exchange(GET, response).await?;
        assert!(
            relayed.starts_with("HTTP/1.1 502 ") && relayed.ends_with("\r\n\r\nBad Gateway\n"),
            "{response}{relayed}"
        );
    }
    let (mut client, mut pod, _) = wire.open(GET).await?;
    pod.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n").await?;
    read_until(&mut client, "\r\na\r\n").await?;
    drop(pod);
    assert_eq!(read_to_close(&mut client).await?, "");
    wire.proxy.logged("response cut short").await.map(drop)
}

#[tokio::test]
async fn old_peers_interim_responses_and_early_answers_are_handled() -> Result<()> {
    let wire = Wire::new("old-peers", json!({}), &[]).await?;
    let (_, relayed) =
        wire.exchange(GET, "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n\r\nuntil close").await?;
    assert!(
        relayed.starts_with("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 ")
            && relayed.ends_with("until close\r\n0\r\n\r\n"),
        "{relayed}"
    );
    let chunked =
        "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n";
    let (_, relayed) = wire.exchange("GET / HTTP/1.0\r\nHost: $HOST\r\n\r\n", chunked).await?;
    assert!(relayed.starts_with("HTTP/1.0 200 ") && relayed.ends_with("\r\n\r\nab"), "{relayed}");

    let (mut client, mut pod, _) = wire
        .open("PUT / HTTP/1.1\r\nHost: $HOST\r\nExpect: 100-continue\r\nContent-Length: 9999999\r\n\r\n")
        .await?;
    pod.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
    assert_eq!(read_until(&mut client, "\r\n\r\n").await?, "HTTP/1.1 100 Continue\r\n\r\n");
    client.write_all(b"start").await?;
    pod.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").await?;
    assert!(read_until(&mut client, "\r\n\r\n").await?.starts_with("HTTP/1.1 413 "));
    Ok(())
}

#[tokio::test]
async fn max_forwards_is_spent_and_a_client_that_leaves_frees_the_pod() -> Result<()> {
    let wire = Wire::new("last-hop", json!({}), &[]).await?;
    let (client, mut pod, forwarded) =
        wire.open("OPTIONS / HTTP/1.1\r\nHost: $HOST\r\nMax-Forwards: 2\r\n\r\n").await?;
    assert!(forwarded.contains("Max-Forwards: 1\r\n"), "{forwarded}");
    drop(client);
    assert_eq!(read_to_close(&mut pod).await?, "");
    assert_eq!(
        wire.proxy.send(wire.proxy.request("OPTIONS", "web", "/").header("max-forwards", 0)).await?.status,
        200
    );
    until_equal("the counts", [0, 1], async || wire.proxy.counts("web").await).await
}

#[tokio::test]
async fn a_sloppy_http1_response_is_tidied_for_an_http2_client() -> Result<()> {
    let wire = Wire::new("tidied", json!({}), &[]).await?;
    for (response, body) in [
        ("200 OK\r\nContent-Length: 2\r\nContent-Length: 2, 2\r\n\r\nab", "ab"),
        ("204 No Content\r\nContent-Length: 5\r\n\r\n", ""),
        ("200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nKeep-Alive: 1\r\nA: b\r\n\r\n", "ab"),
    ] {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--http2-prior-knowledge",
            "-H",
            &format!("Host: {}", wire.host),
            &format!("http://{}/", wire.proxy.address),
        ]);
        let pod = async {
            let (mut pod, _) = soon("a connection", wire.pod.accept()).await??;
            read_until(&mut pod, "\r\n\r\n").await?;
            Ok(pod.write_all(format!("HTTP/1.1 {response}").as_bytes()).await?)
        };
        assert_eq!(tokio::try_join!(output_of(&mut curl), pod)?.0, body);
    }
    Ok(())
}

#[tokio::test]
async fn a_tunnel_ends_when_its_pod_has_closed_even_if_the_client_stays() -> Result<()> {
    let wire = Wire::new("half-closed", json!({}), &[]).await?;
    let (_client, mut pod, _) =
        wire.open("GET / HTTP/1.1\r\nHost: $HOST\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n").await?;
    pod.write_all(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n").await?;
    drop(pod);
    wire.proxy.until_concurrency("web", 0).await
}

#[tokio::test]
async fn a_request_is_not_repeated_once_its_pod_has_begun_to_reply() -> Result<()> {
    let wire = Wire::new("half-answered", json!({}), &[]).await?;
    let request = "PUT / HTTP/1.1\r\nHost: $HOST\r\n\r\n";
    for start in ["HTTP/1.1 102 Processing\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-"] {
        let (mut client, mut pod, _) = wire.open(request).await?;
        pod.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
        read_until(&mut client, "\r\n\r\n").await?;
        client.write_all(request.replace("$HOST", &wire.host).as_bytes()).await?;
        read_until(&mut pod, "\r\n\r\n").await?;
        pod.write_all(start.as_bytes()).await?;
        drop(pod);
        tokio::select! {
            refusal = read_until(&mut client, "HTTP/1.1 502 ") => drop(refusal?),
            _ = wire.pod.accept() => anyhow::bail!("the request was repeated after {start:?}"),
        }
    }
    Ok(())
}
