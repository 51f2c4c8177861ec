//! A response's body. It owns the request's guards, because a request that streams is still in flight.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::StatusCode;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Error, headers::strip_hop_by_hop};
use crate::{
    backend::Lease,
    budget::{Charge, Chunk, costs},
    telemetry::Record,
    upstream::{Connection, Reply, SendError},
};

/// An error cuts the response short, so that the client can tell that it is incomplete.
type Next<Data = Chunk> = Poll<Option<Result<Frame<Data>, Error>>>;

pub(super) enum Payload {
    Fixed(Bytes),
    Relayed(Box<Relayed>),
}

pub(super) struct Relayed {
    body: Reply,
    lease: Lease,
    connection: Option<Connection>,
    ended: bool,
    /// How much of the body is still to come, if its length is known.
    left: Option<u64>,
    /// Pays for what piles up between the pod and us while the client is not reading.
    backlog: Charge,
}

impl Relayed {
    pub(super) fn new(
        body: Reply,
        lease: Lease,
        connection: Connection,
        length: Option<u64>,
        backlog: Charge,
    ) -> Self {
        let relayed = Self { body, lease, connection: Some(connection), ended: false, left: length, backlog };
        relayed.update_charge(true);
        relayed
    }

    /// More can pile up unless the pod was last found to have nothing for us.
    fn update_charge(&self, may_pile_up: bool) {
        let may_pile_up = may_pile_up && !self.ended && !self.body.is_end_stream();
        self.backlog.set(if may_pile_up { costs::backlog(self.left, costs::IN_TRANSIT) } else { 0 });
    }
}

pub(crate) struct ResponseBody {
    content: Content,
    /// With a deadline the content is here instead, where a timer can take it away. hyper would not
    /// poll a timer of the body's own while the client is not reading.
    timed: Option<(Arc<Mutex<Timed>>, AbortOnDropHandle<()>)>,
}

struct Content {
    payload: Payload,
    record: Option<Box<Record>>,
}

struct Timed {
    content: Option<Content>,
    reader: Option<Waker>,
}

impl ResponseBody {
    pub(super) fn new(payload: Payload, record: Option<Box<Record>>, deadline: Option<Instant>) -> Self {
        let deadline = deadline.filter(|_| matches!(payload, Payload::Relayed(_)));
        let content = Content { payload, record };
        let Some(deadline) = deadline else { return Self { content, timed: None } };
        let timed = Arc::new(Mutex::new(Timed { content: Some(content), reader: None }));
        let timer = AbortOnDropHandle::new(tokio::spawn(expire(Arc::downgrade(&timed), deadline)));
        Self {
            content: Content { payload: Payload::Fixed(Bytes::new()), record: None },
            timed: Some((timed, timer)),
        }
    }

    /// Returns `None` once the deadline has passed.
    fn inspect<T>(&self, read: impl FnOnce(&Payload) -> T) -> Option<T> {
        match &self.timed {
            Some((timed, _)) => timed.lock().content.as_ref().map(|content| read(&content.payload)),
            None => Some(read(&self.content.payload)),
        }
    }
}

async fn expire(timed: std::sync::Weak<Mutex<Timed>>, deadline: Instant) {
    sleep_until(deadline).await;
    let Some(timed) = timed.upgrade() else { return };
    let Timed { content, reader } =
        std::mem::replace(&mut *timed.lock(), Timed { content: None, reader: None });
    content
        .iter()
        .flat_map(|content| &content.record)
        .for_each(|record| record.cut_short(&Error::RequestTimeout));
    reader.into_iter().for_each(Waker::wake);
}

impl Payload {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next<Bytes> {
        let relayed = match self {
            Self::Fixed(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Self::Fixed(bytes) => return Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Relayed(relayed) => relayed,
        };
        if relayed.backlog.account().is_revoked() {
            // The revocation has woken this task, which drops the response without reading any more.
            return Poll::Pending;
        }
        let Poll::Ready(frame) = Pin::new(&mut relayed.body).poll_frame(cx) else {
            relayed.update_charge(false);
            return Poll::Pending;
        };
        let mut frame = frame
            .transpose()
            .map_err(|error| SendError::Exchange(relayed.lease.pod.address.clone(), error))?;
        relayed.ended = frame.as_ref().is_none_or(Frame::is_trailers);
        let length = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        relayed.left = relayed.left.map(|left| left.saturating_sub(length as u64));
        relayed.update_charge(true);
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            strip_hop_by_hop(trailers, false);
        }
        Poll::Ready(frame.map(Ok))
    }
}

impl Content {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next {
        let frame = self.payload.poll_frame(cx);
        if let Some(record) = &mut self.record {
            record.arrival.set_unread(frame.is_ready());
        }
        let frame = ready!(frame);
        match (&frame, &mut self.record) {
            (Some(Ok(frame)), Some(record)) => {
                record.bytes_sent += frame.data_ref().map_or(0, Bytes::len) as u64
            }
            (Some(Err(error)), Some(record)) => record.cut_short(error),
            _ => {}
        }
        let account = self.record.as_ref().map(|record| record.arrival.account());
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(|data| Chunk::new(data, account)))))
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if let (Payload::Relayed(relayed), Some(record)) = (&mut self.payload, &self.record)
            && (relayed.ended || relayed.body.is_end_stream())
            && let Some(mut connection) = relayed.connection.take()
        {
            connection.end_exchange();
            let client = &record.arrival.client;
            if !connection.is_private {
                client.proxy.connector.give_back(&relayed.lease.pod, connection);
            } else if !client.is_http2() || record.status == StatusCode::UNAUTHORIZED {
                // One HTTP/2 connection can carry many users, so it keeps only a login that is not complete yet.
                client.logins.keep(&relayed.lease.pod, connection);
            }
        }
    }
}

impl Body for ResponseBody {
    type Data = Chunk;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next {
        let Some((timed, _)) = &self.timed else { return self.content.poll_frame(cx) };
        let mut timed = timed.lock();
        timed.reader = Some(cx.waker().clone());
        timed
            .content
            .as_mut()
            .map_or(Poll::Ready(Some(Err(Error::RequestTimeout))), |content| content.poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        let ended = self.inspect(|payload| match payload {
            Payload::Fixed(bytes) => bytes.is_empty(),
            Payload::Relayed(relayed) => relayed.body.is_end_stream(),
        });
        ended.unwrap_or(false)
    }

    fn size_hint(&self) -> SizeHint {
        let hint = self.inspect(|payload| match payload {
            Payload::Fixed(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Payload::Relayed(relayed) => relayed.body.size_hint(),
        });
        hint.unwrap_or_default()
    }
}
