//! How streams to an HTTP/2 pod begin and end, seen from the pod.

use std::net::Shutdown;

use bytes::Bytes;
use h2::{Reason, RecvStream, server::SendResponse};
use http::Response;
use rouse_testkit::peers::http::{read_to_close, read_until};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

type Stream = (Request<RecvStream>, SendResponse<Bytes>);

/// An interceptor, and a pod behind it that leaves its streams to the test.
struct Pair {
    proxy: Interceptor,
    host: String,
    streams: mpsc::Receiver<Stream>,
    sockets: mpsc::Receiver<std::net::TcpStream>,
    _pod: AbortOnDropHandle<Result<()>>,
}

impl Pair {
    async fn start(namespace: &str) -> Result<Self> {
        let tenant = Tenant::new(namespace).await?;
        let pod = TcpListener::bind((unused_ip(), 8080)).await?;
        tenant.routed("web", json!({}), &[pod.local_addr()?]).await?;
        tenant.service("web", Some("kubernetes.io/h2c")).await?;
        let (sender, streams) = mpsc::channel(8);
        let (accepted, sockets) = mpsc::channel(8);
        let _pod = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let socket = pod.accept().await?.0.into_std()?;
                accepted.try_send(socket.try_clone()?)?;
                connections.spawn(pass_on_streams(TcpStream::from_std(socket)?, sender.clone()));
            }
        }));
        Ok(Self {
            proxy: Interceptor::start(&tenant, &[]).await?,
            host: tenant.host("web"),
            streams,
            sockets,
            _pod,
        })
    }

    /// `rest` follows the `Host` line of an HTTP/1.1 request.
    async fn send(&mut self, method: &str, rest: &str) -> Result<(TcpStream, Stream)> {
        let mut client = TcpStream::connect(self.proxy.address).await?;
        client.write_all(format!("{method} / HTTP/1.1\r\nHost: {}\r\n{rest}", self.host).as_bytes()).await?;
        Ok((client, self.next_stream().await?))
    }

    async fn next_stream(&mut self) -> Result<Stream> {
        soon("a stream", self.streams.recv()).await?.context("the pod stopped")
    }

    /// Stops the interceptor while it waits for its sockets. In the middle of a turn, it could read a
    /// request and write it on before it has looked at the others.
    async fn freeze(&self) -> Result<()> {
        self.until_threads_are("S (sleeping)").await?;
        self.proxy.process.signal(Signal::STOP)?;
        self.until_threads_are("T (stopped)").await
    }

    async fn until_threads_are(&self, state: &str) -> Result<()> {
        eventually(state, async || {
            for thread in std::fs::read_dir(format!("/proc/{}/task", self.proxy.process.id()))? {
                ensure!(std::fs::read_to_string(thread?.path().join("status"))?.contains(state));
            }
            Ok(())
        })
        .await
    }
}

