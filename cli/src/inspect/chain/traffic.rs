//! The links that carry a request to a pod.

use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    overview::{Census, Phase, Pods},
    route::{Destination, RESPONSE_BODY_LABEL},
    service::{Endpoints, SERVICE_NAME_LABEL, Service},
};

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
            None => fine(format!("{} {}", self.route.kind, self.route.key)),
        }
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
            (1.., _) if self.held() > 0 && self.route.target.max_requests_per_pod.is_none() => broken(
                format!(
                    "pods are ready, but take no connection: {} held",
                    count(self.held() as usize, "request")
                ),
                "Unless they have only just started, make the Service's targetPort the port that they listen on, and let the interceptors through any NetworkPolicy.",
            ),
            (0, 0) if running > Some(0) => broken(
                "the workload has ready pods, but the Service lists none for this port",
                "Check the Service's selector, and that the pods have the port that its targetPort names.",
            ),
            (ready, starting) => fine(format!("{}: {ready} ready, {starting} starting", pods.phase(None))),
        }
    }
}
