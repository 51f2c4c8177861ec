//! Writes an HTTP/1 message to a socket, with as few system calls as its body allows.

use std::{
    cell::Cell,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame};
use rouse_message::http1::{self, Encoder};

use crate::budget::{Account, Charge};

/// A piece of a body is copied up to this size, so that it shares a write with its neighbours.
const MAX_COPIED_PIECE: usize = 16 * 1024;
/// No more pieces are taken from a body once this much waits to be written.
const MAX_COPIED: usize = 32 * 1024;
/// A connection's fixed cost includes this much.
const SMALL_BUFFER: usize = 2 * 1024;

thread_local! {
    /// Most messages are written at once, so one small buffer serves them all, and stays in the processor's cache.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A sink is the writing side of a socket that another task may be reading.
pub(crate) trait Sink {
    /// `is_last` says that the data completes the message.
    fn poll_write(
        &self,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
        is_last: bool,
    ) -> Poll<io::Result<usize>>;

    fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
}

/// An outbox has the bytes that are still to be written: first `copied`, then `large`, and then `after_large`.
#[derive(Default)]
pub(crate) struct Outbox {
    copied: Vec<u8>,
    /// This many bytes of `copied` have gone out.
    position: usize,
    large: Bytes,
    after_large: &'static [u8],
    has_written: bool,
    needs_flush: bool,
    charge: Option<Charge>,
}

impl Outbox {
    /// Returns the buffer to add a head or a small piece to. Nothing large may be waiting.
    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        if self.copied.capacity() == 0 {
            self.copied = SPARE.take();
        }
        &mut self.copied
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.position == self.copied.len() && self.ends_with_copied()
    }

    fn ends_with_copied(&self) -> bool {
        self.large.is_empty() && self.after_large.is_empty()
    }

    /// Writes everything. `account` pays for what has to wait.
    pub(crate) fn poll_drain(
        &mut self,
        cx: &mut Context<'_>,
        sink: &dyn Sink,
        account: &Arc<Account>,
        is_last: bool,
    ) -> Poll<io::Result<()>> {
        let polled = self.poll_write_all(cx, sink, is_last);
        let kept = self.copied.capacity() + self.large.len();
        if polled.is_pending() && kept > SMALL_BUFFER {
            self.charge.get_or_insert_with(|| account.charge(0)).set(kept);
        } else {
            self.charge = None;
        }
        polled
    }

    fn poll_write_all(
        &mut self,
        cx: &mut Context<'_>,
        sink: &dyn Sink,
        is_last: bool,
    ) -> Poll<io::Result<()>> {
        while !self.is_empty() {
            let parts = [&self.copied[self.position..], &self.large, self.after_large].map(IoSlice::new);
            let first = parts.iter().position(|part| !part.is_empty()).unwrap_or_default();
            let last = parts.iter().rposition(|part| !part.is_empty()).unwrap_or_default();
            match ready!(sink.poll_write(cx, &parts[first..=last], is_last))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.advance(count),
            }
        }
        // A stream that is waiting for its next piece keeps no buffer.
        let mut buffer = std::mem::take(&mut self.copied);
        if (1..=SMALL_BUFFER).contains(&buffer.capacity()) {
            buffer.clear();
            SPARE.set(buffer);
        }
        self.position = 0;
        self.large = Bytes::new();
        if self.needs_flush {
            ready!(sink.poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, count: usize) {
        let of_copied = count.min(self.copied.len() - self.position);
        let of_large = (count - of_copied).min(self.large.len());
        self.position += of_copied;
        self.large.advance(of_large);
        self.after_large = &self.after_large[count - of_copied - of_large..];
        self.has_written = true;
        self.needs_flush = true;
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError<E> {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Framing(#[from] http1::Error),
    #[error(transparent)]
    Body(E),
}

pub(crate) struct Writer<B: Body> {
    outbox: Outbox,
    encoder: Encoder,
    /// The body is dropped as soon as it has ended, which frees what it holds even if the peer is slow to read.
    body: Option<B>,
    /// This is reported once all that came before it has been written.
    error: Option<Box<WriteError<B::Error>>>,
}

impl<B: Body<Data = Bytes> + Unpin> Writer<B> {
    /// `outbox` ends with the head that `encoder` came from.
    pub(crate) fn new(outbox: Outbox, encoder: Encoder, body: Option<B>) -> Self {
        Self { outbox, encoder, body, error: None }
    }

    pub(crate) fn has_written(&self) -> bool {
        self.outbox.has_written
    }

    pub(crate) fn awaits_body(&self) -> bool {
        self.body.is_some()
    }

    pub(crate) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        sink: &dyn Sink,
        account: &Arc<Account>,
    ) -> Poll<Result<(), WriteError<B::Error>>> {
        loop {
            let gathered = self.poll_gather(cx).map(|result| {
                if let Err(error) = result {
                    self.body = None;
                    self.error = Some(Box::new(error));
                }
            });
            let is_last = self.body.is_none() && self.error.is_none();
            ready!(self.outbox.poll_drain(cx, sink, account, is_last))?;
            if self.body.is_none() {
                return Poll::Ready(self.error.take().map_or(Ok(()), |error| Err(*error)));
            }
            ready!(gathered);
        }
    }

    /// Takes from the body until that ends or the outbox is full.
    fn poll_gather(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), WriteError<B::Error>>> {
        let Self { outbox, encoder, .. } = self;
        while let Some(body) = &mut self.body
            && outbox.ends_with_copied()
            && outbox.copied.len() < MAX_COPIED
        {
            let frame = if body.is_end_stream() { None } else { ready!(Pin::new(&mut *body).poll_frame(cx)) };
            match frame.transpose().map_err(WriteError::Body)?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let after = encoder.frame(outbox.buffer(), data.len())?;
                    if data.len() <= MAX_COPIED_PIECE {
                        outbox.buffer().extend_from_slice(&data);
                        outbox.buffer().extend_from_slice(after);
                        continue;
                    }
                    outbox.large = data;
                    outbox.after_large = after;
                    // Only a chunked body needs bytes to end it, and those cannot be put before `large`.
                    if after.is_empty() && body.is_end_stream() {
                        encoder.end(outbox.buffer(), None)?;
                        self.body = None;
                    }
                }
                last => {
                    let last = last.and_then(Result::err);
                    encoder.end(outbox.buffer(), last.as_ref().and_then(Frame::trailers_ref))?;
                    self.body = None;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}
