//! What is known about one client connection.

use std::{
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicBool, AtomicU8, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    task::Context,
};

use http::{HeaderValue, Version};
use rouse_message::{Request, http1};

use super::{ActiveRequest, charges::Charges, interims::Interims};
use crate::{
    budget::{Account, Budget, costs},
    config,
    http::{header_summary::HeaderSummary, withdrawal::Epoch},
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

/// The host that a connection's requests come from.
pub(crate) struct Peer {
    pub(crate) ip: IpAddr,
    /// This is `ip` as `X-Forwarded-For` needs it.
    pub(crate) address: HeaderValue,
    /// The peer's forwarding headers are passed on.
    pub(crate) is_trusted: bool,
}

impl Peer {
    fn new(ip: IpAddr, config: &config::Clients) -> Self {
        let address = ip.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown"));
        Self { ip, address, is_trusted: config.trusts(ip) }
    }
}

pub(crate) struct Client {
    pub(crate) server: Arc<Server>,
    direct: Peer,
    /// A load balancer has named this peer by the PROXY protocol.
    proxied: OnceLock<Box<Peer>>,
    pub(crate) tls: bool,
    pub(crate) accepted: Epoch,
    /// This is set if the client came through a port that matches only this namespace's routes.
    pub(crate) namespace: Option<Arc<str>>,
    /// The namespace of the latest request pays for the connection.
    pub(crate) account: Arc<Account>,
    pub(super) charges: Charges,
    pub(super) interims: Interims,
    is_http2: AtomicBool,
    /// Part of an HTTP/1 head has arrived, and the connection is waiting for the rest.
    pub(super) is_mid_head: AtomicBool,
    pub(super) requests: AtomicUsize,
    pub(super) in_progress: AtomicUsize,
    /// `unread` counts the watched responses that wait for the client to read, and `progress` rises whenever one is
    /// polled, or a piece of an HTTP/1 upload is read.
    pub(super) unread: AtomicUsize,
    pub(super) progress: AtomicUsize,
    /// This is locked by the held HTTP/2 request that pays for the connection.
    pub(crate) payer: tokio::sync::Mutex<()>,
    shutdown: AtomicU8,
}

/// A connection can be told to shut down in two ways, of which `Abort` overrides `Graceful`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shutdown {
    /// The connection takes no more requests, and finishes those in progress.
    Graceful = 1,
    Abort = 2,
}

impl Client {
    pub(crate) fn new(server: Arc<Server>, ip: IpAddr, tls: bool, namespace: Option<Arc<str>>) -> Self {
        let account = Account::open(server.budget.unrouted.clone(), costs::connection(tls));
        Self {
            direct: Peer::new(ip, &server.config),
            proxied: OnceLock::new(),
            server,
            tls,
            accepted: Epoch::now(),
            namespace,
            charges: Charges::new(&account),
            account,
            interims: Interims::default(),
            is_http2: AtomicBool::new(false),
            is_mid_head: AtomicBool::new(false),
            requests: AtomicUsize::new(0),
            in_progress: AtomicUsize::new(0),
            unread: AtomicUsize::new(0),
            progress: AtomicUsize::new(0),
            payer: Default::default(),
            shutdown: AtomicU8::new(0),
        }
    }

    pub(crate) fn peer(&self) -> &Peer {
        self.proxied.get().map_or(&self.direct, |peer| peer)
    }

    pub(super) fn set_proxied(&self, ip: IpAddr) {
        self.proxied.get_or_init(|| Box::new(Peer::new(ip, &self.server.config)));
    }

    pub(super) fn begin_request(
        self: &Arc<Self>,
        request: &Request,
        framing_error: Option<http1::Error>,
    ) -> ActiveRequest {
        let number = self.requests.fetch_add(1, Relaxed);
        self.in_progress.fetch_add(1, Relaxed);
        let headers = HeaderSummary::of_request(request);
        let stream = if request.version == Version::HTTP_2 {
            Some(self.charges.open_stream(&self.server.budget, headers.cost))
        } else {
            self.charges.set_http1_head(headers.cost);
            None
        };
        ActiveRequest {
            client: self.clone(),
            number,
            headers,
            framing_error,
            stream,
            unread: None,
            has_continued: false,
        }
    }

    pub(super) fn begin_http2(&self) {
        self.is_http2.store(true, Relaxed);
        self.charges.retained.set(costs::HTTP2);
    }

    pub(crate) fn is_http2(&self) -> bool {
        self.is_http2.load(Relaxed)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.in_progress.load(Relaxed) > 0
    }

    /// Has the client open a new connection for its next request.
    pub(crate) fn close_gracefully(&self) {
        self.shut_down(Shutdown::Graceful);
    }

    pub(super) fn is_told_to_close(&self) -> bool {
        self.shutdown.load(Acquire) > 0
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_told_to_close() || self.server.lifecycle.is_draining()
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
