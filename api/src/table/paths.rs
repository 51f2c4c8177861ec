//! The rules of one host pattern, by path prefix.

use std::{cmp::Reverse, sync::Arc};

use http::HeaderMap;

use super::target::ends_segment;
use crate::route::{HeaderMatch, Route, Rule};

/// A rule that has more hosts than this, and more paths, would take far more room as pairs than it does as an object.
const MAX_EXPANSION: usize = 2;

#[derive(Debug)]
pub(super) struct Paths<T> {
    /// Sorted by length and then by bytes. Most hosts have one prefix, which a vector stores in far
    /// less room than a map.
    prefixes: Vec<Prefix<T>>,
    /// Rules with many hosts and many paths, in order of precedence. Their paths are searched where they are.
    wide: Vec<Claim<T>>,
}

#[derive(Debug)]
struct Prefix<T> {
    bytes: Arc<[u8]>,
    /// In order of precedence.
    claims: Vec<Claim<T>>,
}

#[derive(Debug)]
struct Claim<T> {
    value: Arc<T>,
    /// The rule's index in its route.
    rule: usize,
}

impl<T: AsRef<Route>> Claim<T> {
    fn rule(&self) -> &Rule {
        &T::as_ref(&self.value).rules[self.rule]
    }

    fn has_prefix(&self, prefix: &[u8]) -> bool {
        self.rule().paths.binary_search_by(|path| (**path).cmp(prefix)).is_ok()
    }

    /// Lower wins. Every part is a fact about the objects, so all replicas agree whatever the order
    /// in which they loaded them.
    fn rank(&self) -> impl Ord {
        let route = T::as_ref(&self.value);
        let headers = &self.rule().headers;
        let valued = headers.iter().filter(|header| header.value.is_some()).count();
        (Reverse(headers.len()), Reverse(valued), route.created, Reverse(&route.key))
    }

    fn insert_into(self, claims: &mut Vec<Self>) {
        let index = claims.partition_point(|other| other.rank() <= self.rank());
        // Most lists never get a second entry.
        claims.reserve_exact(usize::from(claims.is_empty()));
        claims.insert(index, self);
    }
}

impl<T> Default for Paths<T> {
    fn default() -> Self {
        Self { prefixes: Vec::new(), wide: Vec::new() }
    }
}

fn is_wide(rule: &Rule) -> bool {
    rule.hosts.len().min(rule.paths.len()) > MAX_EXPANSION
}

impl<T: AsRef<Route>> Paths<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.prefixes.is_empty() && self.wide.is_empty()
    }

    pub(super) fn insert(&mut self, value: &Arc<T>, rule_index: usize) {
        let claim = || Claim { value: value.clone(), rule: rule_index };
        let rule = &T::as_ref(value).rules[rule_index];
        if is_wide(rule) {
            return claim().insert_into(&mut self.wide);
        }
        if self.prefixes.is_empty() {
            self.prefixes.reserve_exact(rule.paths.len());
        }
        for prefix in &rule.paths {
            match self.position(prefix) {
                Ok(index) => claim().insert_into(&mut self.prefixes[index].claims),
                Err(index) => {
                    self.prefixes.insert(index, Prefix { bytes: prefix.clone(), claims: vec![claim()] })
                }
            }
        }
    }

    pub(super) fn remove(&mut self, value: &Arc<T>, rule: &Rule) {
        let is_another = |claim: &Claim<T>| !Arc::ptr_eq(&claim.value, value);
        if is_wide(rule) {
            return self.wide.retain(is_another);
        }
        for prefix in &rule.paths {
            let Ok(index) = self.position(prefix) else { continue };
            self.prefixes[index].claims.retain(is_another);
            if self.prefixes[index].claims.is_empty() {
                self.prefixes.remove(index);
            }
        }
    }

    pub(super) fn find(
        &self,
        path: &[u8],
        headers: &HeaderMap,
        eligible: impl Fn(&T) -> bool,
    ) -> Option<&Arc<T>> {
        let longest =
            if self.wide.is_empty() { self.prefixes.last()?.bytes.len().min(path.len()) } else { path.len() };
        let mut lengths = (0..=longest).rev().filter(|&length| ends_segment(path, length));
        let is_met = |claim: &Claim<T>| {
            claim.rule().headers.iter().all(|header| header.matches(headers)) && eligible(&claim.value)
        };
        lengths.find_map(|length| self.best(&path[..length], is_met)).map(|claim| &claim.value)
    }

    /// The other route, if any, that takes every request which meets `headers` at this prefix.
    pub(super) fn shadow(&self, prefix: &[u8], headers: &[HeaderMatch], value: &Arc<T>) -> Option<&Arc<T>> {
        let implied = |wanted: &HeaderMatch| headers.iter().any(|header| header.implies(wanted));
        let first = self.best(prefix, |claim| claim.rule().headers.iter().all(implied))?;
        (!Arc::ptr_eq(&first.value, value)).then_some(&first.value)
    }

    /// The routes that claim any of these prefixes.
    pub(super) fn claimants<'a>(&'a self, prefixes: &'a [Arc<[u8]>]) -> impl Iterator<Item = &'a Arc<T>> {
        let wide = self.wide.iter().filter(|claim| prefixes.iter().any(|prefix| claim.has_prefix(prefix)));
        prefixes.iter().flat_map(|prefix| self.claims(prefix)).chain(wide).map(|claim| &claim.value)
    }

    /// The claim to this prefix that has precedence, among those that are `wanted`.
    fn best(&self, prefix: &[u8], wanted: impl Fn(&Claim<T>) -> bool) -> Option<&Claim<T>> {
        let narrow = self.claims(prefix).iter().find(|claim| wanted(claim));
        let wide = self.wide.iter().find(|claim| claim.has_prefix(prefix) && wanted(claim));
        match (narrow, wide) {
            (Some(narrow), Some(wide)) if wide.rank() < narrow.rank() => Some(wide),
            _ => narrow.or(wide),
        }
    }

    fn claims(&self, prefix: &[u8]) -> &[Claim<T>] {
        self.position(prefix).map_or(&[], |index| &self.prefixes[index].claims)
    }

    fn position(&self, prefix: &[u8]) -> Result<usize, usize> {
        self.prefixes.binary_search_by_key(&(prefix.len(), prefix), |other| (other.bytes.len(), &other.bytes))
    }
}
