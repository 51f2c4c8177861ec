//! Relays bytes between two TCP sockets, and passes each side's half-close or reset on to the other.
//!
//! A worker's connections share one buffer. A connection keeps it only while its peer has no room for what was read,
//! so an idle one holds no buffer at all.

use std::{
    cell::Cell,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::AsyncWrite,
    time::{Sleep, sleep},
};
use tokio_util::io::poll_read_buf;

use super::Tcp;
use crate::budget::{Account, Charge, costs};

const BUFFER_BYTES: usize = 128 * 1024;
/// The kernel is asked this often about what no read or write would show.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

thread_local! {
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Dropping a relay that has not ended resets both sockets, so that neither peer takes the end for a clean one.
pub(crate) struct Relay {
    client: Tcp,
    pod: Tcp,
    upward: Pipe,
    downward: Pipe,
    /// This pays for the buffers that the pipes keep, and for what the kernel has yet to send.
    charge: Charge,
    next_check: Option<Pin<Box<Sleep>>>,
}

/// A pipe is one direction of a relay.
#[derive(Default)]
struct Pipe {
    /// This has a capacity only while some of it is still to be written.
    buffer: Vec<u8>,
    written: usize,
    has_read_all: bool,
    has_ended: bool,
}

impl Relay {
    pub(crate) fn new(client: Tcp, pod: Tcp, account: &Arc<Account>) -> Self {
        let charge = account.charge(0);
        Self { client, pod, upward: Pipe::default(), downward: Pipe::default(), charge, next_check: None }
    }

    pub(crate) fn has_client_spoken(&self) -> bool {
        self.client.received > 0
    }

    /// Is ready when both directions have ended, a socket has failed, or the account has been revoked.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.charge.account().poll_revoked(cx).is_ready() {
            return Poll::Ready(Ok(()));
        }
        let upward = self.upward.poll(cx, &mut self.client, &mut self.pod)?;
        let downward = self.downward.poll(cx, &mut self.pod, &mut self.client)?;
        if upward.is_ready() && downward.is_ready() {
            return Poll::Ready(Ok(()));
        }
        // A socket that is no longer read would not show that its peer has gone.
        let is_half_closed = upward.is_ready() || downward.is_ready();
        while is_half_closed || self.client.may_have_unsent() || self.pod.may_have_unsent() {
            if self
                .next_check
                .get_or_insert_with(|| Box::pin(sleep(CHECK_INTERVAL)))
                .as_mut()
                .poll(cx)
                .is_pending()
            {
                break;
            }
            self.next_check = None;
            for (socket, from_it) in [(&mut self.client, &self.upward), (&mut self.pod, &self.downward)] {
                socket.has_unsent();
                if from_it.has_ended {
                    socket.check_connected()?;
                }
            }
        }
        self.charge.set(self.upward.cost(&self.pod) + self.downward.cost(&self.client));
        Poll::Pending
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if !(self.upward.has_ended && self.downward.has_ended) {
            self.client.set_reset_on_close(true);
            self.pod.set_reset_on_close(true);
        }
    }
}

impl Pipe {
    /// Fails only if `from` does. When `to` takes no more, what it has already sent must still go the other way.
    fn poll(&mut self, cx: &mut Context<'_>, from: &mut Tcp, to: &mut Tcp) -> Poll<io::Result<()>> {
        while !self.has_ended {
            if self.written < self.buffer.len() {
                match ready!(Pin::new(&mut *to).poll_write(cx, &self.buffer[self.written..])) {
                    Ok(bytes) => self.written += bytes,
                    Err(_) => *self = Self { has_ended: true, ..Self::default() },
                }
            } else if self.has_read_all {
                let _ = ready!(Pin::new(&mut *to).poll_shutdown(cx));
                self.has_ended = true;
            } else {
                self.has_read_all = ready!(self.poll_fill(cx, from))? == 0;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>, from: &mut Tcp) -> Poll<io::Result<usize>> {
        if self.buffer.capacity() == 0 {
            self.buffer = SPARE_BUFFER.take();
        }
        self.written = 0;
        self.buffer.clear();
        self.buffer.reserve_exact(BUFFER_BYTES);
        let read = poll_read_buf(Pin::new(from), cx, &mut self.buffer);
        if self.buffer.is_empty() {
            SPARE_BUFFER.set(std::mem::take(&mut self.buffer));
        }
        read
    }

    fn cost(&self, to: &Tcp) -> usize {
        if self.buffer.is_empty() { to.most_unsent() } else { BUFFER_BYTES + costs::IN_TRANSIT }
    }
}
