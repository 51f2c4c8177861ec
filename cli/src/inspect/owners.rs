//! Reads which namespace gets which hosts, from the same ConfigMaps that the interceptors watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ListParams};
use rouse_api::{
    ObjectKey,
    claims::{Claims, claimed_elsewhere},
    crd::{FleetPhase, HTTPScalingComponents},
    ownership::HostOwnership,
    records::{RECORD_LABEL, Record},
    route::Route,
    table::RequestTarget,
};
use rouse_platform::{cluster::Scope, settings::Value};

use crate::cluster::Cluster;

/// The rules of host ownership of every install of Rouse that was found.
pub(super) struct Owners(Vec<Install>);

#[derive(Default)]
struct Install {
    /// The namespaces that the install serves, or `None` for records that an uninstalled release left.
    served: Option<Scope>,
    /// The admin's lists of which namespace may have which hosts.
    lists: HostOwnership,
    claims: Claims,
    /// The namespaces that have an ingress Service or a fleet.
    with_own_entry: BTreeSet<Arc<str>>,
}

impl Owners {
    pub(super) async fn read(cluster: &Cluster, routes: impl Iterator<Item = &Arc<Route>>) -> Result<Self> {
        let records = ListParams::default().labels(RECORD_LABEL);
        let mut installs = BTreeMap::<ObjectKey, Install>::new();
        for map in cluster.list_typed::<ConfigMap>(cluster.rouse_namespace.as_deref(), records).await? {
            let key = ObjectKey::of(&map.metadata);
            let name = map.labels().get(RECORD_LABEL).cloned().unwrap_or_default();
            let install = installs.entry(key.sibling(&name)).or_default();
            let data = map.data.unwrap_or_default();
            match Record::read(&name, &key.name, Some(&data)) {
                Some(Record::Ports(ports)) => install.with_own_entry.extend(ports.by_namespace.into_keys()),
                Some(record) => install.claims.apply(&record),
                None => {}
            }
            if let Some(namespaces) = data.get("watchNamespace") {
                install.served = Scope::parse(namespaces).ok();
            }
        }
        installs.retain(|_, install| install.served.is_some());
        ensure!(!installs.is_empty(), "no install of the chart was found");
        for (key, install) in &mut installs {
            install.read_lists_and_fleets(cluster, key).await?;
        }
        let mut installs = Vec::from_iter(installs.into_values());
        for route in routes {
            let install = installs.iter_mut().find(|install| install.serves(&route.key.namespace));
            if let Some(install) = install.filter(|install| install.lists.check(route).is_ok()) {
                install.claims.add_route(route);
            }
        }
        Ok(Self(installs))
    }

    fn install_for(&self, namespace: &str) -> Option<&Install> {
        self.0.iter().find(|install| install.serves(namespace))
    }

    /// Returns why the shared ports would not give this request to the route.
    pub(super) fn refusal(&self, route: &Route, target: &RequestTarget<'_>) -> Option<String> {
        let namespace = &route.key.namespace;
        let Some(Install { lists, claims, .. }) = self.install_for(namespace) else {
            return Some(format!("No install of Rouse serves namespace {namespace}."));
        };
        if let Err(refusal) = lists.check(route) {
            return Some(refusal.to_string());
        }
        if lists.allows(claims, namespace, target) {
            return None;
        }
        let mut named = route.rules.iter().filter_map(|rule| target.fit(rule).host);
        Some(match named.find(|host| lists.is_lost(claims, namespace, host)) {
            Some(host) => claimed_elsewhere(&[host]),
            None => format!("Host {} belongs to another namespace.", target.host()),
        })
    }

    pub(super) fn has_own_entry(&self, namespace: &str) -> bool {
        self.install_for(namespace).is_some_and(|install| install.with_own_entry.contains(namespace))
    }

    /// Returns whether the shared ports may give requests for this host to another namespace's routes too.
    pub(super) fn is_host_shared(&self, namespace: &str, target: &RequestTarget<'_>) -> bool {
        self.install_for(namespace).is_some_and(|install| install.claims.has_rivals(namespace, target.host()))
    }
}

impl Install {
    fn serves(&self, namespace: &str) -> bool {
        self.served.as_ref().is_some_and(|scope| scope.includes(namespace))
    }

    /// `key` is made of the admin namespace and the install's name.
    async fn read_lists_and_fleets(&mut self, cluster: &Cluster, key: &ObjectKey) -> Result<()> {
        let named = ListParams::default().fields(&format!("metadata.name={}-host-ownership", key.name));
        for map in cluster.list_typed::<ConfigMap>(Some(&key.namespace), named).await? {
            self.lists = HostOwnership::from_data(&map.data.unwrap_or_default());
        }
        // A user who may not list fleets still gets the ownership checked.
        let fleets =
            cluster.list_typed::<HTTPScalingComponents>(Some(&key.namespace), ListParams::default()).await;
        for fleet in fleets.unwrap_or_default() {
            if let Some(FleetPhase::Serving | FleetPhase::Exclusive) = fleet.status.and_then(|it| it.phase) {
                self.with_own_entry.insert(fleet.spec.watch_namespace.into());
            }
        }
        Ok(())
    }
}
