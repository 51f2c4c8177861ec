//! Reads routes' own metrics from the demand that interceptors report.

use rouse_api::route::{HostPattern, MAX_COUNTED_HOSTS, RouteKind};
use rouse_demand::{Demand, View};

type Read = fn(&Demand<'_>) -> f64;

/// Every route has these metrics.
pub(crate) const METRICS: [(&str, Read); 3] = [
    ("concurrency", |demand| demand.concurrency()),
    ("held-requests", |demand| demand.held()),
    ("requests-per-second", |demand| demand.rate(None)),
];
pub(crate) const UNKNOWN: &str = "no interceptor is reporting, so demand is unknown";

/// Returns `PLURAL.GROUP`, which is how a path in the custom metrics API names a kind.
pub(crate) fn resource_name(kind: RouteKind) -> String {
    let resource = kind.resource();
    format!("{}.{}", resource.plural, resource.group)
}

/// Returns the requests a second to these hosts, counting only the routes of `namespace`.
pub(crate) fn host_rate(view: &View, namespace: &str, hostnames: &[String]) -> Result<f64, String> {
    let mut rate = 0.0;
    for host in hostnames {
        let pattern = HostPattern::Exact(host.as_str().into());
        let keys = view.catalog.keys().filter(|key| *key.namespace == *namespace);
        let mut routes: Vec<_> = keys.filter_map(|key| view.catalog.serving(key)).collect();
        routes.retain(|route| route.rules.iter().any(|rule| rule.hosts.contains(&pattern)));
        if routes.is_empty() {
            return Err(format!(
                "no route in namespace {namespace} names the host {host}. Add it to one, even beside a wildcard"
            ));
        }
        for route in routes {
            let demand = view.demand(route).map_err(|_| UNKNOWN)?;
            let hosts = route.hosts().len();
            if hosts > MAX_COUNTED_HOSTS {
                let name = &route.key.name;
                return Err(format!(
                    "route {name} has over {MAX_COUNTED_HOSTS} hosts, which are not counted apart"
                ));
            }
            // Interceptors count requests by host only for a route that has several.
            rate += demand.rate((hosts > 1).then_some(host));
        }
    }
    Ok(rate)
}
