//! HTTP clients: hyper for what is well-formed, and a bare socket for what is not.

use std::{convert::Infallible, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;

use crate::wait::soon;

/// These two limits are above the proxy's own, so that a test's peers never refuse a message first.
pub(super) const MAX_HEADERS: usize = 2_000;
pub(super) const MAX_HEAD_BYTES: u32 = 1 << 20;

pub type Body = BoxBody<Bytes, Infallible>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed()
}

/// Returns a body of unknown length, which ends when the sender is dropped.
pub fn streamed() -> (mpsc::Sender<Frame<Bytes>>, Body) {
    let (sender, receiver) = mpsc::channel(1);
    (sender, BodyExt::boxed(StreamBody::new(ReceiverStream::new(receiver).map(Ok))))
}

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> Result<Self> {
        let (head, body) = response.into_parts();
        let body = soon("a response's body", body.collect()).await??;
        Ok(Self { status: head.status.as_u16(), headers: head.headers, body: body.to_bytes() })
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap_or("(not UTF-8)")
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json(&self) -> Result<serde_json::Value> {
        serde_json::from_slice(&self.body).with_context(|| format!("{self:?}"))
    }
}

pub enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Connection {
    pub async fn open(address: SocketAddr, http2: bool) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Self::over(stream, http2).await
    }

    pub async fn over(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, http2: bool) -> Result<Self> {
        let io = TokioIo::new(io);
        if http2 {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .max_header_list_size(MAX_HEAD_BYTES)
                .handshake(io)
                .await?;
            tokio::spawn(connection);
            return Ok(Self::Http2(sender));
        }
        let (sender, connection) = http1::Builder::new()
            .max_headers(MAX_HEADERS)
            .max_header_size(MAX_HEAD_BYTES as usize)
            .handshake(io)
            .await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self::Http1(sender))
    }

    /// Returns another handle to an HTTP/2 connection.
    pub fn share(&self) -> Result<Self> {
        let Self::Http2(sender) = self else { anyhow::bail!("HTTP/1 cannot be shared") };
        Ok(Self::Http2(sender.clone()))
    }

    /// Sends a request and returns the response's head. Give it a path and a `Host`, whichever version is spoken.
    pub async fn start(&mut self, mut request: Request<Body>) -> Result<Response<Incoming>> {
        let exchange = async {
            Ok(match self {
                Self::Http1(sender) => {
                    sender.ready().await?;
                    sender.send_request(request).await?
                }
                Self::Http2(sender) => {
                    let host = request.headers_mut().remove("host").context("the request has no Host")?;
                    *request.uri_mut() = format!("http://{}{}", host.to_str()?, request.uri()).parse()?;
                    sender.send_request(request).await?
                }
            })
        };
        soon("a response", exchange).await?
    }

    pub async fn send(&mut self, request: Request<Body>) -> Result<Reply> {
        Reply::read(self.start(request).await?).await
    }
}

/// Sends one HTTP/1.1 request on a connection of its own.
pub async fn send(address: SocketAddr, request: Request<Body>) -> Result<Reply> {
    Connection::open(address, false).await?.send(request).await
}

pub async fn get(address: SocketAddr, host: &str, path: &str) -> Result<Reply> {
    send(address, Request::get(path).header("host", host).body(full(""))?).await
}

/// Writes these bytes, and returns all that comes back until the server closes.
pub async fn raw(address: SocketAddr, bytes: impl AsRef<[u8]>) -> Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(bytes.as_ref()).await?;
    read_to_close(&mut stream).await
}

pub async fn read_to_close(stream: &mut TcpStream) -> Result<String> {
    let mut received = Vec::new();
    soon("the peer to close", stream.read_to_end(&mut received)).await??;
    Ok(String::from_utf8_lossy(&received).into_owned())
}

/// Reads up to and including `end`, and no further.
pub async fn read_until(stream: &mut TcpStream, end: &str) -> Result<String> {
    let mut received = Vec::new();
    while !received.ends_with(end.as_bytes()) {
        let byte = soon(end, stream.read_u8()).await?;
        ensure!(byte.is_ok(), "closed before {end:?}, after {:?}", String::from_utf8_lossy(&received));
        received.push(byte?);
    }
    Ok(String::from_utf8_lossy(&received).into_owned())
}
