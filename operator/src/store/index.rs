//! The maps that the store is built from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
};

/// Maps each key to a set of values. A key is removed with its last value.
#[derive_where::derive_where(Default)]
pub(crate) struct Index<K, V>(HashMap<K, BTreeSet<V>>);

impl<K: Clone + Hash + Eq, V: Clone + Ord> Index<K, V> {
    pub(crate) fn get(&self, key: &K) -> impl Iterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    /// Moves a value from its old keys to its new ones.
    pub(super) fn replace(&mut self, value: &V, old: &[K], new: &[K]) {
        for key in old {
            if self.0.get_mut(key).is_some_and(|values| values.remove(value) && values.is_empty()) {
                self.0.remove(key);
            }
        }
        for key in new {
            self.0.entry(key.clone()).or_default().insert(value.clone());
        }
    }
}

/// Inserts the value, or removes the key if there is none. Returns the previous value.
pub(super) fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
