//! Serves one client connection.

use std::{convert::Infallible, future::poll_fn, pin::pin, sync::Arc, task::Poll};

use futures::FutureExt;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{
    client::{Client, Order},
    socket::{Io, Socket},
    supervisor::Seat,
};
use crate::{limits, proxy};

pub(super) type Builder = auto::Builder<TokioExecutor>;

pub(super) fn builder() -> Builder {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_headers(limits::MAX_HEADERS)
        .max_buf_size(limits::MAX_HEAD_BYTES)
        // The supervisor times heads. hyper's timer would also cut idle connections at that limit.
        .header_read_timeout(None);
    builder
        .http2()
        .max_concurrent_streams(limits::MAX_STREAMS)
        .initial_stream_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_send_buf_size(limits::STREAM_WINDOW as usize)
        .max_header_list_size(limits::MAX_HEAD_BYTES as u32)
        .max_pending_accept_reset_streams(limits::MAX_EARLY_RESETS)
        .max_local_error_reset_streams(limits::MAX_STREAM_ERRORS);
    builder
}

pub(super) async fn serve(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    builder: Arc<Builder>,
    client: Arc<Client>,
    seat: Seat,
) {
    let io: Box<dyn Io> = match tls {
        None => Box::new(stream),
        Some(tls) => tokio::select! {
            // Boxed, or every plain connection would carry room for a handshake.
            handshake = Box::pin(tls.accept(stream)) => match handshake {
                Ok(stream) => Box::new(stream),
                Err(error) => return tracing::trace!(client = %client.ip, %error, "TLS handshake failed"),
            },
            _ = poll_fn(|cx| client.poll_order(cx).map_or(Poll::Pending, Poll::Ready)) => return,
        },
    };
    // hyper's own kind of service, because tower's would defer `arrive` until the first poll.
    let service =
        service_fn(|request| proxy::handle(client.arrive(&request), request).map(Ok::<_, Infallible>));
    let io = TokioIo::new(Socket::new(io, seat));
    let mut connection = pin!(builder.serve_connection_with_upgrades(io, service));
    let mut closing = false;
    let result = poll_fn(|cx| {
        match client.poll_order(cx) {
            Some(Order::Abort) => return Poll::Ready(Ok(())),
            Some(Order::Close) if !std::mem::replace(&mut closing, true) => {
                connection.as_mut().graceful_shutdown()
            }
            _ => {}
        }
        connection.as_mut().poll(cx)
    });
    if let Err(error) = result.await {
        if let Some(error) = error.downcast_ref::<hyper::Error>().filter(|error| error.is_parse()) {
            client.proxy.telemetry.unparsable(error);
        }
        tracing::trace!(client = %client.ip, %error, "connection failed");
    }
}
