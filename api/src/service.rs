//! Compact records of Services and their endpoints.
//!
//! Lists are boxed slices, because a `Vec` that is collected from the API's far larger items keeps their allocation.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};

use crate::ObjectKey;

/// This label names the Service that an EndpointSlice belongs to.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// This label marks a route's `ingressService` and that Service's EndpointSlices.
pub const INGRESS_SERVICE_LABEL: &str = "http.keda.sh/ingress-service";
/// On a tenant fleet's admin Service, this label names the shared fleet's. The shared scalers then follow both fleets.
pub const PEER_LABEL: &str = "http.keda.sh/peer-of";
/// On a tenant fleet's admin Service, this label names the one namespace that the fleet serves.
pub const SERVES_LABEL: &str = "http.keda.sh/serves";
/// The operator puts this annotation on a Service, and the webhook then adds it as a key to the selector. No pod has
/// such a label, so Kubernetes empties its own EndpointSlices.
pub const ATTACHED: &str = "http.keda.sh/attached";
/// A private Service has this label, and Kubernetes copies it to the EndpointSlices. It names the attached Service.
pub const PODS_OF_LABEL: &str = "http.keda.sh/pods-of";

/// Returns whether the Service has the key of [`ATTACHED`], so that new connections reach its pods only through the
/// interceptors.
pub fn is_diverted(service: &core::Service) -> bool {
    service.spec.as_ref().and_then(|spec| spec.selector.as_ref()).is_some_and(|it| it.contains_key(ATTACHED))
}

