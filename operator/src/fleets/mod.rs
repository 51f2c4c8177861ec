//! The writes that bring one tenant's fleet up to date.

mod fleet;
mod hand_over;
mod manifests;
mod pod;

use std::time::Duration;

use fleet::Component;
pub(crate) use fleet::Fleet;
use hand_over::Facts;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use rouse_api::{
    ObjectKey,
    crd::{FleetPhase, HTTPScalingComponents},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use rouse_platform::cluster::status::{Status, Verdict};

use crate::{
    FIELD_MANAGER,
    cache::{Cache, in_namespace},
    children::{Family, Kind, Writes, is_going},
    controller::{Failure, Key},
    finalizers, mirror,
};

/// On every object of a fleet, with its name.
pub(crate) const FLEET_LABEL: &str = "http.keda.sh/fleet";
/// Starts the names of its Roles and RoleBindings in the tenant's namespace.
pub(crate) const TENANT_ROLE_PREFIX: &str = "rouse-fleet-";
/// Holds a deleted fleet until its namespace has moved back and its pods have drained.
const FINALIZER: &str = "http.keda.sh/hand-back";
/// For interceptors and load balancers to follow one step before the next. As long as an
/// interceptor's default shutdown delay, which has the same purpose.
const SETTLING: Duration = Duration::from_secs(5);

pub(crate) struct Plan {
    key: ObjectKey,
    pub(crate) recheck_at: Option<Instant>,
    step: Step,
}

enum Step {
    Nothing,
    /// Deletes the children of a fleet that went without its finalizer.
    Sweep(Writes),
    Finalizer {
        object: Box<DynamicObject>,
        present: bool,
    },
    Sync {
        object: Box<DynamicObject>,
        writes: Option<Writes>,
        fields: Value,
        ready: Verdict,
    },
}

impl Plan {
    pub(crate) fn new(cache: &Cache, key: &ObjectKey) -> Self {
        let (parent, fleet) = (Key::Fleet(key.clone()), cache.fleets.get(key));
        let step = match fleet {
            Some(fleet) => step(cache, fleet),
            None if cache.children.of(&parent).is_empty() => Step::Nothing,
            None => Step::Sweep(Writes::delete(cache.children.of(&parent))),
        };
        let recheck_at = fleet.map(|fleet| fleet.phase_since + SETTLING).filter(|due| *due > Instant::now());
        Self { key: key.clone(), recheck_at, step }
    }

    pub(crate) async fn carry_out(self, client: &Client) -> Result<(), Failure> {
        let resource = ApiResource::erase::<HTTPScalingComponents>(&());
        match self.step {
            Step::Nothing => Ok(()),
            Step::Sweep(writes) => {
                // The cache also lacks a fleet that we may not list or cannot decode.
                let api =
                    Api::<DynamicObject>::namespaced_with(client.clone(), &self.key.namespace, &resource);
                match api
                    .get_opt(&self.key.name)
                    .await
                    .map_err(|error| Failure::Api("get the fleet", error))?
                {
                    Some(_) => Ok(()),
                    None => Ok(writes.carry_out(client).await?),
                }
            }
            Step::Finalizer { object, present } => {
                finalizers::set(client, &resource, &object.metadata, FINALIZER, present).await
            }
            Step::Sync { object, writes, fields, mut ready } => {
                let mut outcome = Ok(());
                if let Some(writes) = writes
                    && let Err(error) = writes.carry_out(client).await
                {
                    ready = error.explain().unwrap_or(ready);
                    outcome = Err(error.into());
                }
                Status { manager: FIELD_MANAGER, fields, verdicts: vec![("Ready", Some(ready))] }
                    .write(client, &resource, &object)
                    .await
                    .map_err(Failure::status)?;
                outcome
            }
        }
    }
}

fn step(cache: &Cache, fleet: &Fleet) -> Step {
    let parent = Key::Fleet(fleet.key.clone());
    let stored = cache.children.of(&parent);
    let object = Box::new(DynamicObject {
        types: None,
        metadata: fleet.object.metadata.clone(),
        data: json!({"status": fleet.object.status}),
    });
    let (held, deleted) = (has_finalizer(fleet), object.metadata.deletion_timestamp.is_some());
    let refusal = refusal(cache, fleet);
    let stopping = refusal.is_some() || deleted && fleet.phase() == Some(FleetPhase::Stopping);
    // No tenant may hold the fleet back, by its label or by a finalizer on a Role.
    let remain = stored.iter().any(|((kind, key), child)| {
        let ours = key.namespace == fleet.key.namespace || *key.namespace == *fleet.tenant();
        ours && (*kind == Kind::Deployment || !is_going(child))
    });
    // With fleets turned off, the children are not watched and may well be there.
    let cleaned_up = !remain && cache.installation.fleets;
    if held && stopping && cleaned_up || !held && !deleted && !stopping {
        return Step::Finalizer { object, present: !held };
    }
    if let Some(ready) = refusal {
        let writes = Some(Writes::delete(stored));
        return Step::Sync { object, writes, fields: json!({"phase": null}), ready };
    }

    let users = users(cache, fleet);
    let facts = Facts {
        deleted,
        wants_exclusive: fleet.object.spec.exclusive == Some(true),
        available: [fleet.proxy_service(), fleet.name_of(Component::Scaler)]
            .iter()
            .all(|service| is_available(cache, fleet, service)),
        settled: fleet.phase_since.elapsed() >= SETTLING,
        moved_in: mirror::followers(cache, fleet.tenant(), &cache.installation.proxy_service)
            .next()
            .is_none(),
        moved_out: users.is_empty(),
    };
    let phase = hand_over::next(fleet.phase().unwrap_or(FleetPhase::Starting), facts);
    let own_pods = [(FLEET_LABEL.to_owned(), fleet.key.name.to_string())].into();
    let trouble = cache.trouble(&fleet.key.namespace, &own_pods).filter(|_| !deleted);
    let mut ready = trouble.cloned().unwrap_or_else(|| describe(fleet, phase, facts, &users));
    let writes = if stopping {
        // Draining pods still need their rights, and their admin Service for held requests to be heard.
        let draining = stored.keys().any(|(kind, _)| *kind == Kind::Deployment);
        Some(Writes::delete(stored.iter().filter(|((kind, _), _)| !draining || *kind == Kind::Deployment)))
    } else if deleted {
        None
    } else {
        // A fault in the spec leaves the last good children running.
        let wanted =
            manifests::build(cache, fleet).map_err(|fault| ready = Verdict::no("InvalidSpec", fault));
        wanted.ok().map(|wanted| cache.writes_for(parent, wanted))
    };
    Step::Sync { object, writes, fields: fields(fleet, phase, stored), ready }
}

fn has_finalizer(fleet: &Fleet) -> bool {
    fleet.object.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

fn refusal(cache: &Cache, fleet: &Fleet) -> Option<Verdict> {
    let admin = &cache.installation.namespace;
    if fleet.key.namespace != *admin {
        let message = format!("A fleet runs only from the admin namespace. Create this object in {admin}.");
        return Some(Verdict::no("WrongNamespace", message));
    }
    if !cache.installation.fleets {
        let message = "This installation runs no tenant fleets. Set fleets.enabled in the chart.";
        return Some(Verdict::no("FleetsDisabled", message));
    }
    // The finalizer marks the one that was admitted, which timestamps of whole seconds cannot.
    let first = cache
        .fleets_for(fleet.tenant())
        .min_by_key(|fleet| (!has_finalizer(fleet), &fleet.object.metadata.creation_timestamp, &fleet.key))?;
    (first.key != fleet.key).then(|| {
        let message = format!(
            "Namespace {} already has the fleet {}. Delete one of the two.",
            fleet.tenant(),
            first.key.name
        );
        Verdict::no("Duplicate", message)
    })
}

/// Whether one of the fleet's own Services has a ready pod.
fn is_available(cache: &Cache, fleet: &Fleet, service: &ObjectKey) -> bool {
    let slices = cache
        .admin_slices(&service.name)
        .filter(|(_, slice)| slice["metadata"]["labels"][FLEET_LABEL] == *fleet.key.name);
    let mut pods = slices.flat_map(|(_, slice)| slice["endpoints"].as_array().into_iter().flatten());
    pods.any(|pod| pod["conditions"]["ready"] == true)
}

/// What in the tenant's namespace would break if the fleet stopped.
fn users(cache: &Cache, fleet: &Fleet) -> Vec<String> {
    let (scaler, proxy) = (fleet.name_of(Component::Scaler), fleet.proxy_service());
    let in_tenant = in_namespace(&cache.scaled_objects, fleet.tenant());
    let callers =
        in_tenant.filter(|(_, stored)| stored.calls(&scaler)).map(|(key, _)| format!("ScaledObject {key}"));
    let followers = mirror::followers(cache, fleet.tenant(), &proxy.name);
    callers.chain(followers.map(|name| format!("Service {}/{name}", fleet.tenant()))).collect()
}

fn describe(fleet: &Fleet, phase: FleetPhase, facts: Facts, users: &[String]) -> Verdict {
    let tenant = fleet.tenant();
    let deployments = Component::BOTH.map(|component| fleet.name_of(component).name).join(" and ");
    match phase {
        FleetPhase::Starting => {
            let message = format!(
                "Waiting for a ready pod in each of the Deployments {deployments}. The shared fleet serves {tenant}."
            );
            Verdict::in_progress("Starting", message)
        }
        FleetPhase::Serving => {
            Verdict::yes("Serving", format!("This fleet and the shared one both serve {tenant}."))
        }
        FleetPhase::Exclusive if facts.available => {
            Verdict::yes("Exclusive", format!("Only this fleet serves {tenant}."))
        }
        FleetPhase::Exclusive => {
            let message = format!(
                "One of the Deployments {deployments} has no ready pod. Repair it, or unset spec.exclusive."
            );
            Verdict::no("Unavailable", message)
        }
        FleetPhase::Leaving if fleet.phase() == Some(phase) && facts.settled && !users.is_empty() => {
            let message = format!(
                "The fleet stays while these use it: {}. Point them at the shared fleet.",
                users.join(", ")
            );
            Verdict::no("InUse", message)
        }
        FleetPhase::Leaving => {
            Verdict::in_progress("Leaving", format!("Handing {tenant} back to the shared fleet."))
        }
        FleetPhase::Stopping => Verdict::in_progress("Stopping", "Waiting for the pods to drain."),
    }
}

fn fields(fleet: &Fleet, phase: FleetPhase, stored: &Family) -> Value {
    let child = |kind, key| stored.get(&(kind, key)).unwrap_or(&Value::Null);
    let interceptors = &child(Kind::Deployment, fleet.name_of(Component::Interceptor))["status"];
    let scaler = fleet.name_of(Component::Scaler);
    let mut ports = child(Kind::Service, scaler.clone())["spec"]["ports"].as_array().into_iter().flatten();
    // With `.svc`, one wildcard in the scalers' certificate covers every fleet.
    let address = ports
        .find(|port| port["name"] == "grpc")
        .map(|port| format!("{}.{}.svc:{}", scaler.name, scaler.namespace, port["port"]));
    json!({
        "phase": phase,
        "replicas": interceptors["replicas"].as_i64().unwrap_or(0),
        "readyReplicas": interceptors["readyReplicas"].as_i64().unwrap_or(0),
        "selector": format!("{FLEET_LABEL}={},app.kubernetes.io/component=interceptor", fleet.key.name),
        "proxyService": *fleet.proxy_service().name,
        "scalerAddress": address,
    })
}
