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

use h2::{
    Reason,
    client::{self, ResponseFuture},
};
use rouse_message::{Response, http1::declared_length};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, timeout},
};

use super::{
    Failure, Outbound, Permit,
    late_upload::{LateUpload, spawn_on_drop},
    resets::{self, Resets},
};
use crate::{
    budget::{Account, Charge, Chunk, costs},
    http::{
        request_body::{BodyFault, RequestBody},
        wire::{Pipe, PipeError, StreamBody},
    },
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
    resets: Resets,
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
        Ok(Self(Arc::new(Shared { sender, writes, protocol, opened: Instant::now(), resets: Resets::new() })))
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

    /// The call leaves the response's body in `received`.
    pub(super) fn call<'a>(
        &'a self,
        request: Result<http::Request<()>, Failure>,
        body: Option<RequestBody>,
        permit: &'a Permit,
        received: &'a mut Option<Received>,
    ) -> Call<'a> {
        let writes_before = self.0.writes.load(Relaxed);
        let sent =
            request.and_then(|request| Ok(self.0.sender.clone().send_request(request, body.is_none())?));
        let (response, pipe) = match sent {
            Ok((response, stream)) => {
                (Ok(response), body.map(|body| Pipe::new(body, stream, Reason::CANCEL)))
            }
            Err(failure) => (Err(Some(failure)), None),
        };
        Call { connection: self, permit, writes_before, response, pipe, received }
    }
}

/// This is the body of a stream's response.
pub(super) struct Received {
    pub(super) body: StreamBody,
    upload: Option<LateUpload>,
}

impl Drop for Received {
    fn drop(&mut self) {
        if let Some(upload) = self.upload.take().filter(|_| self.body.has_ended()) {
            spawn_on_drop(upload.finish());
        }
    }
}

pub(super) struct Call<'a> {
    connection: &'a Multiplexed,
    permit: &'a Permit,
    writes_before: usize,
    /// `Err(Some)` is a failure to begin the stream that has yet to be reported. `Err(None)` means that the call has
    /// given its result, so dropping it has no reset to pace.
    response: Result<ResponseFuture, Option<Failure>>,
    pipe: Option<Pipe<RequestBody>>,
    received: &'a mut Option<Received>,
}

impl Drop for Call<'_> {
    /// Dropping an unanswered stream resets it. Until a delayed reset is sent, the stream counts against the
    /// connection's streams and `maxRequestsPerPod`.
    fn drop(&mut self) {
        let Ok(response) = std::mem::replace(&mut self.response, Err(None)) else { return };
        let Shared { resets, protocol, .. } = &*self.connection.0;
        // A namespace that is short of memory cannot afford to keep the stream.
        if resets.admit() || protocol.account().is_strained() {
            return;
        }
        let charge = protocol.account().charge(costs::STREAM);
        let guards = (self.pipe.take(), self.connection.clone(), self.permit.duplicate(), charge);
        spawn_on_drop(async move {
            // A response shows that the pod has read the stream.
            let _ = timeout(resets::GRACE, response).await;
            drop(guards);
        });
    }
}

impl Call<'_> {
    pub(super) fn may_have_written(&self) -> bool {
        self.connection.0.writes.load(Relaxed) != self.writes_before
    }

    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        account: &Arc<Account>,
    ) -> Poll<Result<(), BodyFault>> {
        let Some(pipe) = &mut self.pipe else { return Poll::Ready(Ok(())) };
        // A pipe whose body has failed is kept, because dropping it resets the stream.
        if let Err(PipeError::Body(fault)) = ready!(pipe.poll_send(cx, account)) {
            return Poll::Ready(Err(fault));
        }
        self.pipe = None;
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        outbound: &Outbound,
    ) -> Poll<Result<Response<()>, Failure>> {
        let future = match &mut self.response {
            Ok(future) => future,
            Err(failure) => return failure.take().map_or(Poll::Pending, |failure| Poll::Ready(Err(failure))),
        };
        let interim = ready!(future.poll_informational(cx)).transpose();
        if let Ok(Some(interim)) = interim {
            // HTTP/2 has no 101, and a caller must not take one for a tunnel.
            let interim = Some(Response::from(interim)).filter(Response::is_interim);
            return Poll::Ready(interim.ok_or(h2::Error::from(Reason::PROTOCOL_ERROR).into()));
        }
        let result = match interim {
            Err(error) => Err(error),
            Ok(_) => ready!(Pin::new(future).poll(cx)),
        };
        self.response = Err(None);
        let (response, stream) = Response::from(result?).into_parts();
        let body = StreamBody::new(stream, declared_length(&response.headers)?);
        let upload = self.pipe.take().map(|mut pipe| {
            let account = outbound.account.clone();
            let send = poll_fn(move |cx| pipe.poll_send(cx, &account).map(|sent| Ok(sent.is_ok())));
            LateUpload::spawn(outbound.body.progress(), send)
        });
        *self.received = Some(Received { body, upload });
        Poll::Ready(Ok(response))
    }
}
