//! Why a pod cannot start.
//!
//! A kubelet goes back and forth between trying and backing off. The messages here hold still through
//! that, so that a status is written once.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::ReplicaSetStatus,
        core::v1::{ContainerStatus, PodStatus},
    },
    jiff::Timestamp,
};
use kube::api::ObjectMeta;
use serde::Deserialize;

use rouse_platform::cluster::status::Verdict;

/// A container that is not ready after this many restarts is in a loop, even while it runs.
const RESTARTS_OF_A_LOOP: i32 = 3;

/// Without the spec, which is most of a pod.
#[derive(Deserialize)]
pub(crate) struct Pod {
    metadata: ObjectMeta,
    status: Option<PodStatus>,
}

/// Of the template, only the labels are read.
#[derive(Deserialize)]
pub(crate) struct ReplicaSet {
    metadata: ObjectMeta,
    spec: ReplicaSetSpec,
    status: Option<ReplicaSetStatus>,
}

#[derive(Deserialize)]
struct ReplicaSetSpec {
    template: Pod,
}

/// All that is read of a pod.
#[derive(PartialEq)]
pub(crate) struct Sighting {
    labels: BTreeMap<String, String>,
    pub(crate) health: Health,
}

#[derive(PartialEq)]
pub(crate) enum Health {
    /// Since this time.
    Ready(Timestamp),
    /// It may only be starting. The message says why, should a wake fail on it.
    Unready(String),
    Faulty(Verdict),
}

impl Sighting {
    /// Returns `None` for a pod that is going, or has yet to run.
    pub(crate) fn of(Pod { metadata, status }: Pod) -> Option<Self> {
        let status = status.filter(|_| metadata.deletion_timestamp.is_none())?;
        let name = metadata.name?;
        let mut containers =
            status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let health = match unschedulable(&status).or_else(|| containers.find_map(failing)) {
            Some((reason, cause)) => {
                Health::Faulty(Verdict::no(reason, format!("Pod {name} cannot start. {cause}")))
            }
            None => ready_since(&status).map(Health::Ready).or_else(|| unready(&name, &status))?,
        };
        Some(Self { labels: metadata.labels.unwrap_or_default(), health })
    }

    /// Returns the pod that the API server would not let a ReplicaSet make, as when a quota is full.
    pub(crate) fn of_refused(ReplicaSet { metadata, spec, status }: ReplicaSet) -> Option<Self> {
        let mut conditions = status?.conditions?.into_iter();
        let refusal =
            conditions.find(|it| it.status == "True" && it.reason.as_deref() == Some("FailedCreate"))?;
        let message = format!("ReplicaSet {} cannot make a pod: {}", metadata.name?, refusal.message?);
        let labels = spec.template.metadata.labels?;
        Some(Self { labels, health: Health::Faulty(Verdict::no("PodRefused", message)) })
    }

    pub(crate) fn fault(&self) -> Option<&Verdict> {
        if let Health::Faulty(verdict) = &self.health { Some(verdict) } else { None }
    }

    /// As for a Service, an empty selector selects nothing.
    pub(crate) fn is_selected_by(&self, selector: &BTreeMap<String, String>) -> bool {
        !selector.is_empty() && selector.iter().all(|(name, value)| self.labels.get(name) == Some(value))
    }
}

fn ready_since(status: &PodStatus) -> Option<Timestamp> {
    let ready = status.conditions.iter().flatten().find(|it| it.type_ == "Ready" && it.status == "True")?;
    Some(ready.last_transition_time.as_ref()?.0)
}

fn unready(pod: &str, status: &PodStatus) -> Option<Health> {
    let is_running = |it: &&ContainerStatus| it.state.as_ref().is_some_and(|state| state.running.is_some());
    let container = status.container_statuses.iter().flatten().filter(is_running).find(|it| !it.ready)?;
    Some(Health::Unready(format!(
        "Container {} of pod {pod} ran but did not pass its readiness probe. Check the probe and the logs.",
        container.name
    )))
}

fn unschedulable(status: &PodStatus) -> Option<(&'static str, String)> {
    let mut conditions = status.conditions.iter().flatten();
    let refused =
        conditions.find(|it| it.type_ == "PodScheduled" && it.reason.as_deref() == Some("Unschedulable"))?;
    let why = refused.message.as_deref().unwrap_or_default();
    Some((
        "Unschedulable",
        format!("No node takes it; lower its requests, loosen its placement or add nodes. {why}"),
    ))
}

fn failing(container: &ContainerStatus) -> Option<(&'static str, String)> {
    let (name, state) = (&container.name, container.state.as_ref().filter(|_| !container.ready)?);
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
        reason if reason == Some("CrashLoopBackOff") || container.restart_count >= RESTARTS_OF_A_LOOP => {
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn message(ready: bool, restarts: i32, state: Value) -> Option<String> {
        let container = json!({
            "name": "app", "image": "shop:7", "imageID": "", "ready": ready, "restartCount": restarts,
            "state": state, "lastState": {"terminated": {"exitCode": 2}},
        });
        let pod = json!({"metadata": {"name": "web-1"}, "status": {"containerStatuses": [container]}});
        Some(Sighting::of(serde_json::from_value(pod).unwrap())?.fault()?.message.clone())
    }

    #[test]
    fn the_message_holds_still_while_a_kubelet_tries_again() {
        let waiting = |reason| json!({"waiting": {"reason": reason, "message": reason}});
        let looping = message(false, 1, waiting("CrashLoopBackOff"));
        assert!(looping.as_ref().unwrap().contains("exit code 2"));
        assert_eq!(message(false, 4, json!({"running": {}})), looping);
        assert_eq!(message(false, 4, json!({"terminated": {"exitCode": 2}})), looping);
        let pulling = message(false, 0, waiting("ErrImagePull"));
        assert!(pulling.as_ref().unwrap().contains("shop:7"));
        assert_eq!(message(false, 0, waiting("ImagePullBackOff")), pulling);
    }

    #[test]
    fn a_pod_that_is_starting_or_has_recovered_is_no_trouble() {
        assert_eq!(message(false, 0, json!({"waiting": {"reason": "ContainerCreating"}})), None);
        assert_eq!(message(true, 9, json!({"running": {}})), None);
    }
}
