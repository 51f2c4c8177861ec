//! A TCP stream whose writes cost less than tokio's, and take turns with other streams.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{SendAncillaryBuffer, SendFlags, send, sendmsg},
};
use socket2::{SockRef, Socket};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    task::yield_now,
};

use crate::{
    budget::{Account, costs},
    limits,
};

/// Only Linux can hold a segment back for the end of the stream.
#[cfg(target_os = "linux")]
const HOLD_BACK: SendFlags = SendFlags::MORE;
#[cfg(not(target_os = "linux"))]
const HOLD_BACK: SendFlags = SendFlags::empty();

/// After sending this much, a stream lets its worker serve other sockets, since the runtime's own fairness counts
/// calls and not bytes.
const TURN_BYTES: usize = 512 * 1024;
/// Asking the kernel what it has yet to send takes three system calls, which is not worth it for less than this.
const NEGLIGIBLE_BYTES: usize = 16 * 1024;

/// Bounds the kernel's buffers for a socket. On Linux, it also closes once its peer has taken nothing for `stall`.
pub(super) fn set_limits(socket: &Socket, stall: Duration) -> io::Result<()> {
    // Linux doubles this figure, to cover its own bookkeeping.
    socket.set_recv_buffer_size(limits::RECEIVE_BUFFER / 2)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(stall.min(Duration::from_millis(i32::MAX as u64))))?;
    #[cfg(not(target_os = "linux"))]
    let _ = stall;
    set_unsent_limit(socket, limits::UNSENT_LIMIT)
}

/// A socket counts as writable only while it has less than this to send. Only Linux has the option.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn set_unsent_limit(socket: &Socket, bytes: usize) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(bytes as u32)?;
    Ok(())
}

/// A socket that has failed counts as writable.
fn is_writable(stream: &TcpStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
}

/// tokio uses `writev`, which passes through the file layer and its security hooks on the way to the socket.
pub(crate) struct Tcp {
    stream: TcpStream,
    /// These bytes were read too early, and come before the socket's.
    put_back: Box<[u8]>,
    flags: SendFlags,
    sent_this_turn: usize,
    /// This much has been written since the kernel was last seen to have sent everything.
    unconfirmed: usize,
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
            put_back: Box::default(),
            flags: SendFlags::empty(),
            sent_this_turn: 0,
            unconfirmed: 0,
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

    pub(super) fn put_back(&mut self, bytes: &[u8]) {
        self.put_back = bytes.into();
    }

    /// Notes that what is left to write will be followed at once by a close, and so can share a segment with it.
    pub(crate) fn expect_close(&mut self) {
        self.flags = HOLD_BACK;
    }

    pub(crate) fn may_have_unsent(&self) -> bool {
        self.unconfirmed > NEGLIGIBLE_BYTES
    }

    /// Returns how much the kernel may have yet to send, in steps that are coarse enough to be cheap to charge.
    pub(super) fn most_unsent(&self) -> usize {
        (self.unconfirmed.saturating_sub(1) / NEGLIGIBLE_BYTES * NEGLIGIBLE_BYTES).min(costs::UNSENT)
    }

    /// Fails if the peer has reset the connection, or has stopped answering keepalives.
    pub(super) fn check_connected(&self) -> io::Result<()> {
        self.stream.peer_addr().map(drop)
    }

    /// Lets the peer take as long as it likes to read, as it could on a direct connection.
    pub(crate) fn without_stall_timeout(self) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        SockRef::from(&self.stream).set_tcp_user_timeout(None)?;
        Ok(self)
    }

    /// Returns whether the kernel still keeps bytes that the peer has had no room for.
    pub(crate) fn has_unsent(&mut self) -> bool {
        let socket = SockRef::from(&self.stream);
        if self.may_have_unsent() && set_unsent_limit(&socket, 1).is_ok() {
            if is_writable(&self.stream) {
                self.unconfirmed = 0;
            }
            let _ = set_unsent_limit(&socket, limits::UNSENT_LIMIT);
        }
        self.may_have_unsent()
    }

    /// Waits before a close until the kernel has sent everything. It would otherwise keep that for a socket which no
    /// account pays for, and which we can no longer reset.
    pub(crate) fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let stream = &self.stream;
        while self.unconfirmed > NEGLIGIBLE_BYTES {
            // This pushes out a last segment that was held back.
            stream.set_nodelay(true)?;
            set_unsent_limit(&SockRef::from(stream), 1)?;
            ready!(stream.poll_write_ready(cx))?;
            let check = || if is_writable(stream) { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) };
            if stream.try_io(Interest::WRITABLE, check).is_ok() {
                self.unconfirmed = 0;
            }
        }
        Poll::Ready(Ok(()))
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
        let is_tunnel = self.account.as_ref().is_some_and(|account| account.is_tunnel.load(Relaxed));
        if self.is_blocked || is_tunnel || self.has_unsent() {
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
        if !self.put_back.is_empty() {
            let (now, later) = self.put_back.split_at(self.put_back.len().min(buffer.remaining()));
            buffer.put_slice(now);
            self.put_back = later.into();
            return Poll::Ready(Ok(()));
        }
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
        let Self { stream, flags, sent_this_turn, unconfirmed, is_blocked, .. } = self.get_mut();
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
                Err(error) => return Poll::Ready(Err(error)),
                Ok(bytes) => {
                    *sent_this_turn += bytes;
                    *unconfirmed = unconfirmed.saturating_add(bytes);
                    return Poll::Ready(Ok(bytes));
                }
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
        ready!(self.poll_sent(cx))?;
        self.account = None;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
