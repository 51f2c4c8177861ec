//! Finds the pods of KEDA's operator, and admits them in the NetworkPolicies that the chart leaves for that.
//!
//! The chart can only guess where KEDA runs, and a wrong guess would keep every app from waking.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::networking::v1::NetworkPolicy, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Api, Client, ResourceExt, api::Patch};
use rouse_api::{ObjectKey, service::PortRef};
use rouse_platform::{
    cluster::{Scope, Watch},
    source::Feed,
};
use serde_json::{Value, json};

use crate::{
    Config,
    cache::{self, Cache, in_namespace},
    controller::{Failure, unless_outdated},
    patch_params,
};

const EXTERNAL_METRICS_API: &str = "v1beta1.external.metrics.k8s.io";
/// The port of the Service by which KEDA's adapter reaches its operator, in KEDA's chart and manifests alike.
const OPERATORS_PORT: &str = "metricsservice";
/// On each of the policies, the ports that KEDA calls, separated by commas.
const PORT_ANNOTATION: &str = "http.keda.sh/keda-port";

pub(crate) enum Event {
    /// The namespace of the Service that serves the external metrics API.
    Adapter(Option<Arc<str>>),
    Policy(ObjectKey, Option<Policy>),
}

pub(crate) struct Policy {
    ports: Vec<u16>,
    ingress: Value,
}

#[derive(Default)]
pub(crate) struct Store {
    adapter_namespace: Option<Arc<str>>,
    policies: BTreeMap<ObjectKey, Policy>,
}

impl Store {
    pub(crate) fn apply(&mut self, event: Event) {
        match event {
            Event::Adapter(namespace) => self.adapter_namespace = namespace,
            Event::Policy(key, Some(policy)) => drop(self.policies.insert(key, policy)),
            Event::Policy(key, None) => drop(self.policies.remove(&key)),
        }
    }
}

pub(crate) fn watch(feed: &mut Feed<cache::Event>, client: &Client, config: &Config) {
    let Some(selector) = &config.keda_policies else { return };
    let adapter = Watch::of::<APIService>(client).named(EXTERNAL_METRICS_API).optional();
    adapter.feed(feed, &Scope::default(), |_, api: Option<APIService>| {
        cache::Event::Keda(Event::Adapter(api.and_then(|api| api.spec?.service?.namespace).map(Arc::from)))
    });
    let admin = Scope::namespace(config.tenancy.admin_namespace(client));
    let policies = Watch::of::<NetworkPolicy>(client).labels(selector.clone()).optional();
    policies.feed(feed, &admin, |key, policy: Option<NetworkPolicy>| {
        let policy = policy.and_then(|policy| {
            let ports = policy.annotations().get(PORT_ANNOTATION)?.split(',');
            let ports = ports.map(str::parse).collect::<Result<_, _>>().ok()?;
            Some(Policy { ports, ingress: json!(policy.spec?.ingress) })
        });
        cache::Event::Keda(Event::Policy(key, policy))
    });
}

/// Only an admin can set either source, so no tenant's Service passes for KEDA's.
pub(crate) fn namespace(cache: &Cache) -> Option<&Arc<str>> {
    cache.installation.keda_namespace.as_ref().or(cache.keda.adapter_namespace.as_ref())
}

/// Returns `None` while KEDA is not found. The pods that were last admitted then stay so.
pub(crate) fn admit<'a>(
    cache: &Cache,
    client: &'a Client,
) -> Option<impl Future<Output = Result<(), Failure>> + use<'a>> {
    let namespace = namespace(cache)?;
    let port = PortRef::Name(OPERATORS_PORT.into());
    let services = in_namespace(&cache.services, namespace).map(|(_, entry)| entry);
    let operators =
        services.filter(|entry| !entry.selector.is_empty() && entry.service.port(&port).is_some());
    let peers = operators.map(|entry| {
        json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": **namespace}},
            "podSelector": {"matchLabels": entry.selector},
        })
    });
    // A rule without peers would admit everyone.
    let peers = Some(Vec::from_iter(peers)).filter(|peers| !peers.is_empty())?;
    let outdated = cache.keda.policies.iter().filter_map(|(key, policy)| {
        let ports = policy.ports.iter().map(|port| json!({"port": port, "protocol": "TCP"}));
        let ingress = json!([{"ports": Vec::from_iter(ports), "from": peers}]);
        (ingress != policy.ingress).then(|| (key.clone(), json!({"spec": {"ingress": ingress}})))
    });
    let outdated: Vec<_> = outdated.collect();
    Some(async move {
        for (key, patch) in outdated {
            let api = Api::<NetworkPolicy>::namespaced(client.clone(), &key.namespace);
            unless_outdated("admit KEDA", api.patch(&key.name, &patch_params(), &Patch::Merge(patch)).await)?;
        }
        Ok(())
    })
}
