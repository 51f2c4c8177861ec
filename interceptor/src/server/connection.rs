//! Serves one client connection.

use std::{
    convert::Infallible,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
};

use futures::FutureExt;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rouse_platform::telemetry::logging::DETAIL;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{
    client::{Client, Order},
    socket::{Io, Socket},
    supervisor::Seat,
};
use crate::{limits, proxy, tcp::Tcp};

/// One listener's settings. hyper-util can choose the HTTP version for us, but cannot limit heads
/// exactly or lift the limit on HTTP/1 trailers.
pub(super) struct Protocols {
    tls: Option<TlsAcceptor>,
    http1: http1::Builder,
    http2: http2::Builder<TokioExecutor>,
}

impl Protocols {
    pub(super) fn new(tls: Option<TlsAcceptor>) -> Self {
        let (mut http1, mut http2) = (http1::Builder::new(), http2::Builder::new(TokioExecutor::new()));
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
        http2
            .max_concurrent_streams(limits::MAX_STREAMS)
            .initial_stream_window_size(limits::STREAM_WINDOW)
            .initial_connection_window_size(limits::CONNECTION_WINDOW)
            .max_send_buf_size(limits::STREAM_WINDOW as usize)
            .max_header_list_size(limits::MAX_HEAD_BYTES as u32)
            .max_pending_accept_reset_streams(limits::MAX_EARLY_RESETS)
            .max_local_error_reset_streams(limits::MAX_STREAM_ERRORS);
        Self { tls, http1, http2 }
    }

    pub(super) fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub(super) async fn serve(self: Arc<Self>, stream: TcpStream, seat: Seat) {
        let client = seat.client.clone();
        let (socket, http2) = tokio::select! {
            biased;
            opened = self.open(stream, seat) => match opened {
                Ok(opened) => opened,
                Err(error) => return tracing::debug!(target: DETAIL, client = %client.ip, %error, "handshake failed"),
            },
            _ = poll_fn(|cx| client.poll_order(cx).map_or(Poll::Pending, Poll::Ready)) => return,
        };
        // hyper's own kind of service, because tower's would defer `arrive` until the first poll.
        let service =
            service_fn(|request| proxy::handle(client.arrive(&request), request).map(Ok::<_, Infallible>));
        let io = TokioIo::new(socket);
        let result = if http2 {
            client.switch_protocols();
            // Boxed, as is the TLS handshake, or every HTTP/1 connection would carry room for it.
            obey(&client, Box::pin(self.http2.serve_connection(io, service)).as_mut(), |it| {
                it.graceful_shutdown()
            })
            .await
        } else {
            obey(&client, pin!(self.http1.serve_connection(io, service).with_upgrades()), |it| {
                it.graceful_shutdown()
            })
            .await
        };
        if let Err(error) = result {
            if error.is_parse() {
                client.proxy.telemetry.unparsable(&error);
            }
            tracing::debug!(target: DETAIL, client = %client.ip, %error, "connection failed");
        }
    }

    /// Returns the socket, and whether the client speaks HTTP/2.
    async fn open(&self, stream: TcpStream, seat: Seat) -> io::Result<(Socket, bool)> {
        let stream = Tcp::new(stream);
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => Box::new(Box::pin(tls.accept(stream)).await?),
            None => Box::new(stream),
        };
        let mut socket = Socket::new(io, seat);
        let http2 = socket.speaks_http2().await?;
        Ok((socket, http2))
    }
}

/// Drives a connection, and carries out the supervisor's orders.
async fn obey<C: Future<Output = hyper::Result<()>>>(
    client: &Client,
    mut connection: Pin<&mut C>,
    close: impl FnOnce(Pin<&mut C>),
) -> hyper::Result<()> {
    let mut close = Some(close);
    poll_fn(|cx| {
        match client.poll_order(cx) {
            Some(Order::Abort) => return Poll::Ready(Ok(())),
            Some(Order::Close) => close.take().into_iter().for_each(|close| close(connection.as_mut())),
            None => {}
        }
        connection.as_mut().poll(cx)
    })
    .await
}
