//! What is known about one client connection.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU8, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    task::Context,
};

use http::{HeaderValue, Request, Version, header};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;

use super::{Arrival, footprint::Footprint, head_tape::HeadTape};
use crate::{
    budget::{Account, Cost, costs},
    proxy::Proxy,
    routing::Epoch,
    upstream::Logins,
};

pub(crate) struct Client {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) ip: IpAddr,
    /// `ip`, ready for `X-Forwarded-For`.
    pub(crate) address: HeaderValue,
    pub(crate) tls: bool,
    pub(crate) accepted: Epoch,
    /// Set if the client came through a port that matches only this namespace's routes.
    pub(crate) namespace: Option<Arc<str>>,
    /// The namespace of the latest request pays for the connection.
    pub(crate) account: Arc<Account>,
    pub(crate) logins: Logins,
    pub(super) footprint: Footprint,
    /// hyper has written all that it has, and waits for the client to send more.
    pub(super) is_settled: AtomicBool,
    /// The supervisor has found the connection idle.
    has_rested: AtomicBool,
    is_http2: AtomicBool,
    /// The response has no length, so only a reset can tell the client that it was cut short.
    pub(crate) response_ends_with_close: AtomicBool,
    /// Its forwarding headers are passed on.
    pub(crate) trusted: bool,
    pub(super) tape: Mutex<HeadTape>,
    pub(super) requests: AtomicUsize,
    pub(super) in_progress: AtomicUsize,
    /// Watched responses that wait for the client to read, and how often any has moved.
    pub(super) unread: AtomicUsize,
    pub(super) progress: AtomicUsize,
    /// Locked by the held HTTP/2 request that pays for the connection.
    pub(crate) payer: tokio::sync::Mutex<()>,
    switched: AtomicBool,
    /// Its latest request said that no other would follow.
    leaving: AtomicBool,
    order: AtomicU8,
}

/// What the supervisor can tell a connection. A later one overrides an earlier.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Take no more requests, and finish those in progress.
    Close = 1,
    Abort = 2,
}

impl Client {
    pub(super) fn new(proxy: Arc<Proxy>, ip: IpAddr, tls: bool, namespace: Option<Arc<str>>) -> Self {
        let cost =
            Cost { bytes: costs::CONNECTION.bytes + if tls { costs::TLS } else { 0 }, ..costs::CONNECTION };
        let account = Account::open(proxy.budget.unrouted.clone(), cost);
        Self {
            namespace,
            logins: Logins::default(),
            footprint: Footprint::new(&account),
            is_settled: AtomicBool::new(false),
            has_rested: AtomicBool::new(false),
            is_http2: AtomicBool::new(false),
            response_ends_with_close: AtomicBool::new(false),
            account,
            trusted: proxy.config.clients.trusts(ip),
            proxy,
            ip,
            address: ip.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown")),
            tls,
            accepted: Epoch::now(),
            tape: Mutex::default(),
            requests: AtomicUsize::new(0),
            in_progress: AtomicUsize::new(0),
            unread: AtomicUsize::new(0),
            progress: AtomicUsize::new(0),
            payer: Default::default(),
            switched: AtomicBool::new(false),
            leaving: AtomicBool::new(false),
            order: AtomicU8::new(0),
        }
    }

    /// Must be called as soon as hyper has parsed the head, before it reads any further.
    pub(super) fn arrive(self: &Arc<Self>, request: &Request<Incoming>) -> Arrival {
        self.requests.fetch_add(1, Relaxed);
        self.in_progress.fetch_add(1, Relaxed);
        self.has_rested.store(false, Relaxed);
        // Some clients send a stray line end after a body, which would reset a socket that has closed.
        let is_whole = request.version() < Version::HTTP_2 && request.body().is_end_stream();
        let options = is_whole.then(|| request.headers().get(header::CONNECTION)).flatten();
        self.leaving
            .store(options.is_some_and(|options| options.as_bytes().eq_ignore_ascii_case(b"close")), Relaxed);
        let mut tape = self.tape.lock();
        let ambiguous_length = tape.take_head(request);
        self.footprint.partial_head.set(tape.cost());
        drop(tape);

        let target_length = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
        let head_cost = costs::head(request.headers(), target_length);
        let stream = if request.version() == Version::HTTP_2 {
            Some(self.footprint.open_stream(&self.proxy.budget, head_cost))
        } else {
            self.footprint.retained.raise_to(head_cost);
            None
        };
        Arrival { client: self.clone(), ambiguous_length, head_cost, stream, unread: None }
    }

    pub(super) fn begin_http2(&self) {
        self.switch_protocols();
        self.is_http2.store(true, Relaxed);
        self.footprint.retained.set(costs::HTTP2);
    }

    pub(crate) fn is_http2(&self) -> bool {
        self.is_http2.load(Relaxed)
    }

    /// Takes note of bytes from the client, any of which may belong to a head.
    pub(super) fn received(&self, data: &[u8]) {
        if self.is_http2() {
            self.footprint.note_frames(data.len());
        } else {
            let mut tape = self.tape.lock();
            tape.record(data);
            self.footprint.partial_head.set(tape.cost());
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.in_progress.load(Relaxed) > 0
    }

    fn has_grown(&self) -> bool {
        self.footprint.has_grown() && !self.switched.load(Relaxed)
    }

    /// Whether this is a moment at which hyper can be replaced, and has buffers that are worth giving back.
    pub(super) fn should_shrink(&self) -> bool {
        self.has_grown()
            && !self.is_busy()
            && self.is_settled.load(Relaxed)
            && (self.has_rested.load(Relaxed) || !self.proxy.budget.is_plentiful())
            && self.tape.lock().is_between_requests()
    }

    /// Has the connection give back the buffers that it kept in case another request followed at once.
    pub(super) fn rest(&self) {
        if self.has_grown() {
            self.has_rested.store(true, Relaxed);
            self.account.waker.wake();
        }
    }

    /// From here on the client's bytes are not HTTP/1.
    pub(crate) fn switch_protocols(&self) {
        self.switched.store(true, Relaxed);
        self.tape.lock().stop();
    }

    pub(super) fn awaits_http1_response(&self) -> bool {
        self.in_progress.load(Relaxed) > 0 && !self.switched.load(Relaxed)
    }

    /// Whether it has sent all that it ever will, and has been answered.
    pub(super) fn is_finished(&self) -> bool {
        self.leaving.load(Relaxed)
            && self.in_progress.load(Relaxed) == 0
            && self.tape.lock().is_between_requests()
    }

    /// Frees what is kept only to make the next request cheaper.
    pub(crate) fn shrink(&self) {
        self.tape.lock().shrink();
    }

    /// Has the client open a new connection for its next request.
    pub(crate) fn dismiss(&self) {
        self.order(Order::Close);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.order.load(Acquire) > 0 || self.proxy.lifecycle.is_draining()
    }

    pub(super) fn order(&self, order: Order) {
        if self.order.fetch_max(order as u8, Release) < order as u8 {
            self.account.waker.wake();
        }
    }

    /// The order in force. The task is woken when it changes.
    pub(super) fn poll_order(&self, cx: &Context<'_>) -> Option<Order> {
        if self.account.poll_revoked(cx).is_ready() {
            return Some(Order::Abort);
        }
        match self.order.load(Acquire) {
            0 => None,
            1 => Some(Order::Close),
            _ => Some(Order::Abort),
        }
    }
}
