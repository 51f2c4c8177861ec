//! Decides which namespace may use which hosts: by the admin's lists, and otherwise by the first claim.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use crate::{
    claims::{Claims, Host},
    request::{RequestTarget, wildcard_suffixes},
    route::{HostPattern, Route},
};

type Namespaces = HashSet<Arc<str>>;

/// These two keys of the ConfigMap are switches. They cannot clash with a namespace, whose name has no capitals.
const CATCH_ALLS: &str = "allowCatchAlls";
const UNLISTED: &str = "allowUnlistedNamespaces";

/// The admin's lists of each namespace's hosts. The default lists nothing and forbids nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostOwnership {
    exact: HashMap<Arc<str>, Namespaces>,
    suffixes: HashMap<Arc<str>, Namespaces>,
    catch_all: Namespaces,
    listed: Namespaces,
    forbid_catch_alls: bool,
    forbid_unlisted: bool,
}

/// Why a route is refused. No message names another tenant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("A rule matches every host, which this namespace may not claim. Name the route's hosts.")]
    CatchAll,
    #[error(
        "Host {0} is reserved for another namespace. Remove it, or ask an admin to list it for this one."
    )]
    Reserved(HostPattern),
    #[error("Host {0} is not listed for this namespace. Remove it, or ask an admin to list it.")]
    NotListed(HostPattern),
}

impl HostOwnership {
    /// Reads a ConfigMap's data: for each namespace, hosts separated by commas or white space. A switch forbids unless
    /// it is absent or says `true`, so that a typo allows nothing.
    pub fn from_data(data: &BTreeMap<String, String>) -> Self {
        let forbids = |switch| data.get(switch).is_some_and(|value| value.trim() != "true");
        let mut this = Self {
            forbid_catch_alls: forbids(CATCH_ALLS),
            forbid_unlisted: forbids(UNLISTED),
            ..Self::default()
        };
        for (namespace, hosts) in data.iter().filter(|(key, _)| *key != CATCH_ALLS && *key != UNLISTED) {
            let namespace = Arc::<str>::from(namespace.as_str());
            let hosts = hosts.split(|c: char| c == ',' || c.is_whitespace()).filter(|host| !host.is_empty());
            for host in hosts {
                let owners = match HostPattern::new(host) {
                    HostPattern::Exact(name) => this.exact.entry(name).or_default(),
                    HostPattern::Suffix(suffix) => this.suffixes.entry(suffix).or_default(),
                    HostPattern::Any => &mut this.catch_all,
                };
                owners.insert(namespace.clone());
            }
            this.listed.insert(namespace);
        }
        this
    }

    /// Refuses the whole route if any of its hosts is not allowed.
    pub fn check(&self, route: &Route) -> Result<(), Refusal> {
        let mut claims = route.rules.iter().flat_map(|rule| &rule.hosts);
        claims.try_for_each(|claim| self.check_claim(&route.key.namespace, claim))
    }

    /// Returns whether a route of this namespace may have the request. Passing [`check`](Self::check) is not enough,
    /// because an allowed wildcard or catch-all can still cover another namespace's host.
    pub fn allows(&self, claims: &Claims, namespace: &str, request: &RequestTarget<'_>) -> bool {
        let listed = if self.listed.is_empty() { None } else { self.owners(request.host()) };
        match listed {
            Some(owners) => owners.contains(namespace),
            None => claims.allows(namespace, request.host(), !self.catch_all.is_empty()),
        }
    }

    /// Returns whether no list covers the host and another namespace claimed it first.
    pub fn is_lost(&self, claims: &Claims, namespace: &str, host: &HostPattern) -> bool {
        self.owners_of_pattern(host).is_none() && !claims.is_open_to(namespace, &Host::of(host))
    }

