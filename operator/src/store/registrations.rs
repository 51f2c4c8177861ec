//! Registered scalers, the objects whose triggers use them, and the webhook's own objects.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret};
use rouse_api::{
    ObjectKey,
    registration::{self, Directory, OWN_SCALER},
};
use serde_json::json;

use crate::model::{Change, ObjectId, TriggerType, trigger_names};

#[derive(Default)]
pub(crate) struct Registrations {
    /// The webhook's server shares the directory, so that both resolve names alike.
    pub(crate) directory: Arc<Directory>,
    /// A user is a ScaledObject or a ScaledJob with a trigger whose type is not built into KEDA.
    pub(crate) users: BTreeMap<ObjectId, Vec<TriggerType>>,
    /// These users have been told in an Event why their triggers cannot be rewritten.
    pub(crate) refused: HashSet<ObjectId>,
    pub(crate) webhook_secret: Option<Box<Secret>>,
    pub(crate) webhook_configuration: Option<Box<MutatingWebhookConfiguration>>,
}

impl Registrations {
    /// Returns whether the stored configuration sends triggers of this registration's type to the webhook.
    pub(crate) fn is_listed(&self, registration: &ObjectKey) -> bool {
        let name = json!(trigger_names::listed_as(&self.directory, registration)).to_string();
        let configuration = self.webhook_configuration.as_ref();
        let condition =
            configuration.and_then(|it| it.webhooks.as_ref()?.first()?.match_conditions.as_ref()?.first());
        condition.is_some_and(|condition| condition.expression.contains(&name))
    }

    pub(super) fn set_user(&mut self, user: ObjectId, mut triggers: Vec<TriggerType>) -> Vec<Change> {
        triggers.retain(|it| it.name == OWN_SCALER || !self.directory.is_reserved(&it.name));
        let before = self.users.remove(&user).unwrap_or_default();
        let mut changes = Vec::new();
        if before != triggers {
            self.refused.remove(&user);
            let names = before.iter().chain(&triggers).map(|it| it.name.clone()).collect();
            changes.push(Change::Triggers { user: user.clone(), names });
        }
        if !triggers.is_empty() {
            self.users.insert(user, triggers);
        }
        changes
    }

    pub(super) fn update_directory(&mut self, change: registration::Change) -> Vec<Change> {
        // The triggers that the change can affect are resolved before it, and compared after it.
        let mut resolved = Vec::new();
        for ((_, user), triggers) in &self.users {
            let affected = triggers.iter().filter(|trigger| match &change {
                registration::Change::Registration(key, _) => *key.name == *trigger.name,
                registration::Change::Namespace(namespace, _) => *namespace == user.namespace,
            });
            let entries = affected.filter_map(|it| self.directory.resolve(&user.namespace, &it.name));
            resolved.extend(entries.map(|entry| (user, entry.key.clone())));
        }
        let mut changes = vec![Change::Registrations(match &change {
            registration::Change::Registration(key, _) => Some(key.name.clone()),
            registration::Change::Namespace(..) => None,
        })];
        Arc::make_mut(&mut self.directory).apply(change);
        for (user, before) in resolved {
            if self.directory.resolve(&user.namespace, &before.name).is_some_and(|it| it.key != before) {
                changes.push(Change::TriggerResolution(user.clone()));
            }
        }
        changes
    }
}
