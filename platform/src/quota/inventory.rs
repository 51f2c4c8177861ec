//! Decides which of a watch's objects fit their namespace's quota.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use rouse_api::ObjectKey;
use tokio::sync::watch;

use super::total::QuotaTotal;

/// The objects that a watch has seen, and which of them are kept whole.
pub(crate) struct Inventory {
    quota: usize,
    objects: HashMap<ObjectKey, Entry>,
    namespaces: HashMap<Arc<str>, Usage>,
    /// The namespaces whose kept objects may not be the oldest that fit, and so must be checked again.
    to_recheck: HashSet<Arc<str>>,
    /// The limit on all namespaces together, which the feed's other watches share.
    total: Arc<QuotaTotal>,
}

#[derive(Clone, Copy)]
struct Entry {
    /// The creation time, in seconds since 1970.
    created: u32,
    weight: u32,
    is_kept: bool,
}

#[derive(Default, PartialEq)]
struct Usage {
    kept_bytes: usize,
    /// The weight of all of the namespace's objects, kept or refused.
    all_bytes: usize,
    refused: usize,
}

impl Inventory {
    pub(crate) fn new(quota: usize, total: Arc<QuotaTotal>) -> Self {
        Self { quota, objects: HashMap::new(), namespaces: HashMap::new(), to_recheck: HashSet::new(), total }
    }

    /// Returns how many bytes one namespace may keep at present.
    pub(crate) fn limit(&self) -> usize {
        self.quota.min(*self.total.ceiling.borrow())
    }

    pub(crate) fn ceiling_changes(&self) -> watch::Receiver<usize> {
        self.total.ceiling.subscribe()
    }