async fn pass_on_streams(socket: TcpStream, streams: mpsc::Sender<Stream>) -> Result<()> {
    let mut connection = h2::server::handshake(socket).await?;
    while let Some(stream) = connection.accept().await {
        streams.send(stream?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn lengths_cross_between_the_versions() -> Result<()> {
    let mut pair = Pair::start("h2-lengths").await?;
    for (method, length) in [("POST", Some("0")), ("OPTIONS", Some("0")), ("GET", None)] {
        let (mut client, (request, mut respond)) = pair.send(method, "Connection: close\r\n\r\n").await?;
        assert!(request.body().is_end_stream());
        assert_eq!(request.headers().get("content-length").map(|it| it.to_str()).transpose()?, length);
        let head = Response::builder().header("content-length", 5).body(())?;
        respond.send_response(head, false)?.send_data("whole".into(), true)?;
        let response = read_to_close(&mut client).await?;
        assert!(
            response.contains("Content-Length: 5\r\n") && response.ends_with("\r\n\r\nwhole"),
            "{response}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_leaves_resets_its_stream_and_its_upload_never_looks_complete() -> Result<()> {
    let mut pair = Pair::start("h2-leaving").await?;
    let (client, (_request, mut respond)) = pair.send("GET", "\r\n").await?;
    drop(client);
    assert_eq!(soon("a reset", std::future::poll_fn(|cx| respond.poll_reset(cx))).await??, Reason::CANCEL);

    for is_answered in [false, true] {
        let (mut client, (mut request, mut respond)) =
            pair.send("POST", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n").await?;
        assert_eq!(soon("data", request.body_mut().data()).await?.transpose()?, Some("half".into()));
        let _response = is_answered.then(|| respond.send_response(Response::new(()), false)).transpose()?;
        if is_answered {
            read_until(&mut client, "\r\n\r\n").await?;
        }
        drop(client);
        let end = soon("a reset", request.body_mut().data()).await?;
        assert!(matches!(&end, Some(Err(error)) if error.is_reset()), "{is_answered}: {end:?}");
    }
    pair.proxy.until_concurrency("web", 0).await
}

#[tokio::test]
async fn a_reset_is_a_502_before_the_head_and_cuts_the_response_after_it() -> Result<()> {
    let mut pair = Pair::start("h2-resets").await?;
    let (mut client, (_, mut respond)) = pair.send("POST", "\r\n").await?;
    respond.send_reset(Reason::INTERNAL_ERROR);
    assert_eq!(read_until(&mut client, "\r\n").await?, "HTTP/1.1 502 Bad Gateway\r\n");

    for reason in [Reason::INTERNAL_ERROR, Reason::NO_ERROR] {
        let (mut client, (_, mut respond)) = pair.send("GET", "\r\n").await?;
        let mut body = respond.send_response(Response::new(()), false)?;
        body.send_data("half".into(), false)?;
        read_until(&mut client, "half\r\n").await?;
        body.send_reset(reason);
        assert_eq!(read_to_close(&mut client).await?, "", "{reason}");
    }
    pair.proxy.until_concurrency("web", 0).await
}

#[tokio::test]
async fn an_http2_client_learns_why_the_pod_reset_its_stream() -> Result<()> {
    let mut pair = Pair::start("h2-reasons").await?;
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(pair.proxy.address).await?).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    for reason in [Reason::CANCEL, Reason::ENHANCE_YOUR_CALM] {
        client = client.ready().await?;
        let (response, _) =
            client.send_request(Request::get(format!("http://{}/", pair.host)).body(())?, true)?;
        let (_, mut respond) = pair.next_stream().await?;
        let mut body = respond.send_response(Response::new(()), false)?;
        let mut response = soon("a head", response).await??;
        body.send_reset(reason);
        let end = soon("a reset", response.body_mut().data()).await?;
        assert_eq!(end.and_then(|end| end.err()?.reason()), Some(reason));
    }
    Ok(())
}

#[tokio::test]
async fn a_post_that_meets_a_connection_as_it_closes_goes_out_on_another() -> Result<()> {
    let mut pair = Pair::start("h2-closing").await?;
    let (mut client, (_, mut respond)) = pair.send("GET", "\r\n").await?;
    for _ in 0..3 {
        respond.send_response(Response::builder().status(204).body(())?, true)?;
        assert!(read_until(&mut client, "\r\n\r\n").await?.starts_with("HTTP/1.1 204"));

        // Frozen, so that it finds the request and the close both at once.
        pair.freeze().await?;
        let post = format!("POST / HTTP/1.1\r\nHost: {}\r\nContent-Length: 4\r\n\r\nonce", pair.host);
        client.write_all(post.as_bytes()).await?;
        // A close would wait for any process that another test is just forking.
        pair.sockets.try_recv()?.shutdown(Shutdown::Both)?;
        pair.proxy.process.signal(Signal::CONT)?;

        let mut request;
        (request, respond) = pair.next_stream().await?;
        assert_eq!(soon("data", request.body_mut().data()).await?.transpose()?, Some("once".into()));
    }
    Ok(())
}
