//! Builds the private Service, the route and the NetworkPolicies of an attached Service.

use k8s_openapi::{
    api::{
        core::v1::{Service, ServicePort, ServiceSpec},
        networking::v1::{NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPort, NetworkPolicySpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, OwnerReference},
        util::intstr::IntOrString,
    },
};
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use rouse_api::{
    ObjectKey,
    attach::{self, AttachedPort, CHILD_LABEL, Origin, PODS_OF_LABEL, own_selector},
    service::service_ports,
};
use rouse_diagnosis::attach::{Admission, Interceptors, route_spec};
use serde_json::json;

use super::Situation;
use crate::model::{ATTACHED_NAMESPACE, Child, Kind, ObjectId, string_map};

/// Labels with these words would have the private Service pruned, or taken for something else.
const UNCOPIED_LABELS: [&str; 3] = ["keda.sh/", "applyset.kubernetes.io/", "service.kubernetes.io/"];

/// Returns the workload as it was before it first slept. That may have been through another of its Services.
pub(super) fn origin(situation: &Situation<'_>, admission: &Admission<'_>) -> Option<Origin> {
    let workload = admission.workload?;
    let children = &situation.store.children;
    let privates =
        admission.group.iter().filter_map(|key| children.get(&(Kind::Service, attach::private_service(key))));
    let mut known = privates.filter_map(|private| Origin::of_private_service(private.metadata()));
    Some(known.find(|origin| origin.is_of(workload)).unwrap_or_else(|| Origin::of_workload(workload)))
}

/// The private Service is headless, since only its EndpointSlices are used. It has the Service's labels, so that a
/// ServiceMonitor which selects that goes on finding each real pod.
pub(super) fn private_service(
    key: &ObjectKey,
    service: &Service,
    origin: Option<&Origin>,
) -> (ObjectId, Child) {
    let mut labels = service.labels().clone();
    labels.retain(|name, _| !UNCOPIED_LABELS.iter().any(|word| name.contains(word)));
    labels.insert(PODS_OF_LABEL.into(), key.name.to_string());
    let mut annotations = service.annotations().clone();
    annotations.retain(|name, _| name.starts_with("prometheus.io/"));
    annotations.extend(origin.map(|origin| (Origin::ANNOTATION.into(), json!(origin).to_string())));
    let ports = service_ports(service).iter().map(|port| ServicePort { node_port: None, ..port.clone() });
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        selector: Some(own_selector(service)),
        ports: Some(ports.collect()),
        ip_family_policy: service.spec.as_ref().and_then(|spec| spec.ip_family_policy.clone()),
        ..ServiceSpec::default()
    };
    let metadata = ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..owned_by(service) };
    let private = Service { metadata, spec: Some(spec), status: None };
    ((Kind::Service, attach::private_service(key)), Child::Service(private.into()))
}

/// Returns the route that a label stands for. `admission` is `None` for a Service that is declined.
pub(super) fn route(
    situation: &Situation<'_>,
    service: &Service,
    admission: Option<&Admission<'_>>,
    origin: Option<&Origin>,
) -> (ObjectId, Child) {
    let key = situation.key;
    let spec = route_spec(key, admission.zip(origin));
    let switches = Vec::from_iter(
        admission.iter().flat_map(|it| it.settings.switched_off()).map(|name| (name, "false")),
    );
    let annotations = (!switches.is_empty()).then(|| string_map(&switches));
    let metadata = ObjectMeta { labels: child_labels(key), annotations, ..owned_by(service) };
    let route = DynamicObject { types: None, metadata, data: json!({ "spec": spec }) };
    ((Kind::InterceptorRoute, key.sibling(&situation.route)), Child::Projected(route.into()))
}

/// Returns the policy that opens the interceptors' ports to the pods' own callers, and the one that opens the pods to
/// the interceptors. Neither is written where it would isolate a pod that was not isolated before.
pub(super) fn policies(
    key: &ObjectKey,
    service: &Service,
    admission: &Admission<'_>,
    recorded: &[AttachedPort],
    interceptors: &Interceptors<'_>,
    role: &OwnerReference,
) -> Vec<(ObjectId, Child)> {
    let port =
        |number| NetworkPolicyPort { port: Some(number), protocol: Some("TCP".into()), end_port: None };
    let policy = |metadata, labels, rules| {
        let spec = NetworkPolicySpec {
            pod_selector: Some(LabelSelector { match_labels: Some(labels), match_expressions: None }),
            policy_types: Some(vec!["Ingress".into()]),
            ingress: Some(rules),
            egress: None,
        };
        Child::NetworkPolicy(NetworkPolicy { metadata, spec: Some(spec) }.into())
    };
    let mut policies = Vec::new();

    // A rule without peers would admit everyone, so a port that admits nobody gets no rule.
    let open = admission
        .ports
        .iter()
        .zip(&admission.access.callers)
        .filter(|(_, callers)| callers.as_ref().is_none_or(|it| !it.is_empty()));
    let rules = Vec::from_iter(open.filter_map(|(wanted, callers)| {
        let listener = recorded.iter().find(|it| it.port == wanted.port)?.listener;
        Some(NetworkPolicyIngressRule {
            from: callers.clone(),
            ports: Some(vec![port(IntOrString::Int(listener.into()))]),
        })
    }));
    if !rules.is_empty() {
        let metadata = ObjectMeta {
            labels: child_labels(key),
            annotations: Some(string_map(&[(ATTACHED_NAMESPACE, &key.namespace)])),
            owner_references: Some(vec![role.clone()]),
            ..ObjectMeta::default()
        };
        let name =
            ObjectKey::new(interceptors.namespace, &format!("attached.{}.{}", key.namespace, key.name));
        policies.push(((Kind::NetworkPolicy, name), policy(metadata, interceptors.labels.clone(), rules)));
    }

    if let Some(pod_labels) = admission.access.pods_to_open.clone() {
        let targets = service_ports(service)
            .iter()
            .map(|it| port(it.target_port.clone().unwrap_or(IntOrString::Int(it.port))));
        let rule = NetworkPolicyIngressRule {
            from: Some(vec![interceptors.as_peer()]),
            ports: Some(targets.collect()),
        };
        let metadata = ObjectMeta { labels: child_labels(key), ..owned_by(service) };
        policies.push((
            (Kind::NetworkPolicy, attach::private_service(key)),
            policy(metadata, pod_labels, vec![rule]),
        ));
    }
    policies
}

fn child_labels(service: &ObjectKey) -> Option<std::collections::BTreeMap<String, String>> {
    Some(string_map(&[(CHILD_LABEL, &service.name)]))
}

fn owned_by(service: &Service) -> ObjectMeta {
    let owner = service.owner_ref(&()).map(|owner| OwnerReference { controller: Some(true), ..owner });
    ObjectMeta { owner_references: Some(Vec::from_iter(owner)), ..ObjectMeta::default() }
}
