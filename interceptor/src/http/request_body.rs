//! A request's body. It streams through, but its start can be kept: to find the model that it names, to notice a
//! hang-up while the request is held, and to send it again if a pod turns it down unread.

use std::{
    error::Error as _,
    future::poll_fn,
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::{Instant, Sleep, sleep, timeout},
};

use super::headers::strip_hop_by_hop;
use crate::{
    budget::{Account, Charge, Chunk, costs},
    limits::MAX_BUFFERED_BODY,
};

/// At most this much of a body is kept for a retry while it is being sent.
const MAX_KEPT: usize = 64 * 1024;
/// What was read ahead is copied for a retry only up to this size.
pub(super) const SMALL_BODY: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum BodyFault {
    #[error("the client's body is malformed")]
    Malformed,
    #[error("the client stopped sending its body")]
    Stalled,
    #[error("the client went away while sending its body")]
    Abandoned,
    #[error("the pod stopped reading the body")]
    Unread,
    #[error("the body is larger than the limit of {} MiB", MAX_BUFFERED_BODY >> 20)]
    TooLarge,
}

/// An upload is a request's body, which outlasts any one attempt to send it. An empty body is `None`.
pub(super) struct Upload(Option<Arc<Mutex<Source>>>);

/// This is the body as one attempt sends it.
pub(crate) struct RequestBody {
    source: Option<Arc<Mutex<Source>>>,
    attempt: u32,
    /// The sender reports a fault, or is dropped once the body has been sent.
    sent: Option<oneshot::Sender<BodyFault>>,
}

struct Source {
    /// This part has not been read from the client yet.
    rest: Option<Incoming>,
    kept: Vec<u8>,
    trailers: Option<HeaderMap>,
    /// All that has been read is still in `kept`.
    intact: bool,
    /// The body goes out without a length, which lets it carry trailers.
    streamed: bool,
    attempt: Attempt,
    stall_timeout: Duration,
    may_idle: bool,
    stall: Option<Pin<Box<Sleep>>>,
    /// This pays for `kept`, and for what the client may have sent that we have not taken yet.
    charge: Charge,
    receive_window: usize,
}

#[derive(Default)]
struct Attempt {
    number: u32,
    /// What goes out is added to `kept`, so that it can be sent again.
    keeping: bool,
    /// This many bytes of `kept` have gone out.
    position: usize,
    trailers_sent: bool,
    /// The pod's connection has not asked for more since this time.
    blocked_since: Option<Instant>,
}

impl Upload {
    /// A body that `may_idle`, as a gRPC stream does, is not timed while the client is silent.
    /// The client can have `receive_window` bytes buffered for us that we have not asked for.
    pub(super) fn new(
        body: Incoming,
        has_trailers: bool,
        stall_timeout: Duration,
        may_idle: bool,
        account: &Arc<Account>,
        receive_window: usize,
    ) -> Self {
        Self((!body.is_end_stream()).then(|| {
            Arc::new(Mutex::new(Source {
                streamed: has_trailers || body.size_hint().exact().is_none(),
                rest: Some(body),
                kept: Vec::new(),
                trailers: None,
                intact: true,
                attempt: Attempt::default(),
                stall_timeout,
                may_idle,
                stall: None,
                charge: account.charge(0),
                receive_window,
            }))
        }))
    }

    /// Charges for a body that nobody reads yet. This is called only once the request's namespace is known, so that
    /// the right share pays.
    pub(super) fn begin_charging(&self) {
        if let Some(source) = self.0.as_deref().map(Mutex::lock) {
            source.charge.account().has_upload.store(true, Relaxed);
            source.update_charge(true);
        }
    }

