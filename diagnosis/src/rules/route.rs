//! Rules about the route itself, and about its place among other routes.

use rouse_api::{
    ObjectKey,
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
