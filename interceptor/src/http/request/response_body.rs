//! A response's body as a server gets it, which holds the request's guards and ends at the request's deadline.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Payload, in_flight::InFlight, upgrade::Tunnel};

/// An error cuts the response short, so that the client can tell that it is incomplete.
type NextFrame = Poll<Option<Result<Frame<Bytes>, Error>>>;

pub(crate) struct ResponseBody(Inner);

enum Inner {
    Untimed(Content),
    /// A task takes the content away at the deadline, because a server would not poll a timer of the body's own while
    /// the client is not reading.
    Timed {
        shared: Arc<Mutex<Timed>>,
        _timer: AbortOnDropHandle<()>,
    },
    /// This body began before the request had its response, and relays that response's body later.
    Boxed(UnsyncBoxBody<Bytes, Error>),
    /// A 101 has no body, and is followed by this.
    Tunnel(Box<Tunnel>),
}

struct Content {
    payload: Payload,
    in_flight: Box<InFlight>,
}

#[derive(Default)]
struct Timed {
    content: Option<Content>,
    reader: Option<Waker>,
}

impl ResponseBody {
    pub(super) fn new(payload: Payload, in_flight: Box<InFlight>, deadline: Option<Instant>) -> Self {
        let deadline = deadline.filter(|_| matches!(payload, Payload::Relayed(_)));
        let content = Content { payload, in_flight };
        let Some(deadline) = deadline else { return Self(Inner::Untimed(content)) };
        let shared = Arc::new(Mutex::new(Timed { content: Some(content), reader: None }));
        let _timer = AbortOnDropHandle::new(tokio::spawn(expire(Arc::downgrade(&shared), deadline)));
        Self(Inner::Timed { shared, _timer })
    }

    pub(super) fn boxed(body: UnsyncBoxBody<Bytes, Error>) -> Self {
        Self(Inner::Boxed(body))
    }

    pub(super) fn tunnel(tunnel: Tunnel) -> Self {
        Self(Inner::Tunnel(Box::new(tunnel)))
    }

    pub(super) fn into_tunnel(self) -> Option<Box<Tunnel>> {
        if let Inner::Tunnel(tunnel) = self.0 { Some(tunnel) } else { None }
    }

    /// Returns `None` once the deadline has passed, and for a body that has no payload yet.
    fn inspect<T>(&self, read: impl FnOnce(&Payload) -> T) -> Option<T> {
        match &self.0 {
            Inner::Untimed(content) => Some(read(&content.payload)),
            Inner::Timed { shared, .. } => {
                shared.lock().content.as_ref().map(|content| read(&content.payload))
            }
            Inner::Boxed(_) | Inner::Tunnel(_) => None,
        }
    }
}

async fn expire(shared: Weak<Mutex<Timed>>, deadline: Instant) {
    sleep_until(deadline).await;
    let Some(shared) = shared.upgrade() else { return };
    let Timed { content, reader } = std::mem::take(&mut *shared.lock());
    if let Some(Content { in_flight, .. }) = &content {
        in_flight.cut_short(&Error::RequestTimeout);
    }
    if let Some(reader) = reader {
        reader.wake();
    }
}

impl Content {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> NextFrame {
        let frame = self.payload.poll_frame(cx).map_err(Error::from);
        self.in_flight.active.set_unread(frame.is_ready());
        match &frame {
            Poll::Ready(Some(Ok(frame))) => {
                self.in_flight.record.bytes_sent += frame.data_ref().map_or(0, Bytes::len) as u64;
            }
            Poll::Ready(Some(Err(error))) => self.in_flight.cut_short(error),
            _ => {}
        }
        frame
    }
}

impl Drop for Content {
    /// A connection from which the whole response has been read can be used again.
    fn drop(&mut self) {
        let payload = std::mem::replace(&mut self.payload, Payload::Fixed(Bytes::new()));
        let Payload::Relayed(relayed) = payload else { return };
        let (connection, permit) = relayed.into_parts();
        let InFlight { session, active, continues_login, .. } = &*self.in_flight;
        if !connection.has_ended() {
            return;
        }
        if !connection.is_pinned {
            session.proxy.connector.give_back(&permit.endpoint, connection);
        } else if !active.client.is_http2() || *continues_login {
            // One HTTP/2 connection can carry many users, so it keeps only a login that is not complete yet.
            session.logins.keep(&permit.endpoint, connection);
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let mut timed = match &mut self.0 {
            Inner::Untimed(content) => return content.poll_frame(cx),
            Inner::Boxed(body) => return Pin::new(body).poll_frame(cx),
            Inner::Tunnel(_) => return Poll::Ready(None),
            Inner::Timed { shared, .. } => shared.lock(),
        };
        timed.reader = Some(cx.waker().clone());
        let Some(content) = &mut timed.content else { return Poll::Ready(Some(Err(Error::RequestTimeout))) };
        content.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.inspect(Payload::is_end_stream).unwrap_or(false)
    }

    fn size_hint(&self) -> SizeHint {
        self.inspect(Payload::size_hint).unwrap_or_default()
    }
}
