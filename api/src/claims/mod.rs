//! Gives each host to the namespace that claimed it first.
//!
//! The operator grants claims and stores them as [`Record`]s. Until it has, a route is served only while
//! no other namespace names its host, so that nobody gains from the delay or from a stopped operator.

use std::{collections::HashMap, sync::Arc};

pub use crate::host::Host;
use crate::{
    host::{CATCH_ALL, covering, is_public_wildcard},
    records::{ClaimedAt, Held, Record, Sharing},
    route::{HostPattern, Route},
};

#[derive(Clone, Default)]
pub struct Claims {
    sharing: Sharing,
    is_enforced: bool,
    hosts: HashMap<Host, Entry>,
    /// The hosts in each namespace's record, so that their entries can be found when the record changes.
    held: HashMap<Arc<str>, Box<[Host]>>,
}

#[derive(Clone, Default)]
struct Entry {
    /// The recorded claims, earliest first. The host is owned by the first namespace and any that tie with it.
    recorded: Vec<(ClaimedAt, Arc<str>)>,
    /// The namespace of each route that names the host, sorted.
    named_by: Vec<Arc<str>>,
}

impl Entry {
    fn owners(&self) -> impl Iterator<Item = &str> {
        let first = self.recorded.first().map(|(time, _)| time);
        self.recorded.iter().take_while(move |(time, _)| Some(time) == first).map(|(_, owner)| &**owner)
    }

    fn is_owned_by(&self, namespace: &str) -> bool {
        self.owners().any(|owner| owner == namespace)
    }

    fn predates_records(&self) -> bool {
        matches!(self.recorded.first(), Some((None, _)))
    }

    fn is_named_by(&self, namespace: &str) -> bool {
        self.named_by.binary_search_by(|other| (**other).cmp(namespace)).is_ok()
    }

    fn is_named_by_other_than(&self, namespace: &str) -> bool {
        [self.named_by.first(), self.named_by.last()].into_iter().flatten().any(|other| **other != *namespace)
    }
}

