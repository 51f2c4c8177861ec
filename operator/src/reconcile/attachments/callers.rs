//! Allows for connections that were opened before a Service was attached, which no interceptor sees.
//!
//! An app keeps its pool of connections to a database for hours, and the database would look idle all that time. Those
//! connections are gone once the app itself has slept.

use rouse_api::{
    ObjectKey,
    attach::{Choice, Protocol, Workload, WorkloadKind},
    in_namespace,
    route::RouteKind,
    workload::WorkloadId,
};
use rouse_diagnosis::attach::{Admission, Surroundings};

use crate::{model::Stage, store::Store};

/// A TCP port with one of these numbers is most likely an app's HTTP.
const WEB_PORTS: [u16; 6] = [80, 443, 3000, 8000, 8080, 8443];

/// A workload waits only for those of an earlier tier, so that no two wait for each other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    App,
    TcpServer,
    Database,
}

/// Returns an attached workload that has to sleep once before this one first may. A workload waits only if nothing but
/// its namespace's label asks for it.
pub(super) fn awaited<'a>(store: &'a Store, admission: &Admission<'_>) -> Option<&'a Workload> {
    let inventory = &store.attachments.inventory;
    let workload = admission.workload?;
    let key = *admission.group.first()?;
    let is_chosen = |key: &&ObjectKey| {
        let is_labelled = inventory.service(key).is_some_and(|it| Choice::of(&it.metadata) == Choice::Sleep);
        is_labelled || store.own_route(key).is_some()
    };
    let tier = |workload: &Workload| {
        let services = inventory.services_before(&key.namespace, workload);
        let mut ports =
            services.filter_map(|(key, _)| store.attachments.progress.get(key)).flat_map(|it| &it.ports);
        match ports.any(|it| it.protocol == Protocol::Tcp && !it.metrics && !WEB_PORTS.contains(&it.port)) {
            false => Tier::App,
            true if workload.kind == WorkloadKind::StatefulSet => Tier::Database,
            true => Tier::TcpServer,
        }
    };
    let own_tier = tier(workload);
    let is_scaled = store.scaled_objects_on(&WorkloadId::new(key, &workload.reference())).next().is_some();
    if is_scaled || admission.group.iter().any(is_chosen) || own_tier == Tier::App {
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
        .find(|caller| tier(caller) < own_tier && !has_slept(caller))
}
