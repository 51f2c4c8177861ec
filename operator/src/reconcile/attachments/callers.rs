//! Allows for connections that were opened before a Service was attached, which no interceptor sees.
//!
//! An app keeps its pool of connections to a database for hours, and the database would look idle all that time. Those
//! connections are gone once the app itself has slept.

use rouse_api::{
    ObjectKey,
    attach::{Choice, Protocol, Workload},
    in_namespace,
    route::RouteKind,
};
use rouse_diagnosis::attach::{Admission, Surroundings};

use crate::{
    model::{Stage, Target},
    store::Store,
};

/// Returns an attached HTTP workload that has to sleep once before this one first may. Only a workload with a TCP port
/// waits, so that no two wait for each other, and only if nothing but its namespace's label asks for it.
pub(super) fn awaited<'a>(store: &'a Store, admission: &Admission<'_>) -> Option<&'a Workload> {
    let inventory = &store.attachments.inventory;
    let workload = admission.workload?;
    let key = *admission.group.first()?;
    let is_chosen = |key: &&ObjectKey| {
        let is_labelled = inventory.service(key).is_some_and(|it| Choice::of(&it.metadata) == Choice::Sleep);
        is_labelled || store.own_route(key).is_some()
    };
    let has_tcp_port = |workload: &Workload| {
        let services = inventory.services_before(&key.namespace, workload);
        let mut ports =
            services.filter_map(|(key, _)| store.attachments.progress.get(key)).flat_map(|it| &it.ports);
        ports.any(|port| port.protocol == Protocol::Tcp && !port.metrics)
    };
    let is_scaled = store.scaled_objects_on(&Target::new(key, &workload.reference())).next().is_some();
    if is_scaled || admission.group.iter().any(is_chosen) || !has_tcp_port(workload) {
        return None;
    }
    let has_woken = |service: &ObjectKey| {
        let route =
            store.routes.get(&(RouteKind::InterceptorRoute, service.sibling(&store.route_name(service))));
        route.is_some_and(|route| !route.object.data["status"]["recentWakes"][0].is_null())
    };
    let has_slept = |caller: &Workload| {
        caller.replicas == 0
            || inventory.services_before(&key.namespace, caller).any(|(service, _)| has_woken(service))
    };
    in_namespace(&store.attachments.progress, &key.namespace)
        .filter(|(_, progress)| progress.stage == Stage::Wanted)
        .flat_map(|(service, _)| inventory.workloads_behind(service))
        .find(|caller| !has_tcp_port(caller) && !has_slept(caller))
}
