//! Finds the pods of KEDA's operator, and admits them in the NetworkPolicies that the chart provides.
//!
//! The chart can only guess where KEDA runs, and a wrong guess would keep every app from waking.

use k8s_openapi::{
    api::networking::v1::{NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Client, api::ApiResource};
use rouse_api::{ObjectKey, service::PortRef};
use rouse_diagnosis::attach::peer;
use serde_json::json;

use crate::{
    model::{Change, Key, annotation},
    store::{Store, in_namespace},
    write::{self, Failure, Outcome, unless_outdated},
};

/// The Service of KEDA's operator has a port of this name, in KEDA's chart and in its manifests alike.
const KEDA_OPERATOR_PORT: &str = "metricsservice";
/// On each policy, this annotation lists the ports that KEDA calls, separated by commas.
const PORT_ANNOTATION: &str = "http.keda.sh/keda-port";

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    match change {
        Change::Keda | Change::Resync => vec![Key::KedaPolicies],
        Change::Service(key) if store.keda_namespace() == Some(&*key.namespace) => vec![Key::KedaPolicies],
        _ => Vec::new(),
    }
}

/// Pairs each outdated policy with the one rule that it should have.
pub(crate) struct Plan(Vec<(ObjectKey, NetworkPolicyIngressRule)>);

/// Returns `None` while KEDA is not found. The pods that were last admitted then stay admitted.
pub(crate) fn plan(store: &Store) -> Option<Plan> {
    let namespace = store.keda_namespace()?;
    let port = PortRef::Name(KEDA_OPERATOR_PORT.into());
    let services = in_namespace(&store.services, namespace).map(|(_, entry)| entry);
    let operators =
        services.filter(|entry| !entry.selector.is_empty() && entry.service.port(&port).is_some());
    let peers = Vec::from_iter(operators.map(|entry| peer(namespace, entry.selector.clone())));
    // A rule without peers would admit everyone.
    if peers.is_empty() {
        return None;
    }
    let outdated = store.keda_policies.iter().filter_map(|(key, policy)| {
        let rule = NetworkPolicyIngressRule { from: Some(peers.clone()), ports: Some(ports(policy)?) };
        let is_current =
            matches!(policy.spec.as_ref()?.ingress.as_deref(), Some([stored]) if *stored == rule);
        (!is_current).then(|| (key.clone(), rule))
    });
    Some(Plan(outdated.collect()))
}

fn ports(policy: &NetworkPolicy) -> Option<Vec<NetworkPolicyPort>> {
    let parse = |text: &str| {
        let port = IntOrString::Int(text.parse::<u16>().ok()?.into());
        Some(NetworkPolicyPort { port: Some(port), protocol: Some("TCP".into()), end_port: None })
    };
    annotation(&policy.metadata, PORT_ANNOTATION)?.split(',').map(parse).collect()
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        let resource = ApiResource::erase::<NetworkPolicy>(&());
        for (key, rule) in self.0 {
            let patch = json!({"spec": {"ingress": [rule]}});
            unless_outdated("admit KEDA", write::merge(client, &resource, &key, patch).await)?;
        }
        Ok(Outcome::default())
    }
}

#[cfg(test)]
mod tests;
