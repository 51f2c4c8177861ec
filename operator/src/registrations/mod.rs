//! Scalers that are registered by name: their status, the webhook, and the repair of earlier users.

mod certificate;
mod config;
mod configuration;
mod repair;
mod rewrite;
mod store;
mod webhook;

pub(crate) use config::Config;
pub(crate) use configuration::Plan as WebhookPlan;
use kube::Client;
pub(crate) use repair::repair;
use rouse_api::{
    ObjectKey,
    registration::{Entry, resource_of},
};
use rouse_platform::cluster::status::{self, Status, Verdict};
use serde_json::json;
pub(crate) use store::{Event, Store, watch};
pub(crate) use webhook::Handle as Webhook;

use crate::{FIELD_MANAGER, cache::Cache, controller::Failure, hpas};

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
    let mut status = Status {
        manager: FIELD_MANAGER,
        fields: json!({"users": users.clone().count()}),
        verdicts: vec![("Ready", Some(ready(cache, entry)))],
    };
    // New defaults can mean new targets, but KEDA would get the old ones from a relay that is behind.
    let (resource, object) = (resource_of(key), entry.object.clone());
    let (generation, mut stale_hpas) = (json!(object.metadata.generation), Vec::new());
    let relay_knows =
        status::condition(&object, "Reachable").is_some_and(|it| it["observedGeneration"] == generation);
    if relay_knows && object.data["status"]["observedGeneration"] != generation {
        stale_hpas.extend(users.filter_map(|((_, user), _)| cache.scaled_objects.get(user)?.hpa.clone()));
        status.fields["observedGeneration"] = generation;
    }
    Some(async move {
        hpas::touch(client, &stale_hpas).await?;
        status.write(client, &resource, &object).await.map(drop).map_err(Failure::status)
    })
}

/// Has KEDA ask for a ScaledObject's targets again.
pub(crate) fn retarget<'a>(
    cache: &Cache,
    user: &ObjectKey,
    client: &'a Client,
) -> Option<impl Future<Output = Result<(), Failure>> + use<'a>> {
    let hpa = cache.scaled_objects.get(user)?.hpa.clone()?;
    Some(async move { hpas::touch(client, &[hpa]).await })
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
    let webhook = cache.installation.registrations.webhook.as_ref();
    if let Some(webhook) = webhook.filter(|_| store.secret.is_none()) {
        let message = format!(
            "The webhook's Secret {}/{} does not exist. Upgrade the release to restore it, or check cert-manager's issuer.",
            cache.installation.namespace, webhook.name
        );
        return Verdict::no("NoCertificate", message);
    }
    let mut message = if webhook.is_none() {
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
