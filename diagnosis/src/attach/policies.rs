//! Works out what NetworkPolicies need once a Service's callers reach an interceptor in place of its pods.
//!
//! The pods' ingress rules are copied to the interceptors' ports, and the pods admit the interceptors. Callers'
//! egress rules are their owners' to change, so a Service that they would cut off is declined.

use std::{collections::BTreeMap, ops::RangeInclusive};

use k8s_openapi::{
    api::{
        core::v1::{Service, ServicePort},
        networking::v1::{NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec},
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::core::{Selector, SelectorExt};
use rouse_api::{
    ObjectKey,
    attach::{Workload, is_marked},
    in_namespace,
    route::RouteKind,
    scaled_object::{ScalerRef, Trigger},
    service::service_ports,
};
use serde_json::json;

use super::Inventory;
use crate::Finding;

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
const REASON: &str = "NetworkPolicy";

type Labels = BTreeMap<String, String>;

/// What is known of the install's interceptors.
#[derive(Clone)]
pub struct Interceptors<'a> {
    pub namespace: &'a str,
    pub labels: &'a Labels,
    /// Attached Services get their ports from this range.
    pub ports: RangeInclusive<u16>,
    pub scaler: &'a ScalerRef,
}

impl Interceptors<'_> {
    pub fn as_peer(&self) -> NetworkPolicyPeer {
        peer(self.namespace, self.labels.clone())
    }

    pub(super) fn trigger(&self, route: &str) -> String {
        json!(Trigger::for_route(RouteKind::InterceptorRoute, route, self.scaler)).to_string()
    }
}

/// The NetworkPolicies that the operator has to write for one Service.
#[derive(Debug, Default, PartialEq)]
pub struct Access {
    /// For each port of the Service, the callers that the interceptors must admit, where `None` stands for all. This is
    /// empty if no policy isolates the interceptors.
    pub callers: Vec<Option<Vec<NetworkPolicyPeer>>>,
    /// The pods with these labels are isolated, and do not admit the interceptors yet. These are all of the template's
    /// labels, since the Service's selector could also match a pod that no policy isolates.
    pub pods_to_open: Option<Labels>,
}

/// A pod as a policy sees it.
#[derive(Clone, Copy)]
struct Pod<'a> {
    namespace: &'a str,
    labels: &'a Labels,
}

/// The peers and the ports of an ingress or an egress rule. An empty list stands for all.
type Rule<'a> = (&'a [NetworkPolicyPeer], &'a [NetworkPolicyPort]);

pub(super) struct Review<'a> {
    inventory: &'a Inventory,
    key: &'a ObjectKey,
    service: &'a Service,
    template: Option<&'a Workload>,
    interceptors: Option<Interceptors<'a>>,
}

impl<'a> Review<'a> {
    pub(super) fn new(
        inventory: &'a Inventory,
        key: &'a ObjectKey,
        service: &'a Service,
        workload: Option<&'a Workload>,
        interceptors: Option<Interceptors<'a>>,
    ) -> Self {
        let template = workload.map(|workload| inventory.template_of(&key.namespace, workload));
        Self { inventory, key, service, template, interceptors }
    }

    pub(super) fn run(&self) -> Result<Access, Finding> {
        let Some(interceptors) = &self.interceptors else { return Ok(Access::default()) };
        let interceptor = Pod { namespace: interceptors.namespace, labels: interceptors.labels };
        let no_labels = Labels::new();
        let pod = Pod {
            namespace: &self.key.namespace,
            labels: self.template.map_or(&no_labels, |it| &it.pod_labels),
        };
        if self.template.is_none() && in_namespace(&self.inventory.policies, pod.namespace).next().is_some() {
            let message =
                "The namespace has NetworkPolicies, and the labels of this Service's pods are not known";
            return Err(Finding::new(
                REASON,
                message,
                "Only a Deployment, a StatefulSet or a Rollout can be attached there.",
            ));
        }
        self.check_callers_egress(pod, interceptor, interceptors)?;
        self.check_interceptors_egress(pod, interceptor)?;

        let pod_rules = self.rules_on(pod, "Ingress");
        let callers = Vec::from_iter(
            service_ports(self.service).iter().map(|port| self.callers(pod_rules.as_deref()?, port)),
        );
        let fence = self.rules_on(interceptor, "Ingress");
        let is_fenced = fence
            .as_ref()
            .is_some_and(|rules| !rules.iter().any(|(_, ports)| overlaps(ports, &interceptors.ports)));
        if !is_fenced && callers.iter().any(Option::is_some) {
            let message = "NetworkPolicies limit who may call this Service's pods, but the interceptors' ports are open to others";
            let fix = "Ask an admin to set networkPolicy.enabled, and to open attach.ports in no policy of their own.";
            return Err(Finding::new(REASON, message, fix));
        }
        let admits_interceptors = |rules: &[Rule<'_>]| {
            let admits = |port| {
                rules.iter().any(|rule| {
                    self.has_port(rule.1, port) && self.has_peer(rule.0, pod.namespace, interceptor)
                })
            };
            service_ports(self.service).iter().all(admits)
        };
        Ok(Access {
            callers: if fence.is_some() { callers } else { Vec::new() },
            pods_to_open: pod_rules.filter(|rules| !admits_interceptors(rules)).map(|_| pod.labels.clone()),
        })
    }

