//! One caller's progress through the gate. A caller can be held several times, for example if its pod refuses it.

use std::{sync::Arc, time::Duration};

use rouse_api::crd::Wake;
use tokio::time::Instant;

use super::{
    demand::Counted,
    endpoints::{ConnectionPool, Position},
    policy::Refusal,
    target::Target,
};
use crate::{budget::Cost, limits::CONNECT_PATIENCE, observe::HoldTimer};

/// A visit counts as demand for its route until it is dropped.
#[derive(Default)]
pub(crate) struct Visit {
    pub(crate) hold_timer: HoldTimer,
    counted: Option<Counted>,
    /// The caller keeps the position and the start time of its first hold in any later one.
    pub(super) first_held: Option<(Position, Instant)>,
    /// Pods have been listed as ready, and have taken none of the caller's connections, since this time.
    pub(super) refused_since: Option<Instant>,
    /// The caller has waited for a pod to start, and not only for its turn.
    pub(crate) was_cold: bool,
    /// The caller has given up on the route's own pods.
    pub(crate) is_on_fallback: bool,
    /// The caller was turned away because the hold or its namespace's share was full.
    pub(crate) was_shed: bool,
}

impl Visit {
    /// Counts the caller as demand for `target`, unless no pod could ever serve it.
    pub(crate) fn count<C: ConnectionPool>(
        &mut self,
        target: &Target<C>,
        describe: impl FnOnce() -> Wake,
    ) -> Result<(), Refusal> {
        if let Some(problem) = &target.primary.snapshot().problem {
            return Err(problem.clone().into());
        }
        // The description comes first, so that it is in the report that the count sets off.
        target.demand.wakes.note_request(describe);
        // A caller that is routed to the same route again is still one caller.
        if !self.is_counted_for(target) {
            self.counted = Some(target.demand.begin());
        }
        self.is_on_fallback = false;
        Ok(())
    }

    pub(crate) fn is_counted_for<C: ConnectionPool>(&self, target: &Target<C>) -> bool {
        self.counted.as_ref().is_some_and(|Counted(demand)| Arc::ptr_eq(demand, &target.demand))
    }

    /// Refuses the caller if its namespace has used its share of the budget.
    pub(crate) fn check_budget<C: ConnectionPool>(&mut self, target: &Target<C>) -> Result<(), Refusal> {
        if target.share.admits(Cost::default()) { Ok(()) } else { Err(self.shed(target)) }
    }

    /// Records that the caller is refused because its namespace has used its share of the budget.
    pub(crate) fn shed<C: ConnectionPool>(&mut self, target: &Target<C>) -> Refusal {
        target.share.count_refusal();
        self.was_shed = true;
        Refusal::Overloaded
    }

    /// Records a failed attempt to connect, and refuses the caller once such failures have gone on for too long.
    pub(crate) fn connect_failed(&mut self) -> Result<(), Refusal> {
        if self.refused_for(Instant::now()) < CONNECT_PATIENCE { Ok(()) } else { Err(Refusal::Unreachable) }
    }

    pub(super) fn refused_for(&mut self, now: Instant) -> Duration {
        now - *self.refused_since.get_or_insert(now)
    }
}
