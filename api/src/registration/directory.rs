//! Finds the registration that a trigger type means in each namespace.

use std::{collections::BTreeMap, sync::Arc};

use kube::{
    api::DynamicObject,
    core::{Selector, SelectorExt},
};

use super::{OWN_SCALER, Registration, builtin::is_built_in};
use crate::{ObjectKey, crd::ClusterRegistrationSpec, route::decode_spec};

pub enum Change {
    Registration(ObjectKey, Option<Box<DynamicObject>>),
    /// A namespace and its labels, which are `None` once it has been deleted.
    Namespace(Arc<str>, Option<BTreeMap<String, String>>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: ObjectKey,
    pub object: Arc<DynamicObject>,
    /// The parsed spec, or why it is invalid. The `Arc` stays the same while only the object's status changes.
    pub registration: Result<Arc<Registration>, String>,
    /// The namespaces that may use the registration. An invalid selector is `None`, and selects no namespace.
    selector: Option<Selector>,
}

#[derive(Clone, Default)]
pub struct Directory {
    admin_namespace: String,
    more_built_ins: Vec<String>,
    entries: BTreeMap<ObjectKey, Entry>,
    namespaces: BTreeMap<Arc<str>, BTreeMap<String, String>>,
}

impl Directory {
    pub fn new(admin_namespace: &str, more_built_ins: &[String]) -> Self {
        Self {
            admin_namespace: admin_namespace.into(),
            more_built_ins: more_built_ins.into(),
            ..Self::default()
        }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Namespace(name, Some(labels)) => drop(self.namespaces.insert(name, labels)),
            Change::Namespace(name, None) => drop(self.namespaces.remove(&name)),
            Change::Registration(key, None) => drop(self.entries.remove(&key)),
            Change::Registration(key, Some(object)) => {
                drop(self.entries.insert(key.clone(), self.entry(key, *object)))
            }
        }
    }

    fn entry(&self, key: ObjectKey, object: DynamicObject) -> Entry {
        let spec = decode_spec::<ClusterRegistrationSpec>(&object, drop).ok();
        let selector = Selector::try_from(spec.and_then(|spec| spec.namespace_selector).unwrap_or_default());
        let registration = match &selector {
            _ if self.is_reserved(&key.name) => Err(format!(
                "metadata.name: {} is a built-in trigger type. Choose a name with a dot, which none will ever have",
                key.name
            )),
            Err(error) => Err(format!("spec.namespaceSelector: {error}")),
            Ok(_) => Registration::parse(&object, &self.admin_namespace),
        };
        let known = self.entries.get(&key).and_then(|entry| entry.registration.clone().ok());
        let registration =
            registration.map(|new| known.filter(|known| **known == new).unwrap_or_else(|| Arc::new(new)));
        Entry { key, object: Arc::new(object), registration, selector: selector.ok() }
    }

    pub fn is_reserved(&self, name: &str) -> bool {
        is_built_in(name) || name == OWN_SCALER || self.more_built_ins.iter().any(|more| more == name)
    }

    pub fn belongs_to_tenant(&self, key: &ObjectKey) -> bool {
        !key.namespace.is_empty() && *key.namespace != *self.admin_namespace
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Returns the nearest registration: the namespace's own, then the admin namespace's, then the cluster's. An
    /// invalid one is returned too, because a mistake must not send a trigger to some other scaler.
    pub fn resolve(&self, namespace: &str, name: &str) -> Option<&Entry> {
        let labels = self.namespaces.get(namespace);
        let selects = |entry: &&Entry| {
            entry.selector.as_ref().is_some_and(|selector| {
                selector.selects_all() || labels.is_some_and(|labels| selector.matches(labels))
            })
        };
        let homes = [namespace, &self.admin_namespace, ""];
        homes.into_iter().filter_map(|home| self.get(&ObjectKey::new(home, name))).find(selects)
    }
}
