//! Writes a route's status, its ScaledObject and its ingress Service. It serves both kinds of route.

mod attached;
mod conditions;
mod hpas;
mod ingress_service;
mod scaled_object;

use std::time::Duration;

use attached::Attached;
use ingress_service::Wired;
use kube::{Client, Resource, ResourceExt, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    crd::HTTPScaledObjectSpec,
    route::{RouteKind, decode_spec},
};
use rouse_diagnosis::conditions::of_invalid_route;
use rouse_platform::cluster::status::{self, Verdict};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    model::{Change, Event, Key, Kind, RouteId, verdict_of},
    store::Store,
    write::{self, ChildWrites, Failure, Outcome},
};

/// The add-on put this finalizer on every HTTPScaledObject. It guards nothing, and would block deletion.
const ADD_ON_FINALIZER: &str = "httpscaledobject.http.keda.sh";

/// A ScaledObject is deleted this long after its route stops asking for it. The same `kubectl apply` may be
/// about to write the user's own over it, which would be lost if the object were terminating by then.
const DELETION_DELAY: Duration = Duration::from_secs(3);

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    let all = || store.routes.keys().map(|(_, key)| key.clone());
    let naming = |name: &ObjectKey| store.routes_naming.get(name).map(|(_, key)| key.clone());
    let route_of = |parent: &Key| if let Key::Route(_, key) = parent { Some(key.clone()) } else { None };
    let names: Vec<ObjectKey> = match change {
        Change::Resync => all().collect(),
        Change::Route { key, .. } => vec![key.clone()],
        // A route without rules is ready only while another wakes it, and the other warns if it is invalid.
        Change::RouteSpec { key, wake_with } => naming(key).chain(wake_with.iter().cloned()).collect(),
        Change::Routing(routes) => routes.iter().cloned().collect(),
        Change::Service(service) | Change::ServicePods(service) => naming(service).collect(),
        Change::Progress { service, .. } => naming(service).collect(),
        Change::Attachable(services) => services
            .iter()
            .filter(|service| store.attachments.progress.contains_key(service))
            .flat_map(naming)
            .collect(),
        Change::Ports(namespaces) | Change::HandOver(namespaces) => {
            all().filter(|key| namespaces.contains(&key.namespace)).collect()
        }
        // A route's own ScaledObject has the route's name.
        Change::ScaledObject { key, former_routes, .. } => {
            former_routes.iter().chain([key]).cloned().collect()
        }
        Change::Workload(workload) | Change::Hpa(workload) | Change::Adapter(workload) => {
            let keys = store.scaled_objects_reaching(workload);
            let scaled_objects = keys.filter_map(|key| store.autoscalers.scaled_objects.get(key));
            scaled_objects.flat_map(|stored| stored.routes()).map(|(_, key)| key).collect()
        }
        Change::Child { id: (Kind::Service, service), parents, .. } => {
            parents.iter().filter_map(route_of).chain(naming(service)).collect()
        }
        Change::Mirrored(service) => {
            Vec::from_iter(store.children.parent_of(&(Kind::Service, service.clone())).and_then(route_of))
        }
        Change::Admin(Kind::Service) => {
            let routes =
                store.routes.iter().filter(|(_, it)| it.object.data["spec"]["ingressService"].is_object());
            routes.map(|((_, key), _)| key.clone()).collect()
        }
        _ => Vec::new(),
    };
    // Two routes of one name share a counter and a ScaledObject, so what concerns one concerns the other.
    let ids = names.into_iter().flat_map(|key| RouteKind::ALL.map(|kind| (kind, key.clone())));
    ids.filter(|id| store.routes.contains_key(id)).map(|(kind, key)| Key::Route(kind, key)).collect()
}

pub(crate) struct Plan {
    kind: RouteKind,
    object: DynamicObject,
    ingress_service: ChildWrites,
    scaled_object: Option<scaled_object::Write>,
    stale_hpas: Vec<ObjectKey>,
    ready: Verdict,
    /// This is `None` while the route's workload is not meant to sleep.
    scalable: Option<Verdict>,
    /// This is `None` if the stored `Attached` condition is kept.
    attached: Option<Option<Verdict>>,
    status_fields: Value,
    /// This is true until the workload has been examined. Meanwhile the stored `Scalable` condition is kept,
    /// so that it does not flap when the operator restarts.
    awaits_examination: bool,
    wired: Wired,
    /// This warning is new to the `Ready` condition, and so gets one Event.
    shared_host_warning: Option<String>,
    requeue_after: Option<Duration>,
}

