//! The operator's stored children, by parent.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    children::{Family, Id},
    controller::Key,
};

#[derive(Default)]
pub(crate) struct Families {
    by_parent: HashMap<Key, Family>,
    parents: HashMap<Id, Key>,
}

impl Families {
    pub(crate) fn of(&self, parent: &Key) -> &Family {
        static NONE: Family = Family::new();
        self.by_parent.get(parent).unwrap_or(&NONE)
    }

    pub(crate) fn get(&self, id: &Id) -> Option<&Value> {
        self.of(self.parents.get(id)?).get(id)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&Id, &Value)> {
        self.by_parent.values().flatten()
    }

    pub(super) fn parent_of(&self, id: &Id) -> Option<&Key> {
        self.parents.get(id)
    }

    pub(super) fn parents(&self) -> impl Iterator<Item = &Key> {
        self.by_parent.keys()
    }

    /// Returns the parent that the child had, and the one that it has now.
    pub(super) fn set(&mut self, id: Id, child: Option<(Key, Value)>) -> impl Iterator<Item = Key> + use<> {
        let before = self.parents.remove(&id);
        if let Some(parent) = &before
            && self
                .by_parent
                .get_mut(parent)
                .is_some_and(|family| family.remove(&id).is_some() && family.is_empty())
        {
            self.by_parent.remove(parent);
        }
        let after = child.map(|(parent, object)| {
            self.parents.insert(id.clone(), parent.clone());
            self.by_parent.entry(parent.clone()).or_default().insert(id, object);
            parent
        });
        before.into_iter().chain(after)
    }
}
