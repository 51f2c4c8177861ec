//! One route, with the objects around it that every link needs.

use kube::api::DynamicObject;
use rouse_api::{
    route::{Route, RouteKind},
    scaled_object::ScaledObjectSpec,
};

use super::link::{Outcome, State};
use crate::{
    Finding,
    attach::files::Files,
    overview::Traffic,
    rules::route::no_http_port_in_status,
    snapshot::{Kind, Snapshot},
    status::{StoredCondition, false_condition},
};

pub struct RouteFacts<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) route: &'a Route,
    /// The object that `route` was read from.
    pub(crate) object: Option<&'a DynamicObject>,
    pub(crate) scaling: Option<Scaling<'a>>,
    /// This is `None` if no scaler was asked, or none answered.
    pub(crate) traffic: Option<&'a Traffic>,
}

/// The ScaledObject that scales on a route.
pub(crate) struct Scaling<'a> {
    /// This is the ScaledObject itself or, in files, the route that the operator will generate it from.
    pub(crate) object: &'a DynamicObject,
    /// The kind of `object`, if that is a route.
    pub(crate) generated_from: Option<RouteKind>,
    pub(crate) spec: ScaledObjectSpec,
}

impl<'a> RouteFacts<'a> {
    pub fn new(snapshot: &'a Snapshot, route: &'a Route, traffic: Option<&'a Traffic>) -> Self {
        let generated = |kind| {
            let object = snapshot.route_object(kind, &route.key)?;
            Some(Scaling { object, generated_from: Some(kind), spec: snapshot.generated_spec(kind, object)? })
        };
        let scaling = match snapshot.scaled_object_of(route) {
            Some((object, spec)) => Some(Scaling { object, generated_from: None, spec }),
            None => generated(RouteKind::InterceptorRoute).or_else(|| generated(RouteKind::HttpScaledObject)),
        };
        Self { snapshot, route, object: snapshot.route_object(route.kind, &route.key), scaling, traffic }
    }

    /// Returns a finding if the route is written for requests, but the Service that it attaches carries none.
    pub fn no_http_port(&self) -> Option<Finding> {
        match self.object.filter(|_| self.route.attach)? {
            object if self.snapshot.is_live => no_http_port_in_status(self.route, object),
            _ => Files::new(self.snapshot).no_http_port(self.route),
        }
    }

    pub(super) fn held_requests(&self) -> u64 {
        self.traffic.map_or(0, |traffic| traffic.held)
    }

    pub(super) fn false_condition(&self, kind: &str) -> Option<StoredCondition<'a>> {
        false_condition(self.object?, kind)
    }

    pub(super) fn workload(&self) -> Option<&'a DynamicObject> {
        let workload = &self.scaling.as_ref()?.spec.scale_target_ref;
        self.snapshot.get(workload.version_and_kind(), &self.route.key.sibling(&workload.name))
    }

    /// Returns whether the workload is known not to exist, which explains KEDA's and the HPA's complaints.
    pub(super) fn lacks_workload(&self) -> bool {
        let kind = self.scaling.as_ref().map(|scaling| scaling.spec.scale_target_ref.version_and_kind());
        self.workload().is_none() && kind.is_some_and(|kind| self.snapshot.unreadable(kind).is_none())
    }

    /// Returns the outcome for an object that the snapshot lacks. Only a cluster can prove it absent.
    pub(super) fn absent(&self, kind: Kind<'_>, message: String, fix: &str) -> Outcome {
        match self.snapshot.unreadable(kind) {
            Some(cause) => Outcome::new(State::Unknown, cause),
            None if self.snapshot.is_live => Outcome::broken(message, fix),
            None => {
                let fix = format!("If it is in another file, pass that too. {fix}");
                Outcome { state: State::Missing, message, fix: Some(fix) }
            }
        }
    }
}