pub(crate) fn plan(store: &Store, kind: RouteKind, key: &ObjectKey, now: Instant) -> Option<Plan> {
    let id = (kind, key.clone());
    let entry = store.routes.get(&id)?;
    let object = &entry.object;
    let warning = entry.route.as_ref().ok().and_then(|route| store.routing.shared_host_warning(route));
    let attached = Attached::of(store, key, object);
    let (ready, scalable, mut scaled_object) = match &entry.route {
        Ok(route) => {
            let write = scaled_object::plan(store, &id, object, &attached);
            let scalable = conditions::scalable(store, route, object, write.as_ref().err().cloned());
            (conditions::ready(store, entry, route, warning.as_deref()), scalable, write.ok().flatten())
        }
        // An invalid route's ScaledObject stays as it is, but the route can still give it up.
        Err(error) => {
            let (ready, scalable) = of_invalid_route(error);
            // An attached Service is being given back, so nothing would wake its workload.
            let write = match attached {
                Attached::No => scaled_object::orphaning(store, key, object),
                _ => scaled_object::plan(store, &id, object, &attached).ok().flatten(),
            };
            (verdict_of(&ready), verdict_of(&scalable), write)
        }
    };
    let (stale_hpas, mut requeue_after) = hpas::plan(store, &id, now);
    if matches!(scaled_object, Some(scaled_object::Write::Delete(..)))
        && matches!(attached, Attached::No)
        && let Some(delay) = DELETION_DELAY.checked_sub(now - entry.edited_at)
    {
        scaled_object = None;
        requeue_after = requeue_after.into_iter().chain([delay]).min();
    }
    let (ingress_service, wired) = ingress_service::plan(store, &id, object);
    Some(Plan {
        kind,
        object: object.clone(),
        ingress_service,
        scaled_object,
        stale_hpas,
        shared_host_warning: warning.filter(|it| ready.message.contains(it) && !status::mentions(object, it)),
        ready,
        scalable: (!attached.keeps_awake()).then_some(scalable),
        attached: attached.verdict(),
        status_fields: status_fields(store, &id, object),
        awaits_examination: matches!(attached, Attached::Pending)
            || entry.route.is_ok()
                && conditions::scaled_objects(store, key).any(|it| store.awaits_examination(it)),
        wired,
        requeue_after,
    })
}

impl Plan {
    pub(crate) async fn apply(mut self, client: &Client) -> Result<Outcome, Failure> {
        let resource = self.kind.resource();
        let metadata = &self.object.metadata;
        let mut outcome = Outcome::default();
        if self.object.finalizers().iter().any(|finalizer| finalizer == ADD_ON_FINALIZER) {
            // Removing the finalizer causes a watch event, which reconciles this route again.
            write::set_finalizer(client, &resource, metadata, ADD_ON_FINALIZER, false).await?;
            return Ok(outcome);
        }
        if metadata.deletion_timestamp.is_some() {
            return Ok(outcome);
        }

        if let Err(error) = self.ingress_service.apply(client).await {
            self.wired = Wired::Known(error.verdict());
            outcome.failure = Some(error.into());
        }
        if let Some(write) = self.scaled_object {
            match write.apply(client, &ObjectKey::of(metadata)).await {
                Ok(false) => {}
                // A changed ScaledObject causes a watch event, which reconciles this route again. The status
                // is written then.
                Ok(true) => return Ok(outcome),
                Err(kube::Error::Api(status)) if status.is_conflict() => return Ok(outcome),
                Err(error) => {
                    self.scalable = scaled_object::explain(&error).or(self.scalable);
                    outcome.failure = Some(Failure::Api("write the ScaledObject", error));
                }
            }
        }
        // The HPAs come first, because the status's observed generation records that they were refreshed.
        write::refresh_hpas(client, &self.stale_hpas).await?;

        let mut verdicts = vec![("Ready", Some(self.ready))];
        if !self.awaits_examination {
            verdicts.push(("Scalable", self.scalable));
        }
        verdicts.extend(self.attached.map(|verdict| ("Attached", verdict)));
        match self.wired {
            Wired::Unwanted => verdicts.push(("Wired", None)),
            Wired::Known(verdict) => verdicts.push(("Wired", Some(verdict))),
            Wired::Pending => {}
        }
        if write::set_status(client, &resource, &self.object, self.status_fields, verdicts).await?
            && let Some(warning) = self.shared_host_warning
        {
            let warning = Verdict::no("SharedHost", warning);
            write::record_event(client, self.object.object_ref(&resource), &warning).await;
        }
        let learned = Some(Event::HpasRefreshed(self.stale_hpas));
        Ok(Outcome { learned, requeue_after: self.requeue_after, ..outcome })
    }
}

/// Returns the fields of a route's status that the operator writes beside its conditions.
fn status_fields(store: &Store, (kind, key): &RouteId, route: &DynamicObject) -> Value {
    if *kind == RouteKind::InterceptorRoute {
        return json!({"attachedPorts": attached::ports_status(store, key, route)});
    }
    let Ok(HTTPScaledObjectSpec { scale_target_ref: target, .. }) = decode_spec(route, drop) else {
        return json!({});
    };
    let workload = [target.api_version, target.kind, target.name].map(Option::unwrap_or_default);
    json!({
        "targetWorkload": workload.join("/"),
        "targetService": format!("{}:{}", target.service, target.port.unwrap_or(0)),
    })
}

#[cfg(test)]
mod tests;
