//! Writes a registration's `Ready` condition and its count of users. The relay writes `Reachable`.

use std::sync::Arc;

use kube::{Client, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    registration::{Entry, resource_of},
};
use rouse_platform::cluster::status::{Verdict, condition};
use serde_json::{Value, json};

use crate::{
    model::trigger_names,
    store::Store,
    write::{self, Failure, Outcome},
};

pub(crate) struct Plan {
    key: ObjectKey,
    object: Arc<DynamicObject>,
    pub(super) fields: Value,
    pub(super) ready: Verdict,
    pub(super) stale_hpas: Vec<ObjectKey>,
}

pub(crate) fn plan(store: &Store, key: &ObjectKey) -> Option<Plan> {
    let directory = &store.registrations.directory;
    let entry = directory.get(key)?;
    let users = store.registrations.users.iter().filter(|((_, user), triggers)| {
        triggers.iter().any(|trigger| trigger.name == *key.name)
            && directory.resolve(&user.namespace, &key.name).is_some_and(|nearest| nearest.key == *key)
    });
    let mut fields = json!({"users": users.clone().count()});
    let mut stale_hpas = Vec::new();
    // A new spec can mean new targets. KEDA is made to ask for them only once the relay has seen that spec.
    let object = entry.object.clone();
    let generation = json!(object.metadata.generation);
    let relay_is_current =
        condition(&object, "Reachable").is_some_and(|it| it["observedGeneration"] == generation);
    if relay_is_current && object.data["status"]["observedGeneration"] != generation {
        stale_hpas.extend(users.filter_map(|((_, user), _)| store.autoscalers.hpa_of(user).cloned()));
        fields["observedGeneration"] = generation;
    }
    Some(Plan { key: key.clone(), object, fields, ready: ready(store, entry), stale_hpas })
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        write::refresh_hpas(client, &self.stale_hpas).await?;
        write::set_ready(client, &resource_of(&self.key), &self.object, self.fields, self.ready).await?;
        Ok(Outcome::default())
    }
}

fn ready(store: &Store, entry: &Entry) -> Verdict {
    let key = &entry.key;
    let directory = &store.registrations.directory;
    let registration = match &entry.registration {
        Ok(registration) => registration,
        Err(fault) => {
            let reason = if directory.is_reserved(&key.name) { "ReservedName" } else { "InvalidSpec" };
            return Verdict::no(reason, format!("{fault}."));
        }
    };
    let webhook = store.installation.webhook.as_ref();
    if let Some(webhook) = webhook.filter(|_| store.registrations.webhook_secret.is_none()) {
        let message = format!(
            "The webhook's Secret {}/{} does not exist. Upgrade the release to restore it, or check cert-manager's issuer.",
            store.installation.namespace, webhook.name
        );
        return Verdict::no("NoCertificate", message);
    }
    let mut message = if webhook.is_none() {
        format!("There is no webhook, so triggers have to name the relay, with `registration: {}`.", key.name)
    } else if store.registrations.is_listed(key) {
        format!("Triggers can have `type: {}`.", key.name)
    } else if trigger_names::has_room_for(directory, key) {
        return Verdict::in_progress("Pending", "The webhook is being set up for this name.");
    } else {
        let message = "The webhook has no room for more names. Delete registrations that are not used.";
        return Verdict::no("TooMany", message);
    };
    for warning in &registration.warnings {
        message += &format!(" Warning: {warning}.");
    }
    Verdict::yes("Registered", message)
}
