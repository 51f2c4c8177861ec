//! Reads HTTP/1 from a socket.
//!
//! A worker's connections share one buffer, which so stays in the processor's cache. A connection keeps only the bytes
//! that it has not used yet, and an idle one keeps nothing.

use std::{
    cell::Cell,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, Bytes};
use hyper::body::Frame;
use rouse_message::http1::{self, Decoder, HeadEnd, Step};
use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

use crate::budget::{Account, Charge, costs};

/// A read of this size takes a head together with a body of 64 KiB.
pub(crate) const LARGE_READ: usize = 68 * 1024;
/// A connection's fixed cost includes this much.
pub(crate) const SMALL_READ: usize = costs::FIRST_READ_BUFFER;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A buffer of the shared size goes back to its worker when it is dropped.
#[derive(Default)]
struct Buffer(Vec<u8>);

impl Buffer {
    fn shared() -> Self {
        let mut bytes = SPARE.take();
        bytes.clear();
        bytes.reserve_exact(LARGE_READ);
        Self(bytes)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.0.capacity() == LARGE_READ {
            // A thread that is ending needs no spare.
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] http1::Error),
    #[error("the connection closed before the message was complete")]
    Closed,
}

type Source<'a> = &'a mut (dyn AsyncRead + Unpin);

pub(crate) struct Reader {
    buffer: Buffer,
    /// The buffer's bytes before this index have been used.
    start: usize,
    head_end: HeadEnd,
    charge: Charge,
}

impl Reader {
    pub(crate) fn new(account: &Arc<Account>) -> Self {
        Self { buffer: Buffer::default(), start: 0, head_end: HeadEnd::default(), charge: account.charge(0) }
    }

    pub(crate) fn account(&self) -> &Arc<Account> {
        self.charge.account()
    }

    pub(crate) fn unread(&self) -> &[u8] {
        &self.buffer.0[self.start..]
    }

    /// Returns what has been read and not used, for whoever reads the socket next.
    pub(crate) fn into_unread(self) -> Bytes {
        Bytes::copy_from_slice(self.unread())
    }

    /// Adds at most `limit` bytes to the unread ones, and returns how many.
    pub(crate) fn poll_more(
        &mut self,
        cx: &mut Context<'_>,
        io: Source<'_>,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let polled = self.poll_fill(cx, io, limit);
        self.release_buffer();
        polled
    }

    /// Reads `limit` bytes at a time, until `parse` finds a whole head.
    pub(crate) fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        io: Source<'_>,
        limit: usize,
        parse: impl Fn(&[u8]) -> Result<Option<(T, usize)>, http1::Error>,
    ) -> Poll<Result<T, ReadError>> {
        let polled = loop {
            // Some peers send a line end after a body (RFC 9112, section 2.2), which begins no head.
            while let [b'\r', b'\n', rest @ ..] | [b'\n', rest @ ..] = self.unread() {
                self.start = self.buffer.0.len() - rest.len();
            }
            if self.head_end.may_have_come(&self.buffer.0[self.start..])
                && let Some((head, length)) = parse(self.unread())?
            {
                self.start += length;
                self.head_end = HeadEnd::default();
                break Poll::Ready(Ok(head));
            }
            match self.poll_fill(cx, io, limit)? {
                Poll::Ready(0) => break Poll::Ready(Err(ReadError::Closed)),
                Poll::Ready(_) => {}
                Poll::Pending => break Poll::Pending,
            }
        };
        self.release_buffer();
        polled
    }

    /// Returns the next piece of the body that `decoder` is for.
    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        io: Source<'_>,
        decoder: &mut Decoder,
    ) -> Poll<Result<Option<Frame<Bytes>>, ReadError>> {
        let polled = self.poll_decode(cx, io, decoder);
        self.release_buffer();
        polled
    }

    fn poll_decode(
        &mut self,
        cx: &mut Context<'_>,
        io: Source<'_>,
        decoder: &mut Decoder,
    ) -> Poll<Result<Option<Frame<Bytes>>, ReadError>> {
        loop {
            match decoder.step(self.unread())? {
                Step::Data(length) => return Poll::Ready(Ok(Some(Frame::data(self.take(length))))),
                Step::Framing(length) => self.start += length,
                Step::Trailers(length, trailers) => {
                    self.start += length;
                    return Poll::Ready(Ok(Some(Frame::trailers(*trailers))));
                }
                Step::Ended => return Poll::Ready(Ok(None)),
                Step::NeedsMore => {
                    let is_small = decoder.left().is_some_and(|left| left <= SMALL_READ as u64);
                    let limit =
                        if is_small || self.account().is_strained() { SMALL_READ } else { LARGE_READ };
                    if ready!(self.poll_fill(cx, io, limit))? == 0 && !decoder.close() {
                        return Poll::Ready(Err(ReadError::Closed));
                    }
                }
            }
        }
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>, io: Source<'_>, limit: usize) -> Poll<io::Result<usize>> {
        if self.unread().is_empty() {
            self.buffer = Buffer::default();
            self.buffer = Buffer::shared();
        } else {
            self.buffer.0.drain(..self.start);
            self.buffer.0.reserve(limit.min(SMALL_READ));
        }
        self.start = 0;
        poll_read_buf(Pin::new(io), cx, &mut (&mut self.buffer.0).limit(limit))
    }

    /// A piece takes the buffer with it only if it nearly fills that, because a piece is charged by its own length.
    fn take(&mut self, length: usize) -> Bytes {
        let piece = self.start..self.start + length;
        self.start = piece.end;
        if length < self.buffer.0.capacity() / 4 * 3 {
            return Bytes::copy_from_slice(&self.buffer.0[piece]);
        }
        let rest = Buffer(self.unread().to_vec());
        self.start = 0;
        let mut buffer = std::mem::replace(&mut self.buffer, rest);
        if buffer.0.capacity() == length && length != LARGE_READ {
            return std::mem::take(&mut buffer.0).into();
        }
        Bytes::from_owner(buffer).slice(piece)
    }

    /// Lets go of a large buffer that has little in it, and pays for one that stays.
    fn release_buffer(&mut self) {
        let unread = self.unread();
        if unread.is_empty() || unread.len() <= SMALL_READ && self.buffer.0.capacity() >= LARGE_READ {
            self.buffer = Buffer(unread.to_vec());
            self.start = 0;
        }
        self.charge.set(self.buffer.0.capacity().saturating_sub(SMALL_READ));
    }
}
