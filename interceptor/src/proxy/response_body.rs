//! A response's body. It owns the request's guards, because a request that streams is still in flight.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};

use super::Error;
use crate::{
    backend::Lease,
    telemetry::Record,
    upstream::{Connection, SendError},
};

pub(super) enum Payload {
    Fixed(Bytes),
    Relayed(Relayed),
}

pub(super) struct Relayed {
    body: Incoming,
    lease: Lease,
    connection: Option<Connection>,
    ended: bool,
}

impl Relayed {
    pub(super) fn new(body: Incoming, lease: Lease, connection: Connection) -> Self {
        Self { body, lease, connection: Some(connection), ended: false }
    }
}

pub(crate) struct ResponseBody {
    payload: Payload,
    record: Option<Record>,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl ResponseBody {
    pub(super) fn new(payload: Payload, record: Option<Record>, deadline: Option<Instant>) -> Self {
        Self { payload, record, deadline: deadline.map(|deadline| Box::pin(sleep_until(deadline))) }
    }

    fn poll_payload(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let relayed = match &mut self.payload {
            Payload::Fixed(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Payload::Fixed(bytes) => return Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Payload::Relayed(relayed) => relayed,
        };
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(cx).is_ready()) {
            return Poll::Ready(Some(Err(Error::RequestTimeout)));
        }
        let frame = ready!(Pin::new(&mut relayed.body).poll_frame(cx)).transpose();
        let frame = frame.map_err(|error| SendError::Exchange(relayed.lease.pod.address.clone(), error))?;
        relayed.ended = frame.as_ref().is_none_or(Frame::is_trailers);
        Poll::Ready(frame.map(Ok))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    /// Cuts the response short, so that the client can tell that it is incomplete.
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(self.poll_payload(cx));
        match (&frame, &mut self.record) {
            (Some(Ok(frame)), Some(record)) => {
                record.bytes_sent += frame.data_ref().map_or(0, Bytes::len) as u64
            }
            (Some(Err(error)), Some(record)) => record.cut_short(error),
            _ => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.payload {
            Payload::Fixed(bytes) => bytes.is_empty(),
            Payload::Relayed(relayed) => relayed.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.payload {
            Payload::Fixed(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Payload::Relayed(relayed) => relayed.body.size_hint(),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if let (Payload::Relayed(relayed), Some(record)) = (&mut self.payload, &self.record)
            && (relayed.ended || relayed.body.is_end_stream())
            && let Some(connection) = relayed.connection.take()
        {
            record.arrival.client.proxy.connector.give_back(&relayed.lease.pod, connection);
        }
    }
}
