//! Which hosts are claimed from more than one namespace.
//!
//! That is allowed, but it lets one team take paths from under another, so both are told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rouse_api::{
    ObjectKey,
    route::{HostPattern, Route},
};

#[derive(Default)]
pub(super) struct SharedHosts {
    /// Keys sort by namespace, so a set's two ends tell whether it spans more than one.
    claimants: BTreeMap<HostPattern, BTreeSet<ObjectKey>>,
}

impl SharedHosts {
    /// Returns the routes whose [`warning`](Self::warning) may have changed.
    pub(super) fn replace(&mut self, before: Option<&Route>, after: Option<&Route>) -> Vec<ObjectKey> {
        let mut concerned = Vec::new();
        for (route, claims) in
            before.map(|route| (route, false)).into_iter().chain(after.map(|route| (route, true)))
        {
            for host in named_hosts(route) {
                let claimants = self.claimants.entry(host.clone()).or_default();
                let ends_before = ends(claimants);
                if claims {
                    claimants.insert(route.key.clone());
                } else {
                    claimants.remove(&route.key);
                }
                if claimants.is_empty() {
                    self.claimants.remove(host);
                } else if ends(claimants) != ends_before {
                    concerned.extend(claimants.iter().cloned());
                }
            }
        }
        concerned
    }

    pub(super) fn warning(&self, route: &Route) -> Option<String> {
        named_hosts(route).find_map(|host| {
            let other = ends(self.claimants.get(host)?)
                .into_iter()
                .flatten()
                .find(|other| *other != route.key.namespace)?;
            Some(format!("A route in namespace {other} also claims host {host}, and the longer path wins."))
        })
    }
}

fn named_hosts(route: &Route) -> impl Iterator<Item = &HostPattern> {
    route.rules.iter().flat_map(|rule| &rule.hosts).filter(|host| **host != HostPattern::Any)
}

fn ends(claimants: &BTreeSet<ObjectKey>) -> [Option<Arc<str>>; 2] {
    [claimants.first(), claimants.last()].map(|key| Some(key?.namespace.clone()))
}
