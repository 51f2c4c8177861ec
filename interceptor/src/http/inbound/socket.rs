//! A client's socket as hyper sees it.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Empty, ReadBuf};
use tokio_rustls::server::TlsStream;

use super::{Client, http2, supervisor::Registration};
use crate::{budget::costs, net::Tcp};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The first read is large enough for most heads, so that telling the version costs no extra read.
const FIRST_READ: usize = 1024;
/// We keep reading for this long from a client that we have finished with.
const LINGER: Duration = Duration::from_secs(2);
/// The wait is shorter while the budget is scarce.
const SHORT_LINGER: Duration = Duration::from_millis(100);
/// An HTTP/2 connection yields after reading this much, because h2 decodes all that it can read before it passes on
/// any request, and heads can expand fiftyfold.
const HTTP2_READ_TURN: usize = 64 * 1024;
/// The connection yields sooner while memory is not plentiful.
const SHORT_HTTP2_READ_TURN: usize = 4 * 1024;

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {
    /// Returns the TCP stream, unless it is wrapped in TLS.
    fn plain(&mut self) -> Option<&mut Tcp> {
        None
    }

    /// Returns the TCP stream, even if it is wrapped in TLS.
    fn tcp(&mut self) -> Option<&mut Tcp>;
}

impl Io for Tcp {
    fn plain(&mut self) -> Option<&mut Tcp> {
        Some(self)
    }

    fn tcp(&mut self) -> Option<&mut Tcp> {
        Some(self)
    }
}

impl Io for TlsStream<Tcp> {
    fn tcp(&mut self) -> Option<&mut Tcp> {
        Some(self.get_mut().0)
    }
}

impl Io for Empty {
    fn tcp(&mut self) -> Option<&mut Tcp> {
        None
    }
}

/// The socket owns the connection's registration, so that a tunnel keeps that after HTTP has ended.
pub(super) struct Socket {
    io: Box<dyn Io>,
    client: Arc<Client>,
    /// This is taken as the socket drops, by the task that lingers.
    registration: Option<Registration>,
    /// These bytes were read to tell the HTTP version or to see a hang-up, and are still to be given to hyper.
    unread: Bytes,
    client_closed: bool,
    /// hyper is waiting to read, and so will see a hang-up itself.
    reading: bool,
    /// Nothing has been written since the last flush.
    is_flushed: bool,
    /// This many bytes have been read since a read last had to wait.
    read_this_turn: usize,
    resets_on_close: bool,
}

impl Socket {
    pub(super) fn new(io: Box<dyn Io>, client: Arc<Client>, registration: Registration) -> Self {
        Self {
            io,
            client,
            registration: Some(registration),
            unread: Bytes::new(),
            client_closed: false,
            reading: false,
            is_flushed: true,
            read_this_turn: 0,
            resets_on_close: false,
        }
    }

    fn set_reset_on_close(&mut self, reset: bool) {
        if std::mem::replace(&mut self.resets_on_close, reset) != reset
            && let Some(tcp) = self.io.tcp()
        {
            tcp.set_reset_on_close(reset);
        }
    }

