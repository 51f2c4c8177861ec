//! Copies the interceptor's EndpointSlices to a route's ingress Service, with its namespace's own ports.

mod placement;

use std::{sync::Arc, time::Duration};

use kube::Client;
use placement::{Placement, Pods};
use rouse_api::{
    ObjectKey,
    records::tls_port,
    service::{INGRESS_SERVICE_LABEL, SERVICE_NAME_LABEL},
};
use rouse_platform::cluster::status::Verdict;
use serde_json::{Value, json};

use crate::{
    FIELD_MANAGER,
    cache::{Cache, Event},
    children::{Family, Kind, Writes, digest},
    controller::{Key, Outcome},
};

/// Names the Service that a slice is copied from.
const SOURCE: &str = "http.keda.sh/copied-from";
/// The name of the proxy Service's port for TLS.
const TLS_PORT: &str = "proxy-tls";
/// Until a ready pod that did not listen on the namespace's port is asked again.
const RECHECK: Duration = Duration::from_secs(1);

pub(crate) struct Plan {
    key: ObjectKey,
    admin_namespace: Arc<str>,
    stored: Family,
    /// `None` once the Service is gone.
    copies: Option<Copies>,
}

struct Copies {
    metadata: Value,
    /// The interceptors' slices, by name.
    originals: Vec<(Arc<str>, Value)>,
    pods: Pods,
    lacks_port: bool,
}

impl Plan {
    pub(crate) fn new(cache: &Cache, key: &ObjectKey) -> Self {
        let service = cache.children.get(&(Kind::Service, key.clone()));
        let service =
            service.filter(|service| service["metadata"]["labels"][INGRESS_SERVICE_LABEL].is_string());
        let stored = cache.children.of(&Key::Mirror(key.clone())).clone();
        Self {
            copies: service.map(|service| Copies::new(cache, key, service, &stored)),
            key: key.clone(),
            admin_namespace: cache.installation.namespace.clone(),
            stored,
        }
    }

    pub(crate) async fn carry_out(mut self, client: &Client) -> Outcome {
        let mut wanted = Family::new();
        if let Some(copies) = &mut self.copies {
            copies.pods.probe().await;
            wanted = copies.slices(&self.key);
        }
        let writes = Writes::new(&Key::Mirror(self.key.clone()), &self.admin_namespace, wanted, &self.stored);
        let error = writes.carry_out(client).await.err();
        let result = match &error {
            Some(error) => Some(Err(error.verdict())),
            None => self.copies.as_ref().and_then(Copies::result),
        };
        Outcome {
            again_in: self.copies.filter(|copies| copies.pods.has_stragglers()).map(|_| RECHECK),
            learned: Some(Event::Mirrored(self.key, result)),
            failure: error.map(Into::into),
        }
    }
}

/// The ingress Services of a namespace that have endpoints of this Service of the admin namespace.
pub(crate) fn followers<'a>(
    cache: &'a Cache,
    namespace: &'a str,
    source: &'a str,
) -> impl Iterator<Item = &'a str> {
    let copies = cache.children.all().filter(move |((kind, key), slice)| {
        *kind == Kind::EndpointSlice
            && *key.namespace == *namespace
            && slice["metadata"]["annotations"][SOURCE] == source
    });
    copies.filter_map(|(_, slice)| slice["metadata"]["labels"][SERVICE_NAME_LABEL].as_str())
}

impl Copies {
    fn new(cache: &Cache, key: &ObjectKey, service: &Value, stored: &Family) -> Self {
        let installation = &cache.installation;
        let source = cache.proxy_for(&key.namespace);
        // An uninstall takes the operator with the interceptors, and addresses left behind would soon
        // be other pods'. With the operator's role as their owner, the garbage collector removes them.
        let owner = cache.own_role(&key.namespace).map_or_else(
            || json!({"apiVersion": "v1", "kind": "Service", "name": *key.name, "uid": service["metadata"]["uid"]}),
            |role| json!(role),
        );
        let metadata = json!({
            "labels": {
                SERVICE_NAME_LABEL: *key.name,
                INGRESS_SERVICE_LABEL: "true",
                "endpointslice.kubernetes.io/managed-by": FIELD_MANAGER,
            },
            "annotations": {SOURCE: source},
            "ownerReferences": [owner],
        });
        let originals: Vec<_> =
            cache.admin_slices(source).map(|(key, slice)| (key.name.clone(), slice.clone())).collect();
        let port = cache.ports.by_namespace.get(&key.namespace).copied();
        // A fleet's shared ports lead to its own namespace alone, so they will do for any of its pods.
        let may_share = installation.records.is_none() || source != installation.proxy_service;
        let pods = Pods::new(originals.iter().map(|(_, slice)| slice), stored.values(), port, may_share);
        let lacks_port = port.is_none() && !may_share && installation.namespace_ports.is_used_up(cache);
        Self { metadata, originals, pods, lacks_port }
    }

    fn slices(&self, key: &ObjectKey) -> Family {
        let mut slices = Family::new();
        for (original, slice) in &self.originals {
            for placement in [Placement::OwnPort, Placement::SharedPort] {
                let endpoints =
                    items(&slice["endpoints"]).filter(|it| self.pods.placement(it) == Some(placement));
                let endpoints: Vec<_> = endpoints.collect();
                if endpoints.is_empty() {
                    continue;
                }
                let port = self.pods.port.filter(|_| placement == Placement::OwnPort);
                // Slices are written in the order of their names, and `0-` sorts before any digest. So a
                // pod that changes ports is listed anew before it is taken off the shared port's slice.
                let infix = if port.is_some() { "0-" } else { "" };
                let name = format!("{}-{infix}{:08x}", key.name, digest(original) as u32);
                let copy = json!({
                    "metadata": self.metadata,
                    "addressType": slice["addressType"],
                    "ports": port.map_or_else(|| slice["ports"].clone(), |port| own_ports(slice, port)),
                    "endpoints": endpoints,
                });
                slices.insert((Kind::EndpointSlice, key.sibling(&name)), copy);
            }
        }
        slices
    }

    /// `None` while the namespace waits for its port.
    fn result(&self) -> Option<Result<(), Verdict>> {
        if self.lacks_port {
            let message = "The interceptors have no port left for this namespace. \
                           Ask an admin to widen ingressServices.ports.";
            return Some(Err(Verdict::no("NoPortLeft", message)));
        }
        match self.pods.port {
            _ if self.pods.lists_a_ready_pod() => Some(Ok(())),
            None if self.pods.has_stragglers() => None,
            Some(port) if self.pods.has_stragglers() => {
                let message = format!(
                    "No interceptor listens on port {port}, which is this namespace's. Ask an admin to read their logs."
                );
                Some(Err(Verdict::no("NoEndpoints", message)))
            }
            _ => Some(Err(Verdict::no(
                "NoEndpoints",
                "No interceptor is ready. Ask an admin to look at their pods.",
            ))),
        }
    }
}

fn own_ports(original: &Value, plain: u16) -> Value {
    let ports = items(&original["ports"]).map(|port| {
        let number = if port["name"] == TLS_PORT { tls_port(plain) } else { plain };
        json!({"name": port["name"], "port": number, "protocol": port["protocol"], "appProtocol": port["appProtocol"]})
    });
    ports.collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