    /// Returns the declared length.
    pub(super) fn length(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |source| source.lock().length_from(0))
    }

    /// Returns whether the client has sent the whole body.
    pub(super) fn is_complete(&self) -> bool {
        self.0.as_ref().is_none_or(|source| source.lock().rest.is_none())
    }

    /// Ends the current attempt, and returns whether another could send the body from its start.
    pub(super) fn rewind(&self) -> bool {
        self.0.as_ref().is_none_or(|source| {
            let mut source = source.lock();
            source.attempt = Attempt { number: source.attempt.number + 1, ..Attempt::default() };
            source.intact
        })
    }

    /// Returns the memory that is taken by what has been read ahead.
    pub(super) fn kept_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |source| source.lock().kept.capacity())
    }

    /// Reads ahead until the body ends or `is_enough` accepts all that has been read. Returns false if `limit` bytes
    /// were kept before that. This is cancel-safe.
    pub(super) async fn read_ahead(
        &self,
        limit: usize,
        mut is_enough: impl FnMut(&[u8]) -> bool,
    ) -> Result<bool, BodyFault> {
        let Some(source) = &self.0 else { return Ok(true) };
        poll_fn(|cx| {
            let mut source = source.lock();
            while !is_enough(&source.kept) && source.rest.is_some() {
                if source.kept.len() >= limit {
                    return Poll::Ready(Ok(false));
                }
                let Some(data) = ready!(source.poll_data(cx))? else { break };
                // Growing by doubling could take twice the room that was reserved for it.
                let room = limit.saturating_sub(source.kept.len()).max(data.len());
                source.kept.reserve_exact(room);
                // The data is copied, because a chunk keeps the whole of the buffer that it was read into alive.
                source.kept.extend_from_slice(&data);
                source.update_charge(true);
            }
            Poll::Ready(Ok(true))
        })
        .await
    }

    /// Returns the body to send, and a future that ends when it has been sent.
    pub(super) fn attempt(
        &self,
        keeping: bool,
    ) -> (RequestBody, impl Future<Output = Result<(), BodyFault>> + use<>) {
        let mut body = RequestBody { source: self.0.clone(), attempt: 0, sent: None };
        let watched = self.0.clone().map(|source| {
            let (sender, receiver) = oneshot::channel();
            let mut locked = source.lock();
            let attempt = &mut locked.attempt;
            attempt.keeping = keeping;
            attempt.blocked_since = Some(Instant::now());
            body.attempt = attempt.number;
            body.sent = Some(sender);
            drop(locked);
            (source, receiver)
        });
        let sent = async {
            let Some((source, mut receiver)) = watched else { return Ok(()) };
            // A small body has usually gone by the first poll, and then needs no timer.
            match receiver.try_recv() {
                Ok(fault) => Err(fault),
                Err(TryRecvError::Closed) => Ok(()),
                Err(TryRecvError::Empty) => Box::pin(until_sent(source, receiver)).await,
            }
        };
        (body, sent)
    }
}

impl Drop for Upload {
    /// The response has begun, so there is no other attempt, and a duplex stream may now be idle.
    fn drop(&mut self) {
        if let Some(source) = &self.0 {
            let mut source = source.lock();
            source.attempt.keeping = false;
            source.may_idle |= source.streamed;
        }
    }
}

async fn until_sent(
    source: Arc<Mutex<Source>>,
    mut sent: oneshot::Receiver<BodyFault>,
) -> Result<(), BodyFault> {
    let limit = source.lock().stall_timeout;
    loop {
        let blocked = source.lock().attempt.blocked_since.map_or(Duration::ZERO, |since| since.elapsed());
        let left = limit.checked_sub(blocked).ok_or(BodyFault::Unread)?;
        if let Ok(outcome) = timeout(left, &mut sent).await {
            return outcome.map_or(Ok(()), Err);
        }
    }
}

impl Source {
    fn length_from(&self, position: usize) -> Option<u64> {
        let rest = self.rest.as_ref().map_or(0, |rest| rest.size_hint().lower());
        (!self.streamed).then_some((self.kept.len() - position) as u64 + rest)
    }

