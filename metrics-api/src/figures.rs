//! Routes' own figures, from what the interceptors report.

use std::time::Duration;

use rouse_api::{
    ObjectKey,
    route::{Catalog, HostPattern, MAX_COUNTED_HOSTS, Route, RouteKind},
};

use super::wire::Failure;
use rouse_demand::state::State;

pub(super) const NAMES: [&str; 3] = ["concurrency", "held-requests", "requests-per-second"];
const UNKNOWN: &str = "no interceptor is reporting, so demand is unknown";

pub(super) fn resource_name(kind: RouteKind) -> String {
    let resource = kind.resource();
    format!("{}.{}", resource.plural, resource.group)
}

pub(super) fn of_route(
    state: &State,
    kind: RouteKind,
    key: &ObjectKey,
    metric: &str,
) -> Result<f64, Failure> {
    state.read(|catalog, ledger| {
        let missing =
            || Failure::NotFound(format!("{kind} {key} does not exist, is invalid, or is not watched"));
        let route = catalog.get(kind, key).ok_or_else(missing)?;
        let window = catalog.rate_window(key);
        let now = state.now();
        let value = match NAMES.iter().position(|name| *name == metric) {
            Some(0) => ledger.estimated_concurrency(key),
            Some(1) => ledger.reading(key).held as f64 * ledger.unheard_factor(key),
            Some(_) => ledger.rate(route, window, Duration::ZERO, now),
            None => {
                return Err(Failure::NotFound(format!(
                    "a route has no metric {metric}, only {}",
                    NAMES.join(", ")
                )));
            }
        };
        if ledger.knows(key) { Ok(value) } else { Err(Failure::Unavailable(UNKNOWN.into())) }
    })
}

/// Requests per second to these hosts, on this namespace's routes alone.
pub(super) fn of_hosts(state: &State, namespace: &str, hostnames: &[String]) -> Result<f64, String> {
    state.read(|catalog, ledger| {
        let now = state.now();
        let mut rate = 0.0;
        for host in hostnames {
            for route in naming(catalog, namespace, host)? {
                let (key, window) = (&route.key, catalog.rate_window(&route.key));
                if !ledger.knows(key) {
                    return Err(UNKNOWN.into());
                }
                rate += match route.hosts().len() {
                    1 => ledger.rate(route, window, Duration::ZERO, now),
                    ..=MAX_COUNTED_HOSTS => ledger.rate_for_host(route, host, window, now),
                    _ => {
                        return Err(format!(
                            "route {} has over {MAX_COUNTED_HOSTS} hosts, which are not counted apart",
                            key.name
                        ));
                    }
                };
            }
        }
        Ok(rate)
    })
}

fn naming<'a>(catalog: &'a Catalog, namespace: &str, host: &str) -> Result<Vec<&'a Route>, String> {
    let (keys, pattern) =
        (catalog.keys().filter(|key| *key.namespace == *namespace), HostPattern::Exact(host.into()));
    let routes = keys.filter_map(|key| catalog.serving(key)).map(|route| &**route);
    let naming: Vec<_> =
        routes.filter(|route| route.rules.iter().any(|rule| rule.hosts.contains(&pattern))).collect();
    if naming.is_empty() {
        return Err(format!(
            "no route in namespace {namespace} names the host {host}. Add it to one, even beside a wildcard"
        ));
    }
    Ok(naming)
}
