//! Finds the errors and warnings that `rouse check` reports for routes and ScaledObjects, each at a field.

use std::{collections::HashMap, sync::Arc};

use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    route::{FieldFinding, HostPattern, Route, RouteKind, decode_spec},
    scaled_object::ScaledObjectSpec,
    table::Table,
};

use crate::{
    chain::{self, Link, Outcome, RouteFacts, State},
    fields,
    rules::{route::unknown_members, scaled_object::invalid_values},
    snapshot::{SCALED_OBJECT, Snapshot},
};

/// What is wrong with one object.
#[derive(Default)]
pub struct Review {
    pub errors: Vec<FieldFinding>,
    pub warnings: Vec<FieldFinding>,
}

impl Review {
    pub fn error(&mut self, field: &str, message: impl std::fmt::Display) {
        self.errors.push(FieldFinding::new(field, message));
    }

    fn warn(&mut self, field: &str, message: impl std::fmt::Display) {
        self.warnings.push(FieldFinding::new(field, message));
    }

    fn add(&mut self, state: State, field: &str, message: String) {
        match state {
            State::Broken => self.error(field, message),
            State::Doubtful | State::Missing | State::Paused => self.warn(field, message),
            State::Ok | State::Unknown => {}
        }
    }

    /// Checks what KEDA would refuse in a ScaledObject. `object` is that ScaledObject, or the route that it
    /// is generated from.
    pub fn check_scaling(
        &mut self,
        generated_from: Option<RouteKind>,
        object: &DynamicObject,
        spec: &ScaledObjectSpec,
    ) {
        self.errors.extend(invalid_values(generated_from, spec));
        match object.name_any().len() {
            64.. => self.error(
                "metadata.name",
                "is too long for KEDA, which puts it in a label. Use at most 63 characters",
            ),
            55.. if spec.advanced.horizontal_pod_autoscaler_config.name.is_none() => self.warn(
                "metadata.name",
                "is too long for KEDA, which puts it in its HPA's name. Use at most 54 characters, \
                 or set spec.advanced.horizontalPodAutoscalerConfig.name",
            ),
            _ => {}
        }
    }
}

/// Returns a review for each route, in order, of the objects that it refers to and of its claims to hosts.
pub fn routes(snapshot: &Snapshot, routes: &[Arc<Route>]) -> Vec<Review> {
    let mut table = Table::default();
    let mut first_claims = HashMap::new();
    for route in routes {
        table.insert(route.clone());
    }
    let reviews = routes.iter().map(|route| {
        let mut review = references(snapshot, route);
        let field = fields::routing(route.kind).rules;
        // An ingress Service leads to its own namespace's routes, whatever other namespaces claim.
        let has_ingress_service = snapshot.has_ingress_service(&route.key.namespace);
        if let Some(winner) = table.shadowed_by(&route.key)
            && (!has_ingress_service || winner.key.namespace == route.key.namespace)
        {
            let message =
                format!("{} {} claims the same requests, and only one can get them", winner.kind, winner.key);
            review.error(field, format!("{message}. Change the hosts, paths or headers."));
            return review;
        }
        for host in route.hosts().into_iter().filter(|host| **host != HostPattern::Any) {
            let first = *first_claims.entry(host.to_string()).or_insert(&route.key);
            if first.namespace != route.key.namespace && !has_ingress_service {
                let rule = "The first to be applied gets it, unless it is in hostOwnership.sharedHosts";
                review.warn(field, format!("route {first} of another namespace also claims {host}. {rule}"));
            }
        }
        review
    });
    reviews.collect()
}

fn references(snapshot: &Snapshot, route: &Route) -> Review {
    let mut review = Review::default();
    let facts = RouteFacts::new(snapshot, route, None);
    for Link { field, outcome: Outcome { state, message, fix }, .. } in chain::links(&facts) {
        match fix {
            Some(fix) if state == State::Broken => review.error(field, format!("{message}. {fix}")),
            _ => review.add(state, field, message),
        }
    }
    if let Some(fallback) = &route.cold_start.fallback {
        let outcome = chain::service(&facts, fallback);
        review.add(outcome.state, fields::routing(route.kind).fallback, outcome.message);
    }
    for member in unknown_members(route, &snapshot.catalog) {
        review.warn("spec.wakeWith", absent_route(snapshot, route.kind, member));
    }
    review
}

/// Reviews the routes that a ScaledObject's triggers name.
pub fn triggers(snapshot: &Snapshot, scaled_object: &ObjectKey) -> Review {
    let mut review = Review::default();
    let object = snapshot.get(SCALED_OBJECT, scaled_object);
    let spec: ScaledObjectSpec = object.and_then(|object| decode_spec(object, drop).ok()).unwrap_or_default();
    for (index, trigger) in spec.triggers.iter().enumerate() {
        let Some((kind, name)) = trigger.route() else { continue };
        let key = scaled_object.sibling(name);
        if snapshot.route_object(kind, &key).is_none() {
            let field = format!("spec.triggers[{index}].metadata.{}", kind.trigger_key());
            review.warn(&field, absent_route(snapshot, kind, &key));
        }
    }
    review
}

fn absent_route(snapshot: &Snapshot, kind: RouteKind, key: &ObjectKey) -> String {
    let absence = snapshot.absence((&kind.resource().api_version, &kind.to_string()), key);
    match RouteKind::ALL
        .into_iter()
        .find(|other| *other != kind && snapshot.route_object(*other, key).is_some())
    {
        Some(other) => format!("{absence}, but an {other} of that name is; write {}", other.trigger_key()),
        None => absence,
    }
}
