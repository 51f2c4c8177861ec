//! Makes registered scalers usable as trigger types. `reconcile/webhook/` configures the webhook for that.

pub(crate) mod status;

use kube::{Client, Resource};
use rouse_api::{ObjectKey, registration::OWN_SCALER};
use rouse_platform::cluster::status::Verdict;
use serde_json::json;

use crate::{
    model::{Change, Event, Key, ObjectId, Rewriter, TriggerType},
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
    let rewrite = |(user, triggers): (&ObjectId, &Vec<TriggerType>)| {
        let is_due = triggers.iter().any(|it| !it.is_rewritten && is_affected(&it.name));
        is_due.then(|| Key::RewriteTriggers(user.clone()))
    };
    match change {
        Change::Registrations(_) => registrations.chain(users.iter().filter_map(rewrite)).collect(),
        Change::Triggers { user, .. } => {
            registrations.chain(users.get_key_value(user).and_then(rewrite)).collect()
        }
        Change::TriggerResolution(scaled_object) => vec![Key::RefreshHpa(scaled_object.clone())],
        // A resync must write nothing new. So it leaves out refused users, which would get another Event, and
        // `RefreshHpa`, which always annotates an HPA.
        Change::Resync => {
            let rewrites = users.iter().filter(|(user, _)| !refused.contains(*user)).filter_map(rewrite);
            registrations.chain(rewrites).collect()
        }
        _ => Vec::new(),
    }
}

/// Makes the API server send the webhook an object that was stored before its trigger's type was registered.
/// The patch is empty, so every field stays its author's.
pub(crate) struct RewriteTriggers {
    user: ObjectId,
    trigger_type: String,
    rewriter: Rewriter,
}

/// Returns `None` until the webhook is configured for one of the user's unrewritten triggers.
pub(crate) fn plan_rewrite(store: &Store, user: &ObjectId) -> Option<RewriteTriggers> {
    let Registrations { directory, users, .. } = &store.registrations;
    let is_listed = |name: &str| match name {
        OWN_SCALER => store.registrations.is_listed(&ObjectKey::new("", OWN_SCALER)),
        _ => directory
            .resolve(&user.1.namespace, name)
            .is_some_and(|it| store.registrations.is_listed(&it.key)),
    };
    let trigger = users.get(user)?.iter().find(|it| !it.is_rewritten && is_listed(&it.name))?;
    let rewriter = store.rewriter(store.installation.webhook.as_ref()?);
    Some(RewriteTriggers { user: user.clone(), trigger_type: trigger.name.clone(), rewriter })
}

impl RewriteTriggers {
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
        Ok(Outcome::learning(Event::TriggersRefused(self.user)))
    }
}

/// Makes KEDA ask for this HPA's targets again, since another scaler now supplies them.
pub(crate) struct RefreshHpa(ObjectKey);

pub(crate) fn plan_refresh(store: &Store, scaled_object: &ObjectKey) -> Option<RefreshHpa> {
    store.autoscalers.hpa_of(scaled_object).cloned().map(RefreshHpa)
}

impl RefreshHpa {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        write::refresh_hpas(client, &[self.0]).await.map(|()| Outcome::default())
    }
}

#[cfg(test)]
mod tests;
