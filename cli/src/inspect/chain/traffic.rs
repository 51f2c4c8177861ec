//! The links that carry a request to a pod.

use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    crd::NO_RULES,
    route::{Destination, RESPONSE_BODY_LABEL},
    service::{Endpoints, PortRef, SERVICE_NAME_LABEL, Service},
};
use rouse_diagnosis::overview::{Census, Phase, Pods};
use serde_json::Value;

use super::{Chain, Outcome, State, broken, fine, reported};
use crate::{
    inspect::objects::{CONFIG_MAP, SERVICE, SLICE},
    output::count,
};

impl Chain<'_> {
    pub(super) fn route(&self) -> Outcome {
        match self
            .condition("Ready")
            .filter(|(reason, _)| !["ServiceNotFound", "PortNotFound"].contains(reason))
        {
            Some(condition) => reported(condition),
            None if self.route.rules.is_empty() && !self.is_woken_by_another() => {
                let (finding, fix) = NO_RULES.split_once(". ").unwrap_or_default();
                broken(finding, fix)
            }
            None => fine(format!("{} {}", self.route.kind, self.route.key)),
        }
    }

    fn is_woken_by_another(&self) -> bool {
        let catalog = &self.objects.catalog;
        let others = catalog.keys().filter(|key| **key != self.route.key);
        others.filter_map(|key| catalog.serving(key)).any(|other| other.wake_with.contains(&self.route.key))
    }

    pub(in crate::inspect) fn service(
        &self,
        Destination { service: key, port, .. }: &Destination,
    ) -> Outcome {
        let Some(service) = self.objects.get(SERVICE, key) else {
            return self.absent(
                SERVICE,
                self.objects.absence(SERVICE, key),
                "Create it, or name another in the route.",
            );
        };
        match service.clone().try_parse().map(Service::from_object) {
            Ok(service) if service.port(port).is_some() => fine(format!("{}, port {port}", key.name)),
            Ok(service) => broken(
                format!("Service {key} has no TCP port {port}"),
                format!("Name one of: {}.", service.port_list()),
            ),
            Err(error) => broken(
                format!("Service {key} is not valid: {}", rouse_platform::describe(&error)),
                "Correct it.",
            ),
        }
    }

    /// `None` for a route that takes no body from a ConfigMap.
    pub(super) fn responses(&self) -> Option<Outcome> {
        let outcomes =
            self.route.config_map_bodies().map(|(name, key)| match self.objects.get(CONFIG_MAP, name) {
                None => self.absent(
                    CONFIG_MAP,
                    self.objects.absence(CONFIG_MAP, name),
                    "Create it, or clients get 500.",
                ),
                Some(map) if map.labels().get(RESPONSE_BODY_LABEL).is_none_or(|value| value != "true") => {
                    broken(
                        format!("ConfigMap {name} needs the label {RESPONSE_BODY_LABEL}: \"true\""),
                        "Add it, or clients get 500.",
                    )
                }
                Some(map) => match key.filter(|key| map.data["data"][key].is_null()) {
                    Some(key) => {
                        broken(format!("ConfigMap {name} has no key {key}"), "Add it, or clients get 500.")
                    }
                    None => fine(format!("from ConfigMap {}", name.name)),
                },
            });
        outcomes.max_by_key(|outcome| outcome.0)
    }

    fn pods(&self) -> Pods {
        let (key, mut census) = (&self.route.target.service, Census::default());
        let service = self
            .objects
            .get(SERVICE, key)
            .and_then(|it| it.clone().try_parse().ok())
            .map(Service::from_object);
        let port = service.as_ref().and_then(|service| service.port(&self.route.target.port)?.name);
        census.set_service(key.clone(), service);
        let is_own = |slice: &DynamicObject| {
            slice.labels().get(SERVICE_NAME_LABEL).is_some_and(|name| **name == *key.name)
        };
        for (slice, object) in self.objects.beside(SLICE, key).filter(|(_, slice)| is_own(slice)) {
            let endpoints = object.clone().try_parse().ok().and_then(Endpoints::from_object);
            let has_port = |it: &Endpoints| {
                port.as_ref().is_none_or(|port| it.ports.iter().any(|(name, _)| name == port))
            };
            census.set_endpoints(slice.clone(), endpoints.filter(has_port));
        }
        census.behind(key)
    }

    pub(super) fn endpoints(&self, service: &DynamicObject) -> Outcome {
        let (workload, selector) = (self.workload_object(), service.data["spec"]["selector"].as_object());
        let labels =
            workload.and_then(|workload| workload.data["spec"]["template"]["metadata"]["labels"].as_object());
        let unmet =
            labels.and_then(|labels| selector?.iter().find(|(name, value)| labels.get(*name) != Some(value)));
        if let (Some((name, value)), Some(workload)) = (unmet, workload) {
            let finding = format!(
                "Service {} selects {name}: {value}, which the pods of {} lack",
                service.name_any(),
                workload.name_any()
            );
            return broken(finding, "Make the selector and the pods' labels agree.");
        } else if self.traffic.is_some_and(|traffic| traffic.refusing) {
            return broken(
                format!(
                    "pods are ready, but take no connection: {} held",
                    count(self.held() as usize, "request")
                ),
                "Unless they have only just started, make the Service's targetPort the port that they listen on, and let the interceptors through any NetworkPolicy.",
            );
        } else if let Some(outcome) = workload.and_then(|workload| self.undeclared_port(service, workload)) {
            return outcome;
        } else if !self.objects.is_live {
            return fine("known only in a cluster");
        } else if let Some(cause) = self.objects.unreadable(SLICE) {
            return Outcome(State::Unknown, cause.into(), None);
        }
        let (pods, running) =
            (self.pods(), workload.and_then(|workload| workload.data["status"]["readyReplicas"].as_u64()));
        match (pods.ready, pods.starting) {
            (0, 0) if pods.phase(None) == Phase::Awake => {
                fine("an ExternalName, which counts as always ready")
            }
            (0, starting @ 1..) => Outcome(
                State::Unknown,
                format!(
                    "waking: {starting} starting, and none ready. If that lasts, `kubectl describe pod` shows the readiness probe's failures"
                ),
                None,
            ),
            (ready @ 1.., _) if self.held() > 0 => fine(format!(
                "awake: {ready} ready, and releasing {} as they have room",
                count(self.held() as usize, "held request")
            )),
            (0, 0) if running > Some(0) => broken(
                "the workload has ready pods, but the Service lists none for this port",
                "Check the Service's selector, and that the pods have the port that its targetPort names.",
            ),
            (ready, starting) => {
                fine(format!("{}: {ready} ready, {starting} starting", pods.phase(self.traffic)))
            }
        }
    }

    /// A pod may listen on a port that it does not declare, and a webhook may add a sidecar that declares
    /// one. So this is only a doubt.
    fn undeclared_port(&self, service: &DynamicObject, workload: &DynamicObject) -> Option<Outcome> {
        let spec = Some(&service.data["spec"]).filter(|spec| spec["selector"].is_object())?;
        let port = items(&spec["ports"]).find(|port| match &self.route.target.port {
            PortRef::Number(number) => port["port"] == *number,
            PortRef::Name(name) => port["name"] == **name,
        })?;
        let target = port.get("targetPort").unwrap_or(&port["port"]);
        let pod = &workload.data["spec"]["template"]["spec"];
        let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
        let declared: Vec<_> = containers.flat_map(|container| items(&container["ports"])).collect();
        let is_declared =
            declared.iter().any(|port| port["containerPort"] == *target || port["name"] == *target);
        if is_declared || !pod.is_object() || declared.is_empty() && target.is_number() {
            return None;
        }
        let numbers = Vec::from_iter(declared.iter().map(|port| port["containerPort"].to_string()));
        let finding = format!(
            "Service {} has targetPort {target}, but the pods of {} declare {}",
            service.name_any(),
            workload.name_any(),
            if numbers.is_empty() { "no port".into() } else { format!("only {}", numbers.join(", ")) }
        );
        Some(Outcome(State::Doubtful, finding, None))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
