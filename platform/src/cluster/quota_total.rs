//! Limits what all namespaces' objects together can make a component keep.
//!
//! When their quotas add up to more than the total, one ceiling lowers the largest of them, so that whoever can create
//! namespaces gains nothing by it. The ceiling depends only on the objects, so replicas agree on it.

use parking_lot::Mutex;
use tokio::sync::watch;

/// The ceiling moves in steps, each seven eighths of the last, so that a change costs no pass over the namespaces.
const STEPS: usize = 64;
const HIGHEST_CEILING: usize = 64 << 20;
/// A namespace that keeps less than the total divided by this need not wait for larger ones to give way.
const SMALL_SHARE: usize = 256;

pub(crate) struct QuotaTotal {
    limit: usize,
    state: Mutex<State>,
    pub(super) ceiling: watch::Sender<usize>,
}

struct State {
    kept: usize,
    /// Each ceiling, highest first, with what would be kept under it.
    steps: [(usize, usize); STEPS],
}

impl Default for QuotaTotal {
    /// The total is two fifths of the memory, because listing a kind again needs as much once more.
    fn default() -> Self {
        Self::new(crate::process::memory_limit() / 5 * 2)
    }
}

impl QuotaTotal {
    pub(super) fn new(limit: usize) -> Self {
        let mut next = HIGHEST_CEILING;
        let steps = [(); STEPS].map(|()| {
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

    pub(super) fn change_kept(&self, before: usize, after: usize) {
        let mut state = self.state.lock();
        state.kept = state.kept + after - before;
    }

    /// Takes note of how much one namespace would keep of one kind under its own quota alone.
    pub(super) fn change_wanted(&self, before: usize, after: usize) {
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

    /// Objects above a ceiling that has just fallen take a while to be let go, and their room is not free until then.
    pub(super) fn has_room(&self, weight: usize, kept_by_namespace: usize) -> bool {
        self.kept() + weight <= self.limit || kept_by_namespace + weight <= self.limit / SMALL_SHARE
    }
}
