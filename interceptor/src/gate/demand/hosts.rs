//! Requests by host, for a route that has several. Only names that the route lists are counted, so
//! clients cannot add any.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use rouse_api::route::{HostPattern, MAX_COUNTED_HOSTS, Route};

/// The hosts are sorted by name, for a binary search.
#[derive(Default)]
pub(crate) struct HostCounts(Box<[(Arc<str>, Arc<AtomicU64>)]>);

impl HostCounts {
    /// A host that the route also had `before` keeps its count.
    pub(crate) fn new(route: &Route, before: Option<&Self>) -> Self {
        let hosts = Some(route.hosts()).filter(|hosts| (2..=MAX_COUNTED_HOSTS).contains(&hosts.len()));
        let counts = hosts.into_iter().flatten().filter_map(|host| match host {
            HostPattern::Exact(name) => {
                Some((name.clone(), before.and_then(|it| it.of(name)).cloned().unwrap_or_default()))
            }
            _ => None,
        });
        Self(counts.collect())
    }

    pub(crate) fn count(&self, host: &str) {
        if let Some(total) = self.of(host) {
            total.fetch_add(1, SeqCst);
        }
    }

    pub(super) fn totals(&self) -> impl Iterator<Item = (&Arc<str>, u64)> {
        self.0.iter().map(|(name, total)| (name, total.load(SeqCst)))
    }

    fn of(&self, host: &str) -> Option<&Arc<AtomicU64>> {
        self.0.binary_search_by(|(name, _)| (**name).cmp(host)).ok().map(|index| &self.0[index].1)
    }
}
