//! Finds the errors and warnings that `rouse check` reports for routes and ScaledObjects, each at a field.

use std::{collections::HashMap, sync::Arc};

use rouse_api::{
    ObjectKey,
    route::{Findings, HostPattern, Route, RouteKind, decode_spec},
    scaled_object::ScaledObjectSpec,
    table::Table,
};

use crate::{
    chain::{self, Link, Outcome, RouteFacts, State},
    fields,
    rules::{
        cron,
        route::{host_conflict_in_files, unknown_members},
        scaled_object::invalid_values,
    },
    snapshot::{SCALED_OBJECT, Snapshot},
};

/// Adds what KEDA would refuse in a ScaledObject. `owner` is the kind of route that it is generated from.
pub fn scaling(owner: Option<RouteKind>, name: &str, spec: &ScaledObjectSpec, review: &mut Findings) {
    review.errors.extend(invalid_values(owner, spec));
    for (index, trigger) in spec.triggers.iter().enumerate().filter(|(_, trigger)| trigger.kind == "cron") {
        for (key, fault) in cron::faults(&trigger.metadata) {
            review.error(format!("spec.triggers[{index}].metadata.{key}"), fault);
        }
    }
    if name.len() > 63 {
        let message = "is too long for KEDA, which puts it in a label. Use at most 63 characters";
        review.error("metadata.name", message);
    } else if name.len() > 54 && spec.advanced.horizontal_pod_autoscaler_config.name.is_none() {
        let message = "is too long for KEDA, which puts it in its HPA's name. Use at most 54 characters, \
                       or set spec.advanced.horizontalPodAutoscalerConfig.name";
        review.warn("metadata.name", message);
    }
}

/// Returns a review for each route, in order, of the objects that it refers to and of its claims to hosts.
pub fn routes(snapshot: &Snapshot, routes: &[Arc<Route>]) -> Vec<Findings> {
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
            review.error(field, host_conflict_in_files(winner));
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

fn references(snapshot: &Snapshot, route: &Route) -> Findings {
    let mut review = Findings::default();
    let facts = RouteFacts::new(snapshot, route, None);
    let mut report = |field: &str, state, message| match state {
        State::Broken => review.error(field, message),
        State::Doubtful | State::Missing | State::Paused => review.warn(field, message),
        State::Ok | State::Unknown => {}
    };
    for Link { field, outcome: Outcome { state, message, fix }, .. } in chain::links(&facts) {
        match fix {
            Some(fix) if state == State::Broken => report(field, state, format!("{message}. {fix}")),
            _ => report(field, state, message),
        }
    }
    for member in unknown_members(route, &snapshot.catalog) {
        review.warn("spec.wakeWith", absent_route(snapshot, route.kind, member));
    }
    review
}

/// Reviews the routes that a ScaledObject's triggers name.
pub fn triggers(snapshot: &Snapshot, scaled_object: &ObjectKey) -> Findings {
    let mut review = Findings::default();
    let object = snapshot.get(SCALED_OBJECT, scaled_object);
    let spec: ScaledObjectSpec = object.and_then(|object| decode_spec(object, drop).ok()).unwrap_or_default();
    for (index, trigger) in spec.triggers.iter().enumerate() {
        let Some((kind, name)) = trigger.route() else { continue };
        let key = scaled_object.sibling(name);
        if snapshot.route_object(kind, &key).is_none() {
            let field = format!("spec.triggers[{index}].metadata.{}", kind.trigger_key());
            review.warn(field, absent_route(snapshot, kind, &key));
        }
    }
    review
}

fn absent_route(snapshot: &Snapshot, kind: RouteKind, key: &ObjectKey) -> String {
    let absence = snapshot.absence((&kind.resource().api_version, &kind.to_string()), key);
    let mut other_kinds = RouteKind::ALL.into_iter().filter(|other| *other != kind);
    match other_kinds.find(|other| snapshot.route_object(*other, key).is_some()) {
        Some(other) => format!("{absence}, but an {other} of that name is; write {}", other.trigger_key()),
        None => absence,
    }
}
