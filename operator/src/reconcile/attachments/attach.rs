//! The steps of attaching, in order.
//!
//! 1. A private Service takes over the selector, and NetworkPolicies are put in place.
//! 2. Each port gets a listener on every interceptor.
//! 3. Our EndpointSlices list the interceptors, beside Kubernetes' own that list the pods.
//! 4. The selector gets its key, and Kubernetes empties its slices.
//! 5. The workload may sleep.

use std::{cmp::Reverse, sync::Arc};

use kube::ResourceExt;
use rouse_api::{
    ObjectKey,
    attach::{AttachedPort, Protocol, SLEEP_LABEL, is_diverted, is_marked},
    route::{AWAKE_UNTIL, RouteKind, SLEEP_AT},
    scaled_object::DEFAULT_COOLDOWN_SECONDS,
};
use rouse_diagnosis::attach::{Admission, Surroundings};
use rouse_platform::cluster::status::Verdict;

use super::{Plan, Situation, Step, callers, children, slices};
use crate::{
    model::{Children, Kind, Progress, Stage},
    store::Store,
};

/// Returns `None` until the operator has seen its role and the interceptors' Service.
pub(super) fn plan(situation: &Situation<'_>, admission: &Admission<'_>) -> Option<Plan> {
    let Situation { store, key, stored, .. } = *situation;
    let service = situation.service?;
    let interceptors = store.interceptors()?;
    let role = store.attachments.role.as_ref()?;
    let recorded = store.attachments.recorded.get(key).map_or(&[][..], |it| &it.ports);
    let has_ports = admission.ports.iter().all(|wanted| recorded.iter().any(|port| port.port == wanted.port));

    let origin = children::origin(situation, admission);
    let mut wanted = Children::from([children::private_service(key, service, origin.as_ref())]);
    if store.own_route(key).is_none() {
        wanted.extend([children::route(situation, service, Some(admission), origin.as_ref())]);
    }
    wanted.extend(children::policies(key, service, admission, recorded, &interceptors, role));
    let is_prepared = has_ports
        && store.attachments.ready_pods(key).is_some()
        && wanted.keys().all(|id| stored.contains_key(id));
    let listing = slices::plan(situation, service, recorded, is_prepared);
    wanted.extend(listing.slices);
    let writes = situation.writes(&wanted, stored);

    let is_listed = stored.keys().any(|(kind, _)| *kind == Kind::EndpointSlice);
    let has_key = is_marked(service) && is_diverted(service);
    let may_divert = is_listed && listing.has_ready_pod && listing.has_every_port && writes.is_empty();
    let awaited = callers::awaited(store, admission);
    let verdict = if has_key && is_listed && !listing.has_ready_pod {
        Verdict::no("NoEndpoints", "No interceptor is ready. Ask an admin to look at their pods.")
    } else if has_key && is_listed {
        let mut message =
            format!("Service {} passes through Rouse: {}.", key.name, describe(&admission.ports));
        message.extend(awaited.map(|caller| {
            format!(
                " It first sleeps after {caller} has, which may still be connected to its pods directly. \
                     To skip that wait, give this Service itself the label {SLEEP_LABEL}=true."
            )
        }));
        let misplaced =
            [AWAKE_UNTIL, SLEEP_AT].into_iter().find(|name| service.annotations().contains_key(*name));
        message.extend(misplaced.map(|name| {
            format!(" Warning: the annotation {name} works only on this route, not on the Service.")
        }));
        Verdict::yes("Reconciled", message)
    } else if is_prepared && !listing.has_every_port {
        let message = "Not every interceptor listens for this Service yet. If that lasts, ask an admin to see that they \
                       are all of this release, and that the operator can reach their admin port.";
        Verdict::in_progress("Attaching", message)
    } else {
        Verdict::in_progress("Attaching", "The Service still leads to its pods directly.")
    };
    let progress = Progress {
        ports: admission.ports.clone(),
        sleep_group: if awaited.is_some() { Vec::new() } else { sleep_group(store, admission) },
        awaits_callers: awaited.is_some(),
        ..situation.progress(Stage::Wanted, verdict)
    };
    let step = (may_divert && !has_key).then(|| Step::Divert(service.clone()));
    Some(Plan {
        service: key.clone(),
        writes,
        is_in_path: is_listed,
        step,
        progress: Some(progress),
        requeue_after: None,
    })
}

/// Returns no route unless all of the workload's traffic passes through Rouse. The one that waits longest comes first.
fn sleep_group(store: &Store, admission: &Admission<'_>) -> Vec<Arc<str>> {
    let has_key =
        |key: &&ObjectKey| store.attachments.inventory.service(key).is_some_and(|it| is_diverted(it));
    if !admission.group.iter().all(has_key) {
        return Vec::new();
    }
    let rank = |key: &ObjectKey| {
        let name = store.route_name(key);
        let route = store.routes.get(&(RouteKind::InterceptorRoute, key.sibling(&name)));
        let workload = route.and_then(|route| route.object.data["spec"].get("workload"));
        let cooldown =
            workload.map(|it| it["cooldownPeriod"].as_i64().unwrap_or(DEFAULT_COOLDOWN_SECONDS.into()));
        (Reverse(cooldown), name)
    };
    let mut ranked = Vec::from_iter(admission.group.iter().map(|key| rank(key)));
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, name)| name).collect()
}

fn describe(ports: &[AttachedPort]) -> String {
    let describe = |port: &AttachedPort| {
        let protocol = if port.protocol == Protocol::Http { "HTTP" } else { "TCP" };
        format!("port {} as {protocol}{}", port.port, if port.metrics { " for metrics" } else { "" })
    };
    ports.iter().map(describe).collect::<Vec<_>>().join(", ")
}
