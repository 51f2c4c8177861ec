//! Gathers the facts from which `rouse_diagnosis` decides a valid route's `Ready` and `Scalable` conditions.

use std::collections::BTreeSet;

use kube::api::DynamicObject;
use rouse_api::{
    ObjectKey,
    claims::Host,
    route::{HostPattern, Route, RouteKind},
};
use rouse_diagnosis::{
    Finding,
    conditions::{self, ReadyFacts, ScalableFacts, ScaledObjectFacts},
    rules::{failed_wake::PodFacts, pod::Health, service::ServiceFacts},
};
use rouse_platform::cluster::status::Verdict;

use crate::{
    model::{Kind, RouteEntry, verdict_of},
    store::Store,
};

pub(super) fn ready(
    store: &Store,
    entry: &RouteEntry,
    route: &Route,
    shared_host_warning: Option<&str>,
) -> Verdict {
    let key = &route.key;
    let routing = &store.routing;
    let mut others =
        store.routes_naming.get(key).filter_map(|(kind, other)| routing.catalog.get(*kind, other));
    verdict(conditions::ready(&ReadyFacts {
        route,
        catalog: &routing.catalog,
        refusal: routing.ownership.check(route).err(),
        lost_hosts: lost_hosts(store, entry, route),
        shadowed_by: routing.shadowed_by(key).map(|winner| &**winner),
        shared_host_warning,
        has_own_port: store.ports.by_namespace.contains_key(&key.namespace),
        has_fleet: store.fleets_for(&key.namespace).any(|fleet| fleet.serving().is_some()),
        is_woken_by_another: others.any(|other| other.key != *key && other.wake_with.contains(key)),
        target: service_facts(store, &route.target.service),
        fallback: route.cold_start.fallback.as_ref().map(|fallback| service_facts(store, &fallback.service)),
    }))
}

/// Returns the hosts that another namespace claimed first. A refused host stays listed until this namespace's
/// claim is recorded, because if the owner's record is lost, only the status says that this route must come last.
fn lost_hosts<'a>(store: &Store, entry: &'a RouteEntry, route: &'a Route) -> Vec<&'a HostPattern> {
    let mut lost = BTreeSet::from_iter(store.routing.lost_hosts(route));
    if store.installation.records.is_some() {
        let refused = entry.refused_hosts().into_iter();
        lost.extend(
            refused.filter(|host| store.routing.is_claim_pending(&route.key.namespace, &Host::of(host))),
        );
    }
    Vec::from_iter(lost)
}

pub(super) fn scalable(
    store: &Store,
    route: &Route,
    object: &DynamicObject,
    cannot_generate: Option<Finding>,
) -> Verdict {
    let service = &route.target.service;
    let selector = store.services.get(service).map(|entry| &entry.selector);
    let pods = || selector.into_iter().flat_map(|selector| store.unready_pods(&service.namespace, selector));
    let scaled_objects = scaled_objects(store, &route.key).filter_map(|key| {
        let facts = store.scaled_object_facts(key)?;
        let reverted = || route.attach.then(|| super::attached::reverted_replicas(store, key)).flatten();
        Some(ScaledObjectFacts { conflict: facts.conflict.clone().or_else(reverted), ..facts })
    });
    verdict(conditions::scalable(&ScalableFacts {
        route,
        object,
        scaled_objects: scaled_objects.collect(),
        cannot_generate,
        pods: PodFacts {
            history: store.start_histories.get(service),
            fault: pods().find_map(Health::fault),
            unready: pods()
                .find_map(|pod| if let Health::Unready(message) = pod { Some(&**message) } else { None }),
        },
    }))
}

/// Returns the ScaledObjects that scale on a valid route of this name, of either kind.
pub(super) fn scaled_objects<'a>(store: &'a Store, key: &ObjectKey) -> impl Iterator<Item = &'a ObjectKey> {
    let kinds = RouteKind::ALL.into_iter().filter(|kind| store.routing.catalog.get(*kind, key).is_some());
    kinds.flat_map(|kind| store.autoscalers.scaled_objects_by_route.get(&(kind, key.clone())))
}

fn service_facts<'a>(store: &'a Store, key: &ObjectKey) -> ServiceFacts<'a> {
    match store.services.get(key) {
        None => ServiceFacts::Absent,
        Some(entry) if entry.is_over_quota => ServiceFacts::OverQuota,
        Some(_) if store.children.get(&(Kind::Service, key.clone())).is_some() => ServiceFacts::Ingress,
        Some(entry) => ServiceFacts::Found(&entry.service),
    }
}

fn verdict(condition: Result<String, Finding>) -> Verdict {
    condition.map_or_else(|finding| verdict_of(&finding), |message| Verdict::yes("Reconciled", message))
}
