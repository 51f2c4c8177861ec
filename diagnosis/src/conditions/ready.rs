//! The `Ready` condition, which says whether traffic can be routed. A sleeping app is ready.

use rouse_api::{
    claims::claimed_elsewhere,
    ownership::Refusal,
    route::{Catalog, HostPattern, Route},
};

use crate::{
    Finding,
    rules::{
        route::{host_conflict, no_rules, unknown_members},
        service::{ServiceFacts, unreachable},
    },
};

pub struct ReadyFacts<'a> {
    pub route: &'a Route,
    pub catalog: &'a Catalog,
    /// Why the admin's lists refuse one of the route's hosts.
    pub refusal: Option<Refusal>,
    /// The route's hosts that another namespace claimed first.
    pub lost_hosts: Vec<&'a HostPattern>,
    /// One of the routes that, between them, take every request that this route matches.
    pub shadowed_by: Option<&'a Route>,
    /// The warning that a route of another namespace serves one of the same hosts.
    pub shared_host_warning: Option<&'a str>,
    /// The route's namespace has a port of its own on the interceptors, for its ingress Services.
    pub has_own_port: bool,
    /// A fleet serves the route's namespace.
    pub has_fleet: bool,
    /// Another route names this one in its `wakeWith`.
    pub is_woken_by_another: bool,
    pub target: ServiceFacts<'a>,
    /// This is `None` for a route without a fallback.
    pub fallback: Option<ServiceFacts<'a>>,
}

pub fn ready(facts: &ReadyFacts<'_>) -> Result<String, Finding> {
    let ReadyFacts { route, catalog, .. } = *facts;
    if catalog.serving(&route.key).is_some_and(|serving| serving.kind != route.kind) {
        return Ok("The InterceptorRoute of the same name does the routing.".into());
    }
    let obstacle = shared_port_obstacle(facts);
    // A fleet obeys the admin's lists too, so only the namespace's own port gets around a refusal.
    let has_way_around = facts.has_own_port || facts.has_fleet && facts.refusal.is_none();
    let local_winner = facts.shadowed_by.filter(|winner| winner.key.namespace == route.key.namespace);
    let limited = match obstacle {
        None => String::new(),
        Some(obstacle) if has_way_around => format!(
            " Warning: it is served in full only through this namespace's own ingress Services or fleet. {obstacle}"
        ),
        Some(obstacle) => return Err(obstacle),
    };
    let fault = unreachable(&route.target, facts.target)
        .or_else(|| local_winner.map(host_conflict))
        .or_else(|| no_rules(route, || facts.is_woken_by_another));
    if let Some(fault) = fault {
        // These faults keep the refusal in their message, because the operator reads it back after it has lost its records.
        return Err(if limited.is_empty() {
            fault
        } else {
            Finding::verbatim(fault.reason, format!("{fault}{limited}"))
        });
    }

    let mut message = if route.rules.is_empty() && route.attach {
        format!("The route is for all traffic of Service {}.", route.target.service.name)
    } else if route.rules.is_empty() {
        "The route has no rules, and wakes with others.".to_owned()
    } else {
        format!("Requests go to port {} of Service {}.", route.target.port, route.target.service.name)
    };
    message += &limited;
    let mut warn = |warning: &str| message += &format!(" Warning: {warning}");
    if let Some((fallback, service)) = route.cold_start.fallback.as_ref().zip(facts.fallback)
        && let Some(finding) = unreachable(fallback, service)
    {
        warn(&format!("the fallback cannot be used. {finding}"));
    }
    if let Some(warning) = facts.shared_host_warning {
        warn(warning);
    }
    for member in unknown_members(route, catalog) {
        warn(&format!("spec.wakeWith names {}, which is no valid route.", member.name));
    }
    for warning in &route.warnings {
        warn(&format!("{warning}."));
    }
    Ok(message)
}

/// Returns what keeps requests from the route on the ports that all namespaces share.
fn shared_port_obstacle(facts: &ReadyFacts<'_>) -> Option<Finding> {
    if let Some(refusal) = &facts.refusal {
        return Some(Finding::verbatim("HostNotAllowed", refusal));
    }
    if !facts.lost_hosts.is_empty() {
        return Some(Finding::verbatim("HostClaimed", claimed_elsewhere(&facts.lost_hosts)));
    }
    facts.shadowed_by.filter(|winner| winner.key.namespace != facts.route.key.namespace).map(host_conflict)
}
