//! A client's socket, which is closed in the way that lets the client read all that it was sent.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Empty, ReadBuf};
use tokio_rustls::server::TlsStream;

use super::{Client, supervisor::Registration};
use crate::{budget::costs, net::Tcp};

/// We keep reading for this long from a client that we have finished with.
const LINGER: Duration = Duration::from_secs(2);
/// The wait is shorter while the budget is scarce.
const SHORT_LINGER: Duration = Duration::from_millis(100);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {
    /// Returns the TCP stream, unless it is wrapped in TLS.
    fn plain(&mut self) -> Option<&mut Tcp> {
        None
    }

    /// Returns the TCP stream, even if it is wrapped in TLS.
    fn tcp(&mut self) -> Option<&mut Tcp>;

    /// Returns whether the TLS handshake has chosen HTTP/2.
    fn is_http2(&self) -> bool {
        false
    }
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

    fn is_http2(&self) -> bool {
        self.get_ref().1.alpn_protocol() == Some(b"h2")
    }
}

impl Io for Empty {
    fn tcp(&mut self) -> Option<&mut Tcp> {
        None
    }
}

/// The socket owns the connection's registration, so that a tunnel keeps that after HTTP has ended.
pub(crate) struct Socket {
    io: Box<dyn Io>,
    pub(super) client: Arc<Client>,
    /// This is taken as the socket drops, by the task that lingers.
    registration: Option<Registration>,
    client_closed: bool,
    /// The client will send no more, and its last response is being written.
    is_finished: bool,
    resets_on_close: bool,
}

impl Socket {
    pub(super) fn new(io: Box<dyn Io>, client: Arc<Client>, registration: Registration) -> Self {
        Self {
            io,
            client,
            registration: Some(registration),
            client_closed: false,
            is_finished: false,
            resets_on_close: false,
        }
    }

    pub(super) fn has_negotiated_http2(&self) -> bool {
        self.io.is_http2()
    }

    /// Chooses whether the socket is reset if it is dropped before it has been shut down.
    pub(super) fn set_reset_on_close(&mut self, reset: bool) {
        if std::mem::replace(&mut self.resets_on_close, reset) != reset
            && let Some(tcp) = self.io.tcp()
        {
            tcp.set_reset_on_close(reset);
        }
    }

    /// Notes that the next write is the last, and that the client will send no more. Without TLS, the socket then
    /// closes with that write's segment, and without lingering.
    pub(super) fn finish(&mut self) {
        if let Some(tcp) = self.io.plain() {
            tcp.expect_close();
            self.is_finished = true;
        }
    }

    /// Updates the charge for bytes that the kernel has yet to send. Whatever waits on the socket calls this, because
    /// the supervisor asks for a check by waking the task.
    pub(super) fn update_unsent(&mut self) {
        if let Some(tcp) = self.io.tcp() {
            self.client.charges.update_unsent(tcp);
        }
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
        if self.client_closed || self.is_finished {
            return;
        }
        // A lingering connection is charged to no namespace, because each refusal would otherwise use up budget and
        // cause further refusals. A large charge means an upload on its way to a pod, which stays with its namespace.
        let budget = &self.client.server.budget;
        if self.client.account.cost().bytes < costs::IN_TRANSIT / 4 {
            self.client.account.move_to(&budget.unrouted);
        }
        let linger = if budget.is_scarce() { SHORT_LINGER } else { LINGER };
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
        self.update_unsent();
        let before = buffer.filled().len();
        let result = ready!(Pin::new(&mut self.io).poll_read(cx, buffer));
        self.client_closed |= buffer.filled().len() == before;
        Poll::Ready(result)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, data);
        self.update_unsent();
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A connection shuts down only after it has written a response whole, and a tunnel only after its pod has.
        self.set_reset_on_close(false);
        // A finished client needs no shutdown, because the close that follows does the same.
        let is_finished = self.is_finished;
        let closed = match self.io.plain().filter(|_| is_finished) {
            Some(tcp) => tcp.poll_sent(cx),
            None => Pin::new(&mut self.io).poll_shutdown(cx),
        };
        self.client.charges.set_unsent(closed.is_pending());
        closed
    }
}
