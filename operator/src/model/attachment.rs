//! What the operator has found out about attaching one Service, and about the interceptors that would serve it.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use k8s_openapi::api::discovery::v1::Endpoint;
use rouse_api::attach::AttachedPort;
use rouse_platform::cluster::status::Verdict;
use tokio::time::Instant;

/// A NetworkPolicy in the admin namespace names the namespace of its attached Service in this annotation.
pub(crate) const ATTACHED_NAMESPACE: &str = "http.keda.sh/attached-namespace";

/// This is the result of a Service's last reconciliation. Other reconcilers act on it, and a new leader works it out
/// again from the objects alone.
#[derive(Clone, PartialEq)]
pub(crate) struct Progress {
    pub(crate) route: Arc<str>,
    /// This is what the route's `Attached` condition should say.
    pub(crate) verdict: Verdict,
    /// The interceptors should listen for these ports of the Service. Their `listener` is not filled in.
    pub(crate) ports: Vec<AttachedPort>,
    /// The workload may sleep, on the demand of these routes together. The first of them writes the ScaledObject.
    pub(crate) sleep_group: Vec<Arc<str>>,
    /// The workload's first sleep waits for another in its namespace, whose pods may be connected to it directly.
    pub(crate) awaits_callers: bool,
    /// The API server has refused an object that the Service's traffic depends on, so it is being given back.
    pub(crate) is_refused: bool,
    pub(crate) stage: Stage,
    /// The Service reached its stage at this time, or this process first saw it there.
    pub(crate) since: Instant,
}

/// A Service that is given back goes through these stages in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The Service is attached, or on its way there.
    Wanted,
    /// The selector still has the key, until the workload has a ready pod.
    Waking,
    /// Our EndpointSlices stay until Kubernetes lists the pods again.
    AwaitingEndpoints,
    Terminating,
    /// No slice leads to the interceptors, but stale rules and open connections still do.
    Resting,
    Released,
}

/// A pod is known by its address and its UID, since an address alone can pass to a new pod.
pub(crate) type PodId = (IpAddr, String);

pub(crate) fn pod_id(endpoint: &Endpoint) -> Option<PodId> {
    let uid = endpoint.target_ref.as_ref().and_then(|pod| pod.uid.clone());
    Some((endpoint.addresses.first()?.parse().ok()?, uid.unwrap_or_default()))
}

pub(crate) fn is_ready(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().is_none_or(|conditions| conditions.ready != Some(false))
}

/// What an interceptor said when it was asked for its listeners.
#[derive(Clone, PartialEq)]
pub(crate) enum Listeners {
    /// These are [`listener_id`](rouse_api::attach::listener_id)s.
    Open(HashSet<u64>),
    /// The connection was neither accepted nor refused. A NetworkPolicy may keep the operator from the pod.
    Unreachable,
}

impl Listeners {
    pub(crate) fn has(&self, id: u64) -> bool {
        matches!(self, Self::Open(ids) if ids.contains(&id))
    }
}
