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

use http::{HeaderValue, Request, Version};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;

use super::{
    ActiveRequest,
    charges::Charges,
    head_recorder::{HeadRecorder, RawHead},
};
use crate::{
    budget::{Account, Budget, costs},
    config,
    http::{header_summary::HeaderSummary, routes::Epoch},
    net::Lifecycle,
    observe::Telemetry,
};

/// What all client connections share.
pub(crate) struct Server {
    pub(crate) config: config::Clients,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) telemetry: Arc<Telemetry>,
}

pub(crate) struct Client {
    pub(crate) server: Arc<Server>,
    pub(crate) ip: IpAddr,
    /// This is `ip` as `X-Forwarded-For` needs it.
    pub(crate) address: HeaderValue,
    pub(crate) tls: bool,
    pub(crate) accepted: Epoch,
    /// This is set if the client came through a port that matches only this namespace's routes.
    pub(crate) namespace: Option<Arc<str>>,
    /// The namespace of the latest request pays for the connection.
    pub(crate) account: Arc<Account>,
    pub(super) charges: Charges,
    /// hyper has written all that it has, and waits for the client to send more.
    pub(super) is_settled: AtomicBool,
    /// The supervisor has found the connection idle.
    was_found_idle: AtomicBool,
    is_http2: AtomicBool,
    /// The response has no length, so only a reset can tell the client that it was cut short.
    pub(crate) response_ends_with_close: AtomicBool,
    /// The client's forwarding headers are passed on.
    pub(crate) trusted: bool,
    pub(super) recorder: Mutex<HeadRecorder>,
    pub(super) requests: AtomicUsize,
    pub(super) in_progress: AtomicUsize,
    /// `unread` counts the watched responses that wait for the client to read, and `progress` rises whenever one is
    /// polled.
    pub(super) unread: AtomicUsize,
    pub(super) progress: AtomicUsize,
    /// This is locked by the held HTTP/2 request that pays for the connection.
    pub(crate) payer: tokio::sync::Mutex<()>,
    /// The client's bytes are not HTTP/1 any more.
    switched: AtomicBool,
    /// The latest request said that no other would follow.
    sent_last_request: AtomicBool,
    shutdown: AtomicU8,
}

/// A connection can be told to shut down in two ways, of which `Abort` overrides `Graceful`.
#[derive(Clone, Copy)]
pub(super) enum Shutdown {
    /// The connection takes no more requests, and finishes those in progress.
    Graceful = 1,
    Abort = 2,
}

impl Client {
    pub(crate) fn new(server: Arc<Server>, ip: IpAddr, tls: bool, namespace: Option<Arc<str>>) -> Self {
        let account = Account::open(server.budget.unrouted.clone(), costs::connection(tls));
        Self {
            namespace,
            charges: Charges::new(&account),
            is_settled: AtomicBool::new(false),
            was_found_idle: AtomicBool::new(false),
            is_http2: AtomicBool::new(false),
            response_ends_with_close: AtomicBool::new(false),
            account,
            trusted: server.config.trusts(ip),
            server,
            ip,
            address: ip.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown")),
            tls,
            accepted: Epoch::now(),
            recorder: Mutex::default(),
            requests: AtomicUsize::new(0),
            in_progress: AtomicUsize::new(0),
            unread: AtomicUsize::new(0),
            progress: AtomicUsize::new(0),
            payer: Default::default(),
            switched: AtomicBool::new(false),
            sent_last_request: AtomicBool::new(false),
            shutdown: AtomicU8::new(0),
        }
    }

    /// This must be called as soon as hyper has parsed the head, before it reads any further.
    pub(super) fn begin_request(self: &Arc<Self>, request: &Request<Incoming>) -> ActiveRequest {
        self.requests.fetch_add(1, Relaxed);
        self.in_progress.fetch_add(1, Relaxed);
        self.was_found_idle.store(false, Relaxed);
        let headers = HeaderSummary::of_request(request);
        if request.version() == Version::HTTP_2 {
            self.charges.partial_head.set(0);
            let stream = Some(self.charges.open_stream(&self.server.budget, headers.cost));
            return ActiveRequest {
                client: self.clone(),
                raw: RawHead::default(),
                headers,
                stream,
                unread: None,
            };
        }
        // Some clients send a stray line end after a body, which would reset a socket that has closed.
        self.sent_last_request.store(headers.says_close && request.body().is_end_stream(), Relaxed);
        let mut recorder = self.recorder.lock();
        let raw = recorder.take_head(request);
        self.charges.partial_head.set(recorder.cost());
        self.charges.retained.raise_to(headers.cost);
        ActiveRequest { client: self.clone(), raw, headers, stream: None, unread: None }
    }

    pub(super) fn begin_http2(&self) {
        self.switch_protocols();
        self.is_http2.store(true, Relaxed);
        self.charges.retained.set(costs::HTTP2);
    }

    pub(crate) fn is_http2(&self) -> bool {
        self.is_http2.load(Relaxed)
    }

    /// Takes note of bytes from the client, any of which may belong to a head.
    pub(super) fn received(&self, data: &[u8]) {
        if self.is_http2() {
            self.charges.note_frames(data.len());
        } else {
            let mut recorder = self.recorder.lock();
            recorder.record(data);
            self.charges.partial_head.set(recorder.cost());
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.in_progress.load(Relaxed) > 0
    }

    fn has_grown(&self) -> bool {
        self.charges.has_grown() && !self.switched.load(Relaxed)
    }

    /// Returns whether this is a moment at which hyper can be replaced, and has buffers that are worth giving back.
    pub(super) fn should_shrink(&self) -> bool {
        self.has_grown()
            && !self.is_busy()
            && self.is_settled.load(Relaxed)
            && (self.was_found_idle.load(Relaxed) || !self.server.budget.is_plentiful())
            && self.recorder.lock().is_between_requests()
    }

    /// Has the connection give back the buffers that it kept in case another request followed at once.
    pub(super) fn note_idle(&self) {
        if self.has_grown() {
            self.was_found_idle.store(true, Relaxed);
            self.account.waker.wake();
        }
    }

    pub(crate) fn switch_protocols(&self) {
        self.switched.store(true, Relaxed);
        self.recorder.lock().stop();
    }

    pub(super) fn awaits_http1_response(&self) -> bool {
        self.is_busy() && !self.switched.load(Relaxed)
    }

    /// Returns whether the client has sent all that it ever will, and has been answered.
    pub(super) fn is_finished(&self) -> bool {
        self.sent_last_request.load(Relaxed) && !self.is_busy() && self.recorder.lock().is_between_requests()
    }

    /// Frees what is kept only to make the next request cheaper.
    pub(crate) fn shrink(&self) {
        self.recorder.lock().shrink();
    }

    /// Has the client open a new connection for its next request.
    pub(crate) fn close_gracefully(&self) {
        self.shut_down(Shutdown::Graceful);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.shutdown.load(Acquire) > 0 || self.server.lifecycle.is_draining()
    }

    pub(super) fn shut_down(&self, shutdown: Shutdown) {
        if self.shutdown.fetch_max(shutdown as u8, Release) < shutdown as u8 {
            self.account.waker.wake();
        }
    }

    /// Returns how the connection has been told to shut down, if it has. The task is woken when that changes.
    pub(super) fn poll_shutdown(&self, cx: &Context<'_>) -> Option<Shutdown> {
        if self.account.poll_revoked(cx).is_ready() {
            return Some(Shutdown::Abort);
        }
        match self.shutdown.load(Acquire) {
            0 => None,
            1 => Some(Shutdown::Graceful),
            _ => Some(Shutdown::Abort),
        }
    }
}
