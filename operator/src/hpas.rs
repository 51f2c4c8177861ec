//! Makes KEDA ask a scaler for its targets again.
//!
//! KEDA 2.20 does so only when a ScaledObject's spec or its HPA changes. An annotation on the HPA
//! leaves the user's objects alone.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch},
};
use rouse_api::ObjectKey;
use serde_json::json;

use crate::{
    controller::{Failure, unless_outdated},
    patch_params,
};

const SOURCE_VERSION: &str = "http.keda.sh/source-version";

/// `source` is the object whose change they have to follow.
pub(crate) async fn touch(client: &Client, hpas: &[ObjectKey], source: &ObjectMeta) -> Result<(), Failure> {
    let params = patch_params();
    let patch = json!({"metadata": {"annotations": {SOURCE_VERSION: source.resource_version}}});
    for hpa in hpas {
        let api = Api::<HorizontalPodAutoscaler>::namespaced(client.clone(), &hpa.namespace);
        match api.patch_metadata(&hpa.name, &params, &Patch::Merge(&patch)).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                tracing::warn!(%hpa, "may not patch the HPA, so it keeps its old targets");
            }
            result => drop(unless_outdated("touch the HPA", result)?),
        }
    }
    Ok(())
}
