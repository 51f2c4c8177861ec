//! The stored children, grouped by parent.

use std::collections::HashMap;

use crate::model::{Child, Children, Key, ObjectId};

#[derive(Default)]
pub(crate) struct ChildIndex {
    by_parent: HashMap<Key, Children>,
    parents: HashMap<ObjectId, Key>,
}

impl ChildIndex {
    pub(crate) fn of(&self, parent: &Key) -> &Children {
        static NONE: Children = Children::new();
        self.by_parent.get(parent).unwrap_or(&NONE)
    }

    pub(crate) fn get(&self, id: &ObjectId) -> Option<&Child> {
        self.of(self.parents.get(id)?).get(id)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&ObjectId, &Child)> {
        self.by_parent.values().flatten()
    }

    pub(crate) fn parent_of(&self, id: &ObjectId) -> Option<&Key> {
        self.parents.get(id)
    }

    pub(crate) fn parents(&self) -> impl Iterator<Item = &Key> {
        self.by_parent.keys()
    }

    /// Returns the parent that the child had, and the parent that it has now.
    pub(super) fn set(&mut self, id: &ObjectId, child: Option<(Key, Child)>) -> Vec<Key> {
        let mut parents = Vec::new();
        if let Some(parent) = self.parents.remove(id) {
            let siblings = self.by_parent.entry(parent.clone()).or_default();
            siblings.remove(id);
            if siblings.is_empty() {
                self.by_parent.remove(&parent);
            }
            parents.push(parent);
        }
        if let Some((parent, child)) = child {
            self.parents.insert(id.clone(), parent.clone());
            self.by_parent.entry(parent.clone()).or_default().insert(id.clone(), child);
            parents.push(parent);
        }
        parents
    }
}
