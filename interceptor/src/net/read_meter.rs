//! Charges hyper's read buffer, whose size shows in the room that each read offers.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::budget::{Account, Charge, costs::FIRST_READ_BUFFER};

pub(crate) struct ReadMeter {
    charge: Charge,
    /// The share was strained when the buffer last grew.
    is_throttled: bool,
}

impl ReadMeter {
    pub(crate) fn new(account: &Arc<Account>) -> Self {
        Self { charge: account.charge(0), is_throttled: false }
    }

    /// hyper doubles its buffer whenever a read fills it, so under strain reads are kept small.
    pub(crate) fn poll_read(
        &mut self,
        io: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let growth = buffer.remaining().saturating_sub(FIRST_READ_BUFFER);
        if self.is_throttled || growth > self.charge.bytes() {
            self.charge.raise_to(growth);
            self.is_throttled = self.charge.account().is_strained();
        }
        if !self.is_throttled || growth == 0 {
            return Pin::new(io).poll_read(cx, buffer);
        }
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(FIRST_READ_BUFFER));
        ready!(Pin::new(io).poll_read(cx, &mut part))?;
        let count = part.filled().len();
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }

    pub(crate) fn growth(&self) -> usize {
        self.charge.bytes()
    }

    /// Notes that the buffer has been given back.
    pub(crate) fn reset(&self) {
        self.charge.set(0);
    }
}

/// This wraps a connection to a pod, and keeps its account open for as long as the socket is.
pub(crate) struct Metered<I> {
    io: I,
    meter: ReadMeter,
}

impl<I> Metered<I> {
    pub(crate) fn new(io: I, account: &Arc<Account>) -> Self {
        Self { io, meter: ReadMeter::new(account) }
    }
}

impl<I: AsyncRead + Unpin> AsyncRead for Metered<I> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, meter } = self.get_mut();
        meter.poll_read(io, cx, buffer)
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for Metered<I> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
