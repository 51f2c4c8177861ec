//! A small HTTP server for probes, metrics and gRPC: everything but users' traffic.

mod connections;

use std::{convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use connections::Connections;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{
    body::{Body, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use rustls::pki_types::CertificateDer;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::{either::Either, sync::CancellationToken};
use tonic::body::Body as BoxedBody;
use tower::{BoxError, Service, ServiceExt};

use crate::{
    net::Listener,
    tls::mutual::{Mutual, Peer},
};

const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// Any pod may reach some of these ports, so one connection can make us keep little.
const MAX_STREAMS: u32 = 4;
const BUFFER_BYTES: u32 = 64 * 1024;
/// KEDA keeps one stream per ScaledObject, all on one connection.
const MAX_KEDA_STREAMS: u32 = 250_000;
const PING_INTERVAL: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// An interceptor adds this header to a tenant's request that could reach one of these servers, which all refuse it.
pub const EXTERNAL_HOP: HeaderName = HeaderName::from_static("x-rouse-external-hop");

/// The first byte of a TLS handshake.
const TLS_RECORD: u8 = 0x16;
/// An interceptor lists its open listeners for attached Services at this path of its admin port.
pub const LISTENERS_PATH: &str = "/listeners";
/// Neither a kubelet nor the operator has a certificate to show, so these paths stay open under mutual TLS.
const PROBES: [&str; 4] = ["/livez", "/readyz", LISTENERS_PATH, "/grpc.health.v1.Health/Check"];

/// Why a component cannot serve its ports.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot serve")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Listen(#[from] crate::net::ListenError),
    #[error("cannot load certificates")]
    Tls(#[from] crate::tls::Error),
}

#[derive(Clone)]
pub enum Security {
    Plain,
    Tls(TlsAcceptor),
    /// Only this peer may call. The port still answers probes in the clear.
    Mutual(Arc<Mutual>, Peer),
}

/// Who calls a port, which decides how much one connection may ask for.
#[derive(Clone, Copy)]
enum Callers {
    Anyone,
    Trusted,
}

impl Security {
    pub fn mutual(mutual: Option<Arc<Mutual>>, caller: Peer) -> Self {
        mutual.map_or(Self::Plain, |mutual| Self::Mutual(mutual, caller))
    }

    /// Returns the stream, and whether its caller may ask for more than probes.
    async fn accept(&self, stream: TcpStream) -> io::Result<(Stream, bool)> {
        Ok(match self {
            Self::Plain => (Either::Left(stream), true),
            Self::Tls(acceptor) => (Either::Right(acceptor.accept(stream).await?), true),
            Self::Mutual(mutual, caller) => {
                let mut first = [0];
                stream.peek(&mut first).await?;
                match first {
                    [TLS_RECORD] => (Either::Right(mutual.accept(stream, *caller).await?), true),
                    _ => (Either::Left(stream), mutual.permissive),
                }
            }
        })
    }
}

/// A request extension with the client's certificate chain, which has been verified as the server's TLS settings say.
#[derive(Clone)]
pub struct PeerCertificates(pub Arc<[CertificateDer<'static>]>);

/// A request extension with the client's address.
#[derive(Clone, Copy)]
pub struct PeerAddress(pub IpAddr);

type Stream = Either<TcpStream, TlsStream<TcpStream>>;

/// A port to serve. Any pod is taken to be able to call it, unless it is made [`trusted`](Self::trusted).
pub struct Server {
    listener: Listener,
    security: Security,
    callers: Callers,
}

impl Server {
    pub fn new(listener: Listener, security: Security) -> Self {
        Self { listener, security, callers: Callers::Anyone }
    }

    /// Lets a connection ask for more, where NetworkPolicies, mutual TLS or a loopback address keep tenants away.
    pub fn trusted(self) -> Self {
        Self { callers: Callers::Trusted, ..self }
    }

    /// Serves HTTP/1 and HTTP/2 until `stop`, then gives calls a moment to finish.
    pub async fn serve<S, B>(self, service: S, stop: CancellationToken) -> io::Result<()>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let Self { listener, security, callers } = self;
        let acceptor = listener.start()?;
        let mut connections = Connections::new(match callers {
            Callers::Anyone => 512,
            Callers::Trusted => 1_024,
        });
        loop {
            let (stream, peer) = tokio::select! {
                accepted = acceptor.accept() => accepted,
                Some(()) = connections.next_closed() => continue,
                () = stop.cancelled() => break,
            };
            // A connection that the runtime cannot take is dropped, so that the others are still served.
            let Ok(stream) = tokio::net::TcpStream::from_std(stream) else { continue };
            let security = security.clone();
            let service = service.clone();
            let stop = stop.clone();
            connections.spawn(peer.ip(), async move {
                match timeout(HEAD_TIMEOUT, security.accept(stream)).await {
                    Ok(Ok((stream, trusted))) => {
                        let builder = builder(if trusted { callers } else { Callers::Anyone });
                        serve_connection(builder, stream, peer.ip(), trusted, service, stop).await
                    }
                    Ok(Err(error)) => tracing::debug!(%peer, cause = %error, "refused a connection"),
                    Err(_) => {}
                }
            });
        }
        drop(acceptor);
        let _ = timeout(CLOSE_TIMEOUT, async { while connections.next_closed().await.is_some() {} }).await;
        Ok(())
    }
}

/// Refuses a tenant's request, and anything but a probe from a caller that is not trusted.
fn refusal(request: &Request<Incoming>, trusted: bool) -> Option<Response<Full<Bytes>>> {
    if request.headers().contains_key(EXTERNAL_HOP) {
        return Some(phrase(StatusCode::FORBIDDEN));
    }
    let is_allowed = trusted || PROBES.contains(&request.uri().path());
    (!is_allowed).then(|| text(StatusCode::FORBIDDEN, "this port needs mutual TLS"))
}

fn builder(callers: Callers) -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(BUFFER_BYTES as usize);
    let mut http2 = builder.http2();
    http2.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
    match callers {
        Callers::Anyone => {
            http2.max_concurrent_streams(MAX_STREAMS).initial_connection_window_size(BUFFER_BYTES)
        }
        Callers::Trusted => http2
            .max_concurrent_streams(MAX_KEDA_STREAMS)
            .max_pending_accept_reset_streams(MAX_KEDA_STREAMS as usize),
    };
    builder
}

async fn serve_connection<S, B>(
    builder: auto::Builder<TokioExecutor>,
    io: Stream,
    ip: IpAddr,
    trusted: bool,
    service: S,
    stop: CancellationToken,
) where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let peer = match &io {
        Either::Right(tls) => tls.get_ref().1.peer_certificates().map(|chain| PeerCertificates(chain.into())),
        Either::Left(_) => None,
    };
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(PeerAddress(ip.to_canonical()));
        if let Some(peer) = &peer {
            request.extensions_mut().insert(peer.clone());
        }
        let service = service.clone();
        async move {
            match refusal(&request, trusted) {
                Some(response) => Ok(response.map(BoxedBody::new)),
                None => service.oneshot(request).await.map(|response| response.map(BoxedBody::new)),
            }
        }
    });
    let connection = builder.serve_connection(TokioIo::new(io), service);
    let mut connection = std::pin::pin!(connection);
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

pub fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    reply(status, "text/plain; charset=utf-8", body)
}

/// Returns a response whose body is its status phrase.
pub fn phrase(status: StatusCode) -> Response<Full<Bytes>> {
    text(status, status.canonical_reason().unwrap_or_default())
}

/// Returns the answer to a readiness probe.
pub fn readiness(ready: bool) -> Response<Full<Bytes>> {
    phrase(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
}
