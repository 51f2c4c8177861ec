//! Makes registered scalers usable as trigger types. `runtime/webhook.rs` serves the webhook itself.

mod names;
pub(crate) mod status;

pub(crate) mod webhook;

use kube::{Client, Resource};
use rouse_api::{ObjectKey, registration::OWN_SCALER};
use rouse_platform::cluster::status::Verdict;
use serde_json::json;

use crate::{
    model::{Change, Event, Key, ObjectId, RegistrationEvent, Rewriter, TriggerType},
    store::{Registrations, Store},
    write::{self, Failure, Outcome},
};

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    let Registrations { directory, users, refused, .. } = &store.registrations;
    let is_affected = |name: &str| match change {
        Change::Registrations(Some(changed)) => **changed == *name,
        Change::Triggers { names, .. } => names.iter().any(|it| it == name),
        _ => true,
    };
    let entries = directory.entries().filter(|entry| is_affected(&entry.key.name));
    let registrations = entries.map(|entry| Key::Registration(entry.key.clone()));
    let repair = |(user, triggers): (&ObjectId, &Vec<TriggerType>)| {
        triggers.iter().any(|it| !it.is_rewritten && is_affected(&it.name)).then(|| Key::Repair(user.clone()))
    };
    match change {
        Change::Registrations(_) => {
            registrations.chain(users.iter().filter_map(repair)).chain([Key::Webhook]).collect()
        }
        Change::Triggers { user, .. } => {
            registrations.chain(users.get_key_value(user).and_then(repair)).collect()
        }
        Change::TriggerResolution(scaled_object) => vec![Key::Retarget(scaled_object.clone())],
        // A resync must write nothing new. So it leaves out refused users, which would get another Event, and
        // `Retarget`, which always annotates an HPA.
        Change::Resync => {
            let repairs = users.iter().filter(|(user, _)| !refused.contains(*user)).filter_map(repair);
            registrations.chain(repairs).chain([Key::Webhook]).collect()
        }
        _ => Vec::new(),
    }
}

/// Makes the API server send the webhook an object that was stored before its trigger's type was registered.
/// The patch is empty, so every field stays its author's.
pub(crate) struct Repair {
    user: ObjectId,
    trigger_type: String,
    rewriter: Rewriter,
}

/// Returns `None` until the webhook is configured for one of the user's unrewritten triggers.
pub(crate) fn plan_repair(store: &Store, user: &ObjectId) -> Option<Repair> {
    let Registrations { directory, users, .. } = &store.registrations;
    let is_listed = |name: &str| match name {
        OWN_SCALER => names::is_listed(store, &ObjectKey::new("", OWN_SCALER)),
        _ => directory.resolve(&user.1.namespace, name).is_some_and(|it| names::is_listed(store, &it.key)),
    };
    let trigger = users.get(user)?.iter().find(|it| !it.is_rewritten && is_listed(&it.name))?;
    Some(Repair { user: user.clone(), trigger_type: trigger.name.clone(), rewriter: store.rewriter()? })
}

impl Repair {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        let (kind, key) = &self.user;
        let resource = kind.resource();
        let object = match write::merge(client, &resource, key, json!({})).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(Outcome::default()),
            result => result.map_err(|error| Failure::Api("repair a trigger", error))?,
        };
        if TriggerType::all_of(&object).iter().all(|it| it.is_rewritten || it.name != self.trigger_type) {
            return Ok(Outcome::default());
        }
        // If the trigger is valid, then the API server has yet to load the webhook's new configuration.
        let Err(fault) = self.rewriter.rewrite(&resource.kind, &key.namespace, &object.data) else {
            return Err(Failure::NotRewritten);
        };
        let refusal = Verdict::no("InvalidTrigger", format!("It cannot scale: {fault}."));
        write::record_event(client, object.object_ref(&resource), &refusal).await;
        Ok(Outcome::learning(Event::Registration(RegistrationEvent::Refused(self.user))))
    }
}

/// Makes KEDA ask for this HPA's targets again, since another scaler now supplies them.
pub(crate) struct Retarget(ObjectKey);

pub(crate) fn plan_retarget(store: &Store, scaled_object: &ObjectKey) -> Option<Retarget> {
    store.autoscalers.hpa_of(scaled_object).cloned().map(Retarget)
}

impl Retarget {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        write::refresh_hpas(client, &[self.0]).await.map(|()| Outcome::default())
    }
}

#[cfg(test)]
mod tests;
