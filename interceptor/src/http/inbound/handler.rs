//! What the HTTP/1 and HTTP/2 servers give to the proxy, and take from it.

use std::{
    error::Error,
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use rouse_message::{Request, Response};

use super::{ActiveRequest, Socket, http1_socket};
use crate::http::wire::StreamBody;

/// A handler answers the requests of one client connection. It never fails, because every error becomes a response.
pub(crate) trait Handler: Clone + Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Send + Unpin + 'static;

    fn handle(
        self,
        active: ActiveRequest,
        request: Request,
        body: Option<ClientBody>,
    ) -> impl Future<Output = Response<Self::Body>> + Send + use<Self>;

    /// Takes over the socket after a 101, with the bytes that have been read from it beyond the request.
    fn tunnel(body: Self::Body, socket: Socket, unread: Bytes) -> impl Future<Output = ()> + Send;
}

/// A request's body, which any task may read.
pub(crate) enum ClientBody {
    Http1(http1_socket::Body),
    Http2(StreamBody),
}

pub(crate) enum BodyError {
    Malformed,
    Abandoned,
}

impl ClientBody {
    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        match self {
            Self::Http1(body) => body.poll_frame(cx),
            Self::Http2(body) => body.poll_frame(cx).map_err(|_| BodyError::Abandoned),
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        match self {
            Self::Http1(body) => body.decoder.has_ended(),
            Self::Http2(body) => body.has_ended(),
        }
    }

    /// Returns how many bytes are still to come, if that is known.
    pub(crate) fn left(&self) -> Option<u64> {
        match self {
            Self::Http1(body) => body.decoder.left(),
            Self::Http2(body) => body.left(),
        }
    }
}