    /// Returns an object's key. It shares its namespace with the keys of the others there, which saves an allocation.
    pub(crate) fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        let known = self.namespaces.get_key_value(namespace).map(|(known, _)| known.clone());
        ObjectKey { namespace: known.unwrap_or_else(|| namespace.into()), name: name.into() }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.objects.keys()
    }

    /// Records an object's new state. Returns whether to keep it whole, which is so if it `may_be_kept` and fits.
    pub(crate) fn set(&mut self, key: &ObjectKey, created: u32, weight: usize, may_be_kept: bool) -> bool {
        let before = self.objects.get(key).copied().filter(|entry| entry.weight > 0);
        let mut entry = Entry { created, weight: weight as u32, is_kept: true };
        self.change_wanted(&key.namespace, before.map_or(0, |entry| entry.weight as usize), weight);
        if let Some(before) = before {
            self.uncount(&key.namespace, before);
        }
        if weight > 0 {
            let limit = self.limit();
            let usage = self.namespaces.entry(key.namespace.clone()).or_default();
            // An update of a kept object is measured against the quota and not the ceiling. Otherwise, just after the
            // ceiling fell, updating even the oldest object would evict it.
            let fits = if before.is_some_and(|entry| entry.is_kept) {
                usage.kept_bytes + weight <= self.quota
            } else {
                usage.kept_bytes + weight <= limit && self.total.has_room(weight, usage.kept_bytes)
            };
            entry.is_kept = may_be_kept && fits;
            if entry.is_kept {
                usage.kept_bytes += weight;
                self.total.change_kept(0, weight);
            } else {
                usage.refused += 1;
            }
            if usage.refused > 0 || usage.kept_bytes > limit {
                self.to_recheck.insert(key.namespace.clone());
            }
        }
        self.objects.insert(key.clone(), entry);
        entry.is_kept
    }

    pub(crate) fn remove(&mut self, key: &ObjectKey) {
        let Some(entry) = self.objects.remove(key).filter(|entry| entry.weight > 0) else { return };
        self.change_wanted(&key.namespace, entry.weight as usize, 0);
        self.uncount(&key.namespace, entry);
    }

    /// Replaces one object's weight in a single step, so that an update which changes nothing cannot move the ceiling.
    fn change_wanted(&mut self, namespace: &Arc<str>, before: usize, after: usize) {
        if before != after {
            let usage = self.namespaces.entry(namespace.clone()).or_default();
            let wanted = usage.all_bytes.min(self.quota);
            usage.all_bytes = usage.all_bytes + after - before;
            self.total.change_wanted(wanted, usage.all_bytes.min(self.quota));
        }
    }

    fn uncount(&mut self, namespace: &Arc<str>, entry: Entry) {
        let Some(usage) = self.namespaces.get_mut(namespace) else { return };
        if entry.is_kept {
            usage.kept_bytes -= entry.weight as usize;
            self.total.change_kept(entry.weight as usize, 0);
        } else {
            usage.refused -= 1;
        }
        if usage.refused > 0 {
            self.to_recheck.insert(namespace.clone());
        } else if *usage == Usage::default() {
            self.namespaces.remove(namespace);
        }
    }

    pub(crate) fn has_refusals_in(&self, namespace: &str) -> bool {
        self.namespaces.get(namespace).is_some_and(|usage| usage.refused > 0)
    }

    pub(crate) fn needs_recheck(&self) -> bool {
        !self.to_recheck.is_empty()
    }

    pub(crate) fn recheck_all(&mut self) {
        let limit = self.limit();
        let doubtful =
            self.namespaces.iter().filter(|(_, usage)| usage.refused > 0 || usage.kept_bytes > limit);
        self.to_recheck.extend(doubtful.map(|(namespace, _)| namespace.clone()));
    }

    /// Returns the objects that are wrongly kept or refused, each with whether to keep it. Evictions come first.
    pub(crate) fn take_corrections(&mut self, preferred: &HashSet<ObjectKey>) -> Vec<(ObjectKey, bool)> {
        let to_recheck = std::mem::take(&mut self.to_recheck);
        let mut objects =
            Vec::from_iter(self.objects.iter().filter(|(key, _)| to_recheck.contains(&key.namespace)));
        objects.sort_unstable_by_key(|&(key, entry)| (!preferred.contains(key), entry.created, key));
        let limit = self.limit();
        let mut sums = HashMap::<_, usize>::new();
        let mut corrections = Vec::new();
        for (key, entry) in objects {
            let sum = sums.entry(&key.namespace).or_default();
            let fits = *sum + entry.weight as usize <= limit;
            if fits {
                *sum += entry.weight as usize;
            }
            if fits != entry.is_kept {
                corrections.push((key.clone(), fits));
            }
        }
        corrections.sort_by_key(|(_, keep)| *keep);
        corrections
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::quota::MIB;

    /// Returns which objects are kept after seeing them in this order, and the most that was ever kept.
    fn settle(objects: &[(usize, usize)], preferred: &HashSet<ObjectKey>) -> (Vec<ObjectKey>, usize) {
        let total = Arc::new(QuotaTotal::new(usize::MAX));
        let mut inventory = Inventory::new(100, total.clone());
        let key = |number: usize| ObjectKey::new("shop", &number.to_string());
        let mut peak = 0;
        for &(number, weight) in objects {
            inventory.set(&key(number), number as u32, weight, true);
            peak = peak.max(total.kept());
        }
        for (wrong, keep) in inventory.take_corrections(preferred) {
            let entry = inventory.objects[&wrong];
            assert_eq!(inventory.set(&wrong, entry.created, entry.weight as usize, keep), keep);
        }
        assert!(inventory.take_corrections(preferred).is_empty());
        let mut kept = Vec::from_iter(inventory.keys().filter(|key| inventory.objects[key].is_kept).cloned());
        kept.sort();
        for &(number, _) in objects {
            inventory.remove(&key(number));
        }
        assert!(total.kept() == 0 && inventory.namespaces.is_empty());
        (kept, peak)
    }

    #[test]
    fn a_preferred_object_displaces_older_ones() {
        let newest = ObjectKey::new("shop", "2");
        assert_eq!(settle(&[(1, 60), (2, 60)], &[newest.clone()].into()).0, [newest]);
    }

    #[test]
    fn the_largest_namespaces_give_way_to_the_total_and_get_their_room_back() {
        let total = Arc::new(QuotaTotal::new(10 * MIB));
        let mut inventory = Inventory::new(8 * MIB, total.clone());
        let key = |namespace: &str, number: u32| ObjectKey::new(namespace, &number.to_string());
        let settle = |inventory: &mut Inventory| {
            inventory.recheck_all();
            for (wrong, keep) in inventory.take_corrections(&HashSet::new()) {
                let created = inventory.objects[&wrong].created;
                assert_eq!(inventory.set(&wrong, created, MIB, keep), keep);
            }
            ["a", "b", "c"]
                .map(|name| inventory.namespaces.get(name).map_or(0, |usage| usage.kept_bytes / MIB))
        };
        for (namespace, count) in [("a", 8), ("b", 8), ("c", 2)] {
            for number in 0..count {
                inventory.set(&key(namespace, number), number, MIB, true);
                assert!(total.kept() <= 10 * MIB);
            }
        }
        assert!(inventory.set(&key("a", 0), 0, MIB, true), "an update cost the oldest its place");
        assert_eq!(settle(&mut inventory), [3, 3, 2]);
        for number in 0..8 {
            inventory.remove(&key("b", number));
        }
        assert_eq!(settle(&mut inventory), [8, 0, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_same_objects_are_kept_in_any_order(weights in prop::collection::vec(1..60usize, 0..12)) {
            let forwards = Vec::from_iter(weights.into_iter().enumerate());
            let backwards = Vec::from_iter(forwards.iter().rev().copied());
            let (kept, peak) = settle(&backwards, &HashSet::new());
            prop_assert_eq!(kept, settle(&forwards, &HashSet::new()).0);
            prop_assert!(peak <= 100);
        }
    }
}
