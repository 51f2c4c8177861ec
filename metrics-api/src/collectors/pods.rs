//! Finds the pods that a Pods metric is read from.

use std::{net::IpAddr, time::Duration};

use k8s_openapi::{
    api::{autoscaling::v1::ScaleStatus, core::v1::Pod},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams},
    core::GroupVersion,
    discovery::pinned_kind,
};
use rouse_api::{is_dns_name, scaled_object::WorkloadRef};
use rouse_platform::{
    cluster::{Pages, own_pods},
    describe,
};

use crate::hpa::{Labels, Pods};

const PAGE_SIZE: u32 = 100;
const MAX_PODS: usize = 5_000;

pub(crate) struct ReadyPod {
    pub(crate) name: String,
    pub(crate) labels: Labels,
    pub(super) ip: IpAddr,
}

/// Returns the label selector, and the pods that it selects which have been ready for `min_age`.
pub(super) async fn ready(
    client: &Client,
    namespace: &str,
    pods: &Pods,
    min_age: Duration,
) -> Result<(String, Vec<ReadyPod>), String> {
    let selector = match pods {
        Pods::Selected(selector) => selector.clone(),
        Pods::Of(workload) => selector_of(client, namespace, workload)
            .await
            .map_err(|cause| format!("cannot find the pods of {}: {cause}", workload.name))?,
    };
    // This leaves out pods on the host's network, whose address is also that of whatever else listens on their node.
    let params = ListParams::default().fields(own_pods::RUNNING).labels(&selector).limit(PAGE_SIZE);
    let mut pages = Pages::new(Api::<Pod>::namespaced(client.clone(), namespace), params);
    let mut ready = Vec::new();
    let failed = |error| format!("cannot list pods: {}", describe(&error));
    while let Some(page) = pages.next().await.map_err(failed)? {
        ready.extend(page.into_iter().filter_map(|pod| ReadyPod::of(pod, min_age)));
        if ready.len() > MAX_PODS {
            return Err(format!("{selector} selects more than {MAX_PODS} pods"));
        }
    }
    Ok((selector, ready))
}

async fn selector_of(client: &Client, namespace: &str, workload: &WorkloadRef) -> Result<String, String> {
    let selector = scale_of(client, namespace, workload).await?.selector;
    selector.filter(|selector| !selector.is_empty()).ok_or("its /scale has no selector".into())
}

/// Reads the workload's `/scale`, as the HPA does, so that a workload of any kind works.
pub(super) async fn scale_of(
    client: &Client,
    namespace: &str,
    workload: &WorkloadRef,
) -> Result<ScaleStatus, String> {
    let (api_version, kind) = workload.version_and_kind();
    // The version and the name become part of a URL's path, so they are checked first.
    let is_valid = api_version.splitn(2, '/').all(is_dns_name) && is_dns_name(&workload.name);
    let version =
        api_version.parse::<GroupVersion>().ok().filter(|_| is_valid).ok_or("scaleTargetRef is not valid")?;
    let scale = async {
        let (resource, _) = pinned_kind(client, &version.with_kind(kind)).await?;
        let workloads = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        workloads.get_scale(&workload.name).await
    };
    Ok(scale.await.map_err(|error| describe(&error))?.status.unwrap_or_default())
}

impl ReadyPod {
    fn of(pod: Pod, min_age: Duration) -> Option<Self> {
        let status = pod.status.filter(|_| pod.metadata.deletion_timestamp.is_none())?;
        let ready = status.conditions?.into_iter().find(|it| it.type_ == "Ready" && it.status == "True")?;
        let age = ready
            .last_transition_time
            .and_then(|since| Timestamp::now().duration_since(since.0).try_into().ok());
        (age.unwrap_or(Duration::ZERO) >= min_age).then_some(Self {
            name: pod.metadata.name?,
            labels: pod.metadata.labels.unwrap_or_default(),
            ip: status.pod_ip?.parse().ok()?,
        })
    }
}
