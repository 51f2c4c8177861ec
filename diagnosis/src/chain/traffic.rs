//! The links that carry a request to a pod: the ingress Service, the route, its Service and the endpoints.

use std::sync::Arc;

use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    attach::{ATTACHED, CHILD_LABEL, PODS_OF_LABEL},
    route::{Destination, RESPONSE_BODY_LABEL, Route},
    service::{Endpoints, PortRef, SERVICE_NAME_LABEL, Service},
};

use super::{
    facts::RouteFacts,
    link::{Outcome, State},
};
use crate::{
    attach::files::Files,
    overview::{Census, Phase, Pods},
    rules::{route::no_rules, service::missing_port},
    snapshot::{CONFIG_MAP, ENDPOINT_SLICE, SERVICE},
    status::{self, items},
    text::count,
};

/// Returns `None` for a route without an ingress Service, and in files unless another Service has its name.
pub(super) fn ingress_service(facts: &RouteFacts<'_>) -> Option<Outcome> {
    let object = facts.object?;
    let name = object.data["spec"]["ingressService"]["name"].as_str()?;
    if !facts.snapshot.is_live {
        let other = facts.snapshot.get(SERVICE, &facts.route.key.sibling(name))?;
        return other.data["spec"]["selector"].is_object().then(|| {
            let message = format!("Service {name} is another Service already");
            Outcome::broken(message, "Give the ingress Service a name of its own.")
        });
    }
    Some(match status::conditions(object).find(|condition| condition.kind == "Wired") {
        Some(condition) if condition.status == "False" => condition.into(),
        Some(_) => Outcome::ok(format!("Service {name}")),
        None => Outcome::new(State::Unknown, format!("the operator has not reported on Service {name}")),
    })
}

/// Returns `None` for a route without `attach`.
pub(super) fn attached(facts: &RouteFacts<'_>) -> Option<Outcome> {
    let object = facts.object.filter(|_| facts.route.attach)?;
    if !facts.snapshot.is_live {
        let refusal = Files::new(facts.snapshot).refusal(&facts.route.target.service);
        return Some(
            refusal.map_or_else(|| Outcome::ok("nothing in the files stands in the way"), Outcome::from),
        );
    }
    Some(match status::conditions(object).find(|condition| condition.kind == "Attached") {
        Some(condition) if ["Attaching", "Detaching"].contains(&condition.reason) => {
            Outcome::new(State::Unknown, condition.message)
        }
        Some(condition) if condition.status == "False" => condition.into(),
        Some(condition) => Outcome::ok(condition.message.trim_end_matches('.')),
        None => Outcome::new(State::Unknown, "the operator has not reported on it"),
    })
}

pub(super) fn route(facts: &RouteFacts<'_>) -> Outcome {
    let key = &facts.route.key;
    let wakes_it = |other: &Arc<Route>| other.key != *key && other.wake_with.contains(key);
    // The Service link reports these two reasons.
    if let Some(condition) = facts.false_condition("Ready")
        && !["ServiceNotFound", "PortNotFound"].contains(&condition.reason)
    {
        condition.into()
    } else if let Some(finding) =
        no_rules(facts.route, || facts.snapshot.catalog.serving_routes().any(wakes_it))
    {
        finding.into()
    } else {
        Outcome::ok(format!("{} {key}", facts.route.kind))
    }
}

/// Returns the worst outcome among the ConfigMaps that the route takes response bodies from, if it has any.
pub(super) fn responses(facts: &RouteFacts<'_>) -> Option<Outcome> {
    let outcomes = facts.route.config_map_bodies().map(|(name, key)| response_body(facts, name, key));
    outcomes.max_by_key(|outcome| outcome.state)
}

fn response_body(facts: &RouteFacts<'_>, name: &ObjectKey, key: Option<&str>) -> Outcome {
    const ADD_IT: &str = "Add it, or clients get 500.";
    let Some(map) = facts.snapshot.get(CONFIG_MAP, name) else {
        let message = facts.snapshot.absence(CONFIG_MAP, name);
        return facts.absent(CONFIG_MAP, message, "Create it, or clients get 500.");
    };
    if map.labels().get(RESPONSE_BODY_LABEL).is_none_or(|value| value != "true") {
        Outcome::broken(format!("ConfigMap {name} needs the label {RESPONSE_BODY_LABEL}: \"true\""), ADD_IT)
    } else if let Some(key) = key.filter(|key| map.data["data"][key].is_null()) {
        Outcome::broken(format!("ConfigMap {name} has no key {key}"), ADD_IT)
    } else {
        Outcome::ok(format!("from ConfigMap {}", name.name))
    }
}

pub(super) fn service(facts: &RouteFacts<'_>, destination: &Destination) -> Outcome {
    let key = &destination.service;
    let Some(object) = facts.snapshot.get(SERVICE, key) else {
        let message = facts.snapshot.absence(SERVICE, key);
        return facts.absent(SERVICE, message, "Create it, or name another in the route.");
    };
    let service = object.clone().try_parse().map(Service::from_object);
    match service.map(|service| missing_port(destination, &service)) {
        Ok(None) if destination.port == PortRef::First => Outcome::ok(&*key.name),
        Ok(None) => Outcome::ok(format!("{}, port {}", key.name, destination.port)),
        Ok(Some(finding)) => finding.into(),
        Err(error) => Outcome::broken(format!("Service {key} is not valid: {error}"), "Correct it."),
    }
}