    /// Returns the peers that the pod's rules admit to a port, as a policy of another namespace has to name them.
    fn callers(&self, rules: &[Rule<'_>], port: &ServicePort) -> Option<Vec<NetworkPolicyPeer>> {
        let mut callers = Vec::new();
        for (peers, _) in rules.iter().filter(|(_, ports)| self.has_port(ports, port)) {
            if peers.is_empty() {
                return None;
            }
            for mut peer in peers.iter().cloned() {
                if peer.ip_block.is_none() {
                    peer.namespace_selector.get_or_insert_with(|| namespace_selector(&self.key.namespace));
                }
                callers.push(peer);
            }
        }
        Some(callers)
    }

    fn check_callers_egress(
        &self,
        pod: Pod<'_>,
        interceptor: Pod<'_>,
        interceptors: &Interceptors<'_>,
    ) -> Result<(), Finding> {
        let policies = &self.inventory.policies;
        for (key, policy) in policies.iter().filter(|(_, policy)| isolates(policy, "Egress")) {
            let leads_to_pod = |(peers, ports): Rule<'_>| {
                service_ports(self.service).iter().any(|port| self.has_port(ports, port))
                    && self.has_peer(peers, &key.namespace, pod)
            };
            // Another tenant's policy can keep a Service from being attached, but cannot have it detached.
            let matters = *key.namespace == *pod.namespace
                || !is_marked(self.service) && rules(policy, "Egress").into_iter().any(leads_to_pod);
            let leads_to_interceptors = |other: &NetworkPolicySpec| {
                let covers_the_same_pods =
                    other.pod_selector == policy.pod_selector || selects_all(other.pod_selector.as_ref());
                let admits = |(peers, ports): Rule<'_>| {
                    covers(ports, &interceptors.ports) && self.has_peer(peers, &key.namespace, interceptor)
                };
                covers_the_same_pods
                    && isolates(other, "Egress")
                    && rules(other, "Egress").into_iter().any(admits)
            };
            if matters
                && !in_namespace(policies, &key.namespace).any(|(_, other)| leads_to_interceptors(other))
            {
                let ports =
                    json!([{"port": interceptors.ports.start(), "endPort": interceptors.ports.end()}]);
                let rule = json!({"to": [interceptors.as_peer()], "ports": ports});
                let message = format!(
                    "NetworkPolicy {key} limits egress, so its pods could no longer reach this Service"
                );
                return Err(Finding::new(REASON, message, format!("Add this to its egress rules: {rule}")));
            }
        }
        Ok(())
    }

    fn check_interceptors_egress(&self, pod: Pod<'_>, interceptor: Pod<'_>) -> Result<(), Finding> {
        let Some(rules) = self.rules_on(interceptor, "Egress") else { return Ok(()) };
        let reaches = |port| {
            rules
                .iter()
                .any(|rule| self.has_port(rule.1, port) && self.has_peer(rule.0, interceptor.namespace, pod))
        };
        if service_ports(self.service).iter().all(reaches) {
            return Ok(());
        }
        let rule = json!({"to": [{"namespaceSelector": namespace_selector(pod.namespace)}]});
        let message = "A NetworkPolicy keeps the interceptors from calling this Service's pods";
        Err(Finding::new(REASON, message, format!("Ask an admin to add this to their egress rules: {rule}")))
    }

    /// Returns the rules of one direction that apply to a pod, or `None` if no policy isolates it in that direction.
    fn rules_on(&self, pod: Pod<'_>, direction: &str) -> Option<Vec<Rule<'a>>> {
        let policies = in_namespace(&self.inventory.policies, pod.namespace).map(|(_, policy)| policy);
        let mut applying = policies
            .filter(|it| isolates(it, direction) && selects(it.pod_selector.as_ref(), pod.labels))
            .peekable();
        applying.peek()?;
        Some(applying.flat_map(|policy| rules(policy, direction)).collect())
    }

    /// Returns whether a rule's ports include the pod's port that a Service's port leads to.
    fn has_port(&self, ports: &[NetworkPolicyPort], port: &ServicePort) -> bool {
        let number_of = |name: &String| self.template?.named_ports.get(name).copied();
        let target = match &port.target_port {
            None => Some(port.port),
            Some(IntOrString::Int(number)) => Some(*number),
            Some(IntOrString::String(name)) => number_of(name),
        };
        let includes = |entry: &NetworkPolicyPort| match &entry.port {
            Some(IntOrString::String(name)) if is_tcp(entry) => {
                entry.port == port.target_port || target.is_some() && number_of(name) == target
            }
            _ => numbers(entry).is_some_and(|numbers| numbers.contains(&target.unwrap_or(0))),
        };
        ports.is_empty() || ports.iter().any(includes)
    }

    /// Address blocks are taken to hold no pod, since network plugins differ on that. `home` is the policy's namespace.
    fn has_peer(&self, peers: &[NetworkPolicyPeer], home: &str, pod: Pod<'_>) -> bool {
        let is_in_namespace = |selector: &LabelSelector| {
            let labels =
                self.inventory.namespace(pod.namespace).and_then(|namespace| namespace.labels.as_ref());
            labels.is_some_and(|labels| selects(Some(selector), labels))
        };
        let matches = |peer: &NetworkPolicyPeer| {
            let namespace_matches = match &peer.namespace_selector {
                Some(selector) => is_in_namespace(selector),
                None => home == pod.namespace,
            };
            peer.ip_block.is_none() && namespace_matches && selects(peer.pod_selector.as_ref(), pod.labels)
        };
        peers.is_empty() || peers.iter().any(matches)
    }
}

