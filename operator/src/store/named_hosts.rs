//! Tracks which routes name each host, and since when. Claims are granted and released by these times.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use rouse_api::{ObjectKey, claims::Host, route::Route};
use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct NamedHosts {
    /// The inner map is keyed by namespace.
    by_host: HashMap<Host, BTreeMap<Arc<str>, Naming>>,
    /// Each entry says when a namespace stopped naming a host that it still holds.
    dropped: HashMap<(Arc<str>, Host), Instant>,
}

struct Naming {
    since: Timestamp,
    routes: BTreeSet<Arc<str>>,
}

impl NamedHosts {
    pub(crate) fn all(&self) -> impl Iterator<Item = (Timestamp, &Arc<str>, &Host)> {
        self.by_host.iter().flat_map(|(host, namings)| {
            namings.iter().map(move |(namespace, naming)| (naming.since, namespace, host))
        })
    }

    /// Returns when the grace period of a namespace's claim began. A restart only makes the time later.
    pub(crate) fn unnamed_since(&self, namespace: &Arc<str>, host: &Host) -> Option<Instant> {
        self.dropped.get(&(namespace.clone(), host.clone())).copied()
    }

    pub(super) fn namespaces(&self, host: &Host) -> impl Iterator<Item = &Arc<str>> + use<'_> {
        self.by_host.get(host).into_iter().flat_map(BTreeMap::keys)
    }

    pub(super) fn routes(&self, host: &Host) -> impl Iterator<Item = ObjectKey> + use<'_> {
        self.by_host.get(host).into_iter().flatten().flat_map(|(namespace, naming)| {
            naming.routes.iter().map(|name| ObjectKey { namespace: namespace.clone(), name: name.clone() })
        })
    }

    /// Returns the hosts that the route's namespace has begun or ceased to name.
    pub(super) fn replace(
        &mut self,
        key: &ObjectKey,
        before: Option<&Route>,
        after: Option<&Route>,
        now: Timestamp,
    ) -> Vec<Host> {
        let hosts = |route: Option<&Route>| -> BTreeSet<Host> {
            route.into_iter().flat_map(Route::hosts).map(Host::of).collect()
        };
        let before = hosts(before);
        let after = hosts(after);
        let mut changed = Vec::new();
        for host in after.difference(&before) {
            let namings = self.by_host.entry(host.clone()).or_default();
            let naming = namings.entry(key.namespace.clone()).or_insert_with(|| {
                changed.push(host.clone());
                Naming { since: now, routes: BTreeSet::new() }
            });
            naming.since = naming.since.min(now);
            naming.routes.insert(key.name.clone());
        }
        for host in before.difference(&after) {
            let Some(namings) = self.by_host.get_mut(host) else { continue };
            let Some(naming) = namings.get_mut(&key.namespace) else { continue };
            if naming.routes.remove(&key.name) && naming.routes.is_empty() {
                namings.remove(&key.namespace);
                changed.push(host.clone());
            }
            if namings.is_empty() {
                self.by_host.remove(host);
            }
        }
        changed
    }

    /// Starts the grace period of a claim that no route names any more, and otherwise forgets that period.
    pub(super) fn update_grace_period(&mut self, namespace: &Arc<str>, host: &Host, is_held: bool) {
        let claim = (namespace.clone(), host.clone());
        if is_held && !self.by_host.get(host).is_some_and(|namings| namings.contains_key(namespace)) {
            self.dropped.insert(claim, Instant::now());
        } else {
            self.dropped.remove(&claim);
        }
    }
}
