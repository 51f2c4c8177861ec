//! The feed through which the interceptor and the scaler learn of routes, Services and other objects.
//!
//! Both take [`Change`]s from a [`Feed`], and do not know whether a cluster or files produce them.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use bytes::Bytes;
use rouse_api::{
    ObjectKey,
    ownership::HostOwnership,
    records::Record,
    route::{Observed, Route, RouteKind},
    service::{Endpoints, Service},
};
use tokio::{sync::mpsc, task::JoinSet};

use crate::quota::QuotaTotals;

/// Producers wait when the consumer is this many batches behind.
const CAPACITY: usize = 256;

/// The new state of one object. `None` means that the object is gone or cannot be used.
#[derive(Clone, Debug)]
pub enum Change {
    Route(RouteKind, ObjectKey, Option<Arc<Route>>, Observed),
    Service(ObjectKey, Option<Service>),
    /// The key is the EndpointSlice's, not its Service's.
    Endpoints(ObjectKey, Option<Endpoints>),
    /// The data of a ConfigMap that supplies response bodies.
    Bodies(ObjectKey, Option<HashMap<String, Bytes>>),
    /// The admin's lists of hosts. With `None`, the last lists stay in force.
    HostOwnership(Option<HostOwnership>),
    /// A record about tenants. `None` stands for a ConfigMap that changes nothing.
    Record(Option<Record>),
    /// The namespace that a tenant's fleet has to itself.
    ExclusiveFleet(ObjectKey, Option<Arc<str>>),
}

struct Batch<C> {
    changes: Vec<C>,
    first: bool,
}

/// Batches of changes from several producers. A batch is to be applied as a whole.
pub struct Feed<C> {
    sender: mpsc::Sender<Batch<C>>,
    receiver: mpsc::Receiver<Batch<C>>,
    unsynced: usize,
    tasks: JoinSet<Infallible>,
    pub(crate) totals: QuotaTotals,
}

impl<C> Default for Feed<C> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        Self { sender, receiver, unsynced: 0, tasks: JoinSet::new(), totals: QuotaTotals::default() }
    }
}

impl<C> Feed<C> {
    /// Adds a producer. Its first batch must hold its whole state.
    pub fn producer(&mut self) -> Producer<C> {
        self.unsynced += 1;
        Producer { sender: self.sender.clone(), first: true }
    }

    /// Runs a producer's task for as long as the feed lives.
    pub fn spawn(&mut self, task: impl Future<Output = Infallible> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Returns the next batch, and is cancel-safe. Panics if a producer has, since its objects would go stale.
    pub async fn next(&mut self) -> Vec<C> {
        let batch = tokio::select! {
            never = crate::first_panic(&mut self.tasks) => match never {},
            // The feed holds a sender itself, so the channel stays open.
            Some(batch) = self.receiver.recv() => batch,
        };
        self.unsynced -= usize::from(batch.first);
        batch.changes
    }

    /// Returns an estimate of the memory that the objects under a quota take.
    pub fn kept_bytes(&self) -> usize {
        self.totals.kept()
    }

    /// Returns whether every producer's first batch has been returned.
    pub fn is_synced(&self) -> bool {
        self.unsynced == 0
    }
}

pub struct Producer<C> {
    sender: mpsc::Sender<Batch<C>>,
    first: bool,
}

impl<C> Producer<C> {
    pub async fn send(&mut self, changes: Vec<C>) {
        let first = std::mem::take(&mut self.first);
        if first || !changes.is_empty() {
            // A consumer that has stopped needs no more changes.
            let _ = self.sender.send(Batch { changes, first }).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    #[should_panic(expected = "a bad object")]
    async fn a_panic_in_a_watch_reaches_the_consumer() {
        let mut feed = Feed::<()>::default();
        feed.spawn(async { panic!("a bad object") });
        let _ = tokio::time::timeout(std::time::Duration::from_secs(60), feed.next()).await;
    }
}
