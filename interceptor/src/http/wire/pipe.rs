//! Sends a body on an HTTP/2 stream.

use std::{
    error::Error,
    iter::successors,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{Reason, SendStream};
use hyper::body::{Body, Frame};

use crate::budget::{Account, Chunk};

/// The last piece of a body does not wait for room if it fits in one frame.
const MAX_UNRESERVED: usize = 16 * 1024;

pub(crate) enum PipeError<E> {
    /// The peer has reset the stream, or its connection has failed.
    Stream,
    /// The pipe resets the stream when it is dropped, so that the peer does not take the body for whole.
    Body(E),
}

impl<E> From<h2::Error> for PipeError<E> {
    fn from(_: h2::Error) -> Self {
        Self::Stream
    }
}

pub(crate) struct Pipe<B> {
    body: B,
    stream: SendStream<Chunk>,
    waiting: Option<Chunk>,
    /// A body that fails resets the stream with this code, unless it was itself reset with another.
    usual_reason: Reason,
    /// The body has failed, and the stream is to be reset with this code.
    reset: Option<Reason>,
}

impl<B> Drop for Pipe<B> {
    fn drop(&mut self) {
        if let Some(reason) = self.reset {
            self.stream.send_reset(reason);
        }
    }
}

impl<B: Body<Data = Bytes, Error: Error + 'static> + Unpin> Pipe<B> {
    pub(crate) fn new(body: B, stream: SendStream<Chunk>, usual_reason: Reason) -> Self {
        Self { body, stream, waiting: None, usual_reason, reset: None }
    }

    /// `account` pays for each piece until h2 has written it.
    pub(crate) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        account: &Arc<Account>,
    ) -> Poll<Result<(), PipeError<B::Error>>> {
        let polled = self.poll_pieces(cx, account);
        if polled.is_pending() && self.stream.poll_reset(cx).is_ready() {
            return Poll::Ready(Err(PipeError::Stream));
        }
        polled
    }

    fn poll_pieces(
        &mut self,
        cx: &mut Context<'_>,
        account: &Arc<Account>,
    ) -> Poll<Result<(), PipeError<B::Error>>> {
        loop {
            if let Some(piece) = &mut self.waiting {
                // h2 buffers all that it is given, so a piece goes only once the one before has room.
                while self.stream.capacity() == 0 {
                    ready!(self.stream.poll_capacity(cx)).ok_or(PipeError::Stream)??;
                }
                let is_last = self.body.is_end_stream();
                self.stream.send_data(std::mem::take(piece), is_last)?;
                self.waiting = None;
                if is_last {
                    return Poll::Ready(Ok(()));
                }
            }
            let sent = match ready!(Pin::new(&mut self.body).poll_frame(cx))
                .map(|it| it.map(Frame::into_data))
            {
                Some(Ok(Ok(data))) if data.len() <= MAX_UNRESERVED && self.body.is_end_stream() => {
                    self.stream.send_data(Chunk::new(data, account), true)
                }
                Some(Ok(Ok(data))) => {
                    if !data.is_empty() {
                        self.stream.reserve_capacity(1);
                        self.waiting = Some(Chunk::new(data, account));
                    }
                    continue;
                }
                Some(Ok(Err(frame))) => self.stream.send_trailers(frame.into_trailers().unwrap_or_default()),
                Some(Err(error)) => {
                    self.reset = Some(reason_of(&error).unwrap_or(self.usual_reason));
                    return Poll::Ready(Err(PipeError::Body(error)));
                }
                None => self.stream.send_data(Chunk::default(), true),
            };
            return Poll::Ready(Ok(sent?));
        }
    }
}

fn reason_of(error: &(dyn Error + 'static)) -> Option<Reason> {
    successors(Some(error), |&error| error.source())
        .find_map(|cause| cause.downcast_ref::<h2::Error>()?.reason())
}
