//! A TCP stream whose writes cost less than tokio's, and take turns with other streams.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use socket2::{SockRef, Socket};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    task::yield_now,
};

use crate::{budget::Account, limits};

/// Only Linux can hold a segment back for the end of the stream.
#[cfg(target_os = "linux")]
const HOLD_BACK: SendFlags = SendFlags::MORE;
#[cfg(not(target_os = "linux"))]
const HOLD_BACK: SendFlags = SendFlags::empty();

/// After sending this much, a stream lets its worker serve other sockets, since the runtime's own fairness counts
/// calls and not bytes.
const TURN_BYTES: usize = 512 * 1024;

/// Bounds the kernel's buffers for a socket. On Linux, it also closes once its peer has taken nothing for `stall`.
pub(super) fn set_limits(socket: &Socket, stall: Duration) -> io::Result<()> {
    // Linux doubles this figure, to cover its own bookkeeping.
    socket.set_recv_buffer_size(limits::RECEIVE_BUFFER / 2)?;
    #[cfg(target_os = "linux")]
    {
        socket.set_tcp_notsent_lowat(limits::UNSENT_LIMIT as u32)?;
        socket.set_tcp_user_timeout(Some(stall.min(Duration::from_millis(i32::MAX as u64))))?;
    }
    #[cfg(not(target_os = "linux"))]
    let _ = stall;
    Ok(())
}

/// tokio uses `writev`, which passes through the file layer and its security hooks on the way to the socket.
pub(crate) struct Tcp {
    stream: TcpStream,
    flags: SendFlags,
    sent_this_turn: usize,
    pub(super) received: usize,
    /// The last write found the socket full.
    is_blocked: bool,
    /// A connection to a pod keeps its account here until it has been shut down, so that a tunnel which is dropped
    /// earlier can be reset.
    account: Option<Arc<Account>>,
}

impl Tcp {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            flags: SendFlags::empty(),
            sent_this_turn: 0,
            received: 0,
            is_blocked: false,
            account: None,
        }
    }

    pub(crate) fn to_pod(stream: TcpStream, account: &Arc<Account>) -> Self {
        let mut tcp = Self::new(stream);
        tcp.account = Some(account.clone());
        tcp
    }

    /// Notes that what is left to write will be followed at once by a close, and so can share a segment with it.
    pub(crate) fn expect_close(&mut self) {
        self.flags = HOLD_BACK;
    }

    /// Chooses whether closing the socket resets it, which also holds if the process is killed.
    pub(crate) fn set_reset_on_close(&self, reset: bool) {
        // This fails only on a socket that has been reset already.
        let _ = SockRef::from(&self.stream).set_linger(reset.then_some(Duration::ZERO));
    }
}

impl Drop for Tcp {
    /// A peer that is not reading loses part of the stream in any case. A reset also frees what the kernel has
    /// queued for it.
    fn drop(&mut self) {
        if self.is_blocked || self.account.as_ref().is_some_and(|account| account.is_tunnel.load(Relaxed)) {
            self.set_reset_on_close(true);
        }
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.received = self.received.wrapping_add(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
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
        let Self { stream, flags, sent_this_turn, is_blocked, .. } = self.get_mut();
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
            *is_blocked = sent.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            match sent {
                Err(_) if *is_blocked => ready!(stream.poll_write_ready(cx))?,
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
        self.account = None;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
