//! Limits what all namespaces' objects together can make a component keep.
//!
//! When the namespaces' quotas add up to more than the total, one ceiling lowers the largest quotas, so that creating
//! more namespaces gains nobody more memory. The ceiling depends only on the objects, so replicas agree on it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

/// The ceiling moves in steps, each seven eighths of the last, so that a change costs no pass over the namespaces.
const STEPS: usize = 64;
const HIGHEST_CEILING: usize = 64 << 20;
/// A namespace that keeps less than the total divided by this need not wait for larger ones' objects to be evicted.
const SMALL_SHARE: usize = 256;

pub(crate) struct QuotaTotal {
    limit: usize,
    state: Mutex<State>,
    pub(crate) ceiling: watch::Sender<usize>,
}

struct State {
    kept: usize,
    /// Each possible ceiling, highest first, with the bytes that all namespaces would keep under it.
    steps: [(usize, usize); STEPS],
}

/// The kinds that share a total. Routes share theirs only with Services, because the operator watches both. It thus
/// arrives at the same ceiling as the interceptors, and can report which routes they ignore.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Group {
    Routing,
    Endpoints,
    Bodies,
    /// ScaledObjects, HPAs and the other kinds, none of which an interceptor watches.
    Others,
    Pods,
}

/// The total of each [`Group`], for one feed.
pub(crate) struct QuotaTotals([Arc<QuotaTotal>; 5]);

impl Default for QuotaTotals {
    /// The groups get 30%, 20%, 10%, 30% and 10% of the memory, and no component fills all. Listing a kind again needs
    /// as much as its total once more.
    fn default() -> Self {
        let tenth = crate::process::memory_limit() / 10;
        Self([3, 2, 1, 3, 1].map(|tenths| Arc::new(QuotaTotal::new(tenths * tenth))))
    }
}

impl QuotaTotals {
    pub(crate) fn of(&self, group: Group) -> Arc<QuotaTotal> {
        self.0[group as usize].clone()
    }

    pub(crate) fn kept(&self) -> usize {
        self.0.iter().map(|total| total.kept()).sum()
    }
}

impl QuotaTotal {
    pub(crate) fn new(limit: usize) -> Self {
        let mut next = HIGHEST_CEILING;
        let steps = std::array::from_fn(|_| {
            let ceiling = next;
            next = next / 8 * 7;
            (ceiling, 0)
        });
        Self {
            limit,
            state: Mutex::new(State { kept: 0, steps }),
            ceiling: watch::Sender::new(HIGHEST_CEILING),
        }
    }

    pub(crate) fn kept(&self) -> usize {
        self.state.lock().kept
    }

    pub(crate) fn change_kept(&self, before: usize, after: usize) {
        let mut state = self.state.lock();
        state.kept = state.kept + after - before;
    }

    /// Updates how much one namespace would keep of one kind under its own quota alone, and moves the ceiling to suit.
    pub(crate) fn change_wanted(&self, before: usize, after: usize) {
        if before == after {
            return;
        }
        let steps = &mut self.state.lock().steps;
        for (ceiling, sum) in steps.iter_mut() {
            *sum = *sum + after.min(*ceiling) - before.min(*ceiling);
        }
        let (ceiling, _) = *steps.iter().find(|(_, sum)| *sum <= self.limit).unwrap_or(&steps[STEPS - 1]);
        self.ceiling.send_if_modified(|current| std::mem::replace(current, ceiling) != ceiling);
    }

    /// Returns whether an object fits now. After the ceiling falls, evictions take a while to free their room.
    pub(crate) fn has_room(&self, weight: usize, kept_by_namespace: usize) -> bool {
        self.kept() + weight <= self.limit || kept_by_namespace + weight <= self.limit / SMALL_SHARE
    }
}
