//! The reasons to decline a Service that lie in the Service itself, or in the load balancers before it.

use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube::ResourceExt;
use rouse_api::{
    attach::{AttachedPort, Choice, IngressBackend, PODS_OF_LABEL, Protocol, SLEEP_LABEL, own_selector},
    service::{INGRESS_SERVICE_LABEL, service_ports},
};

use super::USE_A_ROUTE;
use crate::Finding;

/// With one of these annotations, a load balancer registers the pods that the selector finds. An empty value stands
/// for any value.
const POD_TARGETS: [(&str, &str, &str); 4] = [
    ("cloud.google.com/neg-status", "", "a Google load balancer with network endpoint groups"),
    ("alb.ingress.kubernetes.io/target-type", "ip", "an AWS load balancer with IP targets"),
    (
        "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type",
        "ip",
        "an AWS load balancer with IP targets",
    ),
    ("service.beta.kubernetes.io/aws-load-balancer-type", "nlb-ip", "an AWS load balancer with IP targets"),
];

/// Returns whether the operator wrote the Service.
pub(super) fn is_ours(service: &Service) -> bool {
    [PODS_OF_LABEL, INGRESS_SERVICE_LABEL].iter().any(|label| service.labels().contains_key(*label))
}

pub(super) fn is_headless(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.cluster_ip.as_deref() == Some("None"))
}

pub(super) fn has_selector(service: &Service) -> bool {
    let is_external = service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("ExternalName"));
    !is_external && !own_selector(service).is_empty()
}

/// A port such as Loki's `http-metrics` can be an app's main port too, so it is not only for scrapers.
pub(super) fn is_only_for_scrapers(service: &Service) -> bool {
    let may_be_main = |port: &ServicePort| port.name.as_ref().is_some_and(|name| name.starts_with("http-"));
    has_only_metrics_ports(service) && !service_ports(service).iter().any(may_be_main)
}

pub(super) fn has_only_metrics_ports(service: &Service) -> bool {
    let ports = service_ports(service);
    !ports.is_empty() && ports.iter().all(|port| AttachedPort::new(port, Protocol::Tcp).metrics)
}

pub(super) fn check(service: &Service, backends: &[&IngressBackend]) -> Result<(), Finding> {
    let decline = |reason, fault: &str, fix: &str| {
        Err(Finding::new(reason, format!("Service {} {fault}", service.name_any()), fix))
    };
    // A Service that is over its namespace's quota is stored without its spec.
    let Some(spec) = &service.spec else {
        return decline(
            "OverQuota",
            "is ignored, because older ones fill its namespace's quota of memory",
            "Delete some.",
        );
    };
    let other_protocol =
        service_ports(service).iter().filter_map(|port| port.protocol.as_deref()).find(|it| *it != "TCP");
    let mut policies = [&spec.internal_traffic_policy, &spec.external_traffic_policy].into_iter();
    let by_annotation = POD_TARGETS.iter().find(|(name, wanted, _)| {
        service.annotations().get(*name).is_some_and(|value| wanted.is_empty() || value == wanted)
    });
    let load_balancer =
        by_annotation.map(|(_, _, it)| *it).or(backends.iter().find_map(|it| it.bypasses_slices));

    if Choice::of(&service.metadata) == Choice::Exempt {
        decline("Exempt", &format!("has the label {SLEEP_LABEL}=false"), "Remove the label to attach it.")
    } else if is_ours(service) {
        decline("ServiceLoop", "is one of Rouse's own", "Name the app's own Service.")
    } else if !has_selector(service) {
        decline(
            "NoSelector",
            "has no selector, so its endpoints are not Kubernetes' to hand over",
            USE_A_ROUTE,
        )
    } else if is_headless(service) {
        let fix = "Add a Service with a cluster IP, and have callers use that.";
        decline("Headless", "is headless, so its callers dial pods by their own addresses", fix)
    } else if let Some(protocol) = other_protocol {
        decline(
            "UnsupportedProtocol",
            &format!("has a {protocol} port, and only TCP can be held"),
            "Remove that port, or leave it awake.",
        )
    } else if is_only_for_scrapers(service) {
        decline(
            "OnlyMetrics",
            "has only ports for metrics, which never wake an app",
            "Label the Service that callers use.",
        )
    } else if policies.any(|policy| policy.as_deref() == Some("Local")) {
        let fault = "has the traffic policy Local, but an interceptor is not on its pods' nodes, and hides callers' addresses";
        decline("LocalTraffic", fault, "Use the policy Cluster, or leave it awake.")
    } else if spec.publish_not_ready_addresses == Some(true) {
        let fault = "publishes pods that are not ready, and an interceptor would hold their callers";
        decline("NotReadyAddresses", fault, "Remove publishNotReadyAddresses, or leave it awake.")
    } else if let Some(load_balancer) = load_balancer {
        let fault = format!("is behind {load_balancer}, which would find no pods");
        decline("LoadBalancer", &fault, "Have that send to node ports, or to an ingress controller.")
    } else {
        Ok(())
    }
}
