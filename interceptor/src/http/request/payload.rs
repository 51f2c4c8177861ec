//! Where a response's bytes come from: ourselves, or a pod.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use hyper::body::{Frame, SizeHint};
use rouse_message::Response;

use crate::{
    budget::{Charge, costs},
    http::{
        headers::strip_trailers,
        upstream::{Connection, Permit, SendError},
    },
};

pub(super) enum Payload {
    Fixed(Bytes),
    /// This is a fixed body that has trailers.
    Frames(std::vec::IntoIter<Frame<Bytes>>),
    Relayed(Box<Relayed>),
}

pub(super) struct Relayed {
    connection: Connection,
    permit: Permit,
    /// This pays for what piles up between the pod and us while the client is not reading.
    backlog: Charge,
}

impl Relayed {
    pub(super) fn new(connection: Connection, permit: Permit, backlog: Charge) -> Self {
        let relayed = Self { connection, permit, backlog };
        relayed.update_charge(true);
        relayed
    }

    pub(super) fn into_parts(self) -> (Connection, Permit) {
        (self.connection, self.permit)
    }

    /// `may_pile_up` is false if the pod has just been found to have nothing for us.
    fn update_charge(&self, may_pile_up: bool) {
        self.backlog.set(if may_pile_up {
            costs::backlog(self.connection.left(), costs::IN_TRANSIT)
        } else {
            0
        });
    }
}

impl Payload {
    pub(super) fn response(status: StatusCode, body: impl Into<Bytes>) -> Response<Self> {
        Response::new(status, Self::Fixed(body.into()))
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, SendError>>> {
        let relayed = match self {
            Self::Fixed(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Self::Fixed(bytes) => return Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Frames(frames) => return Poll::Ready(frames.next().map(Ok)),
            Self::Relayed(relayed) => relayed,
        };
        if relayed.backlog.account().is_revoked() {
            // The revocation has woken this task, which drops the response without reading any more.
            return Poll::Pending;
        }
        let polled = relayed.connection.poll_frame(cx);
        relayed.update_charge(polled.is_ready());
        let address = &relayed.permit.endpoint.address;
        let mut frame = ready!(polled).map_err(|error| SendError::Exchange(address.clone(), error))?;
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            strip_trailers(trailers);
        }
        Poll::Ready(frame.map(Ok))
    }

    pub(super) fn is_end_stream(&self) -> bool {
        match self {
            Self::Fixed(bytes) => bytes.is_empty(),
            Self::Frames(frames) => frames.len() == 0,
            Self::Relayed(relayed) => relayed.connection.has_ended(),
        }
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        match self {
            Self::Fixed(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Frames(_) => SizeHint::default(),
            Self::Relayed(relayed) => relayed.connection.left().map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}