    /// `may_pile_up` is false if the client has just been found to have nothing for us.
    fn update_charge(&self, may_pile_up: bool) {
        let rest = self.rest.as_ref().filter(|_| may_pile_up);
        // Once the body has begun to go out, the socket to the pod can fill too.
        let unsent = if self.attempt.position > 0 || !self.intact { costs::UNSENT } else { 0 };
        let waiting =
            rest.map_or(0, |rest| costs::backlog(rest.size_hint().exact(), self.receive_window + unsent));
        self.charge.set(self.kept.capacity() + waiting);
    }

    /// Returns the client's next bytes, and sets trailers aside.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BodyFault>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(Ok(None)) };
        let Poll::Ready(frame) = Pin::new(&mut *rest).poll_frame(cx) else {
            self.update_charge(false);
            if self.may_idle {
                return Poll::Pending;
            }
            ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(self.stall_timeout))).as_mut().poll(cx));
            return Poll::Ready(Err(BodyFault::Stalled));
        };
        self.stall = None;
        let data = match frame.transpose().map_err(|error| fault(&error))?.map(Frame::into_data) {
            Some(Ok(data)) => Some(data),
            Some(Err(frame)) => {
                let mut trailers = frame.into_trailers().unwrap_or_default();
                strip_hop_by_hop(&mut trailers, false);
                self.trailers = Some(trailers);
                None
            }
            None => None,
        };
        if data.is_none() || rest.is_end_stream() {
            self.rest = None;
        }
        Poll::Ready(Ok(data))
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Chunk>>, BodyFault>> {
        let unsent = &self.kept[self.attempt.position..];
        let data = if unsent.is_empty() {
            let Some(data) = ready!(self.poll_data(cx))? else {
                self.update_charge(false);
                let sent = std::mem::replace(&mut self.attempt.trailers_sent, true);
                return Poll::Ready(Ok(self.trailers.clone().filter(|_| !sent).map(Frame::trailers)));
            };
            self.attempt.keeping &= self.kept.len() + data.len() <= MAX_KEPT;
            if self.attempt.keeping {
                self.kept.extend_from_slice(&data);
            }
            data
        } else if self.attempt.keeping && self.kept.len() <= SMALL_BODY {
            Bytes::copy_from_slice(unsent)
        } else {
            self.attempt.keeping = false;
            Bytes::from(std::mem::take(&mut self.kept)).slice(self.attempt.position..)
        };
        if !self.attempt.keeping {
            self.kept = Vec::new();
            self.intact = false;
        }
        self.attempt.position = self.kept.len();
        self.update_charge(true);
        Poll::Ready(Ok(Some(Frame::data(Chunk::new(data, Some(self.charge.account()))))))
    }
}

fn fault(error: &hyper::Error) -> BodyFault {
    let kind = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
    match kind {
        Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput) => BodyFault::Malformed,
        _ => BodyFault::Abandoned,
    }
}

impl Body for RequestBody {
    type Data = Chunk;
    type Error = BodyFault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BodyFault>>> {
        let Self { source: Some(source), attempt, sent } = &mut *self else { return Poll::Ready(None) };
        let mut source = source.lock();
        if source.attempt.number != *attempt {
            // A later attempt has the body now.
            return Poll::Ready(Some(Err(BodyFault::Abandoned)));
        }
        let frame = source.poll_frame(cx);
        source.attempt.blocked_since = frame.is_ready().then(Instant::now);
        if let Poll::Ready(Err(fault)) = frame
            && let Some(sent) = sent.take()
        {
            let _ = sent.send(fault);
        }
        frame.map(Result::transpose)
    }

    fn is_end_stream(&self) -> bool {
        self.source.as_ref().is_none_or(|source| {
            let Source { rest, kept, trailers, attempt, .. } = &*source.lock();
            let all_sent = kept.len() == attempt.position && (trailers.is_none() || attempt.trailers_sent);
            attempt.number == self.attempt && rest.is_none() && all_sent
        })
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.source.as_ref().map_or(Some(0), |source| {
            let source = source.lock();
            source.length_from(source.attempt.position)
        });
        length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
