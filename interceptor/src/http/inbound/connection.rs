//! Serves one client connection.

use std::{convert::Infallible, future::poll_fn, io, pin::Pin, sync::Arc, task::Poll};

use futures::FutureExt;
use http::{Request, Response, StatusCode};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rouse_platform::telemetry::logging::DETAIL;
use tokio::net::TcpStream;
use tower::BoxError;

use super::{
    ActiveRequest,
    client::{Client, Shutdown},
    http2,
    socket::{Io, Socket},
    supervisor::Registration,
};
use crate::{
    budget::Chunk,
    limits,
    net::{ServerTls, Tcp},
};

/// A handler answers the requests of one client connection. It never fails, because every error becomes a response.
pub(crate) trait Handler: Send + Sync + 'static {
    type Body: Body<Data = Chunk, Error: Into<BoxError>> + Send + 'static;

    fn handle(
        &self,
        active: ActiveRequest,
        request: Request<Incoming>,
    ) -> impl Future<Output = Response<Self::Body>> + Send + use<Self>;
}

/// These are one listener's settings. hyper-util can choose the HTTP version for us, but cannot limit heads
/// exactly or lift the limit on HTTP/1 trailers.
pub(crate) struct Protocols {
    tls: Option<ServerTls>,
    http1: http1::Builder,
}

impl Protocols {
    pub(crate) fn new(tls: Option<ServerTls>) -> Self {
        let mut http1 = http1::Builder::new();
        http1
            .preserve_header_case(true)
            .title_case_headers(true)
            // The socket watches for a hang-up. hyper would take a second 8 KiB buffer to do that.
            .half_close(true)
            .allow_multiple_spaces_in_request_line_delimiters(true)
            .max_headers(limits::MAX_HEADERS)
            .max_header_size(limits::MAX_HEAD_BYTES)
            .max_buf_size(limits::MAX_HEAD_BYTES)
            // The supervisor times heads. hyper's timer would also cut idle connections at that limit.
            .header_read_timeout(None);
        Self { tls, http1 }
    }

    pub(crate) async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        client: Arc<Client>,
        registration: Registration,
        handler: impl Handler,
    ) {
        let (socket, is_http2) = tokio::select! {
            biased;
            opened = self.open(stream, &client, registration) => match opened {
                Ok(opened) => opened,
                Err(error) => return tracing::debug!(target: DETAIL, client = %client.ip, %error, "handshake failed"),
            },
            _ = poll_fn(|cx| client.poll_shutdown(cx).map_or(Poll::Pending, Poll::Ready)) => return,
        };
        // The service is of hyper's own kind, because tower's would defer `begin_request` until the first poll.
        let service = service_fn(|request| {
            handler.handle(client.begin_request(&request), request).map(Ok::<_, Infallible>)
        });
        let io = TokioIo::new(socket);
        let result = if is_http2 {
            client.begin_http2();
            // The connection is boxed, as is the TLS handshake, or every HTTP/1 connection would carry room for it.
            let mut connection = Box::pin(http2::builder(client.clone()).serve_connection(io, service));
            drive(&client, connection.as_mut(), |it| it.graceful_shutdown()).await.unwrap_or(Ok(()))
        } else {
            let mut connection = self.http1.serve_connection(io, service).with_upgrades();
            loop {
                let ended = drive(&client, Pin::new(&mut connection), |it| it.graceful_shutdown()).await;
                if let Some(result) = ended {
                    break result;
                }
                // hyper never shrinks its buffers, so a fresh instance takes the socket over.
                let Some(parts) = connection.into_parts() else { return };
                client.charges.forget_buffers();
                connection = self.http1.serve_connection(parts.io, service).with_upgrades();
            }
        };
        if let Err(error) = result {
            if error.is_parse() {
                let status = if error.is_parse_too_large() {
                    StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
                } else {
                    StatusCode::BAD_REQUEST
                };
                client.server.telemetry.unparsable(status);
            }
            tracing::debug!(target: DETAIL, client = %client.ip, %error, "connection failed");
        }
    }

    /// Returns the socket, and whether the client speaks HTTP/2.
    async fn open(
        &self,
        stream: TcpStream,
        client: &Arc<Client>,
        registration: Registration,
    ) -> io::Result<(Socket, bool)> {
        let stream = Tcp::new(stream);
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => Box::new(Box::pin(tls.accept(stream, &client.account)).await?),
            None => Box::new(stream),
        };
        let mut socket = Socket::new(io, client.clone(), registration);
        let http2 = socket.speaks_http2().await?;
        Ok((socket, http2))
    }
}

/// Drives a connection, and shuts it down when it is told to. Returns `None` if the connection is between
/// requests, and should give its buffers back.
async fn drive<C: Future<Output = hyper::Result<()>>>(
    client: &Client,
    mut connection: Pin<&mut C>,
    close: impl FnOnce(Pin<&mut C>),
) -> Option<hyper::Result<()>> {
    let mut close = Some(close);
    poll_fn(|cx| {
        match client.poll_shutdown(cx) {
            Some(Shutdown::Abort) => return Poll::Ready(Some(Ok(()))),
            Some(Shutdown::Graceful) if let Some(close) = close.take() => close(connection.as_mut()),
            _ => {}
        }
        match connection.as_mut().poll(cx) {
            Poll::Pending if close.is_some() && client.should_shrink() => Poll::Ready(None),
            polled => polled.map(Some),
        }
    })
    .await
}
