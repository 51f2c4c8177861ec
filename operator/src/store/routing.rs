//! Builds the same route tables as the interceptors, so that a route's status says what they do.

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

use super::{index::set, named_hosts::NamedHosts};

#[derive(Default)]
pub(crate) struct Routing {
    pub(crate) catalog: Catalog,
    pub(crate) ownership: HostOwnership,
    pub(crate) claims: Claims,
    /// Maps each namespace to the hosts that it has claimed, as the records list them.
    pub(crate) held: BTreeMap<Arc<str>, Held>,
    pub(crate) named: NamedHosts,
    /// The admin's lists allow these routes, and only their hosts count as named.
    admitted: BTreeMap<ObjectKey, Arc<Route>>,
    /// The shared fleet's table has the admitted routes, less the hosts that others claimed first.
    shared: Table<Route>,
    /// A namespace with an exclusive fleet has its own table, where no other namespace competes.
    exclusive: HashMap<Arc<str>, Table<Route>>,
}

impl Routing {
    pub(crate) fn shadowed_by(&self, key: &ObjectKey) -> Option<&Arc<Route>> {
        self.exclusive.get(&key.namespace).unwrap_or(&self.shared).shadowed_by(key)
    }

    /// Returns the route's hosts that another namespace claimed first.
    pub(crate) fn lost_hosts<'a>(&self, route: &'a Route) -> Vec<&'a HostPattern> {
        let is_exclusive = self.exclusive.contains_key(&route.key.namespace);
        let hosts = route.hosts().into_iter();
        hosts.filter(|host| !is_exclusive && self.is_lost(&route.key.namespace, host)).collect()
    }

    fn is_lost(&self, namespace: &str, host: &HostPattern) -> bool {
        self.ownership.is_lost(&self.claims, namespace, host)
    }

    /// Returns whether the operator has yet to record the namespace's claim to a host that is open to it.
    pub(crate) fn is_claim_pending(&self, namespace: &str, host: &Host) -> bool {
        host.is_recordable()
            && !self.claims.is_shared(host)
            && !self.is_held(namespace, host)
            && self.claims.is_open_to(namespace, host)
    }

    fn is_held(&self, namespace: &str, host: &Host) -> bool {
        self.held.get(namespace).is_some_and(|held| held.contains_key(host))
    }

    /// Namespaces that share a host can take over each other's paths, so the routes of both get a warning.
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

    /// Updates the tables from the catalog for one route. Hosts that are new to its namespace count as named
    /// `now`. Returns the routes that may have won or lost requests. The setters below return the same.
    pub(super) fn refresh(&mut self, key: &ObjectKey, now: Timestamp) -> BTreeSet<ObjectKey> {
        let mut serving = self.catalog.serving(key).filter(|it| self.ownership.check(it).is_ok()).cloned();
        let before = set(&mut self.admitted, key.clone(), serving.clone());
        let mut affected = BTreeSet::from([key.clone()]);
        for host in self.named.replace(key, before.as_deref(), serving.as_deref(), now) {
            let is_held = self.is_held(&key.namespace, &host);
            self.named.update_grace_period(&key.namespace, &host, is_held);
            affected.extend(self.named.routes(&host));
        }
        if let Some(table) = self.exclusive.get_mut(&key.namespace) {
            affected.extend(set_route(table, key, serving.take()));
        }
        let shared = serving.map(|route| self.without_lost_hosts(route));
        affected.extend(set_route(&mut self.shared, key, shared));
        affected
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
        let was_enforced = self.claims.is_enforced();
        self.claims.apply(&record);
        let Record::Claims { namespace, held } = record else { return self.refresh_all() };
        let before = self.held.remove(&namespace).unwrap_or_default();
        let hosts = before.keys().chain(held.keys());
        let changed: Vec<_> = hosts.filter(|host| before.get(*host) != held.get(*host)).cloned().collect();
        for host in &changed {
            self.named.update_grace_period(&namespace, host, held.contains_key(host));
        }
        if !held.is_empty() {
            self.held.insert(namespace, held);
        }
        if changed.iter().any(Host::is_wildcard) || was_enforced != self.claims.is_enforced() {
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

/// Stores or removes a route. Returns the routes that compete with its old or its new version.
fn set_route(table: &mut Table<Route>, key: &ObjectKey, route: Option<Arc<Route>>) -> Vec<ObjectKey> {
    if table.get(key) == route.as_ref() {
        return Vec::new();
    }
    let replaced = match route.clone() {
        Some(route) => table.insert(route),
        None => table.remove(key),
    };
    let rivals = route.iter().chain(&replaced).flat_map(|route| table.rivals(route));
    rivals.map(|rival| rival.key.clone()).collect()
}
