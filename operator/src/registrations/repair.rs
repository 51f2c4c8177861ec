//! Objects that were stored before their type was registered.

use kube::{
    Api, Client, Resource,
    api::{DynamicObject, Patch},
};
use rouse_api::{ObjectKey, registration::OWN_SCALER};
use rouse_platform::cluster::events::{self, Severity};
use serde_json::json;

use super::{configuration, rewrite::Rewriter, store};
use crate::{FIELD_MANAGER, cache::Cache, controller::Failure, patch_params};

/// Has the API server show the object to the webhook. The patch is empty, so every field stays its author's.
pub(crate) fn repair<'a>(
    cache: &Cache,
    kind: &'static str,
    key: &ObjectKey,
    client: &'a Client,
) -> Option<impl Future<Output = Result<(), Failure>> + use<'a>> {
    let store = &cache.registrations;
    let name = &store
        .users
        .get(&(kind, key.clone()))?
        .iter()
        .filter(|it| !it.rewritten)
        .find(|it| {
            let nearest = store.directory.resolve(&key.namespace, &it.name).map(|entry| entry.key.clone());
            let own = (it.name == OWN_SCALER).then(|| ObjectKey::new("", OWN_SCALER));
            own.or(nearest).is_some_and(|registration| configuration::is_listed(store, &registration))
        })?
        .name;
    let (resource, rewriter) = (store::user_resource(kind), Rewriter::new(cache)?);
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, &resource);
    let (key, name) = (key.clone(), name.clone());
    Some(async move {
        let params = patch_params();
        let object = match api.patch(&key.name, &params, &Patch::Merge(json!({}))).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            result => result.map_err(|error| Failure::Api("repair a trigger", error))?,
        };
        if store::uses(&object).iter().all(|it| it.rewritten || it.name != name) {
            return Ok(());
        }
        let fault =
            rewriter.rewrite(kind, &key.namespace, &object.data).err().ok_or(Failure::NotRewritten)?;
        let (subject, message) = (object.object_ref(&resource), format!("It cannot scale: {fault}."));
        events::record(client, FIELD_MANAGER, subject, Severity::Warning, "InvalidTrigger", &message).await;
        Ok(())
    })
}
