//! The single requests that several reconcilers send.

use k8s_openapi::{
    api::{
        autoscaling::v2::HorizontalPodAutoscaler,
        core::v1::{ObjectReference, Secret},
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use rouse_api::ObjectKey;
use rouse_platform::cluster::{
    api, events,
    status::{Status, Verdict},
};
use serde_json::{Value, json};

use super::{Failure, unless_outdated};
use crate::model::FIELD_MANAGER;

const REFRESHED_AT: &str = "http.keda.sh/refreshed-at";

pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

pub(super) fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

/// With these preconditions, a deletion fails if the object has changed since `metadata` was read.
pub(crate) fn preconditions(metadata: &ObjectMeta) -> Preconditions {
    Preconditions { uid: metadata.uid.clone(), resource_version: metadata.resource_version.clone() }
}

pub(crate) async fn merge(
    client: &Client,
    resource: &ApiResource,
    key: &ObjectKey,
    patch: Value,
) -> kube::Result<DynamicObject> {
    api(client, resource, &key.namespace).patch(&key.name, &patch_params(), &Patch::Merge(patch)).await
}

/// Adds or removes one finalizer, unless the object has changed since `metadata` was read.
pub(crate) async fn set_finalizer(
    client: &Client,
    resource: &ApiResource,
    metadata: &ObjectMeta,
    finalizer: &str,
    is_wanted: bool,
) -> Result<(), Failure> {
    let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
    finalizers.retain(|other| other != finalizer);
    if is_wanted {
        finalizers.push(finalizer.into());
    }
    let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}});
    let written = merge(client, resource, &ObjectKey::of(metadata), patch).await;
    unless_outdated("change a finalizer", written).map(drop)
}

/// Returns whether the status was written. It is not if nothing differs, or if `object` is out of date.
pub(crate) async fn set_status(
    client: &Client,
    resource: &ApiResource,
    object: &DynamicObject,
    fields: Value,
    verdicts: Vec<(&'static str, Option<Verdict>)>,
) -> Result<bool, Failure> {
    let status = Status { manager: FIELD_MANAGER, fields, verdicts };
    status.write(client, resource, object).await.map_err(|error| Failure::Api("write the status", error))
}

/// Writes a status in which the operator's only condition is `Ready`.
pub(crate) async fn set_ready(
    client: &Client,
    resource: &ApiResource,
    object: &DynamicObject,
    fields: Value,
    ready: Verdict,
) -> Result<(), Failure> {
    set_status(client, resource, object, fields, vec![("Ready", Some(ready))]).await.map(drop)
}

pub(crate) async fn record_event(client: &Client, object: ObjectReference, verdict: &Verdict) {
    events::record(client, FIELD_MANAGER, object, verdict.severity, verdict.reason, &verdict.message).await;
}

pub(crate) async fn replace_secret(client: &Client, secret: &Secret) -> Result<(), Failure> {
    let api = Api::namespaced(client.clone(), &secret.namespace().unwrap_or_default());
    let written = api.replace(&secret.name_any(), &post_params(), secret).await;
    unless_outdated("write a certificate", written).map(drop)
}

/// Makes KEDA ask the scalers for these HPAs' targets again.
///
/// KEDA 2.20 does so only when a ScaledObject or its HPA changes. Annotating the HPA leaves the user's
/// objects alone.
pub(crate) async fn refresh_hpas(client: &Client, hpas: &[ObjectKey]) -> Result<(), Failure> {
    let patch = json!({"metadata": {"annotations": {REFRESHED_AT: Timestamp::now().to_string()}}});
    for hpa in hpas {
        let api = Api::<HorizontalPodAutoscaler>::namespaced(client.clone(), &hpa.namespace);
        match api.patch_metadata(&hpa.name, &patch_params(), &Patch::Merge(&patch)).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                tracing::warn!(%hpa, "may not patch the HPA, so it keeps its old targets");
            }
            result => drop(unless_outdated("touch the HPA", result)?),
        }
    }
    Ok(())
}
