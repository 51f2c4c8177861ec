//! Runs a tenant's own interceptors and scalers, and hands the tenant's namespace over to them and back.

mod hand_over;
mod manifests;
mod pod;
mod status;

use std::time::Duration;

use hand_over::Facts;
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta},
};
use rouse_api::{
    ObjectKey,
    crd::{FleetPhase, HTTPScalingComponents},
    service::SERVICE_NAME_LABEL,
};
use rouse_diagnosis::rules::pod::Health;
use rouse_platform::cluster::status::Verdict;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    model::{
        COPIED_FROM, Change, Component, FLEET_LABEL, Fleet, Key, Kind, annotation, label, string_map,
        verdict_of,
    },
    store::{Store, in_namespace},
    write::{self, ChildWrites, Failure, Outcome},
};

/// This finalizer holds a deleted fleet until its namespace has moved back and its pods have drained.
const FINALIZER: &str = "http.keda.sh/hand-back";
/// Interceptors and load balancers get this long to follow one phase before the next begins. An interceptor's
/// default shutdown delay is as long, for the same reason.
const PROPAGATION_DELAY: Duration = Duration::from_secs(5);

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    let all = || store.fleets.keys().cloned().map(Key::Fleet);
    let key_of = |fleet: &Fleet| Key::Fleet(fleet.key.clone());
    let of_tenant = |tenant: &str| Vec::from_iter(store.fleets_for(tenant).map(key_of));
    let is_fleet = |parent: &&Key| matches!(parent, Key::Fleet(_));
    match change {
        Change::Admin(_) | Change::OwnerRole => all().collect(),
        // Children can outlive their fleet, and must then be deleted.
        Change::Resync => all().chain(store.children.parents().filter(is_fleet).cloned()).collect(),
        // Another fleet for the same tenant may stop or start being a duplicate.
        Change::Fleet { key, tenants } => {
            tenants.iter().flat_map(|tenant| of_tenant(tenant)).chain([Key::Fleet(key.clone())]).collect()
        }
        Change::PodFault(namespace) => {
            store.fleets.values().filter(|fleet| fleet.key.namespace == *namespace).map(key_of).collect()
        }
        // A hand-over waits until the tenant's ScaledObjects and mirrored endpoints have moved.
        Change::ScaledObject { key, .. } => of_tenant(&key.namespace),
        Change::Child { id: (_, key), parents, .. } => {
            parents.iter().filter(is_fleet).cloned().chain(of_tenant(&key.namespace)).collect()
        }
        _ => Vec::new(),
    }
}

pub(crate) struct Plan {
    step: Step,
    /// This much is left of the `PROPAGATION_DELAY` of the present phase.
    requeue_after: Option<Duration>,
}

enum Step {
    /// Deletes the children of a fleet that was deleted without its finalizer.
    DeleteOrphans { fleet: ObjectKey, writes: ChildWrites },
    /// Adds or removes the finalizer.
    SetFinalizer { metadata: ObjectMeta, is_wanted: bool },
    /// Writes the children, and then the fleet's status.
    Update { object: DynamicObject, writes: ChildWrites, fields: Value, ready: Verdict },
}

pub(crate) fn plan(store: &Store, key: &ObjectKey, now: Instant) -> Option<Plan> {
    let Some(fleet) = store.fleets.get(key) else {
        let writes = ChildWrites::delete(store.children.of(&Key::Fleet(key.clone())));
        let step = (!writes.is_empty()).then(|| Step::DeleteOrphans { fleet: key.clone(), writes })?;
        return Some(Plan { step, requeue_after: None });
    };
    let delay_left = PROPAGATION_DELAY.checked_sub(now - fleet.phase_since);
    Some(Plan { step: step(store, fleet, delay_left.is_none()), requeue_after: delay_left })
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        let resource = ApiResource::erase::<HTTPScalingComponents>(&());
        let mut outcome = Outcome::requeue(self.requeue_after);
        match self.step {
            Step::DeleteOrphans { fleet, writes } => {
                // The store also lacks a fleet that the operator may not list or cannot decode.
                let found = write::api(client, &resource, &fleet.namespace).get_opt(&fleet.name).await;
                if found.map_err(|error| Failure::Api("get the fleet", error))?.is_none() {
                    writes.apply(client).await?;
                }
            }
            Step::SetFinalizer { metadata, is_wanted } => {
                write::set_finalizer(client, &resource, &metadata, FINALIZER, is_wanted).await?;
            }
            Step::Update { object, writes, fields, mut ready } => {
                if let Err(error) = writes.apply(client).await {
                    ready = error.explain().unwrap_or(ready);
                    outcome.failure = Some(error.into());
                }
                write::set_ready(client, &resource, &object, fields, ready).await?;
            }
        }
        Ok(outcome)
    }
}

