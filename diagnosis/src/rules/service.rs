//! Rules about the Service that a route sends requests to.

use rouse_api::{
    route::Destination,
    service::{Service, ServiceKind},
};

use crate::{Finding, finding::CREATE_IT};

/// What the operator knows of a Service that a route names.
#[derive(Clone, Copy)]
pub enum ServiceFacts<'a> {
    Absent,
    /// The Service exists, but older ones fill its namespace's quota of memory.
    OverQuota,
    /// The operator wrote the Service, so it leads to the interceptor.
    Ingress,
    Found(&'a Service),
}

/// Returns why requests cannot reach the destination in a cluster.
pub(crate) fn unreachable(destination: &Destination, facts: ServiceFacts<'_>) -> Option<Finding> {
    let key = &destination.service;
    Some(match facts {
        ServiceFacts::Absent => {
            Finding::new("ServiceNotFound", format!("Service {key} does not exist"), CREATE_IT)
        }
        ServiceFacts::OverQuota => Finding::new(
            "OverQuota",
            format!("Service {key} is ignored, because older ones fill its namespace's quota of memory"),
            "Delete some.",
        ),
        ServiceFacts::Ingress => Finding::new(
            "ServiceLoop",
            format!("Service {key} leads back to the interceptor"),
            "Name the app's own Service.",
        ),
        ServiceFacts::Found(service) => missing_port(destination, service)?,
    })
}

/// Returns why requests cannot reach the destination in local mode. `has_pods` is true if the Service
/// selects a workload in the manifests, or they list endpoints for it.
pub fn unreachable_locally(
    destination: &Destination,
    service: Option<&Service>,
    has_pods: bool,
) -> Option<String> {
    let key = &destination.service;
    let Some(service) = service else { return Some(format!("Service {key} is not in the manifests")) };
    if let Some(finding) = missing_port(destination, service) {
        return Some(finding.to_string());
    }
    let leads_somewhere = has_pods || matches!(service.kind, ServiceKind::ExternalName(_));
    (!leads_somewhere).then(|| format!("Service {key} selects no Deployment in the manifests"))
}

pub(crate) fn missing_port(destination: &Destination, service: &Service) -> Option<Finding> {
    let Destination { service: key, port, .. } = destination;
    service.port(port).is_none().then(|| {
        let fix = format!("Name one of: {}.", service.port_list());
        Finding::new("PortNotFound", format!("Service {key} has no TCP port {port}"), fix)
    })
}
