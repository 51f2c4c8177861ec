//! The writes that bring one route up to date.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use rouse_api::{
    crd::{HTTPScaledObjectSpec, ScaleTargetRef},
    route::{RouteKind, decode_spec},
};
use serde_json::json;

use super::{
    cache::{Cache, Id},
    conditions::{self, Verdict},
    events,
    scaled_object::{self, Write},
    status,
};
use crate::FIELD_MANAGER;

/// The add-on put this on every HTTPScaledObject. It guards nothing, and would block deletion.
const OLD_FINALIZER: &str = "httpscaledobject.http.keda.sh";

/// KEDA 2.20 asks for a route's targets only when its ScaledObject's spec or its HPA changes. An
/// annotation on the HPA makes it ask again, and leaves the user's objects alone.
const ROUTE_VERSION: &str = "http.keda.sh/route-version";

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot remove the add-on's finalizer")]
    Finalizer(#[source] kube::Error),
    #[error("cannot write the ScaledObject")]
    ScaledObject(#[source] kube::Error),
    #[error("cannot touch the HPA")]
    Hpa(#[source] kube::Error),
    #[error("cannot write the status")]
    Status(#[source] kube::Error),
    #[error("the API server did not answer in time")]
    Timeout,
}

pub(super) struct Plan {
    id: Id,
    object: DynamicObject,
    target: Option<ScaleTargetRef>,
    scaled_object: Option<Write>,
    /// The HPAs that may still have the route's old targets.
    stale_hpas: Vec<String>,
    /// A warning that is about to enter the status, and so gets one Event.
    shared_host: Option<String>,
    ready: Verdict,
    scalable: Verdict,
}

impl Plan {
    /// Returns `None` if the route is gone.
    pub(super) fn new(cache: &Cache, id: &Id, scaler_address: &str) -> Option<Self> {
        let entry = cache.routes.get(id)?;
        let mut plan = Self {
            id: id.clone(),
            object: entry.object.clone(),
            target: None,
            scaled_object: None,
            stale_hpas: Vec::new(),
            shared_host: entry.route.as_ref().ok().and_then(|route| cache.shared_hosts.warning(route)),
            ready: conditions::ready(cache, entry.route.as_deref()),
            scalable: conditions::scalable(cache, id),
        };
        let spec = (id.0 == RouteKind::HttpScaledObject)
            .then(|| decode_spec::<HTTPScaledObjectSpec>(&entry.object, drop).ok());
        let spec = spec.flatten();
        if entry.route.is_err() {
            // A ScaledObject that it already has stays as it is.
            plan.scalable = Verdict::no("InvalidSpec", "The route is invalid; see its Ready condition.");
        } else if let Some(spec) = &spec {
            let stored = cache.scaled_objects.get(&id.1).map(|stored| &**stored);
            match scaled_object::plan(&entry.object, spec, stored, scaler_address) {
                Ok(write) => plan.scaled_object = write,
                Err(verdict) if !plan.scalable.holds => plan.scalable = verdict,
                Err(verdict) => plan.scalable.message += &format!(" Warning: {}", verdict.message),
            }
        }
        if status::is_outdated(&entry.object) {
            plan.stale_hpas =
                cache.scaled_objects_for(id).filter_map(|(_, stored)| stored.hpa.clone()).collect();
        }
        plan.shared_host.take_if(|warning| {
            !plan.ready.message.contains(&*warning) || status::mentions(&entry.object, warning)
        });
        plan.target = spec.map(|spec| spec.scale_target_ref);
        Some(plan)
    }

    pub(super) async fn carry_out(self, client: &Client) -> Result<(), Error> {
        let Self {
            id: (kind, key),
            object,
            target,
            scaled_object,
            stale_hpas,
            shared_host,
            ready,
            mut scalable,
        } = self;
        let api = |resource| Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, &resource);
        let routes = api(kind.resource());
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let version = &object.metadata.resource_version;

        if object.finalizers().iter().any(|finalizer| finalizer == OLD_FINALIZER) {
            let others: Vec<_> =
                object.finalizers().iter().filter(|finalizer| *finalizer != OLD_FINALIZER).collect();
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version, "finalizers": others}}));
            // The event for this write starts the next round.
            return unless_outdated(routes.patch(&key.name, &params, &patch).await).map_err(Error::Finalizer);
        }
        if object.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }

        let mut outcome = Ok(());
        if let Some(write) = scaled_object {
            match write.carry_out(&api(rouse_api::scaled_object::resource()), &key.name).await {
                // So does this one's, with the ScaledObject in the cache.
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(kube::Error::Api(status)) if status.is_conflict() => return Ok(()),
                Err(error) => {
                    scalable = explain(&error).unwrap_or(scalable);
                    outcome = Err(Error::ScaledObject(error));
                }
            }
        }
        // Before the status, which is the record that this has been done.
        for name in stale_hpas {
            let touch = json!({"metadata": {"annotations": {ROUTE_VERSION: version}}});
            match api(ApiResource::erase::<HorizontalPodAutoscaler>(&()))
                .patch_metadata(&name, &params, &Patch::Merge(touch))
                .await
            {
                Err(kube::Error::Api(status)) if status.is_forbidden() => {
                    tracing::warn!(hpa = name, route = %key, "may not patch the HPA, so it keeps its old targets");
                }
                result => unless_outdated(result).map_err(Error::Hpa)?,
            }
        }
        if let Some(status) = status::update(&object, target.as_ref(), ready, scalable) {
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
            let written = routes.patch_status(&key.name, &params, &patch).await;
            if let (Ok(_), Some(warning)) = (&written, shared_host) {
                events::warn(client, object.object_ref(&kind.resource()), "SharedHost", warning).await;
            }
            unless_outdated(written).map_err(Error::Status)?;
        }
        outcome
    }
}

/// A write that lost to a newer version or to a deletion needs no retry: that change has an event.
fn unless_outdated<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        result => result.map(drop),
    }
}

/// Only refusals that the user can act on belong in the status.
fn explain(error: &kube::Error) -> Option<Verdict> {
    let kube::Error::Api(status) = error else { return None };
    match status.code {
        404 => Some(Verdict::no("NoScaledObject", "KEDA's ScaledObject CRD is not installed. Install KEDA.")),
        400..500 => {
            Some(Verdict::no("CreateError", format!("The ScaledObject was refused: {}", status.message)))
        }
        _ => None,
    }
}
