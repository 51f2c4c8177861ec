//! The part of the budget that held requests may take.
//!
//! Nothing of a held request has been sent, so it can be turned away at no risk, and namespaces share this part
//! exactly. One may take all that the others leave idle. When nothing is left, the one that has most gives up its
//! newest requests to any that has less.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Cost;

#[derive(Debug)]
pub(crate) struct Hold {
    state: Mutex<State>,
    total_bytes: usize,
}

#[derive(Debug, Default)]
struct State {
    free: Cost,
    /// A namespace is listed only while it has a held request.
    namespaces: HashMap<Arc<str>, Share>,
    last_number: u64,
}

#[derive(Debug, Default)]
struct Share {
    used: Cost,
    /// The charges are in order of arrival. Dropping a sender revokes its charge.
    charges: BTreeMap<u64, (Cost, oneshot::Sender<()>)>,
}

impl Hold {
    pub(super) fn new(free: Cost) -> Self {
        Self { state: Mutex::new(State { free, ..State::default() }), total_bytes: free.bytes }
    }

    /// Returns whether half of the memory would still be free after these bytes.
    pub(crate) fn can_spare(&self, bytes: usize) -> bool {
        self.state.lock().free.bytes.saturating_sub(bytes) >= self.total_bytes / 2
    }

    pub(crate) fn reserve(&self, namespace: &Arc<str>, cost: Cost) -> Option<Reservation<'_>> {
        let mut state = self.state.lock();
        state.make_room(namespace, cost, |cost| cost.descriptors)?;
        state.make_room(namespace, cost, |cost| cost.bytes)?;
        state.free -= cost;
        state.last_number += 1;
        let number = state.last_number;
        let (sender, revoked) = oneshot::channel();
        let share = state.namespaces.entry(namespace.clone()).or_default();
        share.used += cost;
        share.charges.insert(number, (cost, sender));
        Some(Reservation { hold: self, namespace: namespace.clone(), number, revoked })
    }
}

impl State {
    /// Frees enough of one resource. It takes only from a namespace that then still has as much as
    /// the asking one, so that two never take from each other in turns.
    fn make_room(&mut self, asking: &str, cost: Cost, amount: fn(&Cost) -> usize) -> Option<()> {
        let would_have = self.namespaces.get(asking).map_or(0, |share| amount(&share.used)) + amount(&cost);
        while amount(&self.free) < amount(&cost) {
            let lacking = amount(&cost) - amount(&self.free);
            let (largest, share) = self.namespaces.iter().max_by_key(|(_, share)| amount(&share.used))?;
            if amount(&share.used) < would_have + lacking {
                return None;
            }
            let (&newest, _) = share.charges.iter().rfind(|(_, (cost, _))| amount(cost) > 0)?;
            self.refund(&largest.clone(), newest);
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

pub(crate) struct Reservation<'a> {
    hold: &'a Hold,
    namespace: Arc<str>,
    number: u64,
    revoked: oneshot::Receiver<()>,
}

impl Reservation<'_> {
    /// Returns when the reserved room has gone to another namespace. This is cancel-safe.
    pub(crate) async fn revoked(&mut self) {
        let _ = (&mut self.revoked).await;
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.hold.state.lock().refund(&self.namespace, self.number);
    }
}

#[cfg(test)]
mod tests;
