//! Closes connections that are slow, idle, or in the way.
//!
//! One task looks over all of them, so that requests arm no timers and read no clocks for this.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use dashmap::DashMap;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::client::{Client, Order};
use crate::{proxy::Proxy, workers::Load};

const CALM_INTERVAL: Duration = Duration::from_secs(1);
/// While draining or full, connections get only long enough for a request that is on its way.
const URGENT: Limits = Limits {
    interval: Duration::from_millis(100),
    head: Duration::from_secs(1),
    idle: Duration::from_millis(500),
};

#[derive(Clone, Copy)]
struct Limits {
    interval: Duration,
    head: Duration,
    idle: Duration,
}

pub(super) struct Supervisor {
    connections: DashMap<usize, Watched>,
    open: AtomicUsize,
    max_open: usize,
    calm: Limits,
    draining: AtomicBool,
    hurry: Notify,
    closed: Notify,
}

struct Watched {
    client: Arc<Client>,
    /// The number of requests so far and whether a head was arriving, when last seen.
    seen: (usize, bool),
    progress: usize,
    since: Instant,
}

impl Supervisor {
    pub(super) fn new(proxy: &Proxy) -> Self {
        let clients = &proxy.config.clients;
        let interval = (clients.timeout.min(clients.idle_timeout) / 4).clamp(URGENT.interval, CALM_INTERVAL);
        Self {
            connections: DashMap::new(),
            open: AtomicUsize::new(0),
            max_open: proxy.budget.max_connections,
            calm: Limits { interval, head: clients.timeout, idle: clients.idle_timeout },
            draining: AtomicBool::new(false),
            hurry: Notify::new(),
            closed: Notify::new(),
        }
    }

    pub(super) fn seat(self: &Arc<Self>, client: Arc<Client>, load: Load) -> Seat {
        self.open.fetch_add(1, SeqCst);
        self.connections.insert(
            id(&client),
            Watched { client: client.clone(), seen: (0, false), progress: 0, since: Instant::now() },
        );
        Seat { supervisor: self.clone(), client, _load: load }
    }

    pub(super) fn open(&self) -> usize {
        self.open.load(SeqCst)
    }

    pub(super) fn has_room(&self) -> bool {
        self.open() < self.max_open
    }

    /// Waits until another connection can be afforded.
    pub(super) async fn room(&self) {
        if !self.has_room() {
            self.hurry.notify_one();
            self.fewer_than(self.max_open).await;
        }
    }

    pub(super) fn drain(&self) {
        self.draining.store(true, Relaxed);
        self.hurry.notify_one();
    }

    pub(super) async fn all_closed(&self) {
        self.fewer_than(1).await;
    }

    async fn fewer_than(&self, limit: usize) {
        loop {
            let closed = self.closed.notified();
            if self.open() < limit {
                return;
            }
            closed.await;
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            let draining = self.draining.load(Relaxed);
            let full = !self.has_room();
            let limits = if draining || full { URGENT } else { self.calm };
            let grace = if full { URGENT.head } else { self.calm.head };
            let now = Instant::now();
            self.connections.iter_mut().for_each(|mut watched| watched.inspect(now, limits, grace, draining));
            tokio::time::sleep(URGENT.interval).await;
            let _ = timeout(limits.interval - URGENT.interval, self.hurry.notified()).await;
        }
    }
}

impl Watched {
    /// A connection that was told to close gets `grace` to take what is still buffered for it.
    fn inspect(&mut self, now: Instant, limits: Limits, grace: Duration, draining: bool) {
        let client = &self.client;
        let in_progress = client.in_progress.load(Relaxed);
        if in_progress > 0 {
            let progress = client.progress.load(Relaxed);
            if std::mem::replace(&mut self.progress, progress) != progress
                || client.unread.load(Relaxed) < in_progress
            {
                self.since = now;
            }
            if now.saturating_duration_since(self.since) >= client.proxy.config.clients.timeout {
                client.order(Order::Abort);
            } else if draining {
                client.order(Order::Close);
            }
            return;
        }
        let (requests, mid_head) = (client.requests.load(Relaxed), client.tape.lock().is_mid_head());
        // A new connection's time for its first head runs from the start.
        let state = (requests, mid_head && requests > 0);
        if std::mem::replace(&mut self.seen, state) != state {
            self.since = now;
        }
        let limit = if mid_head || requests == 0 { limits.head } else { limits.idle };
        let waited = now.saturating_duration_since(self.since);
        if waited >= limit + grace || waited >= limit && requests == 0 && mid_head {
            client.order(Order::Abort);
        } else if waited >= limit {
            client.order(Order::Close);
        }
    }
}

/// One open connection. Dropping it makes room for another.
pub(super) struct Seat {
    supervisor: Arc<Supervisor>,
    pub(super) client: Arc<Client>,
    _load: Load,
}

impl Seat {
    pub(super) fn is_scarce(&self) -> bool {
        self.supervisor.open() > self.supervisor.max_open / 8 * 7
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.supervisor.connections.remove(&id(&self.client));
        self.supervisor.open.fetch_sub(1, SeqCst);
        self.supervisor.closed.notify_waiters();
    }
}

fn id(client: &Arc<Client>) -> usize {
    Arc::as_ptr(client).addr()
}
