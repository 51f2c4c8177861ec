//! A body that arrives on an HTTP/2 stream.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use hyper::body::Frame;

pub(crate) struct StreamBody {
    stream: RecvStream,
    /// This many bytes are still to come, if the peer has declared a length. h2 holds it to that.
    left: Option<u64>,
    has_ended: bool,
}

impl StreamBody {
    pub(crate) fn new(stream: RecvStream, length: Option<u64>) -> Self {
        Self { has_ended: stream.is_end_stream(), stream, left: length }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(crate) fn left(&self) -> Option<u64> {
        if self.has_ended { Some(0) } else { self.left }
    }

    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, h2::Error>> {
        let Some(data) = ready!(self.stream.poll_data(cx)?) else {
            let trailers = ready!(self.stream.poll_trailers(cx))?;
            self.has_ended = true;
            return Poll::Ready(Ok(trailers.map(Frame::trailers)));
        };
        self.left = self.left.map(|left| left.saturating_sub(data.len() as u64));
        self.has_ended = self.stream.is_end_stream();
        // Releasing capacity fails only on a stream that has ended, which needs no window.
        let _ = self.stream.flow_control().release_capacity(data.len());
        Poll::Ready(Ok(Some(Frame::data(data))))
    }
}