pub(super) fn endpoints(facts: &RouteFacts<'_>, service: &DynamicObject) -> Outcome {
    let workload = facts.workload();
    let held = facts.held_requests();
    let port = &facts.route.target.port;
    if let Some(outcome) = workload.and_then(|workload| unmatched_selector(service, workload)) {
        return outcome;
    } else if facts.traffic.is_some_and(|traffic| traffic.refusing) {
        return Outcome::broken(
            format!("pods are ready, but take no connection: {} held", count(held, "request")),
            "Unless they have only just started, make the Service's targetPort the port that they listen on, and \
             let the interceptors through any NetworkPolicy.",
        );
    } else if let Some(outcome) = workload.and_then(|workload| undeclared_port(port, service, workload)) {
        return outcome;
    } else if !facts.snapshot.is_live {
        return Outcome::ok("known only in a cluster");
    } else if let Some(cause) = facts.snapshot.unreadable(ENDPOINT_SLICE) {
        return Outcome::new(State::Unknown, cause);
    }
    let pods = count_pods(facts, service);
    let ready_replicas = workload.and_then(|workload| workload.data["status"]["readyReplicas"].as_u64());
    match (pods.ready, pods.starting) {
        (0, 0) if pods.phase(None) == Phase::Awake => {
            Outcome::ok("an ExternalName, which counts as always ready")
        }
        (0, 0) if ready_replicas > Some(0) => Outcome::broken(
            "the workload has ready pods, but the Service lists none for this port",
            "Check the Service's selector, and that the pods have the port that its targetPort names.",
        ),
        (0, starting @ 1..) => {
            let advice = "If that lasts, `kubectl describe pod` shows the readiness probe's failures";
            Outcome::new(State::Unknown, format!("waking: {starting} starting, and none ready. {advice}"))
        }
        (0, 0) if workload.is_some_and(|workload| workload.data["spec"]["replicas"].as_u64() > Some(0)) => {
            Outcome::new(
                State::Unknown,
                "waking: the workload has replicas, but none of its pods has an address yet",
            )
        }
        (ready @ 1.., _) if held > 0 => Outcome::ok(format!(
            "awake: {ready} ready, and releasing {} as they have room",
            count(held, "held request")
        )),
        (ready, starting) => {
            Outcome::ok(format!("{}: {ready} ready, {starting} starting", pods.phase(facts.traffic)))
        }
    }
}

/// Counts the pods that the Service's EndpointSlices list for the route's port.
fn count_pods(facts: &RouteFacts<'_>, service: &DynamicObject) -> Pods {
    let Destination { service: key, port, .. } = &facts.route.target;
    let service = service.clone().try_parse().ok().map(Service::from_object);
    let port_name = service.as_ref().and_then(|service| service.port(port)?.name);
    let has_port =
        |it: &Endpoints| port_name.as_ref().is_none_or(|port| it.ports.iter().any(|(name, _)| name == port));
    let mut census = Census::default();
    census.set_service(key.clone(), service);
    for (slice, object) in facts.snapshot.in_namespace(ENDPOINT_SLICE, &key.namespace) {
        let labels = object.labels();
        let names_it = |label| labels.get(label).is_some_and(|name| **name == *key.name);
        // The slices that the operator writes list interceptors, and not the app's pods.
        if names_it(PODS_OF_LABEL) || names_it(SERVICE_NAME_LABEL) && !labels.contains_key(CHILD_LABEL) {
            let endpoints = object.clone().try_parse().ok().and_then(Endpoints::from_object);
            census.set_endpoints(slice.clone(), endpoints.filter(has_port));
        }
    }
    census.behind(key)
}

fn unmatched_selector(service: &DynamicObject, workload: &DynamicObject) -> Option<Outcome> {
    let selector = service.data["spec"]["selector"].as_object()?;
    let labels = workload.data["spec"]["template"]["metadata"]["labels"].as_object()?;
    let (name, value) =
        selector.iter().find(|(name, value)| *name != ATTACHED && labels.get(*name) != Some(value))?;
    let service = service.name_any();
    let workload = workload.name_any();
    let message = format!("Service {service} selects {name}: {value}, which the pods of {workload} lack");
    Some(Outcome::broken(message, "Make the selector and the pods' labels agree."))
}

/// A `targetPort` that no container declares is only doubtful. A pod may listen on a port without declaring
/// it, and a webhook may add a sidecar that declares it.
fn undeclared_port(port: &PortRef, service: &DynamicObject, workload: &DynamicObject) -> Option<Outcome> {
    let spec = Some(&service.data["spec"]).filter(|spec| spec["selector"].is_object())?;
    let port = items(&spec["ports"]).find(|listed| match port {
        PortRef::Number(number) => listed["port"] == *number,
        PortRef::Name(name) => listed["name"] == **name,
        PortRef::First => true,
    })?;
    let target = port.get("targetPort").unwrap_or(&port["port"]);
    let pod = &workload.data["spec"]["template"]["spec"];
    let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
    let declared: Vec<_> = containers.flat_map(|container| items(&container["ports"])).collect();
    let is_declared = declared.iter().any(|port| port["containerPort"] == *target || port["name"] == *target);
    if is_declared || !pod.is_object() || declared.is_empty() && target.is_number() {
        return None;
    }
    let numbers: Vec<_> = declared.iter().map(|port| port["containerPort"].to_string()).collect();
    let message = format!(
        "Service {} has targetPort {target}, but the pods of {} declare {}",
        service.name_any(),
        workload.name_any(),
        if numbers.is_empty() { "no port".into() } else { format!("only {}", numbers.join(", ")) }
    );
    Some(Outcome::new(State::Doubtful, message))
}
