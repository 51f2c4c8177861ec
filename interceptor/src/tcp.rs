//! A TCP stream whose writes cost less than tokio's, and take turns with other streams.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    task::yield_now,
};

/// Only Linux can hold a segment back for the end of the stream.
#[cfg(target_os = "linux")]
const HOLD_BACK: SendFlags = SendFlags::MORE;
#[cfg(not(target_os = "linux"))]
const HOLD_BACK: SendFlags = SendFlags::empty();

/// After this much, a worker looks at its other sockets. The runtime counts calls, and not bytes.
const TURN_BYTES: usize = 512 * 1024;

/// tokio uses `writev`, which passes through the file layer and its security hooks on the way to the socket.
pub(crate) struct Tcp {
    stream: TcpStream,
    flags: SendFlags,
    sent_this_turn: usize,
}

impl Tcp {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self { stream, flags: SendFlags::empty(), sent_this_turn: 0 }
    }

    /// What is left to write will be followed at once by a close, and so can share a segment with it.
    pub(crate) fn expect_close(&mut self) {
        self.flags = HOLD_BACK;
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, flags, sent_this_turn } = self.get_mut();
        if *sent_this_turn >= TURN_BYTES {
            *sent_this_turn = 0;
            ready!(pin!(yield_now()).poll(cx));
        }
        let stream = &*stream;
        loop {
            let sent = stream.try_io(Interest::WRITABLE, || {
                Ok(match data {
                    [only] => send(stream, only, *flags)?,
                    _ => sendmsg(stream, data, &mut SendAncillaryBuffer::default(), *flags)?,
                })
            });
            match sent {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ready!(stream.poll_write_ready(cx))?
                }
                sent => return Poll::Ready(sent.inspect(|bytes| *sent_this_turn += bytes)),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
