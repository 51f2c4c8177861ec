//! What held requests may take from the process, and how namespaces share it.
//!
//! A namespace may take all that the others leave idle. When nothing is left, the one that has most
//! gives up its newest requests to any that has less.

mod process;

use std::{
    collections::{BTreeMap, HashMap},
    ops::{AddAssign, SubAssign},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Kept back for listeners, watches and scalers.
const RESERVED_DESCRIPTORS: usize = 64;
/// The memory of a client connection, for deciding how many may be open.
const CONNECTION_BYTES: usize = 24 * 1024;

#[derive(Debug)]
pub(crate) struct Budget {
    state: Mutex<State>,
    /// Client connections, held or not. The remaining descriptors are for reaching pods.
    pub(crate) max_connections: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cost {
    pub(crate) bytes: usize,
    pub(crate) descriptors: usize,
}

#[derive(Debug, Default)]
struct State {
    free: Cost,
    /// Only those that hold a request.
    namespaces: HashMap<Arc<str>, Share>,
    last_number: u64,
}

#[derive(Debug, Default)]
struct Share {
    used: Cost,
    /// In order of arrival. Dropping a sender revokes its charge.
    charges: BTreeMap<u64, (Cost, oneshot::Sender<()>)>,
}

impl Budget {
    /// Holding gets half of the memory and of the descriptors, and connections two thirds, so that
    /// warm traffic keeps flowing.
    pub(crate) fn from_process_limits(bytes: Option<usize>) -> Self {
        let (descriptors, memory) = (process::raise_descriptor_limit(), process::memory_limit());
        let usable = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 3);
        let free = Cost { bytes: bytes.unwrap_or(memory / 2), descriptors: usable / 2 };
        let affordable = memory.max(free.bytes.saturating_mul(2)) / CONNECTION_BYTES;
        Self::new(free, usable.min(affordable) / 3 * 2)
    }

    fn new(free: Cost, max_connections: usize) -> Self {
        Self { state: Mutex::new(State { free, ..State::default() }), max_connections }
    }

    pub(crate) fn charge(&self, namespace: &Arc<str>, cost: Cost) -> Option<Charge<'_>> {
        let mut state = self.state.lock();
        state.make_room(namespace, cost, |cost| cost.descriptors)?;
        state.make_room(namespace, cost, |cost| cost.bytes)?;
        state.free -= cost;
        state.last_number += 1;
        let (number, (sender, revoked)) = (state.last_number, oneshot::channel());
        let share = state.namespaces.entry(namespace.clone()).or_default();
        share.used += cost;
        share.charges.insert(number, (cost, sender));
        Some(Charge { budget: self, namespace: namespace.clone(), number, revoked })
    }
}

impl State {
    /// Frees enough of one resource. It takes only from a namespace that then still has as much as
    /// the asking one, so that two never take from each other in turns.
    fn make_room(&mut self, asking: &str, cost: Cost, amount: fn(&Cost) -> usize) -> Option<()> {
        let would_have = self.namespaces.get(asking).map_or(0, |share| amount(&share.used)) + amount(&cost);
        while amount(&self.free) < amount(&cost) {
            let lacking = amount(&cost) - amount(&self.free);
            let (richest, share) = self.namespaces.iter().max_by_key(|(_, share)| amount(&share.used))?;
            if amount(&share.used) < would_have + lacking {
                return None;
            }
            let (&newest, _) = share.charges.iter().rfind(|(_, (cost, _))| amount(cost) > 0)?;
            self.refund(&richest.clone(), newest);
        }
        Some(())
    }

    fn refund(&mut self, namespace: &str, number: u64) {
        let Some(share) = self.namespaces.get_mut(namespace) else { return };
        let Some((cost, _)) = share.charges.remove(&number) else { return };
        share.used -= cost;
        self.free += cost;
        if share.charges.is_empty() {
            self.namespaces.remove(namespace);
        }
    }
}

/// Refunded on drop.
pub(crate) struct Charge<'a> {
    budget: &'a Budget,
    namespace: Arc<str>,
    number: u64,
    revoked: oneshot::Receiver<()>,
}

impl Charge<'_> {
    /// Returns when its room has gone to another namespace. Cancel-safe.
    pub(crate) async fn revoked(&mut self) {
        let _ = (&mut self.revoked).await;
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.budget.state.lock().refund(&self.namespace, self.number);
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.descriptors += other.descriptors;
    }
}

impl SubAssign for Cost {
    fn sub_assign(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.descriptors -= other.descriptors;
    }
}

#[cfg(test)]
mod tests;
