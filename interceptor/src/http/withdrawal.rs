//! Stops serving a namespace that has gone to a fleet of its own, without losing a request.
//!
//! A proxy in front keeps its connections to us long after its Service leads elsewhere. So a
//! withdrawn route is hidden only from newer connections. An older one is served, and then closed.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use rouse_api::ObjectKey;

/// Each withdrawal begins a new epoch, the first of which is 1.
#[derive(Clone, Copy)]
pub(crate) struct Epoch(u64);

static CURRENT: AtomicU64 = AtomicU64::new(0);

impl Epoch {
    pub(crate) fn now() -> Self {
        Self(CURRENT.load(Relaxed))
    }
}

/// This is the epoch from which a route is withdrawn, or 0 while it is served.
#[derive(Default)]
pub(crate) struct Withdrawal(AtomicU64);

impl Withdrawal {
    pub(crate) fn is_in_force(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    pub(super) fn admits(&self, accepted: Epoch) -> bool {
        let since = self.0.load(Relaxed);
        since == 0 || accepted.0 < since
    }
}

/// Maps each exclusive fleet to the namespace that it has taken over, and to the epoch in which it did.
#[derive(Default)]
pub(crate) struct Withdrawals(HashMap<ObjectKey, (Arc<str>, Epoch)>);

impl Withdrawals {
    /// Sets the namespace that a fleet serves alone, and returns whether that is a change.
    pub(crate) fn set(&mut self, fleet: ObjectKey, namespace: Option<Arc<str>>) -> bool {
        if self.0.get(&fleet).map(|(known, _)| known) == namespace.as_ref() {
            return false;
        }
        match namespace {
            Some(namespace) => self.0.insert(fleet, (namespace, Epoch(CURRENT.fetch_add(1, Relaxed) + 1))),
            None => self.0.remove(&fleet),
        };
        true
    }

    /// Updates the `withdrawal` of a route in `namespace`.
    pub(crate) fn mark(&self, namespace: &str, withdrawal: &Withdrawal) {
        let found = self.0.values().find(|(withdrawn, _)| **withdrawn == *namespace);
        withdrawal.0.store(found.map_or(0, |(_, since)| since.0), Relaxed);
    }
}
