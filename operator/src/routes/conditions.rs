//! What a route's `Ready` and `Scalable` conditions should say.

use rouse_api::{
    ObjectKey,
    claims::claimed_elsewhere,
    crd::NO_RULES,
    route::{Destination, InvalidRoute, Route, RouteKind},
};
use rouse_platform::cluster::status::Verdict;

use super::StoredScaledObject;
use crate::{
    cache::{Cache, RouteId, ServiceEntry},
    children::Kind,
    controller::Key,
    targets::{self, Diagnosis},
};

/// Whether traffic can be routed. A sleeping app is ready.
pub(super) fn ready(cache: &Cache, route: Result<&Route, &InvalidRoute>) -> Verdict {
    let route = match route {
        Ok(route) => route,
        Err(invalid) => return Verdict::no("InvalidSpec", invalid.to_string()),
    };
    if cache.routing.catalog.serving(&route.key).is_some_and(|serving| serving.kind != route.kind) {
        return Verdict::yes("Reconciled", "The InterceptorRoute of the same name does the routing.");
    }
    let mut obstacle = shared_port_obstacle(cache, route);
    if let Some(verdict) = obstacle.take_if(|_| !cache.has_own_way_in(&route.key.namespace)) {
        return verdict;
    }
    // The admin's lists are in force on a fleet's proxy Service too, so only a port of its own helps.
    if let Some(verdict) = obstacle.take_if(|it| {
        it.reason == "HostNotAllowed" && !cache.ports.by_namespace.contains_key(&route.key.namespace)
    }) {
        return verdict;
    }
    if let Some(problem) = unreachable(cache, &route.target) {
        return problem;
    }
    if let Some(winner) =
        cache.routing.shadowed_by(&route.key).filter(|it| it.key.namespace == route.key.namespace)
    {
        return conflict(winner);
    }
    let mut notes = vec![match route.rules[..] {
        [] if is_woken_by_another(cache, &route.key) => {
            "The route has no rules, and wakes with others.".to_owned()
        }
        [] => return Verdict::no("NoRules", NO_RULES),
        _ => format!("Requests go to port {} of Service {}.", route.target.port, route.target.service.name),
    }];
    notes.extend(obstacle.map(|it| {
        format!(
            "Warning: it is served in full only through this namespace's own ingress Services or fleet. {}",
            it.message
        )
    }));
    let bad_fallback = route.cold_start.fallback.as_ref().and_then(|fallback| unreachable(cache, fallback));
    notes.extend(
        bad_fallback.map(|problem| format!("Warning: the fallback cannot be used. {}", problem.message)),
    );
    notes.extend(cache.routing.shared_host_warning(route).map(|warning| format!("Warning: {warning}")));
    let strangers = route.wake_with.iter().filter(|member| cache.routing.catalog.serving(member).is_none());
    notes.extend(
        strangers
            .map(|member| format!("Warning: spec.wakeWith names {}, which is no valid route.", member.name)),
    );
    notes.extend(route.warnings.iter().map(|warning| format!("Warning: {warning}.")));
    Verdict::yes("Reconciled", notes.join(" "))
}

/// What keeps requests from the route on the ports that all namespaces share.
fn shared_port_obstacle(cache: &Cache, route: &Route) -> Option<Verdict> {
    let routing = &cache.routing;
    if let Err(refusal) = routing.ownership.check(route) {
        return Some(Verdict::no("HostNotAllowed", refusal.to_string()));
    }
    let lost = routing.lost_hosts(route);
    if !lost.is_empty() {
        return Some(Verdict::no("HostClaimed", claimed_elsewhere(&lost)));
    }
    routing
        .shadowed_by(&route.key)
        .filter(|it| it.key.namespace != route.key.namespace)
        .map(|it| conflict(it))
}

fn conflict(winner: &Route) -> Verdict {
    let message = format!(
        "Routes with precedence, such as {} {}, take every request that this one matches. \
         Change its hosts, paths or headers.",
        winner.kind, winner.key
    );
    Verdict::no("HostConflict", message)
}

fn is_woken_by_another(cache: &Cache, key: &ObjectKey) -> bool {
    cache.users_of(key).any(|user| {
        matches!(user, Key::Route(kind, other)
            if cache.routing.catalog.get(kind, &other).is_some_and(|it| other != *key && it.wake_with.contains(key)))
    })
}

fn unreachable(cache: &Cache, Destination { service: key, port, .. }: &Destination) -> Option<Verdict> {
    let Some(ServiceEntry { service, is_over_quota, .. }) = cache.services.get(key) else {
        return Some(Verdict::no(
            "ServiceNotFound",
            format!("Service {key} does not exist. Create it, or name another."),
        ));
    };
    if *is_over_quota {
        let message = format!(
            "Service {key} is ignored, because older ones fill its namespace's quota of memory. Delete some."
        );
        return Some(Verdict::no("OverQuota", message));
    }
    if cache.children.get(&(Kind::Service, key.clone())).is_some() {
        let message = format!("Service {key} leads back to the interceptor. Name the app's own Service.");
        return Some(Verdict::no("ServiceLoop", message));
    }
    if service.port(port).is_some() {
        return None;
    }
    let ports = service.port_list();
    Some(Verdict::no("PortNotFound", format!("Service {key} has no TCP port {port}. Name one of: {ports}.")))
}

/// The ScaledObjects that scale on either route of this name.
fn scaled_objects<'a>(cache: &'a Cache, key: &ObjectKey) -> Vec<(&'a ObjectKey, &'a StoredScaledObject)> {
    let live = RouteKind::ALL.into_iter().filter(|kind| cache.routing.catalog.get(*kind, key).is_some());
    live.flat_map(|kind| cache.scaled_objects_for(&(kind, key.clone()))).collect()
}

pub(super) fn awaits_diagnosis(cache: &Cache, key: &ObjectKey) -> bool {
    scaled_objects(cache, key).iter().any(|(key, _)| targets::is_pending(cache, key))
}

/// Whether a ScaledObject follows the route's demand, and the pods that it asks for can start.
pub(super) fn scalable(cache: &Cache, (kind, key): &RouteId) -> Verdict {
    let route = cache.routing.catalog.get(*kind, key);
    let verdicts = scaled_objects(cache, key).into_iter().map(|(key, stored)| {
        let mut message = format!("ScaledObject {} scales on this route.", key.name);
        if let Some(obstacle) = stored.burst_obstacle.filter(|_| route.is_some_and(|route| route.burst)) {
            message += &format!(" Warning: there are no bursts, because {obstacle}.");
        }
        if let Some(Diagnosis::Unknown(cause)) = targets::diagnosis(cache, key) {
            message += &format!(" Warning: the operator cannot examine its workload: {cause}.");
        }
        targets::fault(cache, key).unwrap_or(Verdict::yes("Reconciled", message))
    });
    let service = route.and_then(|route| cache.services.get(&route.target.service));
    let trouble = service.and_then(|service| cache.trouble(&key.namespace, &service.selector)).cloned();
    trouble
        .or_else(|| verdicts.max_by_key(|verdict| verdict.holds))
        .unwrap_or_else(|| missing(*kind, &key.name))
}

fn missing(kind: RouteKind, name: &str) -> Verdict {
    let first_step = match kind {
        RouteKind::HttpScaledObject => "Create",
        RouteKind::InterceptorRoute => "Set spec.workload, or create",
    };
    let message = format!(
        "Nothing will wake the workload. {first_step} a ScaledObject with an external-push trigger that has {}: {name}.",
        kind.trigger_key()
    );
    Verdict::no("NoScaledObject", message)
}
