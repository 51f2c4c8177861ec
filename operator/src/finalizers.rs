use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ObjectMeta, Patch},
};
use rouse_api::ObjectKey;
use serde_json::json;

use crate::{
    controller::{Failure, unless_outdated},
    patch_params,
};

/// Adds or removes one finalizer, unless the object has changed since `metadata` was read.
pub(crate) async fn set(
    client: &Client,
    resource: &ApiResource,
    metadata: &ObjectMeta,
    finalizer: &str,
    present: bool,
) -> Result<(), Failure> {
    let key = ObjectKey::of(metadata);
    let others = metadata.finalizers.iter().flatten().map(String::as_str).filter(|other| *other != finalizer);
    let finalizers: Vec<_> = others.chain(present.then_some(finalizer)).collect();
    let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}});
    let params = patch_params();
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, resource);
    unless_outdated("change a finalizer", api.patch(&key.name, &params, &Patch::Merge(patch)).await).map(drop)
}
