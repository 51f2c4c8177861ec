//! The node agent: a scheduler and a kubelet for one node.
//!
//! A pod is its first container, run as a process with its own network namespace, environment,
//! mounts and probes. The program is the container's `command` or else the last part of its image's
//! name, looked up among the workspace's binaries and on the PATH. The image `rouse` is run as a
//! container runtime would: with nothing but its own files, read-only, and not as root.

mod environment;
mod forward;
mod pod;
mod probe;
mod sandbox;
mod volumes;

use std::{collections::HashMap, path::Path, pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
pub use sandbox::enter_pod;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Cluster, NODE_IP};

const NODE: &str = "node";
/// This folder of the cluster's state has a directory of files for each image that has been built.
pub(super) const IMAGES: &str = "images";

/// Returns the id of a pod's process.
pub(super) fn process_of(pod: &Value) -> Result<&str> {
    let container = pod["status"]["containerStatuses"][0]["containerID"].as_str();
    container.and_then(|id| id.strip_prefix("process://")).context("the pod is not running")
}

pub(super) async fn run(cluster: &Cluster, state: &Path, logs: &Path) -> Result<()> {
    let node =
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})).await?;
    let status = json!({"addresses": [{"type": "InternalIP", "address": NODE_IP}], "daemonEndpoints": {"kubeletEndpoint": {"Port": forward::PORT}}});
    cluster.patch_status(&node, status).await?;
    let mut forwards = pin!(forward::serve(cluster.clone()));
    let events = watcher(Api::<Pod>::all(cluster.client.clone()), watcher::Config::default());
    let mut events = pin!(events.default_backoff());
    // Each pod's task is sent its grace period once the pod is being deleted.
    let mut deletions = HashMap::<String, watch::Sender<Option<Duration>>>::new();
    let mut running = FuturesUnordered::new();
    loop {
        let (pod, gone) = tokio::select! {
            Some(()) = running.next() => continue,
            ended = &mut forwards => return ended,
            Some(event) = events.next() => match event {
                Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => (pod, false),
                Ok(watcher::Event::Delete(pod)) => (pod, true),
                _ => continue,
            },
        };
        let uid = pod.uid().unwrap_or_default();
        if gone {
            if let Some(deletion) = deletions.remove(&uid) {
                deletion.send_replace(Some(Duration::ZERO));
            }
            continue;
        }
        let grace = pod
            .metadata
            .deletion_grace_period_seconds
            .map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
        let deletion = deletions.entry(uid).or_insert_with(|| {
            let (sender, deletion) = watch::channel(None);
            running.push(pod::run(cluster, pod, deletion, state, logs));
            sender
        });
        deletion.send_replace(grace);
    }
}
