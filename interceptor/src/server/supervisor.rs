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
    client::{Client, Order},
    reclaim::reclaim,
};
use crate::{
    budget::{allocator, costs},
    proxy::Proxy,
    telemetry::metrics::BUDGET_USED,
    workers::Load,
};

/// How often a listener that has to wait looks for room again.
const ROOM_INTERVAL: Duration = Duration::from_millis(5);
const AFTER_SHORTAGE: Duration = Duration::from_secs(10);
const CALM_INTERVAL: Duration = Duration::from_secs(1);
/// While draining, or while their share is strained, connections get only long enough for a request that is on its way.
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
    proxy: Arc<Proxy>,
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
    pub(super) fn new(proxy: Arc<Proxy>) -> Self {
        let clients = &proxy.config.clients;
        let interval = (clients.timeout.min(clients.idle_timeout) / 4).clamp(URGENT.interval, CALM_INTERVAL);
        Self {
            connections: DashMap::new(),
            open: AtomicUsize::new(0),
            calm: Limits { interval, head: clients.timeout, idle: clients.idle_timeout },
            draining: AtomicBool::new(false),
            hurry: Notify::new(),
            closed: Notify::new(),
            proxy,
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
        self.proxy.budget.unrouted.admits(costs::CONNECTION)
    }

    /// Waits until another connection can be afforded.
    pub(super) async fn room(&self) {
        while !self.has_room() {
            sleep(ROOM_INTERVAL).await;
        }
    }

    pub(super) fn drain(&self) {
        self.draining.store(true, Relaxed);
        self.hurry.notify_one();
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
        let budget = &self.proxy.budget;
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
                let limits = if draining || is_strained { URGENT } else { self.calm };
                let grace = if is_strained { URGENT.head } else { self.calm.head };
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
                    () = sleep(self.calm.interval - URGENT.interval) => {}
                    () = self.hurry.notified() => {}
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
        } else {
            client.rest();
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
        self.supervisor.proxy.budget.is_scarce()
    }

    /// A connection that only waits for its client to close is no namespace's, or refusals would cause more of them.
    pub(super) fn begin_closing(&self) {
        // An upload that is still on its way to a pod stays its namespace's.
        if self.client.account.cost().bytes < costs::IN_TRANSIT / 4 {
            self.client.account.move_to(&self.supervisor.proxy.budget.unrouted);
        }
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
