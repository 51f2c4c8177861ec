//! An HTTP/1 or HTTP/2 connection to a pod.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures::future::Either;
use http::{Request, Response};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rouse_api::service::AppProtocol;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    backend::Lease,
    limits::{MAX_HEAD_BYTES, MAX_HEADERS},
    proxy::RequestBody,
    workers,
};

/// What RFC 9113 recommends as a server's least; assumed until it says.
const ASSUMED_STREAMS: usize = 100;
const MAX_STREAMS: usize = 1_000;
const STREAM_WINDOW: u32 = 256 * 1024;

/// How a request may travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transport {
    pub(super) tls: bool,
    /// In the clear this means HTTP/2 only. With TLS the pod chooses.
    pub(super) http2: bool,
}

impl Transport {
    pub(crate) fn choose(lease: &Lease, arrived_over_tls: bool, upgrade: bool) -> Self {
        let tls = lease.backend.destination.tls.unwrap_or(match lease.protocol {
            AppProtocol::Unstated => arrived_over_tls,
            protocol => protocol == AppProtocol::Https,
        });
        Self { tls, http2: !upgrade && (tls || lease.protocol == AppProtocol::H2c) }
    }

    pub(super) fn allows_http1(self) -> bool {
        self.tls || !self.http2
    }
}

/// One request's use of a connection.
pub(crate) struct Connection {
    pub(super) sender: Sender,
    pub(crate) tls: bool,
    pub(super) reused: bool,
    /// The one whose runtime drives it.
    pub(super) worker: usize,
}

pub(super) enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(Multiplexed),
}

/// A clone stands for one stream.
#[derive(Clone)]
pub(super) struct Multiplexed {
    sender: http2::SendRequest<RequestBody>,
    streams: Arc<()>,
    max_streams: Arc<AtomicUsize>,
}

impl Multiplexed {
    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Not counting the pool's own handle.
    pub(super) fn streams(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    /// Past the pod's limit a request would wait behind streams that may never end.
    pub(super) fn has_room(&self) -> bool {
        !self.is_closed() && self.streams() < self.max_streams.load(Relaxed)
    }
}

impl Connection {
    pub(super) async fn handshake<I>(io: I, tls: bool, http2: bool) -> hyper::Result<Self>
    where
        I: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let io = TokioIo::new(io);
        // A connection's errors reach the requests on it, so its task has nothing to report.
        let sender = if http2 {
            let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(STREAM_WINDOW)
                // Clients that read slowly must not use up the window of the others.
                .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
                .initial_max_send_streams(ASSUMED_STREAMS)
                .max_header_list_size(MAX_HEAD_BYTES as u32)
                .handshake(io)
                .await?;
            let max_streams = Arc::new(AtomicUsize::new(ASSUMED_STREAMS));
            let observed = max_streams.clone();
            tokio::spawn(poll_fn(move |cx| {
                observed.store(connection.current_max_send_streams().min(MAX_STREAMS), Relaxed);
                Pin::new(&mut connection).poll(cx)
            }));
            Sender::Http2(Multiplexed { sender, streams: Arc::default(), max_streams })
        } else {
            let (sender, connection) = http1::Builder::new()
                .preserve_header_case(true)
                .title_case_headers(true)
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .max_headers(MAX_HEADERS)
                .max_header_size(MAX_HEAD_BYTES)
                .max_buf_size(MAX_HEAD_BYTES)
                .handshake(io)
                .await?;
            tokio::spawn(connection.with_upgrades());
            Sender::Http1(sender)
        };
        Ok(Self { sender, tls, reused: false, worker: workers::current() })
    }

    pub(crate) fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub(super) fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<RequestBody>>>> + use<> {
        match &mut self.sender {
            Sender::Http1(sender) => Either::Left(sender.try_send_request(request)),
            Sender::Http2(stream) => Either::Right(stream.sender.try_send_request(request)),
        }
    }
}
