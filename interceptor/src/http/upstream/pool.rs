//! One pod's open connections.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    Endpoint,
    connection::{Connection, Sender, Transport},
    http1::Exclusive,
    http2::Multiplexed,
};
use crate::{
    budget::{Account, Budget},
    config,
    gate::ConnectionPool,
    net::workers,
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A connection counts as recent for less time than any server's keep-alive timeout.
const RECENT: Duration = Duration::from_millis(500);
/// kube-proxy applies a change of endpoints within this time, at its default rate.
const KUBE_PROXY_LAG: Duration = Duration::from_secs(2);
/// This many dials at once stay well below a listener's usual backlog.
pub(super) const CONCURRENT_DIALS: u32 = 64;

/// This says which pooled connections a request can risk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reuse {
    Any,
    /// A request that cannot be sent twice takes only a recent connection, because the pod may be about to close an
    /// older connection.
    Recent,
    Never,
}

/// All pools share these limits on idle HTTP/1 connections.
pub(super) struct IdleLimits {
    per_pod: usize,
    total: usize,
    idle: AtomicUsize,
}

impl IdleLimits {
    /// Zero means what it does in the add-on: two for each pod, and no limit on the total.
    pub(super) fn new(config: &config::Upstream, budget: &Budget) -> Self {
        let per_pod = if config.max_idle_per_pod == 0 { 2 } else { config.max_idle_per_pod };
        let total = if config.max_idle == 0 { usize::MAX } else { config.max_idle };
        Self { per_pod, total: total.min(budget.max_idle_connections()), idle: AtomicUsize::new(0) }
    }

    fn is_full(&self) -> bool {
        self.idle.load(Relaxed) >= self.total
    }
}

pub(crate) struct Pool {
    connections: Mutex<Connections>,
    pub(super) dials: Semaphore,
}

#[derive(Default)]
struct Connections {
    /// The most recently used connection comes last.
    http1: Vec<Idle<Box<Exclusive>>>,
    http2: Vec<Idle<Multiplexed>>,
    /// This is set while a task sweeps this pool.
    limits: Option<Arc<IdleLimits>>,
    /// The pods last changed at this time, if these connections lead to a Service's address.
    rebalanced: Option<Instant>,
}

struct Idle<T> {
    sender: T,
    tls: bool,
    worker: usize,
    since: Instant,
}

impl Default for Pool {
    fn default() -> Self {
        Self { connections: Mutex::default(), dials: Semaphore::new(CONCURRENT_DIALS as usize) }
    }
}

impl ConnectionPool for Pool {
    /// kube-proxy chooses a pod once for each connection. So after a change, the connections through it
    /// are replaced, or they would stay with a pod that is stopping and never reach a new one.
    fn rebalance(&self) {
        self.connections.lock().rebalanced = Some(Instant::now());
    }
}

impl Pool {
    pub(super) fn take(&self, transport: Transport, reuse: Reuse) -> Option<Connection> {
        if reuse == Reuse::Never || transport.is_pinned {
            return None;
        }
        let mut connections = self.connections.lock();
        connections.drop_outdated();
        let here = workers::current();
        let reused = |sender, worker| {
            Some(Connection { sender, tls: transport.tls, reused: true, is_pinned: false, worker })
        };
        let mut shared = connections
            .http2
            .iter_mut()
            .filter(|idle| transport.http2 && idle.tls == transport.tls && idle.worker == here);
        if let Some(idle) = shared.find(|idle| idle.sender.has_room()) {
            idle.since = Instant::now();
            return reused(Sender::Http2(idle.sender.clone(), None), here);
        }
        while transport.allows_http1() {
            // Another worker's connection costs a wake-up each way, which is still less than a new connection.
            let latest = |any_worker| {
                connections
                    .http1
                    .iter()
                    .rposition(|idle| idle.tls == transport.tls && (any_worker || idle.worker == here))
            };
            let index = latest(false).or_else(|| latest(true))?;
            let mut idle = connections.http1.remove(index);
            connections.uncount(1);
            if reuse == Reuse::Recent && idle.since.elapsed() > RECENT {
                // The connection that the caller now opens takes this one's place.
                break;
            }
            if idle.sender.is_ready() {
                return reused(Sender::Http1(idle.sender), idle.worker);
            }
        }
        None
    }
}

