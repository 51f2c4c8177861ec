//! Rules about the route itself, and about its place among other routes.

use kube::api::DynamicObject;
use rouse_api::{
    ObjectKey,
    attach::PROTOCOL,
    route::{Catalog, Route},
};

use crate::Finding;

/// A route without rules is useful only if it is attached, or another route names it in `wakeWith`.
pub(crate) fn no_rules(route: &Route, is_woken_by_another: impl FnOnce() -> bool) -> Option<Finding> {
    let message = "The route has no rules, so it matches no request";
    let fix = "Add a rule with its hosts, or write `rules: [{}]` for every host.";
    (route.rules.is_empty() && !route.attach && !is_woken_by_another())
        .then(|| Finding::new("NoRules", message, fix))
}

/// `winner` is one of the routes that, between them, take every request that the route matches.
pub(crate) fn host_conflict(winner: &Route) -> Finding {
    let Route { kind, key, .. } = winner;
    let message =
        format!("Routes with precedence, such as {kind} {key}, take every request that this one matches");
    Finding::new("HostConflict", message, "Change its hosts, paths or headers.")
}

/// Files have no creation times, so which of the two routes would win is not known.
pub(crate) fn host_conflict_in_files(Route { kind, key, .. }: &Route) -> Finding {
    let message = format!("{kind} {key} claims the same requests, and only one can get them");
    Finding::new("HostConflict", message, "Change the hosts, paths or headers.")
}

/// Returns the names in the route's `wakeWith` for which there is no valid route.
pub(crate) fn unknown_members<'a>(
    route: &'a Route,
    catalog: &Catalog,
) -> impl Iterator<Item = &'a ObjectKey> {
    route.wake_with.iter().filter(|member| catalog.serving(member).is_none())
}

/// Returns a finding for a route that attaches only TCP ports, but has a field that works only on requests.
pub(crate) fn no_http_port(route: &Route, mut are_http: impl Iterator<Item = bool>) -> Option<Finding> {
    let fields = [
        ("doNotWake", !route.do_not_wake.is_empty()),
        ("staticRoutes", !route.static_routes.is_empty()),
        ("coldStart.waitingPage", route.cold_start.waiting_page.is_some()),
        ("coldStart.placeholder", route.cold_start.placeholder.is_some()),
    ];
    let (field, _) = fields.into_iter().find(|(_, is_set)| *is_set)?;
    let has_only_tcp = !are_http.next()? && !are_http.any(|is_http| is_http);
    (route.rules.is_empty() && has_only_tcp).then(|| {
        let message = format!(
            "spec.{field} has no effect, because no port of Service {} is known to be HTTP",
            route.target.service.name
        );
        Finding::new(
            "NoHttpPort",
            message,
            format!("Name the port http, or annotate the Service with {PROTOCOL}=http."),
        )
    })
}

/// Applies [`no_http_port`] to the ports in a stored route's status.
pub(crate) fn no_http_port_in_status(route: &Route, object: &DynamicObject) -> Option<Finding> {
    let ports = object.data["status"]["attachedPorts"].as_array()?;
    no_http_port(route, ports.iter().map(|port| port["protocol"] == "http"))
}
