//! The writes that bring one route of either kind up to date.

mod conditions;
mod failed_wake;
mod ingress_service;
mod refresh;
mod scaled_object;
mod stored;

use std::time::Duration;

use ingress_service::Wired;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use refresh::Refresh;
use rouse_api::{
    ObjectKey,
    crd::HTTPScaledObjectSpec,
    route::{RouteKind, decode_spec},
};
use rouse_platform::cluster::events::{self, Severity};
use serde_json::{Value, json};
pub(crate) use stored::StoredScaledObject;

use rouse_platform::cluster::status::{self, Status, Verdict};

use crate::{
    FIELD_MANAGER,
    cache::Cache,
    children::Writes,
    controller::{Failure, Outcome},
    finalizers, hpas,
};

/// The add-on put this on every HTTPScaledObject. It guards nothing, and would block deletion.
const OLD_FINALIZER: &str = "httpscaledobject.http.keda.sh";

/// A ScaledObject is deleted only this long after its route stopped asking for it. The same `kubectl apply`
/// may be about to write the user's own over it, which would be lost if it were terminating by then.
const DELETION_DELAY: Duration = Duration::from_secs(3);

pub(crate) struct Plan {
    kind: RouteKind,
    key: ObjectKey,
    object: DynamicObject,
    scaled_object: Option<scaled_object::Write>,
    ingress_service: Option<Writes>,
    refresh: Refresh,
    /// A warning that is about to enter the status, and so gets one Event.
    shared_host: Option<String>,
    ready: Verdict,
    scalable: Verdict,
    /// Then the stored `Scalable` stands, so that a restart does not make it flap.
    awaits_diagnosis: bool,
    wired: Wired,
    /// Until a deletion that was put off is due.
    again_in: Option<Duration>,
}

impl Plan {
    /// Returns `None` if the route is gone.
    pub(crate) fn new(cache: &Cache, kind: RouteKind, key: &ObjectKey) -> Option<Self> {
        let id = (kind, key.clone());
        let entry = cache.routes.get(&id)?;
        let (ingress_service, wired) = ingress_service::plan(cache, &id, &entry.object);
        let mut plan = Self {
            kind,
            key: key.clone(),
            object: entry.object.clone(),
            scaled_object: None,
            ingress_service,
            refresh: Refresh::plan(cache, &id, entry),
            shared_host: entry.route.as_ref().ok().and_then(|route| cache.routing.shared_host_warning(route)),
            ready: conditions::ready(cache, entry.route.as_deref()),
            scalable: conditions::scalable(cache, &id),
            awaits_diagnosis: entry.route.is_ok() && conditions::awaits_diagnosis(cache, key),
            wired,
            again_in: None,
        };
        if entry.route.is_err() {
            // A ScaledObject that it already has stays as it is, but can still be handed over.
            plan.scaled_object = scaled_object::orphaning(cache, key, &entry.object);
            plan.scalable = Verdict::no("InvalidSpec", "The route is invalid; see its Ready condition.");
        } else {
            match scaled_object::plan(cache, &id, &entry.object) {
                Ok(write) => plan.scaled_object = write,
                Err(verdict) if !plan.scalable.holds => plan.scalable = verdict,
                Err(verdict) => plan.scalable.message += &format!(" Warning: {}", verdict.message),
            }
        }
        if matches!(plan.scaled_object, Some(scaled_object::Write::Delete(_))) {
            plan.again_in = DELETION_DELAY.checked_sub(entry.edited_at.elapsed());
            plan.scaled_object.take_if(|_| plan.again_in.is_some());
        }
        failed_wake::report(cache, entry, &mut plan.scalable);
        plan.shared_host.take_if(|warning| {
            !plan.ready.message.contains(&*warning) || status::mentions(&entry.object, warning)
        });
        Some(plan)
    }

    pub(crate) async fn carry_out(mut self, client: &Client) -> Result<Outcome, Failure> {
        let resource = self.kind.resource();
        if self.object.finalizers().iter().any(|finalizer| finalizer == OLD_FINALIZER) {
            // The event for this write starts the next round.
            finalizers::set(client, &resource, &self.object.metadata, OLD_FINALIZER, false).await?;
            return Ok(Outcome::default());
        }
        if self.object.metadata.deletion_timestamp.is_some() {
            return Ok(Outcome::default());
        }

        let mut outcome = Ok(Outcome::default());
        if let Some(writes) = self.ingress_service.take()
            && let Err(error) = writes.carry_out(client).await
        {
            self.wired = Wired::Known(error.verdict());
            outcome = Err(error.into());
        }
        if let Some(write) = self.scaled_object.take() {
            let api = self.api(client, &rouse_api::scaled_object::resource());
            match write.carry_out(&api, &self.key.name).await {
                // So does this one's, with the ScaledObject in the cache.
                Ok(true) => return outcome,
                Ok(false) => {}
                Err(kube::Error::Api(status)) if status.is_conflict() => return outcome,
                Err(error) => {
                    self.scalable = scaled_object::explain(&error).unwrap_or(self.scalable);
                    outcome = Err(Failure::Api("write the ScaledObject", error));
                }
            }
        }
        // Before the status, which is the record that this has been done.
        hpas::touch(client, &self.refresh.due).await?;
        let mut status = Status {
            manager: FIELD_MANAGER,
            fields: self.targets(),
            verdicts: vec![("Ready", Some(self.ready)), ("Scalable", Some(self.scalable))],
        };
        match self.wired {
            Wired::Unwanted => status.verdicts.push(("Wired", None)),
            Wired::Known(verdict) => status.verdicts.push(("Wired", Some(verdict))),
            Wired::Pending => {}
        }
        status.verdicts.retain(|(kind, _)| *kind != "Scalable" || !self.awaits_diagnosis);
        if status.write(client, &resource, &self.object).await.map_err(Failure::status)?
            && let Some(warning) = self.shared_host
        {
            events::record(
                client,
                FIELD_MANAGER,
                self.object.object_ref(&resource),
                Severity::Warning,
                "SharedHost",
                &warning,
            )
            .await;
        }
        let done = self.refresh.done();
        outcome.and(Ok(Outcome { again_in: done.again_in.into_iter().chain(self.again_in).min(), ..done }))
    }

    /// The fields that an HTTPScaledObject's status has beside its conditions.
    fn targets(&self) -> Value {
        let (RouteKind::HttpScaledObject, Ok(HTTPScaledObjectSpec { scale_target_ref: target, .. })) =
            (self.kind, decode_spec(&self.object, drop))
        else {
            return json!({});
        };
        let workload = [target.api_version, target.kind, target.name].map(Option::unwrap_or_default);
        json!({
            "targetWorkload": workload.join("/"),
            "targetService": format!("{}:{}", target.service, target.port.unwrap_or(0)),
        })
    }

    fn api(&self, client: &Client, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), &self.key.namespace, resource)
    }
}
