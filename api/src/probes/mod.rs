//! Finds the probes that a starting pod has yet to pass, so that an interceptor can run them sooner than the kubelet.
//! A pod whose readiness depends on anything else is left to the kubelet.

use std::{net::IpAddr, time::Duration};

use k8s_openapi::{
    api::core::v1::{self as core, ContainerPort, ContainerStatus, PodStatus},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};

/// With the value `false`, this annotation has a route's requests wait for the kubelet.
pub const EARLY_RELEASE: &str = "http.keda.sh/early-release";

/// A pod with more containers that have probes is left to the kubelet, which bounds what one pod can cost.
const MAX_PROBED_CONTAINERS: usize = 8;
/// The kubelet's verdict takes at most this long to reach an EndpointSlice.
const PUBLISHING_TIME: Duration = Duration::from_secs(5);

/// Decodes no more of a pod than readiness depends on, so that its variables and arguments are never kept.
#[derive(Deserialize)]
pub struct Pod {
    metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
    readiness_gates: Vec<IgnoredAny>,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: String,
    ports: Vec<ContainerPort>,
    startup_probe: Option<core::Probe>,
    readiness_probe: Option<core::Probe>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// A container has yet to run.
    Wait,
    Probe(Probes),
    /// Only the kubelet can say whether the pod is ready, or it has said so already.
    LeaveToKubelet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probes {
    pub uid: String,
    pub addresses: Vec<IpAddr>,
    /// This rises whenever a container starts again, which voids what its probes have shown.
    pub restarts: i64,
    pub containers: Vec<ContainerProbes>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerProbes {
    /// This is `None` too once the kubelet has seen it pass.
    pub startup: Option<Probe>,
    pub readiness: Option<Probe>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub port: u16,
    pub action: Action,
    pub initial_delay: Duration,
    pub timeout: Duration,
    pub success_threshold: u32,
    period: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Tcp,
    Http { tls: bool, path: String, headers: Vec<(String, String)> },
    Grpc { service: String },
}

impl Pod {
    pub fn verdict(self) -> Verdict {
        let Self { metadata, spec, status } = &self;
        // A port on the node's address need not be the pod's.
        if metadata.deletion_timestamp.is_some() || spec.host_network || !spec.readiness_gates.is_empty() {
            return Verdict::LeaveToKubelet;
        }
        let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
        let mut containers = Vec::new();
        let mut running = Vec::new();
        for container in sidecars.chain(&spec.containers) {
            let mut statuses =
                status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
            let status = statuses
                .find(|it| it.name == container.name && it.state.iter().any(|it| it.running.is_some()));
            let Some(probes) = container.probes(status) else { return Verdict::LeaveToKubelet };
            containers.extend(Some(probes).filter(|it| it.startup.is_some() || it.readiness.is_some()));
            running.push(status);
        }
        let Some(running) = running.into_iter().collect::<Option<Vec<_>>>() else { return Verdict::Wait };
        if containers.len() > MAX_PROBED_CONTAINERS || is_unready_for_another_reason(status, &running) {
            return Verdict::LeaveToKubelet;
        }
        Verdict::Probe(Probes {
            uid: metadata.uid.clone().unwrap_or_default(),
            addresses: status
                .pod_ips
                .iter()
                .flatten()
                .filter_map(|address| address.ip.parse().ok())
                .collect(),
            restarts: running.iter().map(|status| i64::from(status.restart_count)).sum(),
            containers,
        })
    }
}

/// Returns whether the pod is unready for another reason than that it is starting. Either it was ready and has stopped
/// being so, or its containers are all ready and something else holds it back.
fn is_unready_for_another_reason(status: &PodStatus, containers: &[&ContainerStatus]) -> bool {
    let Some(ready) = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready") else {
        return false;
    };
    let starts = containers.iter().filter_map(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    let became_unready_after_start =
        starts.max().zip(ready.last_transition_time.as_ref()).is_some_and(|(start, change)| change > start);
    ready.status != "True"
        && (became_unready_after_start || containers.iter().all(|container| container.ready))
}

impl Container {
    /// Returns `None` if one of its probes is of a kind that only the kubelet can run.
    fn probes(&self, status: Option<&ContainerStatus>) -> Option<ContainerProbes> {
        let read =
            |probe: &Option<core::Probe>| probe.as_ref().map_or(Some(None), |it| self.probe(it).map(Some));
        let has_started = status.is_some_and(|status| status.started == Some(true));
        let startup = read(&self.startup_probe)?.filter(|_| !has_started);
        Some(ContainerProbes { startup, readiness: read(&self.readiness_probe)? })
    }

    fn probe(&self, probe: &core::Probe) -> Option<Probe> {
        let is_own = |host: &Option<String>| host.as_deref().unwrap_or_default().is_empty();
        let (port, action) = match probe {
            core::Probe { http_get: Some(get), .. } if is_own(&get.host) => {
                let headers = get.http_headers.iter().flatten().map(|it| (it.name.clone(), it.value.clone()));
                let tls = get.scheme.as_deref() == Some("HTTPS");
                let path = format!(
                    "/{}",
                    get.path.as_deref().map_or("", |path| path.strip_prefix('/').unwrap_or(path))
                );
                (self.port(&get.port)?, Action::Http { tls, path, headers: headers.collect() })
            }
            core::Probe { tcp_socket: Some(tcp), .. } if is_own(&tcp.host) => {
                (self.port(&tcp.port)?, Action::Tcp)
            }
            core::Probe { grpc: Some(call), .. } => {
                (call.port, Action::Grpc { service: call.service.clone().unwrap_or_default() })
            }
            _ => return None,
        };
        let at_least =
            |given: Option<i32>, default: i32| given.filter(|it| *it > 0).unwrap_or(default).unsigned_abs();
        let seconds = |given, default| Duration::from_secs(at_least(given, default).into());
        Some(Probe {
            port: port.try_into().ok()?,
            action,
            initial_delay: seconds(probe.initial_delay_seconds, 0),
            timeout: seconds(probe.timeout_seconds, 1),
            success_threshold: at_least(probe.success_threshold, 1),
            period: seconds(probe.period_seconds, 10),
        })
    }

    fn port(&self, port: &IntOrString) -> Option<i32> {
        match port {
            IntOrString::Int(number) => Some(*number),
            IntOrString::String(name) => self
                .ports
                .iter()
                .find(|port| port.name.as_ref() == Some(name))
                .map(|port| port.container_port),
        }
    }
}

impl Probes {
    /// Returns how long the kubelet may need to agree, from the moment that all the probes would pass.
    pub fn kubelets_time(&self) -> Duration {
        let time_for = |probe: &Probe| (probe.period + probe.timeout).saturating_mul(probe.success_threshold);
        let times = self.containers.iter().map(|container| {
            container
                .startup
                .iter()
                .chain(&container.readiness)
                .map(time_for)
                .fold(PUBLISHING_TIME, Duration::saturating_add)
        });
        times.max().unwrap_or(PUBLISHING_TIME)
    }
}

#[cfg(test)]
mod tests;
