//! Schedules, runs, restarts and stops one pod, and reports its status.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::{Container, Pod},
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{IMAGES, NODE, environment, probe, volumes};
use crate::{
    cluster::{Cluster, STATE, network::PodNetwork},
    process::{Command, Process, Signal, built},
};

const RESTART_PAUSE: Duration = Duration::from_secs(1);
const KILLED: i32 = 137;

type Deletion = watch::Receiver<Option<Duration>>;

pub(super) async fn run(cluster: &Cluster, pod: Pod, mut deletion: Deletion, state: &Path, logs: &Path) {
    let name = pod.name_any();
    let namespace = pod.namespace().unwrap_or_default();
    let agent = Agent { pods: Api::namespaced(cluster.client.clone(), &namespace), pod, cluster };
    let log = logs.join(format!("pod.{namespace}.{name}.log"));
    let directory = state.join(agent.pod.uid().unwrap_or_default());
    while let Err(error) = agent.run(&mut deletion, &directory, &log).await
        && deletion.borrow().is_none()
    {
        eprintln!("test cluster: cannot run pod {namespace}/{name}: {error:#}");
        // The API server may close an idle connection just as it is used, and a kubelet would then try again.
        if !matches!(error.downcast_ref(), Some(kube::Error::Service(_))) {
            break;
        }
        sleep(RESTART_PAUSE).await;
    }
    let _ = deletion.wait_for(Option::is_some).await;
    let params = DeleteParams::default()
        .grace_period(0)
        .preconditions(Preconditions { uid: agent.pod.uid(), resource_version: None });
    // The pod may be gone already.
    let _ = agent.pods.delete(&name, &params).await;
}

struct Agent<'a> {
    cluster: &'a Cluster,
    pods: Api<Pod>,
    pod: Pod,
}

impl Agent<'_> {
    async fn run(&self, deletion: &mut Deletion, directory: &Path, log: &Path) -> Result<()> {
        let name = self.pod.name_any();
        let spec = self.pod.spec.as_ref().context("no spec")?;
        if spec.node_selector.iter().flatten().any(|(label, _)| label != "kubernetes.io/os") {
            let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "The node lacks a label."});
            return self.write_status(json!({"conditions": [refusal]})).await;
        }
        if self.pods.get(&name).await?.spec.is_some_and(|now| now.node_name.is_none()) {
            let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": NODE}});
            self.pods
                .create_subresource::<_, serde_json::Value>(
                    "binding",
                    &name,
                    &PostParams::default(),
                    &binding,
                )
                .await?;
        }
        let container = spec.containers.first().context("no container")?;
        if !environment::can_pull(container)? {
            let waiting = json!({"state": {"waiting": {"reason": "ImagePullBackOff"}}});
            return self
                .write_status(json!({"containerStatuses": [container_status(container, false, waiting)]}))
                .await;
        }
        let network = PodNetwork::create().await?;
        let mut command = network.command();
        command
            .args(["unshare", "--mount"])
            .arg(built("rouse-testkit")?)
            .arg("enter-pod")
            .arg("--root")
            .arg(directory.join("root"));
        let image = Path::new(STATE).join(IMAGES).join(environment::image_name(container));
        if image.is_dir() {
            command.arg("--image").arg(image);
        }
        for (source, target) in volumes::prepare(self.cluster, &self.pod, container, directory).await? {
            command.arg("--mount").arg(source).arg(target);
        }
        let (words, variables) = environment::build(&self.pod, container, network.ip)?;
        command.arg("--").args(words).env_clear().envs(variables);

        let mut history = json!({"restartCount": 0});
        for restarts in 1.. {
            if deletion.borrow().is_some() {
                break;
            }
            let exit_code =
                self.run_container(&mut command, container, &network, &history, deletion, log).await?;
            if spec.restart_policy.as_deref() == Some("Never") {
                let state = json!({"state": {"terminated": {"exitCode": exit_code}}, "restartCount": 0});
                let phase = if exit_code == 0 { "Succeeded" } else { "Failed" };
                let _ = self.write_status(json!({"phase": phase, "containerStatuses": [container_status(container, false, state)]})).await;
                break;
            }
            history = json!({"restartCount": restarts, "lastState": {"terminated": {"exitCode": exit_code}}});
            let state = if restarts > 1 {
                json!({"waiting": {"reason": "CrashLoopBackOff"}})
            } else {
                history["lastState"].clone()
            };
            // A pod that was deleted by force has no status left to write.
            let _ = self.report(container, &network, false, &history, json!({ "state": state })).await;
            let _ = timeout(RESTART_PAUSE, deletion.wait_for(Option::is_some)).await;
        }
        network.remove().await
    }

    /// Runs the container until it ends, fails its liveness probe or is deleted. Returns the exit code.
    async fn run_container(
        &self,
        command: &mut Command,
        container: &Container,
        network: &PodNetwork,
        history: &Value,
        deletion: &mut Deletion,
        log: &Path,
    ) -> Result<i32> {
        let mut process = Process::spawn(command, log.into())?;
        let running = json!({"containerID": format!("process://{}", process.id()), "state": {"running": {"startedAt": now()}}});
        let mut exit_code = None;
        let report_readiness = async {
            let mut reported = None;
            loop {
                let ready = probe::is_ready(container, network.ip).await;
                if reported != Some(ready)
                    && self.report(container, network, ready, history, running.clone()).await.is_ok()
                {
                    reported = Some(ready);
                }
                sleep(Duration::from_millis(if ready { 500 } else { 50 })).await;
            }
        };
        let grace = tokio::select! {
            status = process.ended() => { exit_code = status?.code(); None }
            () = probe::until_dead(container, network.ip) => None,
            grace = deletion.wait_for(Option::is_some) => *grace?,
            never = report_readiness => never,
        };
        if let Some(grace) = grace.filter(|grace| !grace.is_zero()) {
            process.signal(Signal::TERM)?;
            let _ = timeout(grace, process.ended()).await;
        }
        Ok(exit_code.unwrap_or(KILLED))
    }

    async fn report(
        &self,
        container: &Container,
        network: &PodNetwork,
        ready: bool,
        history: &Value,
        mut state: Value,
    ) -> Result<()> {
        let status = if ready { "True" } else { "False" };
        let conditions = ["ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": status, "lastTransitionTime": now()}));
        for field in ["restartCount", "lastState"] {
            state[field] = history[field].clone();
        }
        self.write_status(json!({
            "phase": "Running", "podIP": network.ip, "podIPs": [{"ip": network.ip}], "startTime": now(),
            "conditions": conditions, "containerStatuses": [container_status(container, ready, state)],
        }))
        .await
    }

    async fn write_status(&self, status: Value) -> Result<()> {
        let patch = Patch::Merge(json!({ "status": status }));
        self.pods.patch_status(&self.pod.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

fn container_status(container: &Container, ready: bool, mut fields: Value) -> Value {
    fields["name"] = json!(container.name);
    fields["image"] = json!(container.image);
    fields["ready"] = ready.into();
    fields
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
