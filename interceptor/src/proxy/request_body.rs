//! A request's body: streamed through, except for what was read while the request was held.

use std::{
    convert::Infallible,
    error::Error as _,
    future::{pending, poll_fn},
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::{
    sync::oneshot,
    time::{Sleep, sleep},
};

/// What a client did wrong while sending a body.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum BodyFault {
    #[error("the client's body is malformed")]
    Malformed,
    #[error("the client stopped sending its body")]
    Stalled,
    #[error("the client went away while sending its body")]
    Abandoned,
}

#[derive(Default)]
pub(crate) struct RequestBody {
    buffered: BytesMut,
    trailers: Option<Box<HeaderMap>>,
    /// What has not been read from the client yet.
    rest: Option<Box<Rest>>,
    /// No length was declared. The body stays that way, so that it can carry trailers.
    streamed: bool,
    /// Dropped once the body has been sent.
    sent: Option<oneshot::Sender<BodyFault>>,
}

struct Rest {
    body: Incoming,
    /// A stream of unknown length, such as a gRPC call, may rest for as long as it likes.
    stall_timeout: Option<Duration>,
    stall: Option<Pin<Box<Sleep>>>,
}

impl RequestBody {
    pub(super) fn new(body: Incoming, stall_timeout: Duration) -> Self {
        if body.is_end_stream() {
            return Self::default();
        }
        let streamed = body.size_hint().exact().is_none();
        let rest = Rest { body, stall_timeout: (!streamed).then_some(stall_timeout), stall: None };
        Self { rest: Some(Box::new(rest)), streamed, ..Self::default() }
    }

    /// Whether all of the body is in our hands.
    pub(super) fn is_complete(&self) -> bool {
        self.rest.is_none()
    }

    pub(super) fn copy_buffered(&self) -> Self {
        Self {
            buffered: self.buffered.clone(),
            trailers: self.trailers.clone(),
            streamed: self.streamed,
            ..Self::default()
        }
    }

    /// Reads ahead until the body ends or `limit` bytes are buffered, and returns only on a fault.
    /// Cancel-safe.
    pub(super) async fn read_ahead(&mut self, limit: usize) -> Result<Infallible, BodyFault> {
        while self.rest.is_some() && self.buffered.len() < limit {
            let Some(frame) = poll_fn(|cx| self.poll_rest(cx)).await.transpose()? else { break };
            match frame.into_data() {
                // Copied, because a chunk keeps the whole of the buffer that it was read into alive.
                Ok(data) => self.buffered.extend_from_slice(&data),
                Err(frame) => self.trailers = frame.into_trailers().ok().map(Box::new),
            }
        }
        pending().await
    }

    pub(super) fn when_sent(&mut self) -> impl Future<Output = Result<(), BodyFault>> + use<> {
        let receiver = (!self.is_end_stream()).then(|| {
            let (sender, receiver) = oneshot::channel();
            self.sent = Some(sender);
            receiver
        });
        async move {
            match receiver {
                Some(receiver) => receiver.await.map_or(Ok(()), Err),
                None => Ok(()),
            }
        }
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyFault>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let Poll::Ready(frame) = Pin::new(&mut rest.body).poll_frame(cx) else {
            let Some(limit) = rest.stall_timeout else { return Poll::Pending };
            ready!(rest.stall.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(cx));
            return Poll::Ready(Some(Err(BodyFault::Stalled)));
        };
        rest.stall = None;
        let frame = frame.transpose().map_err(|error| fault(&error))?;
        if rest.body.is_end_stream() || frame.as_ref().is_none_or(Frame::is_trailers) {
            self.rest = None;
        }
        Poll::Ready(frame.map(Ok))
    }
}

fn fault(error: &hyper::Error) -> BodyFault {
    let kind = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
    match kind {
        Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput) => BodyFault::Malformed,
        _ => BodyFault::Abandoned,
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BodyFault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyFault>>> {
        if !self.buffered.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.buffered).freeze()))));
        }
        if let Some(trailers) = self.trailers.take() {
            return Poll::Ready(Some(Ok(Frame::trailers(*trailers))));
        }
        let frame = ready!(self.poll_rest(cx));
        if let Some(Err(fault)) = frame
            && let Some(sent) = self.sent.take()
        {
            let _ = sent.send(fault);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.buffered.is_empty() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.streamed {
            return SizeHint::default();
        }
        let rest = self.rest.as_ref().map_or(0, |rest| rest.body.size_hint().lower());
        SizeHint::with_exact(self.buffered.len() as u64 + rest)
    }
}
