//! Limits what one namespace's objects of one kind can make a component keep.
//!
//! A namespace's oldest objects are kept, up to its quota. That depends only on the objects, so every replica of
//! every component agrees on it. The others are passed on as stubs without their content.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use rouse_api::ObjectKey;
use tokio::sync::watch;

const MIB: usize = 1 << 20;
/// A component with less memory than this has quotas that are smaller in proportion.
const FULL_MEMORY: usize = 256 * MIB;

#[derive(Clone)]
pub struct Quota {
    pub(super) bytes: usize,
    /// An object is taken to need this much, and as much as its JSON, and `per_item` for each field or element in it.
    per_object: usize,
    per_item: usize,
    /// These objects are kept before any others.
    pub(super) preferred: Option<watch::Receiver<HashSet<ObjectKey>>>,
}

impl Quota {
    pub fn routes() -> Self {
        Self::new(64 * MIB, 3_584, 160)
    }

    /// For Services, and for EndpointSlices.
    pub(super) fn services() -> Self {
        Self::new(32 * MIB, 512, 16)
    }

    pub(super) fn bodies(named_by_routes: watch::Receiver<HashSet<ObjectKey>>) -> Self {
        Self { preferred: Some(named_by_routes), ..Self::new(16 * MIB, 512, 0) }
    }

    fn new(bytes: usize, per_object: usize, per_item: usize) -> Self {
        let bytes = bytes / MIB * crate::process::memory_limit().min(FULL_MEMORY) / (FULL_MEMORY / MIB);
        Self { bytes, per_object, per_item, preferred: None }
    }

    pub(super) fn weigh(&self, content: &str) -> usize {
        let items = content.bytes().filter(|byte| *byte == b',').count();
        self.per_object + content.len() + items * self.per_item
    }
}

/// The objects that a watch has seen, and which of them are kept whole.
pub(super) struct Inventory {
    limit: usize,
    objects: HashMap<ObjectKey, Entry>,
    namespaces: HashMap<Arc<str>, Usage>,
    /// The namespaces in which the wrong objects may be kept.
    unsettled: HashSet<Arc<str>>,
    /// The sum of what is kept, together with the feed's other watches.
    total: Arc<AtomicUsize>,
}

#[derive(Clone, Copy)]
struct Entry {
    /// In seconds since 1970.
    created: u32,
    weight: u32,
    is_kept: bool,
}

#[derive(Default, PartialEq)]
struct Usage {
    kept_bytes: usize,
    refused: usize,
}

impl Inventory {
    pub(super) fn new(limit: usize, total: Arc<AtomicUsize>) -> Self {
        Self { limit, objects: HashMap::new(), namespaces: HashMap::new(), unsettled: HashSet::new(), total }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.objects.keys()
    }

    /// Records an object's new state, and returns whether to keep it whole. It is, if it `may_be_kept` and fits.
    pub(super) fn set(&mut self, key: &ObjectKey, created: u32, weight: usize, may_be_kept: bool) -> bool {
        self.remove(key);
        if weight == 0 {
            self.objects.insert(key.clone(), Entry { created, weight: 0, is_kept: true });
            return true;
        }
        let usage = self.namespaces.entry(key.namespace.clone()).or_default();
        let is_kept = may_be_kept && usage.kept_bytes + weight <= self.limit;
        if is_kept {
            usage.kept_bytes += weight;
            self.total.fetch_add(weight, Relaxed);
        } else {
            usage.refused += 1;
        }
        if usage.refused > 0 {
            self.unsettled.insert(key.namespace.clone());
        }
        self.objects.insert(key.clone(), Entry { created, weight: weight as u32, is_kept });
        is_kept
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        let Some(entry) = self.objects.remove(key).filter(|entry| entry.weight > 0) else { return };
        let Some(usage) = self.namespaces.get_mut(&key.namespace) else { return };
        if entry.is_kept {
            usage.kept_bytes -= entry.weight as usize;
            self.total.fetch_sub(entry.weight as usize, Relaxed);
        } else {
            usage.refused -= 1;
        }
        if usage.refused > 0 {
            self.unsettled.insert(key.namespace.clone());
        } else if *usage == Usage::default() {
            self.namespaces.remove(&key.namespace);
        }
    }

    pub(super) fn has_refusals_in(&self, namespace: &str) -> bool {
        self.namespaces.get(namespace).is_some_and(|usage| usage.refused > 0)
    }

    pub(super) fn is_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub(super) fn unsettle_all(&mut self) {
        let refusing = self.namespaces.iter().filter(|(_, usage)| usage.refused > 0);
        self.unsettled.extend(refusing.map(|(namespace, _)| namespace.clone()));
    }

    /// Returns the objects that are in the wrong state, each with whether to keep it. Those to let go come first.
    pub(super) fn take_corrections(&mut self, preferred: &HashSet<ObjectKey>) -> Vec<(ObjectKey, bool)> {
        let unsettled = std::mem::take(&mut self.unsettled);
        let mut objects =
            Vec::from_iter(self.objects.iter().filter(|(key, _)| unsettled.contains(&key.namespace)));
        objects.sort_unstable_by_key(|&(key, entry)| (!preferred.contains(key), entry.created, key));
        let mut sums = HashMap::<_, usize>::new();
        let corrections = objects.into_iter().filter_map(|(key, entry)| {
            let sum = sums.entry(&key.namespace).or_default();
            let fits = *sum + entry.weight as usize <= self.limit;
            *sum += if fits { entry.weight as usize } else { 0 };
            (fits != entry.is_kept).then(|| (key.clone(), fits))
        });
        let mut corrections = Vec::from_iter(corrections);
        corrections.sort_by_key(|(_, keep)| *keep);
        corrections
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Returns which objects are kept after seeing them in this order, and the most that was ever kept.
    fn settle(objects: &[(usize, usize)], preferred: &HashSet<ObjectKey>) -> (Vec<ObjectKey>, usize) {
        let total = Arc::<AtomicUsize>::default();
        let mut inventory = Inventory::new(100, total.clone());
        let key = |number: usize| ObjectKey::new("shop", &number.to_string());
        let mut peak = 0;
        for &(number, weight) in objects {
            inventory.set(&key(number), number as u32, weight, true);
            peak = peak.max(total.load(Relaxed));
        }
        for (wrong, keep) in inventory.take_corrections(preferred) {
            let entry = inventory.objects[&wrong];
            assert_eq!(inventory.set(&wrong, entry.created, entry.weight as usize, keep), keep);
        }
        assert!(inventory.take_corrections(preferred).is_empty());
        let mut kept = Vec::from_iter(inventory.keys().filter(|key| inventory.objects[key].is_kept).cloned());
        kept.sort();
        objects.iter().for_each(|&(number, _)| inventory.remove(&key(number)));
        assert!(total.load(Relaxed) == 0 && inventory.namespaces.is_empty());
        (kept, peak)
    }

    #[test]
    fn a_preferred_object_displaces_older_ones() {
        let newest = ObjectKey::new("shop", "2");
        assert_eq!(settle(&[(1, 60), (2, 60)], &[newest.clone()].into()).0, [newest]);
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
