//! Closes connections that are slow, idle, or in the way.
//!
//! One task looks over all of them, so that requests arm no timers and read no clocks for this.

use std::{
    convert::Infallible,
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
    time::{Instant, sleep},
};

use super::{
    client::{Client, Server, Shutdown},
    reclaim::reclaim,
};
use crate::{
    budget::{allocator, costs},
    net::workers::Load,
    observe::metrics::BUDGET_USED,
};

const AFTER_SHORTAGE: Duration = Duration::from_secs(10);
const NORMAL_INTERVAL: Duration = Duration::from_secs(1);
/// While draining, or while their share is strained, connections get only long enough for a request that is on its
/// way.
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
    server: Arc<Server>,
    normal: Limits,
    draining: AtomicBool,
    drain_began: Notify,
    closed: Notify,
}

struct Watched {
    client: Arc<Client>,
    /// This is the number of requests, and whether a head was arriving, at the last inspection.
    seen: (usize, bool),
    progress: usize,
    since: Instant,
}

impl Supervisor {
    pub(super) fn new(server: Arc<Server>) -> Self {
        let clients = &server.config;
        let interval =
            (clients.timeout.min(clients.idle_timeout) / 4).clamp(URGENT.interval, NORMAL_INTERVAL);
        Self {
            connections: DashMap::new(),
            open: AtomicUsize::new(0),
            normal: Limits { interval, head: clients.timeout, idle: clients.idle_timeout },
            draining: AtomicBool::new(false),
            drain_began: Notify::new(),
            closed: Notify::new(),
            server,
        }
    }

    pub(super) fn register(self: &Arc<Self>, client: Arc<Client>, load: Load) -> Registration {
        self.open.fetch_add(1, SeqCst);
        self.connections.insert(
            id(&client),
            Watched { client: client.clone(), seen: (0, false), progress: 0, since: Instant::now() },
        );
        Registration { supervisor: self.clone(), client, _load: load }
    }

    pub(super) fn open(&self) -> usize {
        self.open.load(SeqCst)
    }

    pub(super) fn drain(&self) {
        self.draining.store(true, Relaxed);
        self.drain_began.notify_one();
    }

    pub(super) async fn all_closed(&self) {
        loop {
            let closed = self.closed.notified();
            if self.open() == 0 {
                return;
            }
            closed.await;
        }
    }

    pub(super) async fn run(&self) -> Infallible {
        let budget = &self.server.budget;
        let gauges = ["memory", "descriptors"].map(|resource| BUDGET_USED.gauge(&[resource]));
        let mut last_shortage = None;
        loop {
            let draining = self.draining.load(Relaxed);
            let is_scarce = budget.is_scarce();
            let now = Instant::now();
            // A flood comes in waves, and the budget can look calm between two of them.
            last_shortage = is_scarce.then_some(now).or(last_shortage);
            allocator::release_promptly(last_shortage.is_some_and(|at| now - at < AFTER_SHORTAGE));
            for mut watched in self.connections.iter_mut() {
                let is_strained = is_scarce && watched.client.account.is_strained();
                let limits = if draining || is_strained { URGENT } else { self.normal };
                let grace = if is_strained { URGENT.head } else { self.normal.head };
                watched.inspect(now, limits, grace, draining);
            }
            if is_scarce {
                let clients = Vec::from_iter(self.connections.iter().map(|watched| watched.client.clone()));
                reclaim(budget, &clients, now);
            } else if self.connections.capacity() > 8 * self.open().max(1_024) {
                self.connections.shrink_to_fit();
            }
            gauges.iter().zip(budget.usage()).for_each(|(gauge, fraction)| gauge.set(fraction));
            sleep(URGENT.interval).await;
            if !draining && !is_scarce {
                tokio::select! {
                    () = sleep(self.normal.interval - URGENT.interval) => {}
                    () = self.drain_began.notified() => {}
                    () = budget.pressed() => {}
                }
            }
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
            if now.saturating_duration_since(self.since) >= client.server.config.timeout {
                client.shut_down(Shutdown::Abort);
            } else if draining {
                client.shut_down(Shutdown::Graceful);
            }
            return;
        }
        let requests = client.requests.load(Relaxed);
        let mid_head = client.recorder.lock().is_mid_head();
        // A new connection's time for its first head runs from the start.
        let state = (requests, mid_head && requests > 0);
        if std::mem::replace(&mut self.seen, state) != state {
            self.since = now;
        } else {
            client.note_idle();
        }
        let limit = if mid_head || requests == 0 { limits.head } else { limits.idle };
        let waited = now.saturating_duration_since(self.since);
        if waited >= limit + grace || waited >= limit && requests == 0 && mid_head {
            client.shut_down(Shutdown::Abort);
        } else if waited >= limit {
            client.shut_down(Shutdown::Graceful);
        }
    }
}

/// A registration keeps a connection under supervision, and counted as open, until it is dropped.
pub(super) struct Registration {
    supervisor: Arc<Supervisor>,
    pub(super) client: Arc<Client>,
    _load: Load,
}

impl Registration {
    pub(super) fn is_scarce(&self) -> bool {
        self.supervisor.server.budget.is_scarce()
    }

    /// No namespace pays for a connection that only waits for its client to close, or refusals would cause more of
    /// them.
    pub(super) fn begin_closing(&self) {
        // A namespace does go on paying for an upload that is still on its way to a pod.
        if self.client.account.cost().bytes < costs::IN_TRANSIT / 4 {
            self.client.account.move_to(&self.supervisor.server.budget.unrouted);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.supervisor.connections.remove(&id(&self.client));
        self.supervisor.open.fetch_sub(1, SeqCst);
        self.supervisor.closed.notify_waiters();
    }
}

fn id(client: &Arc<Client>) -> usize {
    Arc::as_ptr(client).addr()
}
