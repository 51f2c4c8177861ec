//! Plans the Service that leads from a route's namespace to the interceptors. `mirrors` gives it endpoints.

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::{
    Resource,
    api::{DynamicObject, ObjectMeta},
};
use rouse_api::{
    crd::{IngressService, ServiceType, TrafficPolicy},
    route::OVER_QUOTA_FIELD,
    service::INGRESS_SERVICE_LABEL,
};
use rouse_platform::cluster::status::Verdict;
use serde::Deserialize;

use crate::{
    model::{Child, Children, Key, Kind, RouteId, TLS_PORT_NAME, annotation, string_map},
    store::Store,
    write::ChildWrites,
};

/// This annotation marks a Service whose `externalTrafficPolicy` the operator has chosen.
const SETS_POLICY: &str = "http.keda.sh/sets-traffic-policy";

/// What the route's `Wired` condition should say.
pub(super) enum Wired {
    Unwanted,
    /// The endpoints have yet to be written. The stored condition is kept, so that it does not flap.
    Pending,
    Known(Verdict),
}

/// Returns the writes, and what `Wired` says if they succeed.
pub(super) fn plan(store: &Store, (kind, key): &RouteId, route: &DynamicObject) -> (ChildWrites, Wired) {
    // A route that is over its namespace's quota arrives without its spec, and keeps the Service that it has.
    if route.data.get(OVER_QUOTA_FIELD).is_some() {
        return (ChildWrites::default(), Wired::Pending);
    }
    let refuse = |reason, message: &str| (ChildWrites::default(), Wired::Known(Verdict::no(reason, message)));
    let parent = Key::Route(*kind, key.clone());
    let stored = store.children.of(&parent);
    let spec = match Option::<IngressService>::deserialize(&route.data["spec"]["ingressService"]) {
        Ok(Some(spec)) => spec,
        Ok(None) => return (ChildWrites::delete(stored), Wired::Unwanted),
        Err(error) => return refuse("InvalidSpec", &format!("spec.ingressService: {error}")),
    };
    if !store.installation.ingress_services {
        let message =
            "This installation keeps no ingress Services. Ask an admin to set ingressServices.enabled.";
        return refuse("Disabled", message);
    }
    let namespace = &store.installation.namespace;
    let proxy = store.proxy_for(&key.namespace);
    let Some(ports) = store.admin.ports_of(proxy) else {
        let message = format!(
            "The operator does not see the interceptor's Service {namespace}/{proxy}. \
             Ask an admin to check KEDA_HTTP_OPERATOR_PROXY_SERVICE and the operator's rights."
        );
        return refuse("InterceptorNotFound", &message);
    };
    let id = (Kind::Service, key.sibling(&spec.name));
    let success = format!("Service {} leads to {namespace}/{proxy}.", spec.name);
    let wired = match store.mirrored.get(&id.1) {
        Some(Ok(())) => Wired::Known(Verdict::yes("Reconciled", success)),
        Some(Err(verdict)) => Wired::Known(verdict.clone()),
        None => Wired::Pending,
    };
    let policy = traffic_policy(&spec, store.children.get(&id).and_then(Child::as_service));
    let mut service = service(spec, policy, ports);
    service.metadata.owner_references = Some(Vec::from_iter(route.controller_owner_ref(&kind.resource())));
    let wanted = Children::from([(id, Child::Service(service.into()))]);
    (ChildWrites::new(&parent, namespace, &wanted, stored), wired)
}

fn service(spec: IngressService, policy: Option<TrafficPolicy>, proxy_ports: &[ServicePort]) -> Service {
    let mut annotations = spec.annotations;
    if policy.is_some() {
        annotations.get_or_insert_default().insert(SETS_POLICY.into(), "true".into());
    }
    let ports = proxy_ports.iter().cloned().map(|proxy_port| {
        let ServicePort { name, port, app_protocol, .. } = proxy_port;
        let chosen = if name.as_deref() == Some(TLS_PORT_NAME) { spec.tls_port } else { spec.port };
        ServicePort { name, port: chosen.unwrap_or(port), app_protocol, ..ServicePort::default() }
    });
    let labels = Some(string_map(&[(INGRESS_SERVICE_LABEL, "true")]));
    // The variants of both enums are spelled as Kubernetes spells their values.
    let spec = ServiceSpec {
        type_: spec.kind.map(|kind| format!("{kind:?}")),
        external_traffic_policy: policy.map(|policy| format!("{policy:?}")),
        ports: Some(ports.collect()),
        ..ServiceSpec::default()
    };
    let metadata = ObjectMeta { labels, annotations, ..ObjectMeta::default() };
    Service { metadata, spec: Some(spec), status: None }
}

/// `Local` is the default, because with `Cluster` a client arrives from a node's address, whose forwarding
/// headers are trusted. A NodePort from an older release keeps `Cluster`, since no health check would steer
/// its clients away from the nodes without an interceptor.
fn traffic_policy(spec: &IngressService, stored: Option<&Service>) -> Option<TrafficPolicy> {
    let is_older_node_port = stored.is_some_and(|service| {
        let kind = service.spec.as_ref().and_then(|spec| spec.type_.as_deref());
        kind == Some("NodePort") && annotation(&service.metadata, SETS_POLICY).is_none()
    });
    match spec.kind? {
        ServiceType::ClusterIP => None,
        ServiceType::NodePort if is_older_node_port => spec.external_traffic_policy,
        _ => spec.external_traffic_policy.or(Some(TrafficPolicy::Local)),
    }
}
