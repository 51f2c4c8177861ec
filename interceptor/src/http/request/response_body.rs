//! A response's body as hyper gets it, which holds the request's guards and ends at the request's deadline.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Payload, in_flight::InFlight};
use crate::budget::Chunk;

/// An error cuts the response short, so that the client can tell that it is incomplete.
type NextFrame = Poll<Option<Result<Frame<Chunk>, Error>>>;

pub(crate) struct ResponseBody(Inner);

enum Inner {
    Untimed(Content),
    /// A task takes the content away at the deadline, because hyper would not poll a timer of the body's own while
    /// the client is not reading.
    Timed {
        shared: Arc<Mutex<Timed>>,
        _timer: AbortOnDropHandle<()>,
    },
    /// This body began before the request had its response, and relays that response's body later.
    Boxed(UnsyncBoxBody<Chunk, Error>),
}

struct Content {
    payload: Payload,
    in_flight: Option<Box<InFlight>>,
}

#[derive(Default)]
struct Timed {
    content: Option<Content>,
    reader: Option<Waker>,
}

impl ResponseBody {
    pub(super) fn new(payload: Payload, in_flight: Option<Box<InFlight>>, deadline: Option<Instant>) -> Self {
        let deadline = deadline.filter(|_| matches!(payload, Payload::Relayed(_)));
        let content = Content { payload, in_flight };
        let Some(deadline) = deadline else { return Self(Inner::Untimed(content)) };
        let shared = Arc::new(Mutex::new(Timed { content: Some(content), reader: None }));
        let _timer = AbortOnDropHandle::new(tokio::spawn(expire(Arc::downgrade(&shared), deadline)));
        Self(Inner::Timed { shared, _timer })
    }

    pub(super) fn boxed(body: UnsyncBoxBody<Chunk, Error>) -> Self {
        Self(Inner::Boxed(body))
    }

    /// Returns `None` once the deadline has passed, and for a body that has no payload yet.
    fn inspect<T>(&self, read: impl FnOnce(&Payload) -> T) -> Option<T> {
        match &self.0 {
            Inner::Untimed(content) => Some(read(&content.payload)),
            Inner::Timed { shared, .. } => {
                shared.lock().content.as_ref().map(|content| read(&content.payload))
            }
            Inner::Boxed(_) => None,
        }
    }
}

async fn expire(shared: Weak<Mutex<Timed>>, deadline: Instant) {
    sleep_until(deadline).await;
    let Some(shared) = shared.upgrade() else { return };
    let Timed { content, reader } = std::mem::take(&mut *shared.lock());
    if let Some(Content { in_flight: Some(in_flight), .. }) = &content {
        in_flight.cut_short(&Error::RequestTimeout);
    }
    if let Some(reader) = reader {
        reader.wake();
    }
}

impl Content {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> NextFrame {
        let frame = self.payload.poll_frame(cx).map_err(Error::from);
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.active.set_unread(frame.is_ready());
            match &frame {
                Poll::Ready(Some(Ok(frame))) => {
                    in_flight.record.bytes_sent += frame.data_ref().map_or(0, Bytes::len) as u64
                }
                Poll::Ready(Some(Err(error))) => in_flight.cut_short(error),
                _ => {}
            }
        }
        let account = self.in_flight.as_ref().map(|in_flight| in_flight.active.account());
        Poll::Ready(ready!(frame).map(|frame| Ok(frame?.map_data(|data| Chunk::new(data, account)))))
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if let (Payload::Relayed(relayed), Some(in_flight)) = (&mut self.payload, &self.in_flight)
            && let Some(mut connection) = relayed.take_finished_connection()
        {
            connection.end_exchange();
            let InFlight { session, active, continues_login, .. } = &**in_flight;
            if !connection.is_pinned {
                session.proxy.connector.give_back(&relayed.permit.endpoint, connection);
            } else if !active.client.is_http2() || *continues_login {
                // One HTTP/2 connection can carry many users, so it keeps only a login that is not complete yet.
                session.logins.keep(&relayed.permit.endpoint, connection);
            }
        }
    }
}

impl Body for ResponseBody {
    type Data = Chunk;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let mut timed = match &mut self.0 {
            Inner::Untimed(content) => return content.poll_frame(cx),
            Inner::Boxed(body) => return Pin::new(body).poll_frame(cx),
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
