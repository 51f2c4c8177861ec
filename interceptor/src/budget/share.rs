//! One namespace's part of the budget.
//!
//! A share may be a few times as large as what is still free, as a port's queue may in a switch with a shared
//! buffer. So one namespace can use most of an idle process, the largest feels a shortage first, and a small one
//! always finds room. The rule needs no lock and no knowledge of the other shares.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use metrics::Counter;
use tokio::sync::Notify;

use super::Cost;
use crate::observe::{SeriesAllowance, metrics::SHED};

const SMALL_ACCOUNT: usize = 128 * 1024;
/// A share is small while it has at most one part in this many of the budget.
const SMALL_SHARE: isize = 32;

/// The pressure decides how a share is treated. Each level includes the measures of those before it, and begins
/// when the share is more than so many times as large as what is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    None = 0,
    /// The share's connections read less ahead, and those that are idle or stalled are closed.
    Strained = 3,
    /// The share's new requests and connections are refused.
    Full = 4,
    /// The share's largest requests in progress are ended.
    Overdrawn = 8,
    /// Any of the share's large requests that grows ends at once.
    Exhausted = 32,
}

impl Pressure {
    pub(crate) fn is_reached(self, used: isize, free: isize) -> bool {
        used > free.max(0).saturating_mul(self as isize)
    }

    fn of(used: isize, free: isize) -> Self {
        let levels = [Self::Strained, Self::Full, Self::Overdrawn, Self::Exhausted];
        levels.into_iter().take_while(|level| level.is_reached(used, free)).last().unwrap_or(Self::None)
    }
}

#[derive(Default)]
struct Usage {
    bytes: AtomicUsize,
    descriptors: AtomicUsize,
}

impl Usage {
    fn get(&self) -> Cost {
        Cost { bytes: self.bytes.load(Relaxed), descriptors: self.descriptors.load(Relaxed) }
    }

    /// The additions wrap, and so subtract when `after` is the smaller.
    fn change(&self, before: Cost, after: Cost) {
        if after.bytes != before.bytes {
            self.bytes.fetch_add(after.bytes.wrapping_sub(before.bytes), Relaxed);
        }
        if after.descriptors != before.descriptors {
            self.descriptors.fetch_add(after.descriptors.wrapping_sub(before.descriptors), Relaxed);
        }
    }
}

pub(super) struct Total {
    pub(super) limit: Cost,
    /// Small shares may use this much beyond the limit, so that a flood which has just filled it shuts nobody out.
    spare: Cost,
    used: Usage,
    pub(super) pressed: Notify,
}

impl Total {
    pub(super) fn new(limit: Cost, spare: Cost) -> Self {
        Self { limit, spare, used: Usage::default(), pressed: Notify::new() }
    }

    pub(super) fn used(&self) -> Cost {
        self.used.get()
    }

    /// Returns whether half would still be free after `extra`, in which case no share can be under pressure.
    fn is_half_free(&self, extra: Cost) -> bool {
        let mut used = self.used();
        used += extra;
        used.bytes <= self.limit.bytes / 2 && used.descriptors <= self.limit.descriptors / 2
    }

    pub(super) fn free(&self) -> [isize; 2] {
        let limit = self.limit.amounts();
        let used = self.used().amounts();
        [limit[0] - used[0], limit[1] - used[1]]
    }
}

pub(crate) struct Share {
    total: Arc<Total>,
    /// The name is empty for the shares that are not a namespace's.
    pub(crate) namespace: Arc<str>,
    used: Usage,
    was_refused: AtomicBool,
    refusals: OnceLock<Counter>,
    revocations: OnceLock<Counter>,
    pub(crate) series: Arc<SeriesAllowance>,
}

impl Share {
    pub(super) fn new(total: Arc<Total>, namespace: Arc<str>) -> Self {
        Self {
            total,
            namespace,
            used: Usage::default(),
            was_refused: AtomicBool::new(false),
            refusals: OnceLock::new(),
            revocations: OnceLock::new(),
            series: Arc::default(),
        }
    }

    pub(crate) fn used(&self) -> Cost {
        self.used.get()
    }

    pub(crate) fn pressure(&self) -> Pressure {
        self.pressure_with(Cost::default())
    }

    fn pressure_with(&self, extra: Cost) -> Pressure {
        let [memory, descriptors] = self.pressures_with(extra);
        memory.max(descriptors)
    }

    fn pressures_with(&self, extra: Cost) -> [Pressure; 2] {
        let used = self.used().amounts();
        let extra = extra.amounts();
        let free = self.total.free();
        [0, 1].map(|resource| {
            let used = used[resource] + extra[resource];
            let is_small = used <= self.total.limit.amounts()[resource] / SMALL_SHARE;
            let spare = if is_small { self.total.spare.amounts()[resource] } else { 0 };
            Pressure::of(used, free[resource] - extra[resource] + spare)
        })
    }

    /// Returns whether the share may take on new work of this cost. A refusal asks larger shares to give way.
    pub(crate) fn admits(&self, cost: Cost) -> bool {
        let has_room = self.total.is_half_free(cost) || self.pressure_with(cost) < Pressure::Full;
        if !has_room {
            self.was_refused.store(true, Relaxed);
            self.total.pressed.notify_one();
        }
        has_room
    }

    pub(crate) fn count_refusal(&self) {
        self.refusals.get_or_init(|| SHED.counter(&["refused", &self.namespace])).increment(1);
    }

    pub(super) fn count_revocation(&self) {
        self.revocations.get_or_init(|| SHED.counter(&["closed", &self.namespace])).increment(1);
    }

    pub(super) fn take_refusal(&self) -> bool {
        self.was_refused.swap(false, Relaxed)
    }

    /// Records that one of the share's accounts has changed in size.
    pub(super) fn change(&self, before: Cost, after: Cost) {
        self.used.change(before, after);
        self.total.used.change(before, after);
    }

    /// Records that an account has moved here from another share, which leaves the total as it is.
    pub(super) fn take_over(&self, cost: Cost, from: &Self) {
        from.used.change(cost, Cost::default());
        self.used.change(Cost::default(), cost);
    }

    /// Returns whether an account that has just grown to this size has to end at once. The last of the memory is
    /// kept for small ones, because the share that pays for a new request is often not yet that of its route.
    pub(super) fn must_end(&self, account_bytes: usize) -> bool {
        let free = self.total.free()[0];
        let limit = self.total.limit.amounts()[0];
        if free >= limit / 4 {
            return false;
        }
        self.total.pressed.notify_one();
        let [memory, _] = self.pressures_with(Cost::default());
        memory == Pressure::Exhausted && (account_bytes > SMALL_ACCOUNT || free < 0)
    }
}
