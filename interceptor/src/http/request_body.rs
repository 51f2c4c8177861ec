//! A request's body. It streams through, but its start can be kept: to find the model that it names, to notice a
//! hang-up while the request is held, and to send it again if a pod turns it down unread.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};

use super::{
    headers::strip_trailers,
    inbound::{BodyError, ClientBody},
};
use crate::{
    budget::{Account, Charge, costs},
    limits::MAX_BUFFERED_BODY,
};

/// At most this much of a body is kept for a retry while it is being sent.
const MAX_KEPT: usize = 64 * 1024;
/// What was read ahead is copied for a retry only up to this size.
pub(super) const SMALL_BODY: usize = 256 * 1024;

/// A pod gets this long for the last piece of a body that has been dropped already.
pub(super) const LAST_PIECE_TIMEOUT: Duration = Duration::from_secs(60);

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

/// What is known about a body from its request's head.
pub(super) struct Terms {
    /// The body has a length, and may have trailers as well.
    pub(super) has_trailers: bool,
    /// The client may be waiting for a 100, and is not timed until it has had one or begins anyway.
    pub(super) expects_continue: bool,
    pub(super) stall_timeout: Duration,
    /// The body is not timed while the client is silent, as suits a gRPC stream.
    pub(super) may_idle: bool,
    /// The client can have this many bytes buffered for us that we have not asked for.
    pub(super) receive_window: usize,
}

/// This is the body as one attempt sends it.
pub(crate) struct RequestBody {
    source: Arc<Mutex<Source>>,
    attempt: u32,
}

/// This watches a body go out, without keeping it from being dropped.
pub(super) struct Progress(Weak<Mutex<Source>>);

struct Source {
    /// This part has not been read from the client yet.
    rest: Option<ClientBody>,
    kept: Vec<u8>,
    trailers: Option<HeaderMap>,
    /// All that has been read is still in `kept`.
    intact: bool,
    /// The body goes out without a length, which lets it carry trailers.
    streamed: bool,
    attempt: Attempt,
    stall_timeout: Duration,
    may_idle: bool,
    awaits_continue: bool,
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
    /// The pod's connection has taken this many pieces.
    pieces: u64,
    /// The client had nothing when it was last asked.
    waits_for_client: bool,
}

impl Upload {
    pub(super) fn new(
        body: Option<ClientBody>,
        account: &Arc<Account>,
        terms: impl FnOnce() -> Terms,
    ) -> Self {
        Self(body.map(|body| {
            let Terms { has_trailers, expects_continue, stall_timeout, may_idle, receive_window } = terms();
            Arc::new(Mutex::new(Source {
                streamed: has_trailers || body.left().is_none(),
                rest: Some(body),
                kept: Vec::new(),
                trailers: None,
                intact: true,
                attempt: Attempt::default(),
                stall_timeout,
                may_idle,
                awaits_continue: expects_continue,
                stall: None,
                charge: account.charge(0),
                receive_window,
            }))
        }))
    }

    /// Notes that the client is being told to send its body, and returns whether it was waiting for that.
    pub(super) fn note_continue(&self) -> bool {
        self.0.as_ref().is_some_and(|source| std::mem::take(&mut source.lock().awaits_continue))
    }

