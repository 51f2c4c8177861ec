//! What the operator knows of registrations and of those who use them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret};
use kube::{
    Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use rouse_api::{
    ObjectKey,
    registration::{Change, Directory, NAME_KEY, OWN_SCALER},
};
use rouse_platform::{
    cluster::{Scope, Watch, registrations},
    source::Feed,
};
use serde_json::Value;

use crate::{Config, cache, controller::Key};

pub(super) const USER_KINDS: [&str; 2] = ["ScaledObject", "ScaledJob"];

pub(super) fn user_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", kind))
}

pub(super) type User = (&'static str, ObjectKey);

/// A trigger that may name a registration.
#[derive(PartialEq)]
pub(crate) struct Use {
    pub(super) name: String,
    pub(super) rewritten: bool,
}

pub(super) fn uses(object: &DynamicObject) -> Vec<Use> {
    let live = object.metadata.deletion_timestamp.is_none();
    let triggers = object.data["spec"]["triggers"].as_array().into_iter().flatten().filter(|_| live);
    let named = triggers.filter_map(|trigger| match trigger["type"].as_str()? {
        "external" | "external-push" => {
            Some(Use { name: trigger["metadata"][NAME_KEY].as_str()?.into(), rewritten: true })
        }
        name => Some(Use { name: name.into(), rewritten: false }),
    });
    named.collect()
}

pub(crate) enum Event {
    Directory(Change),
    User(User, Vec<Use>),
    Secret(Option<Box<Secret>>),
    Configuration(Option<Value>),
}

pub(crate) fn watch(feed: &mut Feed<cache::Event>, client: &Client, config: &Config) {
    use cache::Event::Registration as Wrapped;
    let admin = config.tenancy.admin_namespace(client);
    registrations::watch(feed, client, &config.scope, admin, |change| Wrapped(Event::Directory(change)));
    for kind in USER_KINDS {
        Watch::new(client, user_resource(kind)).optional().feed(feed, &config.scope, move |key, object| {
            Wrapped(Event::User((kind, key), object.as_ref().map(uses).unwrap_or_default()))
        });
    }
    if let Some(webhook) = &config.registrations().webhook {
        let secret = Watch::of::<Secret>(client).named(&webhook.name).optional();
        secret.feed(feed, &Scope::namespace(admin), |_, secret| Wrapped(Event::Secret(secret)));
        let configuration = Watch::of::<MutatingWebhookConfiguration>(client).named(&webhook.name).optional();
        configuration.feed(feed, &Scope::default(), |_, object| Wrapped(Event::Configuration(object)));
    }
}

#[derive(Default)]
pub(crate) struct Store {
    /// Shared with the webhook, which has to see the same.
    pub(super) directory: Arc<Directory>,
    pub(super) users: BTreeMap<User, Vec<Use>>,
    pub(super) secret: Option<Box<Secret>>,
    pub(super) configuration: Option<Value>,
}

impl Store {
    pub(crate) fn new(directory: Directory) -> Self {
        Self { directory: Arc::new(directory), ..Self::default() }
    }

    /// Returns the users that a change may lead elsewhere, each with the registration that it has until then.
    fn resolutions(&self, change: &Change) -> Vec<(ObjectKey, ObjectKey)> {
        let uses =
            self.users.iter().flat_map(|((_, user), uses)| uses.iter().map(move |it| (user, &it.name)));
        let concerned = uses.filter(|(user, name)| match change {
            Change::Registration(key, _) => *key.name == ***name,
            Change::Namespace(namespace, _) => *namespace == user.namespace,
        });
        let resolve = |(user, name): (&ObjectKey, &String)| {
            Some((user.clone(), self.directory.resolve(&user.namespace, name)?.key.clone()))
        };
        concerned.filter_map(resolve).collect()
    }

    /// Returns what may now need a write.
    pub(crate) fn apply(&mut self, event: Event) -> BTreeSet<Key> {
        let mut concerned = BTreeSet::from([Key::Webhook]);
        let names: Option<Vec<String>> = match event {
            Event::Directory(change) => {
                let name = if let Change::Registration(key, _) = &change {
                    Some(vec![key.name.to_string()])
                } else {
                    None
                };
                let before = self.resolutions(&change);
                Arc::make_mut(&mut self.directory).apply(change);
                let moved = before.into_iter().filter(|(user, registration)| {
                    let now = self.directory.resolve(&user.namespace, &registration.name);
                    now.is_some_and(|now| now.key != *registration)
                });
                concerned.extend(moved.map(|(user, _)| Key::Retarget(user)));
                name
            }
            Event::User(user, mut uses) => {
                uses.retain(|it| it.name == OWN_SCALER || !self.directory.is_reserved(&it.name));
                let before = self.users.remove(&user).unwrap_or_default();
                let changed = before.iter().chain(&uses).filter(|_| before != uses);
                let names = changed.map(|it| it.name.clone()).collect();
                concerned = BTreeSet::from_iter(
                    (before != uses && uses.iter().any(|it| !it.rewritten))
                        .then(|| Key::Repair(user.0, user.1.clone())),
                );
                self.users.extend((!uses.is_empty()).then_some((user, uses)));
                Some(names)
            }
            Event::Secret(secret) => {
                self.secret = secret;
                None
            }
            Event::Configuration(configuration) => {
                self.configuration = configuration;
                None
            }
        };
        let named = |name: &str| names.as_ref().is_none_or(|names| names.iter().any(|it| it == name));
        let entries = self.directory.entries().filter(|entry| named(&entry.key.name));
        concerned.extend(entries.map(|entry| Key::Registration(entry.key.clone())));
        if concerned.contains(&Key::Webhook) {
            let waiting =
                self.users.iter().filter(|(_, uses)| uses.iter().any(|it| !it.rewritten && named(&it.name)));
            concerned.extend(waiting.map(|((kind, key), _)| Key::Repair(kind, key.clone())));
        }
        concerned
    }
}
