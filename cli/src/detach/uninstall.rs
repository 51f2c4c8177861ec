//! What has to happen before Rouse is uninstalled, so that no Service leads nowhere and no workload stays at zero.
//!
//! Labels and users' routes stay, so a later install takes everything up again.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Service},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use rouse_api::{
    ObjectKey,
    records::{RECORD_LABEL, Record},
    route::RouteKind,
    scaled_object,
};
use rouse_platform::cluster::status::{Status, Verdict};
use serde_json::json;

use super::{AT_ONCE, attached, give_back, service, unless_gone, until};
use crate::{
    cluster::{Cluster, with_timeout},
    output::print,
};

const STOP_PATIENCE: Duration = Duration::from_secs(60);

/// `None` among the `namespaces` stands for all of them. Returns whether every Service was given back.
pub(crate) async fn run(
    cluster: &Cluster,
    operator: &str,
    namespaces: &[Option<&str>],
    attaches: bool,
) -> Result<bool> {
    stop(cluster, operator).await?;
    let mut is_done = true;
    for &namespace in namespaces {
        if attaches {
            let services = cluster.list_typed::<Service>(namespace, ListParams::default()).await?;
            is_done &= give_back(cluster, attached(cluster, namespace, &services).await?).await?;
        }
        restore_workloads(cluster, namespace).await?;
        for kind in RouteKind::ALL {
            let routes = cluster.list(&kind.resource(), namespace, ListParams::default()).await?;
            let report = async |route: DynamicObject| mark_as_unserved(cluster, kind, &route).await;
            stream::iter(routes).map(report).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        }
    }
    if attaches && is_done {
        free_ports(cluster).await?;
    }
    Ok(is_done)
}

/// An interceptor that still had attached ports would put off its drain until the API server said that no Service lists
/// it, and its right to ask goes with the release.
async fn free_ports(cluster: &Cluster) -> Result<()> {
    let namespace = Some(cluster.client.default_namespace());
    let api = Api::<ConfigMap>::default_namespaced(cluster.client.clone());
    for map in cluster.list_typed::<ConfigMap>(namespace, ListParams::default().labels(RECORD_LABEL)).await? {
        let name = map.name_any();
        let record = map.labels().get(RECORD_LABEL).and_then(|install| Record::read(install, &name, None));
        if matches!(record, Some(Record::Attachments { .. })) {
            unless_gone(api.delete(&name, &DeleteParams::default())).await?;
        }
    }
    Ok(())
}

/// A running operator would undo each of the other steps.
async fn stop(cluster: &Cluster, operator: &str) -> Result<()> {
    let deployments = Api::<Deployment>::default_namespaced(cluster.client.clone());
    let patch = Patch::Merge(json!({"spec": {"replicas": 0}}));
    let scale = unless_gone(deployments.patch_scale(operator, &PatchParams::default(), &patch)).await?;
    let Some(selector) = scale.and_then(|scale| scale.status?.selector) else { return Ok(()) };
    let pods = async || {
        cluster
            .list_typed::<Pod>(
                Some(cluster.client.default_namespace()),
                ListParams::default().labels(&selector),
            )
            .await
    };
    // A pod on a node that is lost stays for ever, and no longer holds the Lease either.
    until(STOP_PATIENCE, async || Ok(pods().await?.is_empty())).await?;
    ensure!(
        pods().await?.iter().all(|pod| pod.metadata.deletion_timestamp.is_some()),
        "the operator has not stopped"
    );
    Ok(())
}

async fn restore_workloads(cluster: &Cluster, namespace: Option<&str>) -> Result<()> {
    let objects = cluster.list(&scaled_object::resource(), namespace, ListParams::default()).await?;
    let restore = async |object: &DynamicObject| {
        let key = ObjectKey::of(&object.metadata);
        let outcome = if service::delete_scaled_object(cluster, object).await? {
            "has restored"
        } else {
            "has yet to restore"
        };
        print(&format!("KEDA {outcome} the workload of ScaledObject {key}\n")).map(drop)
    };
    stream::iter(objects.iter().filter(|it| service::is_generated(it)))
        .map(restore)
        .buffer_unordered(AT_ONCE)
        .try_collect()
        .await
}

async fn mark_as_unserved(cluster: &Cluster, kind: RouteKind, route: &DynamicObject) -> Result<()> {
    let ready = Verdict::no(
        "Uninstalled",
        "Rouse has been uninstalled. Send traffic to the Service itself, or install it again.",
    );
    let verdicts = vec![("Ready", Some(ready)), ("Attached", None), ("Scalable", None), ("Wired", None)];
    let status = Status { manager: "rouse", fields: json!({}), verdicts };
    with_timeout(status.write(&cluster.client, &kind.resource(), route)).await.map(drop)
}