    /// Charges for a body that nobody reads yet. This is called only once the request's namespace is known, so that
    /// the right share pays.
    pub(super) fn begin_charging(&self) {
        if let Some(source) = self.0.as_deref().map(Mutex::lock) {
            source.charge.account().has_upload.store(true, Relaxed);
            source.update_charge(true);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the declared length.
    pub(super) fn length(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |source| source.lock().length())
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

    /// Returns the body to send, unless it is empty. With `keeping`, it may be possible to send it again.
    pub(super) fn attempt(&self, keeping: bool) -> Option<RequestBody> {
        let source = self.0.clone()?;
        let attempt = {
            let attempt = &mut source.lock().attempt;
            attempt.keeping = keeping;
            attempt.number
        };
        Some(RequestBody { source, attempt })
    }

    pub(super) fn progress(&self) -> Progress {
        Progress(self.0.as_ref().map(Arc::downgrade).unwrap_or_default())
    }

    /// If it is the pod that keeps the body from going out, returns how many pieces that has taken, and how long it
    /// may take over the next.
    pub(super) fn held_up_by_pod(&self) -> Option<(u64, Duration)> {
        let source = self.0.as_ref()?.lock();
        let is_pods_turn = source.awaits_continue || !source.attempt.waits_for_client;
        is_pods_turn.then_some((source.attempt.pieces, source.stall_timeout))
    }
}

impl Drop for Upload {
    /// The response has begun, so there is no other attempt, and a duplex stream may now be idle.
    fn drop(&mut self) {
        if let Some(source) = &self.0 {
            let mut source = source.lock();
            source.attempt.keeping = false;
            source.awaits_continue = false;
            source.may_idle |= source.streamed;
        }
    }
}

impl Progress {
    /// Returns once the pod has taken nothing for a whole stall timeout, although there was something to take.
    pub(super) async fn until_unread(self) {
        let look = || {
            let source = self.0.upgrade()?;
            let source = source.lock();
            Some((source.attempt.pieces, source.attempt.waits_for_client, source.stall_timeout))
        };
        let mut timeout = LAST_PIECE_TIMEOUT;
        loop {
            let before = look();
            timeout = before.map_or(timeout, |(.., timeout)| timeout);
            sleep(timeout).await;
            if look() == before && !matches!(before, Some((_, true, _))) {
                return;
            }
        }
    }
}

impl Source {
    fn length(&self) -> Option<u64> {
        let rest = self.rest.as_ref().map_or(0, |rest| rest.left().unwrap_or_default());
        (!self.streamed).then_some(self.kept.len() as u64 + rest)
    }

    /// `may_pile_up` is false if the client has just been found to have nothing for us.
    fn update_charge(&self, may_pile_up: bool) {
        let rest = self.rest.as_ref().filter(|_| may_pile_up);
        // Once the body has begun to go out, the socket to the pod can fill too.
        let unsent = if self.attempt.position > 0 || !self.intact { costs::UNSENT } else { 0 };
        let waiting = rest.map_or(0, |rest| costs::backlog(rest.left(), self.receive_window + unsent));
        self.charge.set(self.kept.capacity() + waiting);
    }

    /// Returns the client's next bytes, and sets trailers aside.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BodyFault>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(Ok(None)) };
        let Poll::Ready(frame) = rest.poll_frame(cx) else {
            self.update_charge(false);
            if self.may_idle || self.awaits_continue {
                return Poll::Pending;
            }
            ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(self.stall_timeout))).as_mut().poll(cx));
            return Poll::Ready(Err(BodyFault::Stalled));
        };
        self.stall = None;
        self.awaits_continue = false;
        let data = match frame?.map(Frame::into_data) {
            Some(Ok(data)) => Some(data),
            Some(Err(frame)) => {
                let mut trailers = frame.into_trailers().unwrap_or_default();
                strip_trailers(&mut trailers);
                self.trailers = Some(trailers);
                None
            }
            None => None,
        };
        if data.is_none() || rest.has_ended() {
            self.rest = None;
        }
        Poll::Ready(Ok(data))
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, BodyFault>> {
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
        Poll::Ready(Ok(Some(Frame::data(data))))
    }
}

impl From<BodyError> for BodyFault {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::Malformed => Self::Malformed,
            BodyError::Abandoned => Self::Abandoned,
        }
    }
}

impl RequestBody {
    /// Returns the length of the whole body, if that is known.
    pub(super) fn length(&self) -> Option<u64> {
        self.source.lock().length()
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BodyFault;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyFault>>> {
        let mut source = self.source.lock();
        if source.attempt.number != self.attempt {
            // A later attempt has the body now.
            return Poll::Ready(Some(Err(BodyFault::Abandoned)));
        }
        let frame = source.poll_frame(cx);
        source.attempt.waits_for_client = frame.is_pending();
        source.attempt.pieces += u64::from(frame.is_ready());
        frame.map(Result::transpose)
    }

    fn is_end_stream(&self) -> bool {
        let Source { rest, kept, trailers, attempt, .. } = &*self.source.lock();
        let all_sent = kept.len() == attempt.position && (trailers.is_none() || attempt.trailers_sent);
        attempt.number == self.attempt && rest.is_none() && all_sent
    }
}
