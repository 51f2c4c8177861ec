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

use futures::task::AtomicWaker;
use http::{HeaderValue, Request, Version, header};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;

use super::head_tape::HeadTape;
use crate::{proxy::Proxy, routing::Epoch};

pub(crate) struct Client {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) ip: IpAddr,
    /// `ip`, ready for `X-Forwarded-For`.
    pub(crate) address: HeaderValue,
    pub(crate) tls: bool,
    pub(crate) accepted: Epoch,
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
    waker: AtomicWaker,
}

/// What the supervisor can tell a connection. A later one overrides an earlier.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Take no more requests, and finish those in progress.
    Close = 1,
    Abort = 2,
}

impl Client {
    pub(super) fn new(proxy: Arc<Proxy>, ip: IpAddr, tls: bool) -> Self {
        Self {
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
            waker: AtomicWaker::new(),
        }
    }

    /// Must be called as soon as hyper has parsed the head, before it reads any further.
    pub(super) fn arrive(self: &Arc<Self>, request: &Request<Incoming>) -> Arrival {
        self.requests.fetch_add(1, Relaxed);
        self.in_progress.fetch_add(1, Relaxed);
        // Some clients send a stray line end after a body, which would reset a socket that has closed.
        let is_whole = request.version() < Version::HTTP_2 && request.body().is_end_stream();
        let options = is_whole.then(|| request.headers().get(header::CONNECTION)).flatten();
        self.leaving
            .store(options.is_some_and(|options| options.as_bytes().eq_ignore_ascii_case(b"close")), Relaxed);
        Arrival { client: self.clone(), ambiguous_length: self.tape.lock().take_head(request), unread: None }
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
            self.waker.wake();
        }
    }

    /// The order in force. The task is woken when it changes.
    pub(super) fn poll_order(&self, cx: &Context<'_>) -> Option<Order> {
        self.waker.register(cx.waker());
        match self.order.load(Acquire) {
            0 => None,
            1 => Some(Order::Close),
            _ => Some(Order::Abort),
        }
    }
}

/// Keeps a connection busy until the response to one of its requests has ended.
pub(crate) struct Arrival {
    pub(crate) client: Arc<Client>,
    /// The head had both `Content-Length` and `Transfer-Encoding`.
    pub(crate) ambiguous_length: bool,
    /// Whether the response waits for the client. `None` while that is not watched.
    unread: Option<bool>,
}

impl Arrival {
    pub(crate) fn is_alone(&self) -> bool {
        self.client.in_progress.load(Relaxed) == 1
    }

    /// For HTTP/2, whose flow control hides a client that does not read from TCP's own timeout.
    pub(crate) fn watch_reading(&mut self) {
        self.unread = Some(false);
        self.set_unread(true);
    }

    pub(crate) fn set_unread(&mut self, unread: bool) {
        let Some(current) = &mut self.unread else { return };
        self.client.progress.fetch_add(1, Relaxed);
        match (std::mem::replace(current, unread), unread) {
            (false, true) => self.client.unread.fetch_add(1, Relaxed),
            (true, false) => self.client.unread.fetch_sub(1, Relaxed),
            _ => return,
        };
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.set_unread(false);
        self.client.in_progress.fetch_sub(1, Relaxed);
    }
}
