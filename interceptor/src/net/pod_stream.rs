//! A connection to a pod as h2 sees it, whose reads are charged and whose writes can be counted.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::ReadMeter;
use crate::budget::Account;

/// The stream keeps its account open for as long as the socket is.
pub(crate) struct PodStream<I> {
    io: I,
    meter: ReadMeter,
    writes: Option<Arc<AtomicUsize>>,
}

impl<I> PodStream<I> {
    pub(crate) fn new(io: I, account: &Arc<Account>) -> Self {
        Self { io, meter: ReadMeter::new(account), writes: None }
    }

    /// Returns a count that tells whether anything may have gone out since some moment. A write that has to wait
    /// counts too, because h2 would finish it even after it has failed the request.
    pub(crate) fn count_writes(&mut self) -> Arc<AtomicUsize> {
        self.writes.get_or_insert_default().clone()
    }
}

impl<I: AsyncRead + Unpin> AsyncRead for PodStream<I> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, meter, .. } = self.get_mut();
        meter.poll_read(io, cx, buffer)
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for PodStream<I> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, data);
        if let Some(writes) = &self.writes
            && !matches!(written, Poll::Ready(Err(_)))
        {
            writes.fetch_add(1, Relaxed);
        }
        written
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

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::budget::{Budget, Cost};

    #[test]
    fn a_write_counts_unless_it_fails() {
        let (io, peer) = tokio::io::duplex(1);
        let account = Account::open(Budget::from_process_limits(None).unrouted, Cost::default());
        let mut stream = PodStream::new(io, &account);
        let count = stream.count_writes();
        let mut write = || (stream.write(b"x").now_or_never().map(|it| it.is_ok()), count.load(Relaxed));
        assert_eq!([write(), write()], [(Some(true), 1), (None, 2)]);
        drop(peer);
        assert_eq!(write(), (Some(false), 2));
    }
}