impl Claims {
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Sharing(sharing) => self.sharing = sharing.clone(),
            Record::ClaimsBegun => self.is_enforced = true,
            Record::Claims { namespace, held } => self.set_held(namespace, held),
            Record::Ports(_) | Record::Attachments { .. } | Record::LastListener(_) => {}
        }
    }

    /// Returns whether the claims that predate the records have been stored. Until then, every host is shared.
    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    pub fn sharing(&self) -> &Sharing {
        &self.sharing
    }

    fn is_in_force(&self) -> bool {
        self.is_enforced && !self.sharing.everything
    }

    /// Returns whether the admin lets every namespace use this host.
    pub fn is_shared(&self, host: &Host) -> bool {
        self.sharing.hosts.contains(host)
    }

    /// Notes that the route's namespace names each of its hosts. [`remove_route`](Self::remove_route) undoes this.
    pub fn add_route(&mut self, route: &Route) {
        let namespace = &route.key.namespace;
        for host in route.hosts() {
            self.edit(Host::of(host), |entry| insert_in_order(&mut entry.named_by, namespace.clone()));
        }
    }

    pub fn remove_route(&mut self, route: &Route) {
        for host in route.hosts() {
            self.edit(Host::of(host), |entry| {
                if let Ok(index) = entry.named_by.binary_search(&route.key.namespace) {
                    entry.named_by.remove(index);
                }
            });
        }
    }

    pub fn forget_routes(&mut self) {
        self.hosts.retain(|_, entry| {
            entry.named_by = Vec::new();
            !entry.recorded.is_empty()
        });
    }

    /// Adds a recorded claim of `namespace` to `host`.
    pub fn grant(&mut self, namespace: &Arc<str>, host: &Host, time: ClaimedAt) {
        self.edit(host.clone(), |entry| insert_in_order(&mut entry.recorded, (time, namespace.clone())));
    }

    /// Returns whether the records leave this host, wildcard or catch-all to the namespace. A wildcard reserves the
    /// names below it. The catch-all and a wildcard such as `*.com` reserve none, or one route would block all others.
    pub fn is_open_to(&self, namespace: &str, host: &Host) -> bool {
        let verdict = covering(host.as_str()).find_map(|pattern| {
            if self.sharing.hosts.contains(pattern) {
                return Some(true);
            }
            let entry = self.hosts.get(pattern).filter(|entry| !entry.recorded.is_empty())?;
            let is_reserved = pattern == host.as_str() || !is_public_wildcard(pattern);
            is_reserved.then(|| entry.is_owned_by(namespace))
        });
        !self.is_in_force() || verdict.unwrap_or(true)
    }

    /// Returns whether another namespace's routes may get requests for this host too.
    pub fn has_rivals(&self, namespace: &str, host: &str) -> bool {
        let mut owners = self.hosts.get(host).into_iter().flat_map(Entry::owners);
        self.sharing.everything || self.sharing.hosts.contains(host) || owners.any(|owner| owner != namespace)
    }

    /// Returns whether a request for `host` may go to a matching route of this namespace.
    pub(crate) fn allows(&self, namespace: &str, host: &str, catch_all_is_listed: bool) -> bool {
        if !self.is_in_force() {
            return true;
        }
        // Both flags describe the narrower patterns seen so far, which routes name but no record holds yet.
        let mut is_named = false;
        let mut is_contested = false;
        for pattern in covering(host) {
            if self.sharing.hosts.contains(pattern) {
                return !is_contested;
            }
            let Some(entry) = self.hosts.get(pattern) else { continue };
            if is_named && is_public_wildcard(pattern) {
                break;
            }
            if !entry.recorded.is_empty() {
                return entry.is_owned_by(namespace)
                    || entry.predates_records() && self.covered_before_records(namespace, host);
            }
            is_named = true;
            is_contested |= entry.is_named_by_other_than(namespace);
        }
        !is_contested && (is_named || catch_all_is_listed || self.allows_catch_all(namespace))
    }

    fn allows_catch_all(&self, namespace: &str) -> bool {
        self.sharing.hosts.contains(CATCH_ALL)
            || self.hosts.get(CATCH_ALL).is_none_or(|entry| match entry.recorded[..] {
                [] => !entry.is_named_by_other_than(namespace),
                _ => entry.is_owned_by(namespace),
            })
    }

    /// Returns whether the namespace covered `host` with a wildcard or a catch-all before the records began, and so
    /// keeps its unmatched requests. A newer rule for the host ends that right, since it could outrank the owner's.
    fn covered_before_records(&self, namespace: &str, host: &str) -> bool {
        let entries = covering(host).chain([CATCH_ALL]).filter_map(|pattern| self.hosts.get(pattern));
        let mut named = entries.filter(|entry| entry.is_named_by(namespace)).peekable();
        named.peek().is_some() && named.all(|entry| entry.predates_records() && entry.is_owned_by(namespace))
    }

    fn set_held(&mut self, namespace: &Arc<str>, held: &Held) {
        for host in self.held.remove(namespace).unwrap_or_default() {
            self.edit(host, |entry| entry.recorded.retain(|(_, owner)| owner != namespace));
        }
        for (host, time) in held {
            self.grant(namespace, host, *time);
            // A claim has a time only once the records have begun, so it stands in for a lost `ClaimsBegun`.
            self.is_enforced |= time.is_some();
        }
        if !held.is_empty() {
            self.held.insert(namespace.clone(), held.keys().cloned().collect());
        }
    }

    fn edit(&mut self, host: Host, edit: impl FnOnce(&mut Entry)) {
        let entry = self.hosts.entry(host.clone()).or_default();
        edit(entry);
        if entry.recorded.is_empty() && entry.named_by.is_empty() {
            self.hosts.remove(&host);
        }
    }
}

/// A message names at most this many hosts.
const MAX_NAMED: usize = 10;
const AND_OTHERS: &str = "and others";

/// Returns the message that says why a route does not get these hosts' requests. It names no other tenant.
pub fn claimed_elsewhere(hosts: &[&HostPattern]) -> String {
    let mut names = Vec::from_iter(hosts.iter().take(MAX_NAMED).map(ToString::to_string));
    if hosts.len() > MAX_NAMED {
        names.push(AND_OTHERS.into());
    }
    format!(
        "Another namespace claimed host {} first, and gets its requests on the shared ports. Remove the host, \
         call it through an ingress Service, or ask an admin to add it to hostOwnership.sharedHosts.",
        names.join(", ")
    )
}

/// Returns whether a message from [`claimed_elsewhere`] names this host, or may have left it out for length.
pub fn is_refused_by(message: &str, host: &HostPattern) -> bool {
    let names = message.split_once("claimed host ").and_then(|(_, rest)| rest.split_once(" first, "));
    names.is_some_and(|(names, _)| {
        names.split(", ").any(|name| name == AND_OTHERS || name == host.to_string())
    })
}

/// Inserts into a sorted list. Nearly every list has one item, so no spare capacity is allocated.
fn insert_in_order<T: Ord>(list: &mut Vec<T>, item: T) {
    list.reserve_exact(1);
    list.insert(list.partition_point(|other| *other < item), item);
}

#[cfg(test)]
mod tests;
