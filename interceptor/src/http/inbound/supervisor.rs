//! Closes connections that are slow, idle, or in the way.
//!
//! One task looks over all of them, so that requests arm no timers and read no clocks for this.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use dashmap::DashMap;
use rouse_platform::allocator;
use tokio::time::{Instant, sleep};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{
    client::{Client, Server, Shutdown},
    reclaim::reclaim,
};
use crate::{budget::Account, net::workers::Load, observe::metrics::BUDGET_USED};

const AFTER_SHORTAGE: Duration = Duration::from_secs(10);
const NORMAL_INTERVAL: Duration = Duration::from_secs(1);
const URGENT_INTERVAL: Duration = Duration::from_millis(100);
/// While draining, or while their share is strained, connections get only long enough for a request that is on its
/// way.
const URGENT: Limits = Limits { head: Duration::from_secs(1), idle: Duration::from_millis(500) };

#[derive(Clone, Copy)]
struct Limits {
    head: Duration,
    idle: Duration,
}

pub(crate) struct Supervisor {
    connections: DashMap<usize, Watched>,
    /// This counts the open connections, and can be waited for once the drain has begun.
    pub(crate) open: TaskTracker,
    /// These are the accounts of relayed TCP connections, which are never slow or idle, but have to give way too.
    pub(crate) relayed: Arc<DashMap<usize, Arc<Account>>>,
    server: Arc<Server>,
    drain: CancellationToken,
}

struct Watched {
    client: Arc<Client>,
    /// This is the number of requests, and whether a head was arriving, at the last inspection.
    seen: (usize, bool),
    progress: usize,
    since: Instant,
}

impl Supervisor {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self {
            connections: DashMap::new(),
            open: TaskTracker::new(),
            relayed: Arc::default(),
            server,
            drain: CancellationToken::new(),
        }
    }

    pub(crate) fn register(self: &Arc<Self>, client: Arc<Client>, load: Load) -> Registration {
        let id = Arc::as_ptr(&client).addr();
        self.connections.insert(id, Watched { client, seen: (0, false), progress: 0, since: Instant::now() });
        Registration { supervisor: self.clone(), id, _open: self.open.token(), _load: load }
    }

    pub(crate) fn drain(&self) {
        self.drain.cancel();
        self.open.close();
    }

    pub(crate) async fn run(&self) -> Infallible {
        let Server { budget, config, .. } = &*self.server;
        let normal = Limits { head: config.timeout, idle: config.idle_timeout };
        let interval = (normal.head.min(normal.idle) / 4).clamp(URGENT_INTERVAL, NORMAL_INTERVAL);
        let gauges = ["memory", "descriptors"].map(|resource| BUDGET_USED.gauge(&[resource]));
        let mut last_shortage = None;
        loop {
            let draining = self.drain.is_cancelled();
            let is_scarce = budget.is_scarce();
            let now = Instant::now();
            // A flood comes in waves, and the budget can look calm between two of them.
            last_shortage = is_scarce.then_some(now).or(last_shortage);
            allocator::release_promptly(last_shortage.is_some_and(|at| now - at < AFTER_SHORTAGE));
            for mut watched in self.connections.iter_mut() {
                let is_strained = is_scarce && watched.client.account.is_strained();
                let limits = if draining || is_strained { URGENT } else { normal };
                let grace = if is_strained { URGENT.head } else { normal.head };
                watched.inspect(now, limits, grace, draining);
            }
            if is_scarce {
                let clients = Vec::from_iter(self.connections.iter().map(|watched| watched.client.clone()));
                let relayed = Vec::from_iter(self.relayed.iter().map(|account| account.clone()));
                reclaim(budget, &clients, relayed, now);
            } else if self.connections.capacity() > 8 * self.open.len().max(1_024) {
                self.connections.shrink_to_fit();
            }
            gauges.iter().zip(budget.usage()).for_each(|(gauge, fraction)| gauge.set(fraction));
            sleep(URGENT_INTERVAL).await;
            if !draining && !is_scarce {
                tokio::select! {
                    () = sleep(interval - URGENT_INTERVAL) => {}
                    () = self.drain.cancelled() => {}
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
        client.charges.request_unsent_check();
        let in_progress = client.in_progress.load(Relaxed);
        let progress = client.progress.load(Relaxed);
        // An upload can go on after its response has ended, and its connection is not idle then.
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.since = now;
        }
        if in_progress > 0 {
            if client.unread.load(Relaxed) < in_progress {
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
        let mid_head = client.is_mid_head.load(Relaxed);
        // A new connection's time for its first head runs from the start.
        let state = (requests, mid_head && requests > 0);
        if std::mem::replace(&mut self.seen, state) != state {
            self.since = now;
        }
        let limit = if mid_head || requests == 0 { limits.head } else { limits.idle };
        let waited = now.saturating_duration_since(self.since);
        if waited >= limit + grace || waited >= limit && mid_head {
            client.shut_down(Shutdown::Abort);
        } else if waited >= limit {
            client.shut_down(Shutdown::Graceful);
        }
    }
}

/// A registration keeps a connection supervised, charged and counted as open until it is dropped.
pub(crate) struct Registration {
    supervisor: Arc<Supervisor>,
    id: usize,
    _open: TaskTrackerToken,
    _load: Load,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.supervisor.connections.remove(&self.id);
    }
}
