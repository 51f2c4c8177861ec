//! What has to hold for a request to wake an app, link by link.

use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    overview::{Census, Pods},
    route::{Destination, Route, RouteKind},
    scaled_object::{ScaledObjectSpec, paused_by},
    service::{Endpoints, SERVICE_NAME_LABEL, Service},
};
use serde::Serialize;

use super::{
    false_condition,
    objects::{HPA, Kind, Objects, SCALED_OBJECT, SERVICE, SLICE, kind_of},
};
use crate::{input::bounds, output::count};

const DEFAULT_MAX_REPLICAS: i32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    Ok,
    /// It could not be read.
    Unknown,
    /// From the files, though it may be elsewhere.
    Missing,
    Paused,
    Broken,
}

#[derive(Serialize)]
pub(super) struct Link {
    pub(super) name: &'static str,
    pub(super) state: State,
    pub(super) finding: String,
    pub(super) fix: Option<String>,
}

/// A link but for its name.
pub(super) struct Outcome(pub(super) State, pub(super) String, pub(super) Option<String>);

fn fine(finding: impl Into<String>) -> Outcome {
    Outcome(State::Ok, finding.into(), None)
}

fn broken(finding: impl Into<String>, fix: impl Into<String>) -> Outcome {
    Outcome(State::Broken, finding.into(), Some(fix.into()))
}

/// The operator's messages have their fix in them.
fn reported((reason, message): (&str, &str)) -> Outcome {
    broken(format!("the operator reports {reason}"), message)
}

pub(super) struct Chain<'a> {
    objects: &'a Objects,
    route: &'a Route,
    source: Option<&'a DynamicObject>,
    pub(super) scaling: Option<Scaling<'a>>,
}

pub(super) struct Scaling<'a> {
    /// The ScaledObject or, in files, the route that the operator will make it from.
    pub(super) object: &'a DynamicObject,
    pub(super) generated_from: Option<RouteKind>,
    pub(super) spec: ScaledObjectSpec,
}

impl<'a> Chain<'a> {
    pub(super) fn new(objects: &'a Objects, route: &'a Route) -> Self {
        let stored = objects.scaled_object_of(route).map(|(object, spec)| Scaling {
            object,
            generated_from: None,
            spec,
        });
        let generated = |kind| {
            let object = objects.source_of(kind, &route.key).filter(|_| !objects.is_live)?;
            Some(Scaling {
                object,
                generated_from: Some(kind),
                spec: ScaledObjectSpec::wanted_by(kind, object, &Default::default())?,
            })
        };
        let scaling = stored.or_else(|| RouteKind::ALL.into_iter().rev().find_map(generated));
        Self { objects, route, source: objects.source_of(route.kind, &route.key), scaling }
    }

    pub(super) fn links(&self) -> Vec<Link> {
        let service = self.objects.get(SERVICE, &self.route.target.service);
        let outcomes = [
            ("Route", Some(self.route())),
            ("Service", Some(self.service(&self.route.target))),
            ("Endpoints", service.map(|service| self.endpoints(service))),
            ("ScaledObject", Some(self.scaled_object())),
            ("HPA", self.scaling.as_ref().map(|scaling| self.hpa(scaling))),
            ("Workload", self.scaling.as_ref().map(|scaling| self.workload(scaling))),
        ];
        let link = |(name, outcome): (_, Option<_>)| {
            outcome.map(|Outcome(state, finding, fix)| Link { name, state, finding, fix })
        };
        outcomes.into_iter().filter_map(link).collect()
    }

