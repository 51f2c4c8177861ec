//! What a held caller occupies, and the events that it waits for.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, FutureExt, OptionFuture};
use tokio::time::sleep;

use super::{
    caller::{Caller, HoldRequest},
    demand::HoldSlot,
    endpoints::{ConnectionPool, EndpointSet, Permit, Position, Ticket},
    policy::{Refusal, Situation},
    target::Target,
};
use crate::{
    budget::{Budget, PayerOverride, Pressure, Reservation},
    net::Lifecycle,
};

/// Dropping this leaves the queue, and refunds the route's and the process's limits.
pub(super) struct Held<'a, C: ConnectionPool, E> {
    ticket: Ticket<'a, C>,
    read_ahead: Option<BoxFuture<'a, Result<(), E>>>,
    shared_connection: Option<BoxFuture<'a, ()>>,
    pods_gone: Option<BoxFuture<'a, ()>>,
    _payer: PayerOverride,
    reservation: Reservation<'a>,
    _slot: HoldSlot<'a>,
}

pub(super) enum Event<C: ConnectionPool> {
    Released(Permit<C>),
    Refused(Refusal),
    /// The time that the caller was told to wait has passed.
    Elapsed,
    NoRoom,
    /// The facts that the last decision rested on have changed.
    Outdated,
}

impl<'a, C: ConnectionPool, E> Held<'a, C, E> {
    /// Returns `None` if the route or the process has no room for another held caller.
    pub(super) fn enter(
        budget: &'a Budget,
        target: &'a Target<C>,
        endpoints: &'a Arc<EndpointSet<C>>,
        position: Position,
        situation: &Situation,
        caller: &'a impl Caller<Error = E>,
    ) -> Option<Self> {
        let slot = target.demand.hold(target.policy.max_held)?;
        if budget.held.pressure() >= Pressure::Exhausted {
            return None;
        }
        let HoldRequest { cost, account, read_ahead, shared_connection } = caller.prepare_for_hold();
        let reservation = budget.hold.reserve(&target.share.namespace, cost)?;
        // A wait for a listed pod turns into a cold start if the pods go, and other rules apply to that.
        let waits_for_listed_pod = !situation.is_cold && !situation.is_on_fallback;
        Some(Self {
            _payer: account.override_payer(&budget.held),
            ticket: endpoints.enqueue(position, caller.affinity_key()),
            read_ahead,
            shared_connection,
            pods_gone: waits_for_listed_pod.then(|| endpoints.pods_gone().boxed()),
            reservation,
            _slot: slot,
        })
    }

    /// Waits for at most `limit`. This must not be called again after any event but [`Event::Elapsed`].
    pub(super) async fn next_event(
        &mut self,
        limit: Duration,
        target: &Target<C>,
        lifecycle: &Lifecycle,
    ) -> Result<Event<C>, E> {
        Ok(tokio::select! {
            // A hang-up is looked for first, so that a caller which has left is not forwarded.
            biased;
            Some(read) = OptionFuture::from(self.read_ahead.as_mut()) => read.map(|()| Event::NoRoom)?,
            outcome = self.ticket.outcome() => outcome.map_or_else(|problem| Event::Refused(problem.into()), Event::Released),
            () = self.reservation.revoked() => Event::NoRoom,
            Some(()) = OptionFuture::from(self.shared_connection.as_mut()) => Event::NoRoom,
            () = target.replaced.cancelled() => Event::Outdated,
            Some(()) = OptionFuture::from(self.pods_gone.as_mut()) => Event::Outdated,
            () = lifecycle.drain_expired.cancelled() => Event::Refused(Refusal::ShuttingDown),
            () = sleep(limit) => Event::Elapsed,
        })
    }
}
