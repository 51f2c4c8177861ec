//! The rules for a caller that has found no free pod. [`decide`] reads no clock, takes no lock and does no I/O.

use std::time::Duration;

use rouse_api::{duration::positive, route::Route};

use super::endpoints::Problem;
use crate::{config, limits::CONNECT_PATIENCE, net::ConnectError};

const DEFAULT_HOLD: Duration = Duration::from_secs(600);
/// A fallback that waited for the usual default, or for ever, would be of no use.
const DEFAULT_HOLD_BEFORE_FALLBACK: Duration = Duration::from_secs(30);
/// A caller that is past its hold timeout checks this often whether it still has reason to wait.
const RECHECK: Duration = Duration::from_millis(250);

/// A route's limits on holding, with the interceptor's defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    /// `None` is unlimited.
    pub(crate) hold_timeout: Option<Duration>,
    /// A start keeps the route active for this long, even after its callers have left.
    pub(crate) start_timeout: Duration,
    pub(super) max_held: usize,
    has_fallback: bool,
}

impl Policy {
    pub(crate) fn new(route: &Route, defaults: &config::Hold) -> Self {
        let timeout = route.timeouts.readiness.or(defaults.timeout);
        let has_fallback = route.cold_start.fallback.is_some();
        let max_held = match route.cold_start.max_pending.unwrap_or(defaults.max_pending) {
            0 => usize::MAX,
            limit => limit,
        };
        if has_fallback {
            // The readiness timeout then says when to fall back, and not how long a start may take.
            let hold_timeout = timeout.and_then(positive).or(Some(DEFAULT_HOLD_BEFORE_FALLBACK));
            return Self { hold_timeout, start_timeout: DEFAULT_HOLD, max_held, has_fallback };
        }
        let hold_timeout = positive(timeout.unwrap_or(DEFAULT_HOLD));
        Self { hold_timeout, start_timeout: hold_timeout.unwrap_or(Duration::MAX), max_held, has_fallback }
    }
}

/// The answers that a caller can be given in a pod's place, by when each applies.
#[derive(Clone, Copy)]
pub(crate) struct Substitutes<S> {
    /// This answer is given without any wait while the workload is cold, as a placeholder is.
    pub(crate) at_once: Option<S>,
    /// This answer ends a wait for a cold workload early, as the waiting page does. It outranks the other two.
    pub(crate) after: Option<(Duration, S)>,
    pub(crate) when_full: Option<S>,
}

impl<S: Copy> Substitutes<S> {
    /// Returns the answer that ends the wait early, if it applies in this situation.
    pub(super) fn delayed(&self, situation: &Situation) -> Option<(Duration, S)> {
        self.after.filter(|_| situation.is_cold && !situation.is_on_fallback)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    /// The route's own Service listed no ready pod when the caller arrived.
    pub(super) is_cold: bool,
    pub(super) is_on_fallback: bool,
    /// The route has a fallback, which has no pod to take the caller now.
    pub(super) is_fallback_down: bool,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    /// The caller is not held yet, and the route has been waking for `wake_age`.
    Arriving { wake_age: Duration },
    /// `refused_for` is set while the endpoints ought to be up, but take no connections.
    Held { waited: Duration, refused_for: Option<Duration> },
    /// The hold has no room for the caller, or has given its room to another namespace.
    HoldFull,
}

/// Forwarding is not among these, because a caller goes as soon as it gets a pod's permit.
#[derive(Debug, PartialEq)]
pub(super) enum Decision<S> {
    /// The caller waits for a permit, for at most this long before the next decision.
    Wait(Duration),
    UseFallback,
    Substitute(S),
    Refuse(Refusal),
}

/// The messages are for logs, and clients never see them.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Destination(#[from] Problem),
    #[error("the route's or the process's limit on held requests is reached")]
    HoldFull,
    #[error("{}", ConnectError::NoRoom)]
    Overloaded,
    #[error("no pod could take the request within {0:?}")]
    NoPodReady(Duration),
    #[error("no pod took a connection within {CONNECT_PATIENCE:?}")]
    Unreachable,
    #[error("the drain timeout passed while the request was held")]
    ShuttingDown,
}

pub(super) fn decide<S: Copy>(
    policy: &Policy,
    substitutes: &Substitutes<S>,
    situation: &Situation,
) -> Decision<S> {
    let timeout = policy.hold_timeout.unwrap_or(Duration::MAX);
    let delayed = substitutes.delayed(situation);
    let delayed_answer = delayed.map(|(_, answer)| answer);
    let can_fall_back = policy.has_fallback && !situation.is_fallback_down;
    match situation.stage {
        // A delayed answer asks its caller to come back, so the age of the whole wake counts as its wait.
        Stage::Arriving { wake_age } if delayed.is_some() && can_fall_back && wake_age >= timeout => {
            Decision::UseFallback
        }
        Stage::Arriving { .. } => match substitutes.at_once {
            Some(answer) if situation.is_cold && delayed.is_none() => Decision::Substitute(answer),
            _ => Decision::Wait(Duration::ZERO),
        },
        Stage::HoldFull => delayed_answer
            .or(substitutes.when_full)
            .map_or(Decision::Refuse(Refusal::HoldFull), Decision::Substitute),
        Stage::Held { waited, refused_for } => {
            let until_timeout = timeout.saturating_sub(waited);
            let until_answer = delayed.map_or(Duration::MAX, |(delay, _)| delay.saturating_sub(waited));
            match refused_for.filter(|_| !until_answer.is_zero()) {
                Some(refused_for) if refused_for >= CONNECT_PATIENCE => {
                    Decision::Refuse(Refusal::Unreachable)
                }
                // The pods are ready, so the hold timeout applies only if they go.
                Some(refused_for) => Decision::Wait(
                    (CONNECT_PATIENCE - refused_for).min(until_timeout.max(RECHECK)).min(until_answer),
                ),
                None if until_timeout.is_zero() && can_fall_back => Decision::UseFallback,
                // The caller keeps its place in the route's own queue, whose pod may come before the fallback's.
                None if until_timeout.is_zero() && policy.has_fallback && !until_answer.is_zero() => {
                    if waited - timeout < CONNECT_PATIENCE {
                        Decision::Wait(RECHECK.min(until_answer))
                    } else {
                        delayed_answer.map_or(Decision::Refuse(Refusal::Unreachable), Decision::Substitute)
                    }
                }
                None if until_timeout.is_zero() || until_answer.is_zero() => delayed_answer
                    .map_or(Decision::Refuse(Refusal::NoPodReady(timeout)), Decision::Substitute),
                // Nothing wakes a held caller when pods begin to refuse, so it looks again now and then.
                None => Decision::Wait(until_timeout.min(until_answer).min(CONNECT_PATIENCE)),
            }
        }
    }
}

#[cfg(test)]
mod tests;
