//! Limits what all namespaces' objects together can make a component keep.
//!
//! When their quotas add up to more than the total, one ceiling lowers the largest of them, so that whoever can create
//! namespaces gains nothing by it. The ceiling depends only on the objects, so replicas agree on it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

/// The ceiling moves in steps, each seven eighths of the last, so that a change costs no pass over the namespaces.
const STEPS: usize = 64;
const HIGHEST_CEILING: usize = 64 << 20;
/// A namespace that keeps less than the total divided by this need not wait for larger ones to give way.
const SMALL_SHARE: usize = 256;

pub(super) struct QuotaTotal {
    limit: usize,
    state: Mutex<State>,
    pub(super) ceiling: watch::Sender<usize>,
}

struct State {
    kept: usize,
    /// Each ceiling, highest first, with what would be kept under it.
    steps: [(usize, usize); STEPS],
}

/// Kinds that share a total. Routes share theirs only with Services, which the operator watches too, so that it arrives
/// at the interceptors' ceiling and can say which are ignored.
#[derive(Clone, Copy)]
pub(super) enum Group {
    Routing,
    Endpoints,
    Bodies,
}

/// One feed's totals.
pub(crate) struct QuotaTotals([Arc<QuotaTotal>; 3]);

impl Default for QuotaTotals {
    /// The totals are in tenths of the memory. Listing a kind again needs as much as its total once more.
    fn default() -> Self {
        let tenth = crate::process::memory_limit() / 10;
        Self([3, 2, 1].map(|tenths| Arc::new(QuotaTotal::new(tenths * tenth))))
    }
}

impl QuotaTotals {
    pub(super) fn of(&self, group: Group) -> Arc<QuotaTotal> {
        self.0[group as usize].clone()
    }

    pub(crate) fn kept(&self) -> usize {
        self.0.iter().map(|total| total.kept()).sum()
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

    pub(super) fn kept(&self) -> usize {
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
