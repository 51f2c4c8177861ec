//! What a route's `Ready` and `Scalable` conditions should say.

use rouse_api::route::{Destination, InvalidRoute, Route, RouteKind};

use super::cache::{Cache, Id, both_kinds};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub(super) holds: bool,
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Verdict {
    pub(super) fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: true, reason, message: message.into() }
    }

    pub(super) fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: false, reason, message: message.into() }
    }
}

/// Whether traffic can be routed. A sleeping app is ready.
pub(super) fn ready(cache: &Cache, route: Result<&Route, &InvalidRoute>) -> Verdict {
    let route = match route {
        Ok(route) => route,
        Err(invalid) => return Verdict::no("InvalidSpec", invalid.to_string()),
    };
    if cache.catalog.serving(&route.key).is_some_and(|serving| serving.kind != route.kind) {
        return Verdict::yes("Reconciled", "The InterceptorRoute of the same name does the routing.");
    }
    if let Some(problem) = unreachable(cache, &route.target) {
        return problem;
    }
    if let Some(winner) = cache.table.shadowed_by(&route.key) {
        let message = format!(
            "Routes with precedence, such as {} {}, take every request that this one matches. \
             Change its hosts, paths or headers.",
            winner.kind, winner.key
        );
        return Verdict::no("HostConflict", message);
    }
    let mut notes = vec![match route.rules[..] {
        [] => "The route has no rules, so it matches no request.".to_owned(),
        _ => format!("Requests go to port {} of Service {}.", route.target.port, route.target.service.name),
    }];
    let bad_fallback = route.cold_start.fallback.as_ref().and_then(|fallback| unreachable(cache, fallback));
    notes.extend(
        bad_fallback.map(|problem| format!("Warning: the fallback cannot be used. {}", problem.message)),
    );
    notes.extend(cache.shared_hosts.warning(route).map(|warning| format!("Warning: {warning}")));
    notes.extend(route.warnings.iter().map(|warning| format!("Warning: {warning}.")));
    Verdict::yes("Reconciled", notes.join(" "))
}

fn unreachable(cache: &Cache, Destination { service: key, port, .. }: &Destination) -> Option<Verdict> {
    let Some(service) = cache.services.get(key) else {
        return Some(Verdict::no("ServiceNotFound", format!("Service {key} does not exist.")));
    };
    if service.port(port).is_some() {
        return None;
    }
    let ports = service.ports.iter().map(|port| match port.name.as_deref() {
        None | Some("") => port.number.to_string(),
        Some(name) => format!("{} ({name})", port.number),
    });
    let ports = ports.collect::<Vec<_>>().join(", ");
    Some(Verdict::no("PortNotFound", format!("Service {key} has no TCP port {port}. It has: {ports}.")))
}

/// Whether a ScaledObject follows the route's demand.
pub(super) fn scalable(cache: &Cache, (kind, key): &Id) -> Verdict {
    let ids = both_kinds(key);
    let live = ids.iter().filter(|(kind, key)| cache.catalog.get(*kind, key).is_some());
    let verdicts =
        live.flat_map(|id| cache.scaled_objects_for(id)).map(|(key, stored)| match &stored.failure {
            None => Verdict::yes("Reconciled", format!("ScaledObject {} scales on this route.", key.name)),
            Some(failure) => Verdict::no(
                "ScaledObjectNotReady",
                format!("KEDA says of ScaledObject {}: {failure}", key.name),
            ),
        });
    verdicts.max_by_key(|verdict| verdict.holds).unwrap_or_else(|| missing(*kind, &key.name))
}

fn missing(kind: RouteKind, name: &str) -> Verdict {
    let message = format!(
        "Nothing will wake the workload. Create a ScaledObject with an external-push trigger that has {}: {name}.",
        kind.trigger_key()
    );
    Verdict::no("NoScaledObject", message)
}
