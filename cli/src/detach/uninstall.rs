//! What has to happen before Rouse is uninstalled, so that no Service leads nowhere and no workload stays at zero.
//!
//! Labels and users' routes stay, so a later install takes everything up again.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v1::Scale,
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
use rouse_platform::{
    cluster::status::{Status, Verdict},
    describe,
};
use serde_json::json;

use super::{AT_ONCE, attached, give_back, service, unless_gone, until};
use crate::{
    cluster::{Cluster, with_timeout},
    output::{print, printable},
};

const STOP_PATIENCE: Duration = Duration::from_secs(60);

/// `None` among the `namespaces` stands for all of them. Returns whether everything was given back. If not, the
/// operator is started again, because the Services that are still attached depend on it.
pub(crate) async fn run(
    cluster: &Cluster,
    operator: &str,
    namespaces: &[Option<&str>],
    attaches: bool,
) -> Result<bool> {
    let stopped = scale(cluster, operator, 0).await?.and_then(|scale| scale.status);
    let selector = stopped.as_ref().and_then(|status| status.selector.as_deref());
    let result = release_all(cluster, selector, namespaces, attaches).await;
    if let Some(stopped) = stopped.filter(|_| !matches!(result, Ok(true))) {
        scale(cluster, operator, stopped.replicas.max(1)).await?;
        print("The operator is running again. Mend what failed, and then uninstall again.\n")?;
    }
    result
}

async fn release_all(
    cluster: &Cluster,
    operator_pods: Option<&str>,
    namespaces: &[Option<&str>],
    attaches: bool,
) -> Result<bool> {
    if let Some(selector) = operator_pods {
        until_stopped(cluster, selector).await?;
    }
    let mut is_done = true;
    for &namespace in namespaces {
        if attaches {
            let services = cluster.list_typed::<Service>(namespace, ListParams::default()).await?;
            is_done &= give_back(cluster, attached(cluster, namespace, &services).await?).await?;
        }
        is_done &= restore_workloads(cluster, namespace).await?;
    }
    if !is_done {
        return Ok(false);
    }
    for &namespace in namespaces {
        for kind in RouteKind::ALL {
            let routes = cluster.list(&kind.resource(), namespace, ListParams::default()).await?;
            // A status only informs, so a namespace that refuses one cannot hold up the uninstall.
            let report = async |route: DynamicObject| drop(mark_as_unserved(cluster, kind, &route).await);
            stream::iter(routes).for_each_concurrent(AT_ONCE, report).await;
        }
    }
    if attaches {
        free_ports(cluster).await?;
    }
    Ok(true)
}

fn admin_namespace(cluster: &Cluster) -> &str {
    cluster.rouse_namespace.as_deref().unwrap_or(cluster.client.default_namespace())
}

/// An interceptor that still had attached ports would put off its drain until the API server said that no Service lists
/// it, and its right to ask goes with the release.
async fn free_ports(cluster: &Cluster) -> Result<()> {
    let namespace = Some(admin_namespace(cluster));
    let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), admin_namespace(cluster));
    for map in cluster.list_typed::<ConfigMap>(namespace, ListParams::default().labels(RECORD_LABEL)).await? {
        let name = map.name_any();
        let record = map.labels().get(RECORD_LABEL).and_then(|install| Record::read(install, &name, None));
        if matches!(record, Some(Record::Attachments { .. })) {
            unless_gone(api.delete(&name, &DeleteParams::default())).await?;
        }
    }
    Ok(())
}

async fn scale(cluster: &Cluster, operator: &str, replicas: i32) -> Result<Option<Scale>> {
    let deployments = Api::<Deployment>::namespaced(cluster.client.clone(), admin_namespace(cluster));
    let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
    unless_gone(deployments.patch_scale(operator, &PatchParams::default(), &patch)).await
}

/// A running operator would undo each of the other steps.
async fn until_stopped(cluster: &Cluster, selector: &str) -> Result<()> {
    let namespace = Some(admin_namespace(cluster));
    let pods = async || cluster.list_typed::<Pod>(namespace, ListParams::default().labels(selector)).await;
    // A pod on a node that is lost stays for ever, and no longer holds the Lease either.
    until(STOP_PATIENCE, async || Ok(pods().await?.is_empty())).await?;
    ensure!(
        pods().await?.iter().all(|pod| pod.metadata.deletion_timestamp.is_some()),
        "the operator has not stopped"
    );
    Ok(())
}

/// One workload's failure does not keep the others from being restored. Returns whether there was none.
async fn restore_workloads(cluster: &Cluster, namespace: Option<&str>) -> Result<bool> {
    let objects = cluster.list(&scaled_object::resource(), namespace, ListParams::default()).await?;
    let restore = async |object: &DynamicObject| {
        let key = ObjectKey::of(&object.metadata);
        let deleted = service::delete_scaled_object(cluster, object).await;
        let line = match &deleted {
            Ok(true) => format!("KEDA has restored the workload of ScaledObject {key}"),
            Ok(false) => format!("KEDA has yet to restore the workload of ScaledObject {key}"),
            Err(error) => format!("ScaledObject {key} could not be deleted: {}", describe(&**error)),
        };
        print(&format!("{}\n", printable(&line))).map(|_| deleted.is_ok())
    };
    let generated = stream::iter(objects.iter().filter(|it| service::is_generated(it)));
    let results: Vec<bool> = generated.map(restore).buffer_unordered(AT_ONCE).try_collect().await?;
    Ok(!results.contains(&false))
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