/// Returns the Service that a pod in namespace `home` would reach at `host`, if `host` can be a Service's name.
pub fn named_by_host(host: &str, home: &str) -> Option<ObjectKey> {
    match host.split('.').collect::<Vec<_>>()[..] {
        _ if !crate::is_dns_name(host) => None,
        [name] => Some(ObjectKey::new(home, name)),
        [name, namespace] | [name, namespace, "svc", ..] => Some(ObjectKey::new(namespace, name)),
        _ => None,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum PortRef {
    Number(u16),
    #[display("{_0:?}")]
    Name(Arc<str>),
    /// An attached route may name no port. Its rules then lead to the first that the Service lists.
    #[display("(the first)")]
    First,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub kind: ServiceKind,
    pub ports: Box<[ServicePort]>,
    pub cluster_ips: Box<[IpAddr]>,
    /// True if IPv6 is the first of the Service's `ipFamilies`.
    pub prefers_ipv6: bool,
    pub balancing: Balancing,
    /// The Service is attached, and leads to the interceptors alone.
    pub is_diverted: bool,
}

/// How a Service wants its pods to be chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balancing {
    Any,
    /// The Service has `sessionAffinity: ClientIP`. Affinity wins over topology, because sessions break without it.
    ByClient,
    /// The Service keeps traffic in a zone or on a node, which kube-proxy does only for its cluster IP.
    ByTopology,
}

impl Balancing {
    fn of(service: &core::Service) -> Self {
        const HINTS: [&str; 2] =
            ["service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"];
        let Some(spec) = &service.spec else { return Self::Any };
        let hint = HINTS.iter().find_map(|name| service.metadata.annotations.as_ref()?.get(*name));
        let has_topology = hint.is_some_and(|mode| !mode.eq_ignore_ascii_case("disabled"))
            || spec.internal_traffic_policy.as_deref() == Some("Local")
            || spec.traffic_distribution.is_some();
        if spec.session_affinity.as_deref() == Some("ClientIP") {
            Self::ByClient
        } else if has_topology && spec.cluster_ips.iter().flatten().any(|ip| ip != "None") {
            Self::ByTopology
        } else {
            Self::Any
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceKind {
    ClusterIp,
    Headless,
    ExternalName(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    /// The name that EndpointSlices know the port by, which may be empty. `None` for a port that
    /// the Service does not list: its pods are dialled on `number` itself.
    pub name: Option<Box<str>>,
    pub number: u16,
    pub protocol: AppProtocol,
}

/// What a port's `appProtocol` says about how to speak to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AppProtocol {
    #[default]
    Unstated,
    Http,
    H2c,
    /// The port speaks HTTP/2, and does not say whether that is over TLS.
    Http2,
    Https,
}

impl Service {
    pub fn from_object(service: core::Service) -> Self {
        let balancing = Balancing::of(&service);
        let is_diverted = is_diverted(&service);
        let spec = service.spec.unwrap_or_default();
        let kind = match spec.external_name {
            Some(name) if spec.type_.as_deref() == Some("ExternalName") => {
                ServiceKind::ExternalName(name.into())
            }
            _ if spec.cluster_ip.as_deref() == Some("None") => ServiceKind::Headless,
            _ => ServiceKind::ClusterIp,
        };
        let ports = spec.ports.into_iter().flatten().filter(|port| is_tcp(port.protocol.as_deref()));
        let ports = ports.filter_map(|port| {
            let protocol = match port.app_protocol.map(|name| name.to_ascii_lowercase()).as_deref() {
                Some("http" | "kubernetes.io/ws") => AppProtocol::Http,
                Some("h2c" | "kubernetes.io/h2c") => AppProtocol::H2c,
                Some("grpc" | "http2") => AppProtocol::Http2,
                Some("https" | "kubernetes.io/wss") => AppProtocol::Https,
                _ => AppProtocol::Unstated,
            };
            let name = Some(port.name.unwrap_or_default().into());
            Some(ServicePort { name, number: port.port.try_into().ok()?, protocol })
        });
        let cluster_ips = spec.cluster_ips.into_iter().flatten().filter_map(|ip| ip.parse().ok()).collect();
        let prefers_ipv6 =
            spec.ip_families.into_iter().flatten().next().is_some_and(|family| family == "IPv6");
        Self { kind, ports: ports.collect(), cluster_ips, prefers_ipv6, balancing, is_diverted }
    }

    /// Lists the Service's ports for a message to a user.
    pub fn port_list(&self) -> String {
        let ports = self.ports.iter().map(|port| match port.name.as_deref() {
            None | Some("") => port.number.to_string(),
            Some(name) => format!("{} ({name})", port.number),
        });
        ports.collect::<Vec<_>>().join(", ")
    }

    pub fn port(&self, wanted: &PortRef) -> Option<ServicePort> {
        let listed = self.ports.iter().find(|port| match wanted {
            PortRef::Number(number) => port.number == *number,
            PortRef::Name(name) => port.name.as_deref() == Some(name),
            PortRef::First => true,
        });
        listed.cloned().or(match wanted {
            // With no virtual address in between, clients can reach any port.
            &PortRef::Number(number) if self.kind != ServiceKind::ClusterIp => {
                Some(ServicePort { name: None, number, protocol: AppProtocol::Unstated })
            }
            _ => None,
        })
    }
}

/// One EndpointSlice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints {
    /// A private Service's pods count as those of the Service that is attached.
    pub service: ObjectKey,
    /// The slice is a private Service's. While a Service is being attached or detached, its own list the same pods.
    pub is_private: bool,
    pub ports: Box<[(Box<str>, u16)]>,
    pub pods: Box<[Endpoint]>,
    /// The value of [`SERVES_LABEL`].
    pub serves: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub ip: IpAddr,
    pub state: PodState,
    /// The pod's UID. A dual-stack Service lists a pod once for each address family, with the same UID.
    pub uid: Option<Arc<str>>,
    /// The name is kept only of a pod that is starting.
    pub name: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    Starting,
    Ready,
    Terminating,
}

impl Endpoints {
    /// Returns `None` for a slice that belongs to no Service, and for an FQDN slice, whose addresses the API server
    /// does not check.
    pub fn from_object(slice: EndpointSlice) -> Option<Self> {
        if slice.address_type == "FQDN" {
            return None;
        }
        let labels = slice.metadata.labels.as_ref()?;
        let attached = labels.get(PODS_OF_LABEL);
        let service = attached.or(labels.get(SERVICE_NAME_LABEL))?;
        let ports = slice.ports.into_iter().flatten().filter(|port| is_tcp(port.protocol.as_deref()));
        let ports = ports
            .filter_map(|port| Some((port.name.unwrap_or_default().into(), port.port?.try_into().ok()?)));
        let pods = slice.endpoints.into_iter().filter_map(|endpoint| {
            let conditions = endpoint.conditions.unwrap_or_default();
            // With `publishNotReadyAddresses`, `ready` is always true, so the other two conditions are read too.
            let state = if conditions.terminating == Some(true) {
                PodState::Terminating
            } else if conditions.ready == Some(false) || conditions.serving == Some(false) {
                PodState::Starting
            } else {
                PodState::Ready
            };
            let target = endpoint.target_ref.unwrap_or_default();
            let name = target.name.filter(|name| state == PodState::Starting && crate::is_dns_name(name));
            let name = name.map(Arc::from);
            let uid = target.uid.map(Arc::from);
            Some(Endpoint { ip: endpoint.addresses.first()?.parse().ok()?, state, uid, name })
        });
        Some(Self {
            service: ObjectKey::of(&slice.metadata).sibling(service),
            is_private: attached.is_some(),
            ports: ports.collect(),
            pods: pods.collect(),
            serves: labels.get(SERVES_LABEL).map(|namespace| namespace.as_str().into()),
        })
    }

    /// Returns the address of each ready pod behind one port of the Service.
    pub fn ready(&self, port: &ServicePort) -> impl Iterator<Item = SocketAddr> + use<'_> {
        self.listed(port).filter(|(_, pod)| pod.state == PodState::Ready).map(|(address, _)| address)
    }

    /// Returns all pods behind one port of the Service, in any state.
    pub fn listed(&self, port: &ServicePort) -> impl Iterator<Item = (SocketAddr, &Endpoint)> + use<'_> {
        let number = match &port.name {
            Some(wanted) => self.ports.iter().find(|(name, _)| name == wanted).map(|&(_, number)| number),
            None => Some(port.number),
        };
        self.pods.iter().filter_map(move |pod| Some((SocketAddr::new(pod.ip, number?), pod)))
    }
}

pub fn service_ports(service: &core::Service) -> &[core::ServicePort] {
    service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
}

fn is_tcp(protocol: Option<&str>) -> bool {
    protocol.is_none_or(|protocol| protocol == "TCP")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn service(spec: Value) -> Service {
        Service::from_object(from_value(json!({"spec": spec})).unwrap())
    }

    #[test]
    fn a_service_port_leads_to_the_pod_port_of_the_same_name() {
        let service = service(json!({"ports": [
            {"name": "quic", "port": 80, "protocol": "UDP"},
            {"name": "web", "port": 80},
        ]}));
        let slice = json!({
            "metadata": {"namespace": "shop", "labels": {SERVICE_NAME_LABEL: "web"}},
            "addressType": "IPv4",
            "ports": [{"name": "admin", "port": 9000}, {"name": "web", "port": 8080}],
            "endpoints": [
                {"addresses": ["10.0.0.1"]},
                {"addresses": ["10.0.0.2"], "conditions": {"ready": false}},
            ],
        });
        let endpoints = Endpoints::from_object(from_value(slice).unwrap()).unwrap();
        for wanted in [PortRef::Number(80), PortRef::Name("web".into())] {
            let ready: Vec<_> = endpoints.ready(&service.port(&wanted).unwrap()).collect();
            assert_eq!(ready, ["10.0.0.1:8080".parse().unwrap()]);
        }
    }

    #[test]
    fn an_unlisted_port_is_reachable_only_without_a_cluster_ip() {
        let port = PortRef::Number(81);
        assert_eq!(service(json!({"ports": [{"port": 80}]})).port(&port), None);
        assert!(service(json!({"clusterIP": "None"})).port(&port).is_some());
        assert!(service(json!({"type": "ExternalName", "externalName": "a.test"})).port(&port).is_some());
    }
}
