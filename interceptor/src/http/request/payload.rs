//! Where a response's bytes come from: ourselves, or a pod.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Response, StatusCode};
use hyper::body::{Frame, SizeHint};

use crate::{
    budget::{Charge, costs},
    http::{
        headers::strip_hop_by_hop,
        upstream::{Connection, Permit, PodBody, SendError},
    },
};

pub(super) enum Payload {
    Fixed(Bytes),
    /// This is a fixed body that has trailers.
    Frames(std::vec::IntoIter<Frame<Bytes>>),
    Relayed(Box<Relayed>),
}

pub(super) struct Relayed {
    body: PodBody,
    pub(super) permit: Permit,
    connection: Option<Connection>,
    has_ended: bool,
    /// This many bytes are still to come, if the length is known.
    left: Option<u64>,
    /// This pays for what piles up between the pod and us while the client is not reading.
    backlog: Charge,
}

impl Relayed {
    pub(super) fn new(
        body: PodBody,
        permit: Permit,
        connection: Connection,
        length: Option<u64>,
        backlog: Charge,
    ) -> Self {
        let relayed =
            Self { body, permit, connection: Some(connection), has_ended: false, left: length, backlog };
        relayed.update_charge(true);
        relayed
    }

    /// Takes the connection if the whole response has been read from it, so that it can be used again.
    pub(super) fn take_finished_connection(&mut self) -> Option<Connection> {
        if self.is_finished() { self.connection.take() } else { None }
    }

    fn is_finished(&self) -> bool {
        self.has_ended || self.body.is_end_stream()
    }

    /// `may_pile_up` is false if the pod has just been found to have nothing for us.
    fn update_charge(&self, may_pile_up: bool) {
        let may_pile_up = may_pile_up && !self.is_finished();
        self.backlog.set(if may_pile_up { costs::backlog(self.left, costs::IN_TRANSIT) } else { 0 });
    }
}

impl Payload {
    pub(super) fn response(status: StatusCode, body: impl Into<Bytes>) -> Response<Self> {
        let mut response = Response::new(Self::Fixed(body.into()));
        *response.status_mut() = status;
        response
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
        let Poll::Ready(frame) = relayed.body.poll_frame(cx) else {
            relayed.update_charge(false);
            return Poll::Pending;
        };
        let address = &relayed.permit.endpoint.address;
        let mut frame = frame.transpose().map_err(|error| SendError::Exchange(address.clone(), error))?;
        relayed.has_ended = frame.as_ref().is_none_or(Frame::is_trailers);
        let length = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        relayed.left = relayed.left.map(|left| left.saturating_sub(length as u64));
        relayed.update_charge(true);
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            strip_hop_by_hop(trailers, false);
        }
        Poll::Ready(frame.map(Ok))
    }

    pub(super) fn is_end_stream(&self) -> bool {
        match self {
            Self::Fixed(bytes) => bytes.is_empty(),
            Self::Frames(frames) => frames.len() == 0,
            Self::Relayed(relayed) => relayed.body.is_end_stream(),
        }
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        match self {
            Self::Fixed(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Frames(_) => SizeHint::default(),
            Self::Relayed(relayed) => relayed.body.size_hint(),
        }
    }
}
