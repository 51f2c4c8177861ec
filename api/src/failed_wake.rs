//! A route whose last wake failed, as its status and the command line report it.

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;

use crate::{crd::WakeFailure, route::Observed};

/// The `Scalable` condition has this reason from a failed wake until the app has started.
pub const WAKE_FAILED: &str = "WakeFailed";

pub struct FailedWake {
    pub time: Timestamp,
    /// Older records do not say how a wake failed.
    failure: Option<WakeFailure>,
}

impl FailedWake {
    /// Returns the route's last wake, if that wake failed.
    pub fn of(route: &DynamicObject) -> Option<Self> {
        let wake = Observed::from_object(route).last_wake?;
        let has_failed = wake.failure.is_some() || wake.start_milliseconds.is_none();
        has_failed.then_some(Self { time: wake.time.0, failure: wake.failure })
    }

    /// Returns whether a ready pod shows that the route has recovered. It does not if ready pods refused connections.
    pub fn ends_with_a_ready_pod(&self) -> bool {
        self.failure != Some(WakeFailure::Refused)
    }

    pub fn headline(&self) -> String {
        format!("The wake at {:.0} failed, and none has succeeded since.", self.time)
    }

    /// Describes the failure as far as the interceptors could see it, and what to check.
    pub fn symptom(&self) -> &'static str {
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

    /// Returns the note in the `Scalable` condition by which the operator remembers a recovery over a restart.
    pub fn recovery_note(&self) -> String {
        format!("A pod has turned ready since the wake at {:.0} failed.", self.time)
    }

    pub fn is_noted_as_recovered(&self, route: &DynamicObject) -> bool {
        let note = self.recovery_note();
        let conditions = route.data["status"]["conditions"].as_array().into_iter().flatten();
        conditions.filter_map(|condition| condition["message"].as_str()).any(|text| text.contains(&note))
    }
}
