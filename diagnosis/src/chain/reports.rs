//! The links that, in a cluster, are known only from what the route's status reports.

use super::{
    facts::RouteFacts,
    link::{Outcome, State},
};
use crate::{rules::failed_wake, snapshot::SERVICE, status};

/// Returns `None` for a route without an ingress Service, and in files unless another Service has its name.
pub(super) fn ingress_service(facts: &RouteFacts<'_>) -> Option<Outcome> {
    let object = facts.object?;
    let name = object.data["spec"]["ingressService"]["name"].as_str()?;
    if !facts.snapshot.is_live {
        let other = facts.snapshot.get(SERVICE, &facts.route.key.sibling(name))?;
        return other.data["spec"]["selector"].is_object().then(|| {
            let message = format!("Service {name} is another Service already");
            Outcome::broken(message, "Give the ingress Service a name of its own.")
        });
    }
    Some(match status::conditions(object).find(|condition| condition.kind == "Wired") {
        Some(condition) if condition.status == "False" => condition.into(),
        Some(_) => Outcome::ok(format!("Service {name}")),
        None => Outcome::new(State::Unknown, format!("the operator has not reported on Service {name}")),
    })
}

/// Returns `None` unless the last wake failed. Every other link can look sound once the app is asleep again.
pub(super) fn last_wake(facts: &RouteFacts<'_>) -> Option<Outcome> {
    failed_wake::from_status(facts.object?).map(Outcome::from)
}

/// Returns any false condition, so that `rouse explain` shows every problem that `rouse status` shows.
pub(super) fn other_problem(facts: &RouteFacts<'_>) -> Option<Outcome> {
    status::first_problem(facts.object?).map(Outcome::from)
}
