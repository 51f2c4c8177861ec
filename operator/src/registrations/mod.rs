//! Scalers that are registered by name: their status, the webhook, and the repair of earlier users.

mod certificate;
mod config;
mod configuration;
mod rewrite;
mod store;
mod webhook;

pub(crate) use config::Config;
pub(crate) use configuration::Plan as WebhookPlan;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use rouse_api::{
    ObjectKey,
    registration::{Entry, OWN_SCALER, resource_of},
};
use rouse_platform::cluster::status::{Status, Verdict};
use serde_json::json;
pub(crate) use store::{Event, Store, watch};
pub(crate) use webhook::Handle as Webhook;

use crate::{FIELD_MANAGER, cache::Cache, controller::Failure};

/// Writes a registration's `Ready` and its count of users. The relay writes `Reachable`.
pub(crate) fn report<'a>(
    cache: &Cache,
    key: &ObjectKey,
    client: &'a Client,
) -> Option<impl Future<Output = Result<(), Failure>> + use<'a>> {
    let store = &cache.registrations;
    let entry = store.directory.get(key)?;
    let users = store.users.iter().filter(|((_, user), uses)| {
        uses.iter().any(|it| it.name == *key.name)
            && store.directory.resolve(&user.namespace, &key.name).is_some_and(|nearest| nearest.key == *key)
    });
    let status = Status {
        manager: FIELD_MANAGER,
        fields: json!({"users": users.count()}),
        verdicts: vec![("Ready", Some(ready(cache, entry)))],
    };
    let (resource, object) = (resource_of(key), entry.object.clone());
    Some(async move { status.write(client, &resource, &object).await.map(drop).map_err(Failure::status) })
}

fn ready(cache: &Cache, entry: &Entry) -> Verdict {
    let (store, key) = (&cache.registrations, &entry.key);
    let registration = match &entry.registration {
        Ok(registration) => registration,
        Err(fault) if store.directory.is_reserved(&key.name) => {
            return Verdict::no("ReservedName", format!("{fault}."));
        }
        Err(fault) => return Verdict::no("InvalidSpec", format!("{fault}.")),
    };
    let mut message = if cache.installation.registrations.webhook.is_none() {
        format!("There is no webhook, so triggers have to name the relay, with `registration: {}`.", key.name)
    } else if configuration::is_listed(store, key) {
        format!("Triggers can have `type: {}`.", key.name)
    } else if configuration::has_room_for(&store.directory, key) {
        return Verdict::in_progress("Pending", "The webhook is being set up for this name.");
    } else {
        return Verdict::no(
            "TooMany",
            "The webhook has no room for more names. Delete registrations that are not used.",
        );
    };
    registration.warnings.iter().for_each(|warning| message += &format!(" Warning: {warning}."));
    Verdict::yes("Registered", message)
}

/// Has the API server show the webhook an object that was stored before its type was registered.
/// The patch is empty, so every field stays its author's.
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
    let api =
        Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, &store::user_resource(kind));
    let (key, name) = (key.clone(), name.clone());
    Some(async move {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        match api.patch(&key.name, &params, &Patch::Merge(json!({}))).await {
            Ok(object) if store::uses(&object).iter().any(|it| !it.rewritten && it.name == name) => {
                Err(Failure::NotRewritten)
            }
            Ok(_) => Ok(()),
            // Its author has to correct it, and gets the same message on trying to.
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 404 | 422) => {
                tracing::warn!(kind, object = %key, cause = status.message, "cannot rewrite a trigger");
                Ok(())
            }
            Err(error) => Err(Failure::Api("repair a trigger", error)),
        }
    })
}
