//! Gets a caller a permit for a pod, or carries out what [`decide`] says for one that has to do without.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    caller::Caller,
    endpoints::{Availability, ConnectionPool, EndpointSet, HasStatus, Permit, Position},
    hold::{Event, Held},
    policy::{Decision, Refusal, Situation, Stage, decide},
    target::Target,
    visit::Visit,
};
use crate::{budget::Budget, net::Lifecycle, observe::HoldOutcome};

pub(crate) struct Gate {
    pub(crate) budget: Arc<Budget>,
    pub(crate) lifecycle: Arc<Lifecycle>,
}

pub(crate) enum Admission<C: ConnectionPool, S> {
    Forward(Permit<C>),
    Substitute(S),
    Refuse(Refusal),
    /// The route was edited or lost its last pod while the caller was held, so the caller must be routed again.
    Reroute,
}

impl Gate {
    /// A caller that finds a free pod takes no lock and sets no timer here.
    pub(crate) async fn admit<C: ConnectionPool, K: Caller>(
        &self,
        target: &Target<C>,
        visit: &mut Visit,
        caller: &K,
    ) -> Result<Admission<C, K::Substitute>, K::Error> {
        loop {
            let endpoints =
                target.fallback.as_ref().filter(|_| visit.is_on_fallback).unwrap_or(&target.primary);
            if let Some(permit) = endpoints.try_permit(|| caller.affinity_key()) {
                return Ok(Admission::Forward(permit));
            }
            // The wait is boxed, so that callers which never wait carry no room for it.
            match Box::pin(self.wait(target, endpoints, visit, caller)).await? {
                Some(admission) => return Ok(admission),
                None => visit.is_on_fallback = true,
            }
        }
    }

    /// Returns `None` if the caller is to use the route's fallback.
    async fn wait<C: ConnectionPool, K: Caller>(
        &self,
        target: &Target<C>,
        endpoints: &Arc<EndpointSet<C>>,
        visit: &mut Visit,
        caller: &K,
    ) -> Result<Option<Admission<C, K::Substitute>>, K::Error> {
        let status = target.primary.status();
        target.demand.note_miss(status, || caller.describe());
        let substitutes = caller.substitutes();
        // Only a delayed answer needs the age, whose lock a flood of other callers would contend for.
        let wake_age = if substitutes.after.is_some() { target.demand.wakes.age() } else { Duration::ZERO };
        let mut situation = Situation {
            is_cold: status.availability.is_cold(),
            is_on_fallback: visit.is_on_fallback,
            is_fallback_down: target.is_fallback_down(),
            stage: Stage::Arriving { wake_age },
        };
        let mut held: Option<Held<'_, C, K::Error>> = None;
        let admission = loop {
            let limit = match decide(&target.policy, &substitutes, &situation) {
                Decision::Wait(limit) => limit,
                Decision::UseFallback => break None,
                Decision::Substitute(answer) => break Some(Admission::Substitute(answer)),
                Decision::Refuse(refusal) => break Some(Admission::Refuse(refusal)),
            };
            let (position, since) = visit.first_held.unwrap_or_else(|| (Position::next(), Instant::now()));
            let event = match &mut held {
                Some(held) => held.next_event(limit, target, &self.lifecycle).await?,
                None => {
                    held = Held::enter(&self.budget, target, endpoints, position, &situation, caller);
                    if held.is_some() {
                        begin_hold(target, visit, position, since);
                        Event::Elapsed
                    } else {
                        Event::NoRoom
                    }
                }
            };
            situation.is_fallback_down = target.is_fallback_down();
            situation.stage = match event {
                Event::Elapsed => held_stage(endpoints, visit, since),
                Event::NoRoom => {
                    target.metrics.rejected();
                    visit.was_shed = true;
                    Stage::HoldFull
                }
                Event::Released(permit) => return Ok(Some(Admission::Forward(permit))),
                Event::Refused(refusal) => return Ok(Some(Admission::Refuse(refusal))),
                Event::Outdated => return Ok(Some(Admission::Reroute)),
            };
        };
        if let Stage::Held { waited, .. } = situation.stage {
            let delay = substitutes.delayed(&situation).map_or(Duration::MAX, |(delay, _)| delay);
            let outcome = if waited >= delay { HoldOutcome::WaitingPage } else { HoldOutcome::Timeout };
            visit.hold_timer.stop(outcome);
        }
        Ok(admission)
    }
}

fn begin_hold<C: ConnectionPool>(target: &Target<C>, visit: &mut Visit, position: Position, since: Instant) {
    visit.first_held = Some((position, since));
    if !visit.is_on_fallback && target.primary.availability() != Availability::Ready {
        visit.was_cold = true;
        visit.hold_timer.start(&target.metrics, since);
    }
}

fn held_stage<C: ConnectionPool>(endpoints: &EndpointSet<C>, visit: &mut Visit, since: Instant) -> Stage {
    let now = Instant::now();
    // A fallback is expected to be up, so its lack of pods counts as a failure to connect.
    let is_refused = visit.is_on_fallback || endpoints.availability() == Availability::Refusing;
    if !is_refused {
        visit.refused_since = None;
    }
    Stage::Held { waited: now - since, refused_for: is_refused.then(|| visit.refused_for(now)) }
}