    fn write_to_client(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        if self.client.response_ends_with_close.load(Relaxed) {
            self.set_reset_on_close(true);
        }
        self.is_flushed = false;
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, data);
        self.client.is_settled.store(false, Relaxed);
        self.client.charges.set_blocked(written.is_pending());
        self.update_unsent();
        written
    }

    /// Whatever waits on the socket calls this, since the supervisor wakes it to have the charge checked.
    fn update_unsent(&mut self) {
        if let Some(tcp) = self.io.tcp() {
            self.client.charges.update_unsent(tcp);
        }
    }

    /// Reads just enough to tell whether the client speaks HTTP/2. Call this once, before anything else reads.
    pub(super) async fn speaks_http2(&mut self) -> io::Result<bool> {
        let mut start = Vec::with_capacity(FIRST_READ);
        while start.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&start) {
            if self.read_buf(&mut start).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let http2 = start.starts_with(HTTP2_PREFACE);
        self.unread = start.into();
        Ok(http2)
    }

    fn read_from_client(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.update_unsent();
        let before = buffer.filled().len();
        self.reading = true;
        let client = &self.client;
        let read_this_turn = std::mem::take(&mut self.read_this_turn);
        let turn =
            || if client.server.budget.is_plentiful() { HTTP2_READ_TURN } else { SHORT_HTTP2_READ_TURN };
        let has_had_its_turn = client.is_http2() && (read_this_turn >= turn() || http2::is_behind());
        if has_had_its_turn || client.account.is_revoked() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let polled = client.charges.read_buffer.poll_read(&mut self.io, cx, buffer);
        client.is_settled.store(polled.is_pending() && self.is_flushed, Relaxed);
        let result = ready!(polled);
        self.reading = false;
        match &buffer.filled()[before..] {
            [] => self.client_closed = true,
            data => {
                client.received(data);
                self.read_this_turn = read_this_turn.saturating_add(data.len());
            }
        }
        Poll::Ready(result)
    }

    /// Returns the stream of a client without TLS whose last response needs only to be flushed.
    fn finishing(&mut self) -> Option<&mut Tcp> {
        let is_finished = self.unread.is_empty() && self.client.is_finished();
        is_finished.then(|| self.io.plain())?
    }

    /// Fails if the client has left while it waits for an HTTP/1 response.
    fn check_for_hang_up(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.reading || !self.unread.is_empty() || !self.client.awaits_http1_response() {
            return Ok(());
        }
        let mut byte = [0];
        let mut buffer = ReadBuf::new(&mut byte);
        let read = self.read_from_client(cx, &mut buffer)?;
        self.reading = false;
        match (read, buffer.filled()) {
            (Poll::Pending, _) => {}
            (_, []) => return Err(io::ErrorKind::ConnectionAborted.into()),
            (_, early) => self.unread = Bytes::copy_from_slice(early),
        }
        Ok(())
    }
}

impl Drop for Socket {
    /// Closing a socket with unread data resets it, and the client may then lose our last response.
    /// That is likeliest when the response refused an upload, so we read on for a moment.
    fn drop(&mut self) {
        // A reset also frees what the kernel has queued for a client that does not read.
        if self.resets_on_close || self.client.account.is_revoked() {
            return self.set_reset_on_close(true);
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if self.client_closed || self.finishing().is_some() {
            return;
        }
        // No namespace pays for a connection that only waits for its client to close, or refusals would cause more
        // of them. It does go on paying for an upload that is still on its way to a pod.
        let budget = &self.client.server.budget;
        if self.client.account.cost().bytes < costs::IN_TRANSIT / 4 {
            self.client.account.move_to(&budget.unrouted);
        }
        let linger = if budget.is_scarce() { SHORT_LINGER } else { LINGER };
        self.client.charges.read_buffer.reset();
        let mut io = std::mem::replace(&mut self.io, Box::new(tokio::io::empty()));
        let registration = self.registration.take();
        runtime.spawn(async move {
            let discard = async {
                io.shutdown().await?;
                tokio::io::copy(&mut io, &mut tokio::io::sink()).await
            };
            let _ = tokio::time::timeout(linger, discard).await;
            drop(registration);
        });
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return self.read_from_client(cx, buffer);
        }
        let mut unread = std::mem::take(&mut self.unread);
        buffer.put_slice(&unread.split_to(unread.len().min(buffer.remaining())));
        if !unread.is_empty() {
            self.unread = unread;
        } else if buffer.remaining() > 0 {
            // The buffer is filled up at once, or an upload would pass one peeked byte at a time. An end or an
            // error shows again in the next read.
            let _ = self.read_from_client(cx, buffer);
            self.reading = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.write_to_client(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(tcp) = self.finishing() {
            tcp.expect_close();
        }
        self.write_to_client(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    /// hyper flushes each time that it is polled, so this is where a hang-up can be noticed during a request.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        self.update_unsent();
        self.is_flushed = true;
        self.client.charges.note_flush();
        self.client.is_settled.store(self.reading && self.unread.is_empty(), Relaxed);
        Poll::Ready(self.check_for_hang_up(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper shuts down only after it has written a response whole, and a tunnel only after its pod has.
        self.set_reset_on_close(false);
        // A finished client needs no shutdown, because the close that follows does the same.
        let closed = match self.finishing() {
            Some(tcp) => tcp.poll_sent(cx),
            None => Pin::new(&mut self.io).poll_shutdown(cx),
        };
        self.client.is_settled.store(false, Relaxed);
        self.client.charges.set_unsent(closed.is_pending());
        closed
    }
}
