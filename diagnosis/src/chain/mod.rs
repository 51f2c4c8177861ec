//! Checks, link by link, everything that has to hold for a request to wake an app.

mod facts;
mod link;
mod scaling;
mod traffic;

pub use facts::RouteFacts;
pub(crate) use facts::Scaling;
pub use link::{Link, Outcome, State};

use crate::{fields, rules::failed_wake, snapshot::SERVICE, status};

/// Returns the links in the order in which a request meets them. Links that do not apply are left out.
pub fn links(facts: &RouteFacts<'_>) -> Vec<Link> {
    let route = facts.route;
    let scaling = facts.scaling.as_ref();
    let target = facts.snapshot.get(SERVICE, &route.target.service);
    let service_field = fields::routing(route.kind).service;
    let scaling_field = if scaling.is_some_and(|scaling| scaling.generated_from == Some(route.kind)) {
        fields::scaling(Some(route.kind)).workload
    } else {
        "metadata.name"
    };
    let attached = traffic::attached(facts);
    // A Service that is not attached keeps its workload running, so it has nothing that should wake it.
    let sleeps = attached.as_ref().is_none_or(|outcome| outcome.state == State::Ok);
    // The operator holds an attached workload's ScaledObject back on purpose, and the condition says why.
    let has_workload = facts.object.is_some_and(|object| object.data["spec"]["workload"].is_object());
    let sleeps = sleeps && !(route.attach && has_workload && scaling.is_none());
    let outcomes = [
        ("Route", "spec", Some(traffic::route(facts))),
        ("Responses", "spec", traffic::responses(facts)),
        ("Service", service_field, Some(traffic::service(facts, &route.target))),
        ("Attached", "spec.attach", attached),
        // An Ingress in another file may yet show that the port is HTTP, and the app wakes either way.
        (
            "Protocol",
            "spec.attach",
            facts.no_http_port().map(|it| Outcome::new(State::Doubtful, it.to_string())),
        ),
        ("Endpoints", service_field, target.map(|service| traffic::endpoints(facts, service))),
        ("ScaledObject", scaling_field, sleeps.then(|| scaling::scaled_object(facts))),
        ("HPA", scaling_field, scaling.map(|scaling| scaling::hpa(facts, scaling))),
        ("Workload", scaling_field, scaling.map(|scaling| scaling::workload(facts, scaling))),
        ("Ingress", "spec.ingressService", traffic::ingress_service(facts)),
        // After a failed wake, every other link can look sound once the app is asleep again.
        ("Last wake", scaling_field, facts.object.and_then(failed_wake::from_status).map(Outcome::from)),
    ];
    let link = |(name, field, outcome): (_, _, Option<_>)| Some(Link { name, field, outcome: outcome? });
    let mut links: Vec<_> = outcomes.into_iter().filter_map(link).collect();
    // Any false condition counts, so that `rouse explain` shows every problem that `rouse status` shows.
    if let Some(problem) = facts.object.and_then(status::first_problem)
        && links.iter().all(|link| link.outcome.fix.is_none())
    {
        links.push(Link { name: "Status", field: scaling_field, outcome: problem.into() });
    }
    // The fallback comes last and only with a fault, because the app wakes without it.
    let fallback = route.cold_start.fallback.as_ref().map(|fallback| traffic::service(facts, fallback));
    if let Some(outcome) = fallback.filter(|outcome| outcome.state != State::Ok) {
        links.push(Link { name: "Fallback", field: fields::routing(route.kind).fallback, outcome });
    }
    links
}
