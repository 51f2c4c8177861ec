//! What has to hold for a request to wake an app, link by link.

mod reports;
mod scaling;
mod traffic;

use kube::api::DynamicObject;
use rouse_api::{
    route::{Route, RouteKind},
    scaled_object::ScaledObjectSpec,
};
use rouse_diagnosis::overview::Traffic;
use serde::Serialize;

use super::{
    false_condition,
    objects::{Kind, Objects, SERVICE},
};
use crate::input::bounds;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    Ok,
    /// It could not be read.
    Unknown,
    /// It is probably wrong, but can work.
    Doubtful,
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
    /// `None` where no scaler was asked.
    traffic: Option<&'a Traffic>,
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
    pub(super) fn new(objects: &'a Objects, route: &'a Route, traffic: Option<&'a Traffic>) -> Self {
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
        Self { objects, route, traffic, source: objects.source_of(route.kind, &route.key), scaling }
    }

    pub(super) fn links(&self) -> Vec<Link> {
        let service = self.objects.get(SERVICE, &self.route.target.service);
        let outcomes = [
            ("Route", Some(self.route())),
            ("Responses", self.responses()),
            ("Service", Some(self.service(&self.route.target))),
            ("Endpoints", service.map(|service| self.endpoints(service))),
            ("ScaledObject", Some(self.scaled_object())),
            ("HPA", self.scaling.as_ref().map(|scaling| self.hpa(scaling))),
            ("Workload", self.scaling.as_ref().map(|scaling| self.workload(scaling))),
            ("Ingress", self.ingress_service()),
            ("Last wake", self.last_wake()),
        ];
        let link = |(name, outcome): (_, Option<_>)| {
            outcome.map(|Outcome(state, finding, fix)| Link { name, state, finding, fix })
        };
        let mut links: Vec<_> = outcomes.into_iter().filter_map(link).collect();
        if links.iter().all(|link| link.fix.is_none()) {
            links.extend(link(("Status", self.other_problem())));
        }
        links
    }

    /// The route's field that a link starts from.
    pub(super) fn field_of(&self, link: &Link) -> &'static str {
        match (link.name, self.route.kind, self.scaling.as_ref().and_then(|scaling| scaling.generated_from)) {
            ("Service" | "Endpoints", RouteKind::InterceptorRoute, _) => "spec.target.service",
            ("Service" | "Endpoints", RouteKind::HttpScaledObject, _) => "spec.scaleTargetRef.service",
            ("Route" | "Responses", ..) => "spec",
            ("Ingress", ..) => "spec.ingressService",
            (_, kind, Some(source)) if kind == source => bounds::fields(Some(kind))[3],
            _ => "metadata.name",
        }
    }

    fn held(&self) -> u64 {
        self.traffic.map_or(0, |traffic| traffic.held)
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
}
