//! A client's socket as h2 sees it, which charges for what h2 keeps of the bytes that pass.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{http::inbound::Socket, net::ReadMeter};

/// A connection yields after reading this much, because h2 decodes all that it can read before it passes on any
/// request, and heads can expand fiftyfold.
const READ_TURN: usize = 64 * 1024;
/// The connection yields sooner while memory is not plentiful.
const SHORT_READ_TURN: usize = 4 * 1024;

pub(super) struct MeteredSocket {
    meter: ReadMeter,
    socket: Socket,
    /// These bytes were read to tell the version of HTTP.
    unread: Bytes,
    /// This many bytes have been read since a read last had to wait.
    read_this_turn: usize,
}

impl MeteredSocket {
    pub(super) fn new(socket: Socket, unread: Bytes) -> Self {
        Self { meter: ReadMeter::new(&socket.client.account), socket, unread, read_this_turn: 0 }
    }
}

impl AsyncRead for MeteredSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { meter, socket, unread, read_this_turn } = self.get_mut();
        let before = buffer.filled().len();
        let earlier = std::mem::take(read_this_turn);
        let client = &socket.client;
        let turn = if client.server.budget.is_plentiful() { READ_TURN } else { SHORT_READ_TURN };
        if earlier >= turn || super::is_behind() || client.account.is_revoked() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if unread.is_empty() {
            ready!(meter.poll_read(socket, cx, buffer))?;
        } else {
            buffer.put_slice(&unread.split_to(unread.len().min(buffer.remaining())));
        }
        let count = buffer.filled().len() - before;
        socket.client.charges.note_frames(count);
        *read_this_turn = earlier + count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(cx, data);
        self.socket.client.charges.set_blocked(written.is_pending());
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
        self.socket.client.charges.note_flush();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
