//! The rules of one host pattern, by path prefix.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use crate::{
    request::{RequestTarget, ends_segment},
    route::{Route, Rule},
};

/// A rule with more hosts and more paths than this is "wide": an entry for each pair would take too much memory.
const MAX_EXPANSION: usize = 2;

#[derive(Debug)]
#[derive_where::derive_where(Default)]
pub(super) struct Paths<T> {
    /// The prefixes, by length and then by bytes. Most hosts have one, which a vector stores in less room than a map.
    prefixes: Vec<Prefix<T>>,
    /// The wide rules, in order of precedence. Their paths are searched in place, and not copied to `prefixes`.
    wide: Vec<RuleRef<T>>,
}

#[derive(Debug)]
struct Prefix<T> {
    bytes: Arc<[u8]>,
    /// The rules that have this prefix, in order of precedence.
    rules: Vec<RuleRef<T>>,
}

#[derive(Debug)]
struct RuleRef<T> {
    value: Arc<T>,
    /// The rule's index in its route.
    rule: usize,
}

impl<T: AsRef<Route>> RuleRef<T> {
    fn rule(&self) -> &Rule {
        &T::as_ref(&self.value).rules[self.rule]
    }

    fn admits(&self, target: &RequestTarget<'_>) -> bool {
        let rule = self.rule();
        rule.takes(target.model) && rule.headers.iter().all(|header| header.matches(target.headers))
    }

    fn has_prefix(&self, prefix: &[u8]) -> bool {
        self.rule().paths.binary_search_by(|path| (**path).cmp(prefix)).is_ok()
    }

    /// Returns the precedence, in which the lowest wins. It depends only on the objects, so all replicas agree whatever
    /// the order in which they loaded them.
    fn rank(&self) -> impl Ord {
        let route = T::as_ref(&self.value);
        let headers = &self.rule().headers;
        let valued = headers.iter().filter(|header| header.value.is_some()).count();
        (
            self.rule().models.is_empty(),
            Reverse(headers.len()),
            Reverse(valued),
            route.created,
            Reverse(&route.key),
        )
    }

    fn insert_into(self, rules: &mut Vec<Self>) {
        let index = rules.partition_point(|other| other.rank() <= self.rank());
        // Most lists never get a second entry.
        rules.reserve_exact(usize::from(rules.is_empty()));
        rules.insert(index, self);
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
        let entry = || RuleRef { value: value.clone(), rule: rule_index };
        let rule = &T::as_ref(value).rules[rule_index];
        if is_wide(rule) {
            return entry().insert_into(&mut self.wide);
        }
        if self.prefixes.is_empty() {
            self.prefixes.reserve_exact(rule.paths.len());
        }
        for prefix in &rule.paths {
            match self.position(prefix) {
                Ok(index) => entry().insert_into(&mut self.prefixes[index].rules),
                Err(index) => {
                    self.prefixes.insert(index, Prefix { bytes: prefix.clone(), rules: vec![entry()] })
                }
            }
        }
    }

    pub(super) fn remove(&mut self, value: &Arc<T>, rule: &Rule) {
        let is_another = |entry: &RuleRef<T>| !Arc::ptr_eq(&entry.value, value);
        if is_wide(rule) {
            return self.wide.retain(is_another);
        }
        for prefix in &rule.paths {
            let Ok(index) = self.position(prefix) else { continue };
            self.prefixes[index].rules.retain(is_another);
            if self.prefixes[index].rules.is_empty() {
                self.prefixes.remove(index);
            }
        }
    }

    pub(super) fn find(
        &self,
        path: &[u8],
        target: &RequestTarget<'_>,
        eligible: impl Fn(&T) -> bool,
    ) -> Option<&Arc<T>> {
        let longest =
            if self.wide.is_empty() { self.prefixes.last()?.bytes.len().min(path.len()) } else { path.len() };
        let mut lengths = (0..=longest).rev().filter(|&length| ends_segment(path, length));
        let is_met = |entry: &RuleRef<T>| entry.admits(target) && eligible(&entry.value);
        lengths.find_map(|length| self.best(&path[..length], is_met)).map(|entry| &entry.value)
    }

    /// Returns the models that a request with these headers could name, whatever its path, each with a route for it.
    pub(super) fn models(
        &self,
        target: &RequestTarget<'_>,
        eligible: impl Fn(&T) -> bool,
    ) -> BTreeMap<&str, &Arc<T>> {
        let entries = self.prefixes.iter().flat_map(|prefix| &prefix.rules).chain(&self.wide);
        let mut seen = HashSet::new();
        let mut models = BTreeMap::new();
        for entry in entries.filter(|entry| !entry.rule().models.is_empty()) {
            // A rule has an entry for each of its paths.
            if seen.insert(std::ptr::from_ref(entry.rule())) && entry.admits(target) && eligible(&entry.value)
            {
                models.extend(entry.rule().models.iter().map(|name| (&**name, &entry.value)));
            }
        }
        models
    }

    /// Returns the route other than `value`, if any, that takes every request which meets `rule` at this prefix.
    pub(super) fn shadow(&self, prefix: &[u8], rule: &Rule, value: &Arc<T>) -> Option<&Arc<T>> {
        let first = self.best(prefix, |entry| entry.rule().covers(rule))?;
        (!Arc::ptr_eq(&first.value, value)).then_some(&first.value)
    }

    /// Returns the routes that claim any of these prefixes.
    pub(super) fn claimants<'a>(&'a self, prefixes: &'a [Arc<[u8]>]) -> impl Iterator<Item = &'a Arc<T>> {
        let wide = self.wide.iter().filter(|entry| prefixes.iter().any(|prefix| entry.has_prefix(prefix)));
        prefixes.iter().flat_map(|prefix| self.rules(prefix)).chain(wide).map(|entry| &entry.value)
    }

    /// Returns the rule that has precedence at this prefix, among those that are `wanted`.
    fn best(&self, prefix: &[u8], wanted: impl Fn(&RuleRef<T>) -> bool) -> Option<&RuleRef<T>> {
        let narrow = self.rules(prefix).iter().find(|entry| wanted(entry));
        let wide = self.wide.iter().find(|entry| entry.has_prefix(prefix) && wanted(entry));
        match (narrow, wide) {
            (Some(narrow), Some(wide)) if wide.rank() < narrow.rank() => Some(wide),
            _ => narrow.or(wide),
        }
    }

    fn rules(&self, prefix: &[u8]) -> &[RuleRef<T>] {
        self.position(prefix).map_or(&[], |index| &self.prefixes[index].rules)
    }

    fn position(&self, prefix: &[u8]) -> Result<usize, usize> {
        self.prefixes.binary_search_by_key(&(prefix.len(), prefix), |other| (other.bytes.len(), &other.bytes))
    }
}