    /// The route's field that a link starts from.
    pub(super) fn field_of(&self, link: &Link) -> &'static str {
        match (link.name, self.route.kind, self.scaling.as_ref().and_then(|scaling| scaling.generated_from)) {
            ("Service" | "Endpoints", RouteKind::InterceptorRoute, _) => "spec.target.service",
            ("Service" | "Endpoints", RouteKind::HttpScaledObject, _) => "spec.scaleTargetRef.service",
            (_, kind, Some(source)) if kind == source => bounds::fields(Some(kind))[3],
            _ => "metadata.name",
        }
    }

    fn condition(&self, name: &str) -> Option<(&'a str, &'a str)> {
        false_condition(self.source?, name)
    }

    fn absent(&self, kind: Kind<'_>, finding: String, fix: &str) -> Outcome {
        match self.objects.unreadable(kind) {
            Some(cause) => Outcome(State::Unknown, cause.into(), None),
            None if self.objects.is_live => broken(finding, fix),
            None => Outcome(
                State::Missing,
                finding,
                Some(format!("If it is in another file, pass that too. {fix}")),
            ),
        }
    }

    fn route(&self) -> Outcome {
        match self
            .condition("Ready")
            .filter(|(reason, _)| !["ServiceNotFound", "PortNotFound"].contains(reason))
        {
            Some(condition) => reported(condition),
            None => fine(format!("{} {}", self.route.kind, self.route.key)),
        }
    }

    pub(super) fn service(&self, Destination { service: key, port, .. }: &Destination) -> Outcome {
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

    pub(super) fn pods(&self) -> Pods {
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

    fn endpoints(&self, service: &DynamicObject) -> Outcome {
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
            (0, 0) if running > Some(0) => broken(
                "the workload has ready pods, but the Service lists none for this port",
                "Check the Service's selector, and that the pods have the port that its targetPort names.",
            ),
            (ready, starting) => fine(format!("{}: {ready} ready, {starting} starting", pods.phase(None))),
        }
    }

    fn scaled_object(&self) -> Outcome {
        let Some(Scaling { object, generated_from, spec }) = &self.scaling else {
            let (key, name) = (self.route.kind.trigger_key(), &self.route.key.name);
            let step = if self.route.kind == RouteKind::InterceptorRoute {
                "Set spec.workload, or write"
            } else {
                "Write"
            };
            let fix = format!("{step} a ScaledObject with an external-push trigger that has {key}: {name}.");
            let fix = self.condition("Scalable").map_or(&*fix, |(_, message)| message);
            return self.absent(
                SCALED_OBJECT,
                "no ScaledObject scales on this route, so nothing will wake its workload".into(),
                fix,
            );
        };
        let (key, workload) = (ObjectKey::of(&object.metadata), &spec.scale_target_ref);
        let own_triggers = || spec.triggers.iter().filter(|trigger| trigger.route().is_some());
        if generated_from.is_some() && self.objects.get(SCALED_OBJECT, &key).is_some() {
            broken(
                format!("ScaledObject {key} takes the name of the one that this route would get"),
                "Rename it, or give it a trigger for this route.",
            )
        } else if let Some(annotation) = paused_by(&object.metadata) {
            Outcome(
                State::Paused,
                format!("ScaledObject {} is paused", key.name),
                Some(format!("Remove the annotation {annotation}.")),
            )
        } else if let Some(rival) = self.objects.rival(&key, workload, SCALED_OBJECT) {
            broken(
                format!("ScaledObjects {} and {rival} both scale {}", key.name, workload.name),
                "Write one ScaledObject with a trigger for each route.",
            )
        } else if own_triggers().any(|trigger| trigger.lacks_address()) {
            broken(
                format!("a trigger of ScaledObject {} has no scalerAddress", key.name),
                "Add it, or use the type keda-http.",
            )
        } else if let Some((_, message)) = false_condition(object, "Ready").filter(|_| !self.lacks_workload())
        {
            broken(
                format!("KEDA says of ScaledObject {}: {message}", key.name),
                "See that KEDA can reach the trigger's scalerAddress, and read the log of its operator.",
            )
        } else if self.objects.is_live && object.data["status"]["conditions"].is_null() {
            broken(
                format!("KEDA has not looked at ScaledObject {}", key.name),
                "See that KEDA's operator runs, and watches this namespace.",
            )
        } else {
            let (min, max) =
                (spec.min_replica_count.unwrap_or(0), spec.max_replica_count.unwrap_or(DEFAULT_MAX_REPLICAS));
            let origin = if generated_from.is_some() { ", which the operator writes" } else { "" };
            let slow = if own_triggers().all(|it| it.kind == "external") {
                ". It wakes only at KEDA's next poll; external-push would not wait"
            } else {
                ""
            };
            fine(format!("{}{origin}, from {min} to {max} replicas{slow}", key.name))
        }
    }

    fn hpa(&self, Scaling { object, spec, .. }: &Scaling<'_>) -> Outcome {
        let key = ObjectKey::of(&object.metadata);
        if let Some(rival) = self.objects.rival(&key, &spec.scale_target_ref, HPA) {
            return broken(
                format!("HPA {rival} scales {} too", spec.scale_target_ref.name),
                "Delete it, since KEDA writes one of its own.",
            );
        } else if !self.objects.is_live {
            return fine("KEDA writes it");
        } else if self.lacks_workload() {
            return Outcome(State::Unknown, "KEDA writes it once the workload exists".into(), None);
        }
        let key = key
            .sibling(object.data["status"]["hpaName"].as_str().unwrap_or(&format!("keda-hpa-{}", key.name)));
        let Some(hpa) = self.objects.get(HPA, &key) else {
            return self.absent(
                HPA,
                format!("HPA {key} does not exist"),
                "Read the log of KEDA's operator, which writes it.",
            );
        };
        // It rests while there are no replicas.
        let mut faults =
            ["AbleToScale", "ScalingActive"].into_iter().filter_map(|name| false_condition(hpa, name));
        match faults.find(|(reason, _)| *reason != "ScalingDisabled") {
            Some((_, message)) => broken(
                format!("HPA {} says: {message}", key.name),
                "The app wakes but cannot grow. Check KEDA's metrics adapter, and the workload's selector.",
            ),
            None => fine(&*key.name),
        }
    }

    fn workload_object(&self) -> Option<&'a DynamicObject> {
        let workload = &self.scaling.as_ref()?.spec.scale_target_ref;
        self.objects.get(kind_of(workload), &self.route.key.sibling(&workload.name))
    }

    /// KEDA's and the HPA's complaints then only follow from that.
    fn lacks_workload(&self) -> bool {
        let is_readable = |scaling: &Scaling<'_>| {
            self.objects.unreadable(kind_of(&scaling.spec.scale_target_ref)).is_none()
        };
        self.workload_object().is_none() && self.scaling.as_ref().is_some_and(is_readable)
    }

    fn workload(&self, Scaling { spec, .. }: &Scaling<'_>) -> Outcome {
        let (kind, key) =
            (kind_of(&spec.scale_target_ref), self.route.key.sibling(&spec.scale_target_ref.name));
        let is_about_it = |(reason, _): &(&str, &str)| {
            !["Paused", "ScaledObjectNotReady", "NoScaledObject"].contains(reason)
        };
        let workload = match (self.workload_object(), self.condition("Scalable").filter(is_about_it)) {
            (Some(workload), None) => workload,
            (_, Some(condition)) if !self.lacks_workload() => return reported(condition),
            _ => return self.absent(kind, self.objects.absence(kind, &key), "Create it, or name another."),
        };
        let (status, name) = (&workload.data["status"], format!("{} {}", kind.1, key.name));
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        if let Some(failure) = conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")
        {
            return broken(
                format!("{name} cannot create pods"),
                failure["message"].as_str().unwrap_or_default(),
            );
        }
        match (
            workload.data["spec"]["replicas"].as_u64().filter(|_| self.objects.is_live),
            status["readyReplicas"].as_u64(),
        ) {
            (Some(wanted), ready) => {
                fine(format!("{name}: {}, {} ready", count(wanted as usize, "replica"), ready.unwrap_or(0)))
            }
            (None, _) => fine(name),
        }
    }
}
