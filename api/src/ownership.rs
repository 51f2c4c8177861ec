//! Which namespace may claim which hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::route::{HostPattern, Route};

/// Keys of the ConfigMap that are not namespaces, which cannot have capitals.
const CATCH_ALLS: &str = "allowCatchAlls";
const UNLISTED: &str = "allowUnlistedNamespaces";

/// An admin's rules. The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostOwnership {
    owners: BTreeMap<HostPattern, BTreeSet<Arc<str>>>,
    listed: BTreeSet<Arc<str>>,
    forbid_catch_alls: bool,
    forbid_unlisted: bool,
}

/// Why a route is refused. It names no other tenant.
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
    /// Reads a ConfigMap's data: for each namespace, hosts separated by commas or white space. A
    /// switch forbids unless it is absent or says `true`, so that a slip allows nothing.
    pub fn from_data(data: &BTreeMap<String, String>) -> Self {
        let forbids = |switch| data.get(switch).is_some_and(|value| value.trim() != "true");
        let mut this = Self {
            forbid_catch_alls: forbids(CATCH_ALLS),
            forbid_unlisted: forbids(UNLISTED),
            ..Self::default()
        };
        for (namespace, hosts) in
            data.iter().filter(|(key, _)| ![CATCH_ALLS, UNLISTED].contains(&key.as_str()))
        {
            let namespace = Arc::<str>::from(namespace.as_str());
            let hosts = hosts.split(|c: char| c == ',' || c.is_whitespace()).filter(|host| !host.is_empty());
            for host in hosts {
                this.owners.entry(HostPattern::new(host)).or_default().insert(namespace.clone());
            }
            this.listed.insert(namespace);
        }
        this
    }

    /// One host that is not allowed refuses the whole route.
    pub fn check(&self, route: &Route) -> Result<(), Refusal> {
        let mut claims = route.rules.iter().flat_map(|rule| &rule.hosts);
        claims.try_for_each(|claim| self.check_claim(&route.key.namespace, claim))
    }

    fn check_claim(&self, namespace: &str, claim: &HostPattern) -> Result<(), Refusal> {
        let owners = claim.and_wider().find_map(|pattern| self.owners.get(&pattern));
        let free_to_claim = !self.forbid_unlisted && !self.listed.contains(namespace);
        match (claim, owners) {
            (_, Some(owners)) if owners.contains(namespace) => Ok(()),
            (HostPattern::Any, None) if free_to_claim && !self.forbid_catch_alls => Ok(()),
            (HostPattern::Any, _) => Err(Refusal::CatchAll),
            (_, None) if !free_to_claim => Err(Refusal::NotListed(claim.clone())),
            (_, None) if !self.reaches_into_a_listed_host(claim) => Ok(()),
            _ => Err(Refusal::Reserved(claim.clone())),
        }
    }

    /// Such a wildcard would get the requests that the host's owner has no rule for.
    fn reaches_into_a_listed_host(&self, claim: &HostPattern) -> bool {
        matches!(claim, HostPattern::Suffix(_))
            && self.owners.keys().any(|listed| listed.and_wider().any(|wider| wider == *claim))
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
        let claims = ["free.test", "*.org", "*", "a.example.com", "*.com", "*.test"];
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