fn step(store: &Store, fleet: &Fleet, delay_passed: bool) -> Step {
    let parent = Key::Fleet(fleet.key.clone());
    let stored = store.children.of(&parent);
    let metadata = fleet.object.metadata.clone();
    let deleted = metadata.deletion_timestamp.is_some();
    let refusal = refusal(store, fleet);
    let stopping = refusal.is_some() || deleted && fleet.phase() == Some(FleetPhase::Stopping);
    // A tenant must not hold up the deletion by using the fleet's label, or by a finalizer on a Role.
    let has_children = stored.iter().any(|((kind, key), child)| {
        let is_ours = key.namespace == fleet.key.namespace || *key.namespace == *fleet.tenant();
        is_ours && (*kind == Kind::Deployment || !child.is_terminating())
    });
    // While fleets are turned off, their children are not watched and may still exist.
    if has_finalizer(fleet) && stopping && !has_children && store.installation.fleets {
        return Step::SetFinalizer { metadata, is_wanted: false };
    }
    if !has_finalizer(fleet) && !deleted && !stopping {
        return Step::SetFinalizer { metadata, is_wanted: true };
    }
    let object = DynamicObject { types: None, metadata, data: json!({"status": fleet.object.status}) };
    if let Some(ready) = refusal {
        let writes = ChildWrites::delete(stored);
        return Step::Update { object, writes, fields: json!({"phase": null}), ready };
    }

    let dependents = dependents(store, fleet);
    let facts = Facts {
        deleted,
        wants_exclusive: fleet.object.spec.exclusive == Some(true),
        available: has_ready_pod(store, fleet, &fleet.proxy_service())
            && has_ready_pod(store, fleet, &fleet.name_of(Component::Scaler)),
        delay_passed,
        moved_in: mirrors_of(store, fleet.tenant(), &store.installation.proxy_service).next().is_none(),
        moved_out: dependents.is_empty(),
    };
    let phase = hand_over::next(fleet.phase().unwrap_or(FleetPhase::Starting), facts);
    let own_pods = string_map(&[(FLEET_LABEL, &fleet.key.name)]);
    let pod_fault =
        store.unready_pods(&fleet.key.namespace, &own_pods).find_map(Health::fault).filter(|_| !deleted);
    let mut ready = pod_fault.map_or_else(|| status::ready(fleet, phase, facts, &dependents), verdict_of);
    let mut writes = ChildWrites::default();
    if stopping {
        // Draining pods still need their rights, and their admin Service to report held requests.
        let draining = stored.keys().any(|(kind, _)| *kind == Kind::Deployment);
        let due = stored.iter().filter(|((kind, _), _)| !draining || *kind == Kind::Deployment);
        writes = ChildWrites::delete(due);
    } else if !deleted {
        match manifests::build(store, fleet) {
            Ok(wanted) => writes = ChildWrites::new(&parent, &store.installation.namespace, &wanted, stored),
            // A fault in the spec leaves the last good children running.
            Err(fault) => ready = Verdict::no("InvalidSpec", fault),
        }
    }
    Step::Update { object, writes, fields: json!(status::fields(fleet, phase, stored)), ready }
}

fn has_finalizer(fleet: &Fleet) -> bool {
    fleet.object.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// Returns why the fleet may not run at all.
fn refusal(store: &Store, fleet: &Fleet) -> Option<Verdict> {
    let admin = &store.installation.namespace;
    if fleet.key.namespace != *admin {
        let message = format!("A fleet runs only from the admin namespace. Create this object in {admin}.");
        return Some(Verdict::no("WrongNamespace", message));
    }
    if !store.installation.fleets {
        let message = "This installation runs no tenant fleets. Set fleets.enabled in the chart.";
        return Some(Verdict::no("FleetsDisabled", message));
    }
    // The finalizer shows which fleet came first. Creation times cannot, being in whole seconds.
    let tenant = fleet.tenant();
    let rivals = store.fleets_for(tenant);
    let first = rivals.min_by_key(|it| (!has_finalizer(it), it.object.creation_timestamp(), &it.key))?;
    let message =
        format!("Namespace {tenant} already has the fleet {}. Delete one of the two.", first.key.name);
    (first.key != fleet.key).then(|| Verdict::no("Duplicate", message))
}

fn has_ready_pod(store: &Store, fleet: &Fleet, service: &ObjectKey) -> bool {
    let slices = store.admin.slices_of(&service.name);
    let own = slices.filter(|slice| label(&slice.metadata, FLEET_LABEL) == Some(&fleet.key.name));
    own.flat_map(|slice| &slice.endpoints)
        .any(|pod| pod.conditions.as_ref().is_some_and(|it| it.ready == Some(true)))
}

/// Names the objects in the tenant's namespace that would break if the fleet stopped.
fn dependents(store: &Store, fleet: &Fleet) -> Vec<String> {
    let scaler = fleet.name_of(Component::Scaler);
    let proxy = fleet.proxy_service();
    let scaled_objects = in_namespace(&store.autoscalers.scaled_objects, fleet.tenant());
    let callers =
        scaled_objects.filter(|(_, it)| it.calls(&scaler)).map(|(key, _)| format!("ScaledObject {key}"));
    let services = mirrors_of(store, fleet.tenant(), &proxy.name);
    callers.chain(services.map(|name| format!("Service {}/{name}", fleet.tenant()))).collect()
}

/// Returns the names of a namespace's ingress Services that have endpoints of the proxy Service `source`.
fn mirrors_of<'a>(store: &'a Store, namespace: &'a str, source: &'a str) -> impl Iterator<Item = &'a str> {
    let slices = store.children.all().filter(move |((kind, key), slice)| {
        *kind == Kind::EndpointSlice
            && *key.namespace == *namespace
            && annotation(slice.metadata(), COPIED_FROM) == Some(source)
    });
    slices.filter_map(|(_, slice)| label(slice.metadata(), SERVICE_NAME_LABEL))
}

#[cfg(test)]
mod tests;
