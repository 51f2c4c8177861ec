//! The body of a pod's response.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use h2::RecvStream;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::{Failure, http2};

pub(crate) enum PodBody {
    Http1(Incoming),
    Http2(RecvStream),
}

impl Body for PodBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        match self.get_mut() {
            Self::Http1(body) => Pin::new(body).poll_frame(cx).map_err(Failure::from),
            Self::Http2(body) => http2::poll_frame(body, cx).map_err(Failure::from),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            // h2 holds the pod to its `Content-Length`, and hyper goes by that header.
            Self::Http2(_) => SizeHint::default(),
        }
    }
}
