//! The routes as the interceptors see them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use rouse_api::{
    ObjectKey,
    claims::{Claims, Host},
    ownership::HostOwnership,
    records::{Held, Record},
    route::{Catalog, HostPattern, Route},
    table::Table,
};

use super::named_hosts::NamedHosts;

#[derive(Default)]
pub(crate) struct Routing {
    pub(crate) catalog: Catalog,
    pub(crate) ownership: HostOwnership,
    pub(crate) claims: Claims,
    /// The stored claims of each namespace.
    pub(crate) held: BTreeMap<Arc<str>, Held>,
    pub(crate) named: NamedHosts,
    /// The routes that the admin's lists allow, whose hosts count as named.
    admitted: HashMap<ObjectKey, Arc<Route>>,
    /// Those routes without the hosts that other namespaces claimed first.
    shared: Table<Route>,
    /// By namespace, the tables of exclusive fleets. Their routes compete with no other namespace's.
    exclusive: HashMap<Arc<str>, Table<Route>>,
}

impl Routing {
    pub(crate) fn shadowed_by(&self, key: &ObjectKey) -> Option<&Arc<Route>> {
        self.exclusive.get(&key.namespace).unwrap_or(&self.shared).shadowed_by(key)
    }

    /// The route's hosts that another namespace claimed first.
    pub(crate) fn lost_hosts<'a>(&self, route: &'a Route) -> Vec<&'a HostPattern> {
        let is_exclusive = self.exclusive.contains_key(&route.key.namespace);
        route
            .hosts()
            .into_iter()
            .filter(|host| !is_exclusive && self.is_lost(&route.key.namespace, host))
            .collect()
    }

    fn is_lost(&self, namespace: &str, host: &HostPattern) -> bool {
        self.ownership.is_lost(&self.claims, namespace, host)
    }

    /// Sharing a host lets one team take paths from under another, so both are told.
    pub(crate) fn shared_host_warning(&self, route: &Route) -> Option<String> {
        let served = self.shared.get(&route.key)?;
        served.hosts().into_iter().filter(|host| **host != HostPattern::Any).find_map(|host| {
            let other = self.named.namespaces(&Host::of(host)).find(|other| {
                **other != route.key.namespace
                    && !self.exclusive.contains_key(*other)
                    && !self.is_lost(other, host)
            })?;
            Some(format!("A route in namespace {other} also claims host {host}, and the longer path wins."))
        })
    }

    /// Brings the tables in line with the catalog. Hosts that are new to the route's namespace count as
    /// named `now`. Returns the routes whose standing may have changed, as do the functions below.
    pub(super) fn refresh(&mut self, key: &ObjectKey, now: Timestamp) -> BTreeSet<ObjectKey> {
        let serving = self.catalog.serving(key).filter(|route| self.ownership.check(route).is_ok()).cloned();
        let before = match serving.clone() {
            Some(route) => self.admitted.insert(key.clone(), route),
            None => self.admitted.remove(key),
        };
        let mut concerned = BTreeSet::from([key.clone()]);
        for host in self.named.replace(key, before.as_deref(), serving.as_deref(), now) {
            let is_held = self.held.get(&key.namespace).is_some_and(|held| held.contains_key(&host));
            self.named.note_change(&key.namespace, &host, is_held);
            concerned.extend(self.named.routes(&host));
        }
        let shared = match self.exclusive.get_mut(&key.namespace) {
            Some(table) => {
                put(table, key, serving, &mut concerned);
                None
            }
            None => serving.map(|route| self.without_lost_hosts(route)),
        };
        put(&mut self.shared, key, shared, &mut concerned);
        concerned
    }

    fn without_lost_hosts(&self, mut route: Arc<Route>) -> Arc<Route> {
        if !self.lost_hosts(&route).is_empty() {
            let Route { key, rules, .. } = Arc::make_mut(&mut route);
            for rule in rules {
                rule.hosts.retain(|host| !self.is_lost(&key.namespace, host));
            }
        }
        route
    }

    pub(super) fn set_ownership(&mut self, ownership: HostOwnership) -> BTreeSet<ObjectKey> {
        self.ownership = ownership;
        self.refresh_all()
    }

    pub(super) fn set_record(&mut self, record: Record) -> BTreeSet<ObjectKey> {
        let had_begun = self.claims.has_begun();
        self.claims.apply(&record);
        let Record::Claims { namespace, held } = record else { return self.refresh_all() };
        let before = self.held.remove(&namespace).unwrap_or_default();
        let hosts = before.keys().chain(held.keys());
        let changed: Vec<_> = hosts.filter(|host| before.get(*host) != held.get(*host)).cloned().collect();
        for host in &changed {
            self.named.note_change(&namespace, host, held.contains_key(host));
        }
        self.held.extend((!held.is_empty()).then_some((namespace, held)));
        if changed.iter().any(Host::is_wildcard) || had_begun != self.claims.has_begun() {
            return self.refresh_all();
        }
        let keys: BTreeSet<_> = changed.iter().flat_map(|host| self.named.routes(host)).collect();
        keys.iter().flat_map(|key| self.refresh(key, Timestamp::now())).collect()
    }

    pub(super) fn set_exclusive(&mut self, namespace: &str, exclusive: bool) -> BTreeSet<ObjectKey> {
        match (exclusive, self.exclusive.contains_key(namespace)) {
            (true, false) => self.exclusive.insert(namespace.into(), Table::default()),
            (false, true) => self.exclusive.remove(namespace),
            _ => return BTreeSet::new(),
        };
        self.refresh_all()
    }

    fn refresh_all(&mut self) -> BTreeSet<ObjectKey> {
        let keys: Vec<_> = self.catalog.keys().cloned().collect();
        keys.iter().flat_map(|key| self.refresh(key, Timestamp::now())).collect()
    }
}

/// Adds the rivals of the route, and of the one that it replaces, to `concerned`.
fn put(
    table: &mut Table<Route>,
    key: &ObjectKey,
    route: Option<Arc<Route>>,
    concerned: &mut BTreeSet<ObjectKey>,
) {
    if table.get(key) == route.as_ref() {
        return;
    }
    let replaced = match route.clone() {
        Some(route) => table.insert(route),
        None => table.remove(key),
    };
    let rivals = route.iter().chain(&replaced).flat_map(|route| table.rivals(route));
    concerned.extend(rivals.map(|rival| rival.key.clone()));
}
