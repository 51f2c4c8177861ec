//! The routes as the interceptors see them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use rouse_api::{
    ObjectKey,
    ownership::HostOwnership,
    route::{Catalog, Route},
    table::Table,
};

use super::shared_hosts::SharedHosts;

#[derive(Default)]
pub(crate) struct Routing {
    pub(crate) catalog: Catalog,
    pub(crate) ownership: HostOwnership,
    shared: Table<Route>,
    shared_hosts: SharedHosts,
    /// By namespace, the tables of exclusive fleets. Their routes compete with no other namespace's.
    exclusive: HashMap<Arc<str>, Table<Route>>,
}

impl Routing {
    pub(crate) fn shadowed_by(&self, key: &ObjectKey) -> Option<&Arc<Route>> {
        self.exclusive.get(&key.namespace).unwrap_or(&self.shared).shadowed_by(key)
    }

    pub(crate) fn shared_host_warning(&self, route: &Route) -> Option<String> {
        self.shared.get(&route.key).and_then(|_| self.shared_hosts.warning(route))
    }

    /// Brings the tables in line with the catalog. Returns the routes whose standing may have changed,
    /// as do the two below.
    pub(super) fn refresh(&mut self, key: &ObjectKey) -> BTreeSet<ObjectKey> {
        let serving = self.catalog.serving(key).filter(|route| self.ownership.check(route).is_ok()).cloned();
        let own_table = self.exclusive.get_mut(&key.namespace);
        let shared = serving.clone().filter(|_| own_table.is_none());
        let mut concerned = BTreeSet::from([key.clone()]);
        if let Some(table) = own_table {
            put(table, key, serving, &mut concerned);
        }
        let replaced = put(&mut self.shared, key, shared.clone(), &mut concerned);
        concerned.extend(self.shared_hosts.replace(replaced.as_deref(), shared.as_deref()));
        concerned
    }

    pub(super) fn set_ownership(&mut self, ownership: HostOwnership) -> BTreeSet<ObjectKey> {
        self.ownership = ownership;
        self.refresh_all(|_| true)
    }

    pub(super) fn set_exclusive(&mut self, namespace: &str, exclusive: bool) -> BTreeSet<ObjectKey> {
        match (exclusive, self.exclusive.contains_key(namespace)) {
            (true, false) => self.exclusive.insert(namespace.into(), Table::default()),
            (false, true) => self.exclusive.remove(namespace),
            _ => return BTreeSet::new(),
        };
        self.refresh_all(|key| *key.namespace == *namespace)
    }

    fn refresh_all(&mut self, wanted: impl Fn(&&ObjectKey) -> bool) -> BTreeSet<ObjectKey> {
        let keys: Vec<_> = self.catalog.keys().filter(wanted).cloned().collect();
        keys.iter().flat_map(|key| self.refresh(key)).collect()
    }
}

/// Returns the route that was there, and adds the rivals of both to `concerned`.
fn put(
    table: &mut Table<Route>,
    key: &ObjectKey,
    route: Option<Arc<Route>>,
    concerned: &mut BTreeSet<ObjectKey>,
) -> Option<Arc<Route>> {
    let replaced = match route.clone() {
        Some(route) => table.insert(route),
        None => table.remove(key),
    };
    let rivals = route.iter().chain(&replaced).flat_map(|route| table.rivals(route));
    concerned.extend(rivals.map(|rival| rival.key.clone()));
    replaced
}