    fn owners_of_pattern(&self, pattern: &HostPattern) -> Option<&Namespaces> {
        match pattern {
            HostPattern::Exact(name) => self.owners(name),
            HostPattern::Suffix(suffix) => self.suffixes.get(suffix).or_else(|| self.owners(suffix)),
            HostPattern::Any => Some(&self.catch_all).filter(|owners| !owners.is_empty()),
        }
    }

    fn check_claim(&self, namespace: &str, claim: &HostPattern) -> Result<(), Refusal> {
        let owners = self.owners_of_pattern(claim);
        let free_to_claim = !self.forbid_unlisted && !self.listed.contains(namespace);
        match (claim, owners) {
            (_, Some(owners)) if owners.contains(namespace) => Ok(()),
            (HostPattern::Any, None) if free_to_claim && !self.forbid_catch_alls => Ok(()),
            (HostPattern::Any, _) => Err(Refusal::CatchAll),
            (_, Some(_)) => Err(Refusal::Reserved(claim.clone())),
            (_, None) if free_to_claim => Ok(()),
            (_, None) => Err(Refusal::NotListed(claim.clone())),
        }
    }

    /// Returns the namespaces that list the narrowest entry covering `host`.
    fn owners(&self, host: &str) -> Option<&Namespaces> {
        self.exact.get(host).or_else(|| wildcard_suffixes(host).find_map(|suffix| self.suffixes.get(suffix)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(data: &[(&str, &str)], namespace: &str, claims: &[&str]) -> Vec<&'static str> {
        let ownership =
            HostOwnership::from_data(&data.iter().map(|&(key, value)| (key.into(), value.into())).collect());
        let verdict = |claim: &&str| match ownership.check_claim(namespace, &HostPattern::new(claim)) {
            Ok(()) => "ok",
            Err(Refusal::CatchAll) => "catch-all",
            Err(Refusal::Reserved(_)) => "reserved",
            Err(Refusal::NotListed(_)) => "not listed",
        };
        claims.iter().map(verdict).collect()
    }

    const LISTS: [(&str, &str); 3] = [
        ("site", "*.example.com,\r\n Example.COM."),
        ("shop", "shop.example.com both.test"),
        ("blog", "both.test"),
    ];

    #[test]
    fn a_listed_namespace_keeps_to_its_list_and_the_narrowest_entry_owns_a_host() {
        let claims = ["example.com", "a.b.example.com", "*.example.com", "*.b.example.com"];
        assert_eq!(verdicts(&LISTS, "site", &claims), ["ok"; 4]);
        let claims = ["SHOP.example.com.", "badexample.com", "*.com", "*"];
        assert_eq!(verdicts(&LISTS, "site", &claims), ["reserved", "not listed", "not listed", "catch-all"]);
        let claims = ["shop.example.com", "both.test", "*.shop.example.com"];
        assert_eq!(verdicts(&LISTS, "shop", &claims), ["ok", "ok", "reserved"]);
        assert_eq!(verdicts(&[("shop", "")], "shop", &["a.test"]), ["not listed"]);
    }

    #[test]
    fn other_namespaces_may_claim_what_nobody_owns_unless_that_is_forbidden() {
        let claims = ["free.test", "*.org", "*", "a.example.com", "*.a.example.com", "both.test"];
        assert_eq!(
            verdicts(&LISTS, "other", &claims),
            ["ok", "ok", "ok", "reserved", "reserved", "reserved"]
        );
        assert_eq!(verdicts(&[(UNLISTED, "false")], "other", &["a.test", ""]), ["not listed", "catch-all"]);
        assert_eq!(verdicts(&[(CATCH_ALLS, "ture")], "other", &["a.test", "*"]), ["ok", "catch-all"]);
    }

    #[test]
    fn a_listed_star_gives_the_catch_all_and_no_named_host() {
        let data = [(CATCH_ALLS, "false"), ("edge", "*")];
        assert_eq!(verdicts(&data, "edge", &["*", "a.test"]), ["ok", "not listed"]);
        assert_eq!(verdicts(&data[1..], "other", &["*", "a.test"]), ["catch-all", "ok"]);
    }
}