fn isolates(policy: &NetworkPolicySpec, direction: &str) -> bool {
    policy.policy_types.iter().flatten().any(|kind| kind == direction)
}

fn rules<'a>(policy: &'a NetworkPolicySpec, direction: &str) -> Vec<Rule<'a>> {
    let rule = |peers: &'a Option<Vec<_>>, ports: &'a Option<Vec<_>>| {
        (peers.as_deref().unwrap_or_default(), ports.as_deref().unwrap_or_default())
    };
    match direction {
        "Egress" => policy.egress.iter().flatten().map(|it| rule(&it.to, &it.ports)).collect(),
        _ => policy.ingress.iter().flatten().map(|it| rule(&it.from, &it.ports)).collect(),
    }
}

/// Returns the peer that stands for the pods with these labels in one namespace.
pub fn peer(namespace: &str, labels: Labels) -> NetworkPolicyPeer {
    NetworkPolicyPeer {
        namespace_selector: Some(namespace_selector(namespace)),
        pod_selector: Some(LabelSelector { match_labels: Some(labels), match_expressions: None }),
        ip_block: None,
    }
}

fn namespace_selector(name: &str) -> LabelSelector {
    LabelSelector {
        match_labels: Some([(NAMESPACE_NAME.into(), name.into())].into()),
        match_expressions: None,
    }
}

fn selects(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    selector.is_none_or(|selector| Selector::try_from(selector.clone()).is_ok_and(|it| it.matches(labels)))
}

fn selects_all(selector: Option<&LabelSelector>) -> bool {
    selector.is_none_or(|selector| Selector::try_from(selector.clone()).is_ok_and(|it| it.selects_all()))
}

fn is_tcp(entry: &NetworkPolicyPort) -> bool {
    entry.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
}

/// Returns the TCP ports that an entry gives by number.
fn numbers(entry: &NetworkPolicyPort) -> Option<RangeInclusive<i32>> {
    match &entry.port {
        _ if !is_tcp(entry) => None,
        None => Some(0..=i32::MAX),
        Some(IntOrString::Int(first)) => Some(*first..=entry.end_port.unwrap_or(*first)),
        Some(IntOrString::String(_)) => None,
    }
}

fn overlaps(ports: &[NetworkPolicyPort], range: &RangeInclusive<u16>) -> bool {
    let meets = |it: RangeInclusive<i32>| {
        *it.start() <= i32::from(*range.end()) && i32::from(*range.start()) <= *it.end()
    };
    ports.is_empty() || ports.iter().filter_map(numbers).any(meets)
}

fn covers(ports: &[NetworkPolicyPort], range: &RangeInclusive<u16>) -> bool {
    let holds = |it: RangeInclusive<i32>| {
        [range.start(), range.end()].iter().all(|port| it.contains(&i32::from(**port)))
    };
    ports.is_empty() || ports.iter().filter_map(numbers).any(holds)
}
