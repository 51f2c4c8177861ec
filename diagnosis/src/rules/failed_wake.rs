//! Rules about a route whose last wake failed. They keep the cause known after the pods have gone.

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use rouse_api::{crd::WakeFailure, route::Observed};

use super::pod::StartHistory;
use crate::{Finding, status};

pub(crate) const WAKE_FAILED: &str = "WakeFailed";

/// What the caller has seen of the pods behind the route's Service.
#[derive(Clone, Copy, Default)]
pub struct PodFacts<'a> {
    pub history: Option<&'a StartHistory>,
    /// The finding of a pod that is `Faulty` now.
    pub fault: Option<&'a Finding>,
    /// The message of a pod that is `Unready` now.
    pub unready: Option<&'a str>,
}

/// Returns the finding for a failed last wake from the status alone, unless the app has started since.
pub fn from_status(route: &DynamicObject) -> Option<Finding> {
    let wake = FailedWake::of(route)?;
    let pods = PodFacts::default();
    (!wake.has_recovered(pods)).then(|| wake.finding(pods))
}

pub(crate) struct FailedWake<'a> {
    route: &'a DynamicObject,
    time: Timestamp,
    /// Older records do not say how a wake failed.
    failure: Option<WakeFailure>,
}

impl<'a> FailedWake<'a> {
    /// Returns the route's last wake if that wake failed.
    pub(crate) fn of(route: &'a DynamicObject) -> Option<Self> {
        let wake = Observed::from_object(route).last_wake?;
        let has_failed = wake.failure.is_some() || wake.start_milliseconds.is_none();
        has_failed.then_some(Self { route, time: wake.time.0, failure: wake.failure })
    }

    /// When ready pods refused connections, readiness neither explains the failure nor shows that it is over.
    fn is_about_readiness(&self) -> bool {
        self.failure != Some(WakeFailure::Refused)
    }

    pub(crate) fn has_recovered(&self, pods: PodFacts<'_>) -> bool {
        let has_started = pods.history.is_some_and(|history| history.last_ready > Some(self.time));
        let note = self.recovery_note();
        has_started && self.is_about_readiness()
            || status::conditions(self.route).any(|condition| condition.message.contains(&note))
    }

    /// The operator puts this note in the `Scalable` condition, where it survives the operator's restart.
    pub(crate) fn recovery_note(&self) -> String {
        format!("A pod has turned ready since the wake at {:.0} failed.", self.time)
    }

    pub(crate) fn finding(&self, pods: PodFacts<'_>) -> Finding {
        let message = format!("The wake at {:.0} failed, and none has succeeded since.", self.time);
        // The stored condition is the only record of the cause that survives the operator's restart.
        let stored = status::conditions(self.route)
            .find(|condition| condition.kind == "Scalable")
            .and_then(|condition| condition.message.strip_prefix(&message))
            .map(str::trim_start)
            .filter(|cause| *cause != self.symptom());
        let past = pods
            .history
            .and_then(|history| history.last_obstacle.as_ref())
            .filter(|obstacle| obstacle.seen >= self.time && (obstacle.is_fault || self.is_about_readiness()))
            .map(|obstacle| obstacle.message.as_str());
        let present = pods.unready.filter(|_| self.is_about_readiness());
        Finding::new(WAKE_FAILED, message, stored.or(past).or(present).unwrap_or(self.symptom()))
    }

    /// Returns what the interceptors saw, which is all that is known when no pod shows a cause.
    fn symptom(&self) -> &'static str {
        match self.failure {
            Some(WakeFailure::NoPod) => {
                "No pod appeared behind the Service. See that KEDA scaled the workload, and read the workload's Events."
            }
            Some(WakeFailure::NotReady) => {
                "A pod started but never turned ready. Check its readiness probe and its logs."
            }
            Some(WakeFailure::Refused) => {
                "A pod was ready but took no connection. Make the Service's targetPort the port that it listens \
                 on, and let the interceptors through any NetworkPolicy."
            }
            None => "No pod turned ready in time.",
        }
    }
}