/// Lets the same worker's other requests use a new HTTP/2 connection.
pub(super) fn share(endpoint: &Arc<Endpoint>, limits: &Arc<IdleLimits>, connection: &Connection) {
    if let (Sender::Http2(sender, _), false) = (&connection.sender, connection.is_pinned) {
        let mut connections = endpoint.pool.connections.lock();
        let Connection { tls, worker, .. } = *connection;
        connections.http2.push(Idle { sender: sender.clone(), tls, worker, since: Instant::now() });
        connections.keep_swept(endpoint, limits);
    }
}

/// Takes back an HTTP/1 connection whose response has been read.
pub(super) fn give_back(endpoint: &Arc<Endpoint>, limits: &Arc<IdleLimits>, connection: Connection) {
    let Connection { sender: Sender::Http1(sender), tls, worker, is_pinned: false, .. } = connection else {
        return;
    };
    if !sender.is_shareable() {
        return;
    }
    let mut connections = endpoint.pool.connections.lock();
    if connections.http1.len() < limits.per_pod && !limits.is_full() {
        limits.idle.fetch_add(1, Relaxed);
        connections.http1.push(Idle { sender, tls, worker, since: Instant::now() });
        connections.keep_swept(endpoint, limits);
    }
}

impl Connections {
    /// Takes connections that have left this pool off the count of all pools.
    fn uncount(&self, count: usize) {
        if let Some(limits) = &self.limits {
            limits.idle.fetch_sub(count, Relaxed);
        }
    }

    fn retain_http1(&mut self, keep: impl FnMut(&mut Idle<Box<Exclusive>>) -> bool) {
        let before = self.http1.len();
        self.http1.retain_mut(keep);
        self.uncount(before - self.http1.len());
    }

    fn drop_outdated(&mut self) {
        let Some(changed) = self.rebalanced else { return };
        // The new connections may be opened before kube-proxy knows, and so are replaced once more.
        let settled = changed + KUBE_PROXY_LAG;
        let oldest = if Instant::now() < settled { changed } else { settled };
        self.retain_http1(|idle| idle.sender.opened >= oldest);
        self.http2.retain(|idle| idle.sender.opened() >= oldest);
    }

    fn keep_swept(&mut self, endpoint: &Arc<Endpoint>, limits: &Arc<IdleLimits>) {
        if self.limits.is_none() {
            self.limits = Some(limits.clone());
            tokio::spawn(sweep_until_empty(Arc::downgrade(endpoint)));
        }
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        // At the limit on idle connections, old ones close early, so that pods which are busy now can keep some.
        let crowded = self.limits.as_ref().is_some_and(|limits| limits.is_full());
        let idle_timeout =
            |account: &Account| if crowded || account.is_strained() { SWEEP_INTERVAL } else { IDLE_TIMEOUT };
        self.retain_http1(|idle| {
            idle.sender.is_ready() && now - idle.since < idle_timeout(idle.sender.account())
        });
        self.http2.retain(|idle| {
            let idle_timeout =
                if idle.sender.account().is_strained() { SWEEP_INTERVAL } else { IDLE_TIMEOUT };
            !idle.sender.is_closed() && (idle.sender.streams() > 0 || now - idle.since < idle_timeout)
        });
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        self.uncount(self.http1.len());
    }
}

async fn sweep_until_empty(endpoint: Weak<Endpoint>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(endpoint) = endpoint.upgrade() else { return };
        let mut connections = endpoint.pool.connections.lock();
        connections.sweep();
        if connections.http1.is_empty() && connections.http2.is_empty() {
            let rebalanced = connections.rebalanced;
            *connections = Connections::default();
            connections.rebalanced = rebalanced;
            return;
        }
    }
}
