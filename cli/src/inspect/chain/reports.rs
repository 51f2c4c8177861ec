//! The links that, in a cluster, only the route's status can tell of.

use rouse_api::failed_wake::{FailedWake, WAKE_FAILED};

use super::{Chain, Outcome, State, broken, fine, reported};
use crate::inspect::{objects::SERVICE, problem_of};

impl Chain<'_> {
    /// `None` for a route without an ingress Service, and in files unless they have a Service of that name.
    pub(super) fn ingress_service(&self) -> Option<Outcome> {
        let source = self.source?;
        let name = source.data["spec"]["ingressService"]["name"].as_str()?;
        if !self.objects.is_live {
            let other = self.objects.get(SERVICE, &self.route.key.sibling(name));
            return other.filter(|service| service.data["spec"]["selector"].is_object()).map(|_| {
                broken(
                    format!("Service {name} is another Service already"),
                    "Give the ingress Service a name of its own.",
                )
            });
        }
        Some(match self.condition("Wired") {
            Some(condition) => reported(condition),
            None if rouse_platform::cluster::status::condition(source, "Wired").is_some() => {
                fine(format!("Service {name}"))
            }
            None => Outcome(State::Unknown, format!("the operator has not reported on Service {name}"), None),
        })
    }

    /// `None` unless the last wake failed. Every other link can look well once the app is asleep again.
    pub(super) fn last_wake(&self) -> Option<Outcome> {
        let source = self.source?;
        let wake = FailedWake::of(source).filter(|wake| !wake.is_noted_as_recovered(source))?;
        let headline = wake.headline();
        let stored = self.condition("Scalable").filter(|(reason, _)| *reason == WAKE_FAILED);
        let cause = stored.and_then(|(_, message)| message.strip_prefix(&headline)).unwrap_or(wake.symptom());
        Some(broken(headline.as_str(), cause.trim_start()))
    }

    /// Whatever `rouse status` shows as a problem is one here too.
    pub(super) fn other_problem(&self) -> Option<Outcome> {
        problem_of(self.source?).map(reported)
    }
}
