//! Rules about why a pod cannot start.
//!
//! A kubelet alternates between trying and backing off. The messages here stay the same through both, so
//! that a route's status is written once.

use k8s_openapi::{
    api::{
        apps::v1::ReplicaSetStatus,
        core::v1::{ContainerStatus, PodStatus},
    },
    jiff::{SignedDuration, Timestamp},
};

use crate::Finding;

/// A container that is not ready after this many restarts is in a crash loop, even while it runs.
const CRASH_LOOP_RESTARTS: i32 = 3;
/// A crash loop's fault stands for this long, since its container runs for a moment between crashes.
const BETWEEN_RESTARTS: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum Health {
    /// The pod has been ready since this time.
    Ready(Timestamp),
    /// The pod runs, and may only be starting. The message is the cause to give if a wake fails on it.
    Unready(String),
    Faulty(Finding),
}

impl Health {
    /// Returns `None` for a pod that has yet to run, and has nothing wrong with it.
    pub fn of(pod: &str, status: &PodStatus) -> Option<Self> {
        let mut containers =
            status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        if let Some((reason, fix)) = unschedulable(status).or_else(|| containers.find_map(container_fault)) {
            return Some(Self::Faulty(Finding::new(reason, format!("Pod {pod} cannot start"), fix)));
        }
        ready_since(status).map(Self::Ready).or_else(|| failing_probe(pod, status).map(Self::Unready))
    }

    /// Returns a fault if the API server refuses the ReplicaSet's pods, as it does when a quota is full.
    pub fn of_replica_set(name: &str, status: &ReplicaSetStatus) -> Option<Self> {
        let mut conditions = status.conditions.iter().flatten();
        let refusal =
            conditions.find(|it| it.status == "True" && it.reason.as_deref() == Some("FailedCreate"))?;
        let message = format!("ReplicaSet {name} cannot make a pod: {}", refusal.message.as_ref()?);
        Some(Self::Faulty(Finding::verbatim("PodRefused", message)))
    }

    pub fn fault(&self) -> Option<&Finding> {
        if let Self::Faulty(finding) = self { Some(finding) } else { None }
    }
}

fn ready_since(status: &PodStatus) -> Option<Timestamp> {
    let ready = status.conditions.iter().flatten().find(|it| it.type_ == "Ready" && it.status == "True")?;
    Some(ready.last_transition_time.as_ref()?.0)
}

fn failing_probe(pod: &str, status: &PodStatus) -> Option<String> {
    let is_running = |it: &&ContainerStatus| it.state.as_ref().is_some_and(|state| state.running.is_some());
    let container = status.container_statuses.iter().flatten().filter(is_running).find(|it| !it.ready)?;
    Some(format!(
        "Container {} of pod {pod} ran but did not pass its readiness probe. Check the probe and the logs.",
        container.name
    ))
}

/// Returns a reason and a fix.
fn unschedulable(status: &PodStatus) -> Option<(&'static str, String)> {
    let mut conditions = status.conditions.iter().flatten();
    let refusal =
        conditions.find(|it| it.type_ == "PodScheduled" && it.reason.as_deref() == Some("Unschedulable"))?;
    let cause = refusal.message.as_deref().unwrap_or_default();
    let fix = format!("No node takes it; lower its requests, loosen its placement or add nodes. {cause}");
    Some(("Unschedulable", fix))
}

/// Returns a reason and a fix.
fn container_fault(container: &ContainerStatus) -> Option<(&'static str, String)> {
    let name = &container.name;
    let state = container.state.as_ref().filter(|_| !container.ready)?;
    let waiting = state.waiting.clone().unwrap_or_default();
    Some(match waiting.reason.as_deref() {
        Some("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull") => (
            "ImagePullFailed",
            format!("Image {} cannot be pulled. Check its name and the pull secrets.", container.image),
        ),
        Some("CreateContainerConfigError") => (
            "ContainerConfigError",
            format!("Correct container {name}: {}", waiting.message.unwrap_or_default()),
        ),
        reason if reason == Some("CrashLoopBackOff") || container.restart_count >= CRASH_LOOP_RESTARTS => {
            let last = state.terminated.as_ref().or(container.last_state.as_ref()?.terminated.as_ref())?;
            let how = match last.reason.as_deref() {
                Some("OOMKilled") => "for lack of memory. Raise its limit".to_owned(),
                _ => format!("with exit code {}. See its logs", last.exit_code),
            };
            ("CrashLoop", format!("Container {name} keeps ending {how}."))
        }
        _ => return None,
    })
}

/// How the pods behind one Service have been starting. The pods themselves are often gone by the time that
/// anyone asks why a wake failed.
#[derive(Default)]
pub struct StartHistory {
    pub(super) last_obstacle: Option<Obstacle>,
    pub(super) last_ready: Option<Timestamp>,
}

/// Why a pod was not ready, and when that was last seen.
pub(super) struct Obstacle {
    pub(super) message: String,
    pub(super) seen: Timestamp,
    /// The pod was `Faulty`, which says more than `Unready` does.
    pub(super) is_fault: bool,
}

impl StartHistory {
    /// Records the health of one pod. Returns whether the pod has newly turned ready.
    pub fn record(&mut self, health: &Health, now: Timestamp) -> bool {
        let (message, is_fault) = match health {
            Health::Ready(since) if self.last_ready >= Some(*since) => return false,
            Health::Ready(since) => {
                // A fault is kept, since a crashing container with no readiness probe is ready at each start.
                self.last_obstacle.take_if(|obstacle| !obstacle.is_fault);
                self.last_ready = Some(*since);
                return true;
            }
            Health::Unready(message) => (message.clone(), false),
            Health::Faulty(finding) => (finding.to_string(), true),
        };
        let is_recent_fault =
            |last: &Obstacle| last.is_fault && now.duration_since(last.seen) < BETWEEN_RESTARTS;
        if is_fault || !self.last_obstacle.as_ref().is_some_and(is_recent_fault) {
            self.last_obstacle = Some(Obstacle { message, seen: now, is_fault });
        }
        false
    }
}
