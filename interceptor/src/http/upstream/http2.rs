//! An HTTP/2 connection to a pod. hyper's client would pass each request through two more tasks.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
};

use bytes::Buf;
use futures::TryFutureExt;
use h2::{Reason, SendStream, client};
use http::{Request, Response};
use hyper::body::{Body, Frame};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};

use super::{PodBody, Unanswered, Unsent};
use crate::{
    budget::{Account, Charge, Chunk, costs},
    http::request_body::RequestBody,
    limits::MAX_HEAD_BYTES,
    net::PodStream,
};

/// RFC 9113 recommends that a server allows at least this many streams, which is assumed until it says.
const ASSUMED_STREAMS: usize = 100;
const MAX_STREAMS: usize = 1_000;
const STREAM_WINDOW: u32 = 256 * 1024;

/// A clone stands for one stream.
#[derive(Clone)]
pub(super) struct Multiplexed(Arc<Shared>);

struct Shared {
    sender: client::SendRequest<Chunk>,
    /// h2 does not say whether a request that failed had gone out.
    writes: Arc<AtomicUsize>,
    /// This pays for h2's own buffers and tables.
    protocol: Charge,
    opened: Instant,
}

impl Multiplexed {
    pub(super) async fn handshake(
        mut io: PodStream<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
        account: &Arc<Account>,
    ) -> Result<Self, h2::Error> {
        let writes = io.count_writes();
        let (sender, mut connection) = client::Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            // Clients that read slowly must not use up the window of the others.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .initial_max_send_streams(ASSUMED_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .handshake(io)
            .await?;
        // This sends the settings, which would otherwise count as part of the first request.
        if futures::poll!(&mut connection)?.is_pending() {
            // The task's result is not needed, because a connection's errors reach the requests on it.
            tokio::spawn(connection);
        }
        let protocol = account.charge(costs::HTTP2);
        Ok(Self(Arc::new(Shared { sender, writes, protocol, opened: Instant::now() })))
    }

    pub(super) fn opened(&self) -> Instant {
        self.0.opened
    }

    pub(super) fn account(&self) -> &Account {
        self.0.protocol.account()
    }

    /// Returns whether the connection takes no more requests. Those that it has may still finish.
    pub(super) fn is_closed(&self) -> bool {
        let readiness = self.0.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(readiness, Poll::Ready(Err(_)))
    }

    /// Returns the number of open streams, which leaves out the pool's own handle.
    pub(super) fn streams(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// Past the pod's limit a request would wait behind streams that may never end.
    pub(super) fn has_room(&self) -> bool {
        self.streams() < self.0.sender.current_max_send_streams().min(MAX_STREAMS) && !self.is_closed()
    }

    pub(super) fn send(
        &self,
        request: Request<RequestBody>,
    ) -> impl Future<Output = Result<Response<PodBody>, Unanswered>> + use<> {
        let writes = self.0.writes.clone();
        let writes_before = writes.load(Relaxed);
        let (head, body) = request.into_parts();
        let is_empty = body.is_end_stream();
        let sent = self.0.sender.clone().send_request(Request::from_parts(head, ()), is_empty);
        let exchange = async move {
            let (mut response, stream) = sent?;
            let mut pipe = (!is_empty).then_some(Pipe { body, stream, waiting: None });
            let response = poll_fn(|cx| {
                pipe.take_if(|pipe| pipe.poll_send(cx).is_ready());
                Pin::new(&mut response).poll(cx)
            });
            let response = response.await?;
            // An upload that outlasts the response's head goes on by itself.
            if let Some(mut pipe) = pipe {
                tokio::spawn(poll_fn(move |cx| pipe.poll_send(cx)));
            }
            Ok(response.map(PodBody::Http2))
        };
        exchange.map_err(move |error: h2::Error| Unanswered {
            unsent: (error.is_io() && writes.load(Relaxed) == writes_before).then_some(Unsent::Dropped),
            failure: error.into(),
        })
    }
}

/// A pipe sends a request's body. If the stream fails, the response says why.
struct Pipe {
    body: RequestBody,
    stream: SendStream<Chunk>,
    waiting: Option<Chunk>,
}

impl Pipe {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        while self.stream.poll_reset(cx)?.is_pending() {
            if let Some(data) = &mut self.waiting {
                // h2 buffers all that it is given, so a chunk goes only once the one before has room.
                while data.has_remaining() && self.stream.capacity() == 0 {
                    ready!(self.stream.poll_capacity(cx)).ok_or(Reason::STREAM_CLOSED)??;
                }
                let is_last = self.body.is_end_stream();
                self.stream.send_data(std::mem::take(data), is_last)?;
                self.waiting = None;
                if is_last {
                    break;
                }
            }
            match ready!(Pin::new(&mut self.body).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    self.stream.reserve_capacity(1);
                    self.waiting = Some(data);
                }
                Some(Ok(Err(frame))) => {
                    return Poll::Ready(self.stream.send_trailers(frame.into_trailers().unwrap_or_default()));
                }
                Some(Err(_)) => self.stream.send_reset(Reason::INTERNAL_ERROR),
                None => return Poll::Ready(self.stream.send_data(Chunk::default(), true)),
            }
        }
        Poll::Ready(Ok(()))
    }
}
