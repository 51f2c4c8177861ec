//! Tells whether anything may have gone out on a connection since some moment.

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

/// A write that has to wait counts too, because h2 would finish it even after it has failed the request.
pub(crate) struct CountedWrites<I> {
    pub(crate) io: I,
    pub(crate) count: Arc<AtomicUsize>,
}

impl<I: AsyncRead + Unpin> AsyncRead for CountedWrites<I> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for CountedWrites<I> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, data);
        if !matches!(written, Poll::Ready(Err(_))) {
            self.count.fetch_add(1, Relaxed);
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

    #[test]
    fn a_write_counts_unless_it_fails() {
        let (io, peer) = tokio::io::duplex(1);
        let mut counted = CountedWrites { io, count: Arc::default() };
        let mut write =
            || (counted.write(b"x").now_or_never().map(|it| it.is_ok()), counted.count.load(Relaxed));
        assert_eq!([write(), write()], [(Some(true), 1), (None, 2)]);
        drop(peer);
        assert_eq!(write(), (Some(false), 2));
    }
}
