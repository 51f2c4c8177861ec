//! The body of a pod's response.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::RecvStream;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::Failure;

pub(crate) enum PodBody {
    Http1(Incoming),
    Http2(RecvStream),
}

impl PodBody {
    pub(crate) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let stream = match self {
            Self::Http1(body) => return Pin::new(body).poll_frame(cx).map_err(Failure::from),
            Self::Http2(stream) => stream,
        };
        let Some(data) = ready!(stream.poll_data(cx)?) else {
            let trailers = ready!(stream.poll_trailers(cx))?;
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        // Releasing capacity fails only on a stream that has ended, which needs no window.
        let _ = stream.flow_control().release_capacity(data.len());
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
        }
    }

    pub(crate) fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            // h2 holds the pod to its `Content-Length`, and hyper goes by that header.
            Self::Http2(_) => SizeHint::default(),
        }
    }
}
