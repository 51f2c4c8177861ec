//! The Service in a route's namespace that leads to the interceptor. `mirror` gives it endpoints.

use kube::{Resource, api::DynamicObject};
use rouse_api::{
    crd::{IngressService, ServiceType, TrafficPolicy},
    route::OVER_QUOTA_FIELD,
    service::INGRESS_SERVICE_LABEL,
};
use serde::Deserialize;
use serde_json::{Value, json};

use rouse_platform::cluster::status::Verdict;

use crate::{
    cache::{Cache, RouteId},
    children::{Family, Kind, Writes},
    controller::Key,
};

/// Marks a Service whose `externalTrafficPolicy` the operator has chosen.
const SETS_POLICY: &str = "http.keda.sh/sets-traffic-policy";

pub(super) enum Wired {
    Unwanted,
    /// The endpoints have yet to be written. The stored condition stands, so that a restart does not make it flap.
    Pending,
    Known(Verdict),
}

/// Returns the writes, and what `Wired` says if they succeed.
pub(super) fn plan(cache: &Cache, (kind, key): &RouteId, route: &DynamicObject) -> (Option<Writes>, Wired) {
    // A route that is over its namespace's quota comes without its spec, and keeps what it has.
    if route.data.get(OVER_QUOTA_FIELD).is_some() {
        return (None, Wired::Pending);
    }
    let writes = |wanted| Some(cache.writes_for(Key::Route(*kind, key.clone()), wanted));
    let spec = match Option::<IngressService>::deserialize(&route.data["spec"]["ingressService"]) {
        Ok(Some(spec)) => spec,
        Ok(None) => return (writes(Family::new()), Wired::Unwanted),
        Err(error) => {
            return (None, Wired::Known(Verdict::no("InvalidSpec", format!("spec.ingressService: {error}"))));
        }
    };
    if !cache.installation.ingress_services {
        let message =
            "This installation keeps no ingress Services. Ask an admin to set ingressServices.enabled.";
        return (None, Wired::Known(Verdict::no("Disabled", message)));
    }
    let (namespace, name) = (&cache.installation.namespace, cache.proxy_for(&key.namespace));
    let Some(proxy) = cache.admin_object(Kind::Service, name) else {
        let message = format!(
            "The operator does not see the interceptor's Service {namespace}/{name}. \
             Ask an admin to check KEDA_HTTP_OPERATOR_PROXY_SERVICE and the operator's rights."
        );
        return (None, Wired::Known(Verdict::no("InterceptorNotFound", message)));
    };
    let ports = proxy["spec"]["ports"].as_array().into_iter().flatten();
    let ports = ports
        .map(|port| json!({"name": port["name"], "port": port["port"], "appProtocol": port["appProtocol"]}));
    let service_key = key.sibling(&spec.name);
    let policy = traffic_policy(&spec, cache.children.get(&(Kind::Service, service_key.clone())));
    let mut service = json!({
        "metadata": {
            "labels": {INGRESS_SERVICE_LABEL: "true"},
            "annotations": spec.annotations,
            "ownerReferences": [route.controller_owner_ref(&kind.resource())],
        },
        "spec": {"type": spec.kind, "externalTrafficPolicy": policy, "ports": ports.collect::<Vec<_>>()},
    });
    if policy.is_some() {
        service["metadata"]["annotations"][SETS_POLICY] = "true".into();
    }
    let wired = match cache.mirrored.get(&service_key) {
        Some(Ok(())) => Wired::Known(Verdict::yes(
            "Reconciled",
            format!("Service {} leads to {namespace}/{name}.", spec.name),
        )),
        Some(Err(verdict)) => Wired::Known(verdict.clone()),
        None => Wired::Pending,
    };
    (writes([((Kind::Service, service_key), service)].into()), wired)
}

/// `Local` is the default, because with `Cluster` a client arrives from a node's address, whose forwarding
/// headers are trusted. An older NodePort keeps `Cluster`, since no health check would steer its clients
/// away from the nodes without an interceptor.
fn traffic_policy(spec: &IngressService, stored: Option<&Value>) -> Option<TrafficPolicy> {
    let is_older_node_port = stored.is_some_and(|service| {
        service["spec"]["type"] == "NodePort" && service["metadata"]["annotations"][SETS_POLICY].is_null()
    });
    match spec.kind? {
        ServiceType::ClusterIP => None,
        ServiceType::NodePort if is_older_node_port => spec.external_traffic_policy,
        _ => spec.external_traffic_policy.or(Some(TrafficPolicy::Local)),
    }
}
