//! Chooses the route for a request.
//!
//! The most specific host wins, then the longest path prefix, then a rule with models, then the rule with the most
//! header conditions, then the oldest route. A change costs only the rules of the route that changed.

mod paths;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use paths::Paths;

pub use crate::request::{HeaderLines, Model, RequestTarget};
use crate::{
    ObjectKey,
    request::wildcard_suffixes,
    route::{HostPattern, Route},
};

/// OpenAI's clients list the models of a host at this path.
pub const MODELS_PATH: &str = "/v1/models";

/// The path's dot segments lead to different routes depending on how they are read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("dot segments in the path cross from one route to another")]
pub struct AmbiguousPath;

/// The match table. `T` is a route, or a type that wraps one with the caller's own state.
#[derive(Debug)]
#[derive_where::derive_where(Default)]
pub struct Table<T> {
    routes: HashMap<ObjectKey, Arc<T>>,
    exact: HashMap<Arc<str>, Paths<T>>,
    suffixes: HashMap<Arc<str>, Paths<T>>,
    any: Paths<T>,
}

impl<T: AsRef<Route>> Table<T> {
    /// Adds a route, and returns the route of the same key that it replaces.
    pub fn insert(&mut self, value: Arc<T>) -> Option<Arc<T>> {
        let route = T::as_ref(&value);
        let replaced = self.remove(&route.key);
        for (index, rule) in route.rules.iter().enumerate() {
            for host in &rule.hosts {
                let paths = match host {
                    HostPattern::Exact(name) => self.exact.entry(name.clone()).or_default(),
                    HostPattern::Suffix(suffix) => self.suffixes.entry(suffix.clone()).or_default(),
                    HostPattern::Any => &mut self.any,
                };
                paths.insert(&value, index);
            }
        }
        self.routes.insert(route.key.clone(), value);
        replaced
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Arc<T>> {
        let value = self.routes.remove(key)?;
        for rule in &T::as_ref(&value).rules {
            for host in &rule.hosts {
                let (hosts, name) = match host {
                    HostPattern::Exact(name) => (&mut self.exact, name),
                    HostPattern::Suffix(suffix) => (&mut self.suffixes, suffix),
                    HostPattern::Any => {
                        self.any.remove(&value, rule);
                        continue;
                    }
                };
                if let Some(paths) = hosts.get_mut(name) {
                    paths.remove(&value, rule);
                    if paths.is_empty() {
                        hosts.remove(name);
                    }
                }
            }
        }
        Some(value)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<T>> {
        self.routes.get(key)
    }

    /// Returns the best route for the request among those that are `eligible`.
    pub fn find(
        &self,
        target: &RequestTarget<'_>,
        eligible: impl Fn(&T) -> bool,
    ) -> Result<Option<&Arc<T>>, AmbiguousPath> {
        let found = self.find_path(target, target.path(), &eligible);
        let agrees = |path: &Vec<u8>| {
            self.find_path(target, path, &eligible).map(Arc::as_ptr) == found.map(Arc::as_ptr)
        };
        if target.resolved.iter().all(agrees) { Ok(found) } else { Err(AmbiguousPath) }
    }

    fn find_path(
        &self,
        target: &RequestTarget<'_>,
        path: &[u8],
        eligible: impl Fn(&T) -> bool,
    ) -> Option<&Arc<T>> {
        self.tiers(target.host()).find_map(|paths| paths.find(path, target, &eligible))
    }

    /// Returns the rules of each pattern that covers the host, the most specific first.
    fn tiers<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a Paths<T>> {
        let wildcards = wildcard_suffixes(host).filter_map(|suffix| self.suffixes.get(suffix));
        self.exact.get(host).into_iter().chain(wildcards).chain([&self.any])
    }

    /// Returns the models that the request's host serves. A pattern without any hides the wider patterns, if it
    /// takes the request itself.
    pub fn models(
        &self,
        target: &RequestTarget<'_>,
        eligible: impl Fn(&T) -> bool,
    ) -> BTreeMap<&str, &Arc<T>> {
        let mut all = BTreeMap::new();
        for paths in self.tiers(target.host()) {
            let models = paths.models(target, &eligible);
            if models.is_empty() && paths.find(target.path(), target, &eligible).is_some() {
                break;
            }
            all.extend(models);
        }
        all
    }

    /// If other routes take every request that this route could match, returns one of them.
    pub fn shadowed_by(&self, key: &ObjectKey) -> Option<&Arc<T>> {
        let value = self.routes.get(key)?;
        let mut winner = None;
        for rule in &T::as_ref(value).rules {
            for paths in rule.hosts.iter().filter_map(|host| self.paths(host)) {
                for prefix in &rule.paths {
                    winner = winner.or(Some(paths.shadow(prefix, rule, value)?));
                }
            }
        }
        winner
    }

    /// Returns the routes that claim a host and prefix that `route` claims too. A route may appear many times.
    pub fn rivals<'a>(&'a self, route: &'a Route) -> impl Iterator<Item = &'a Arc<T>> {
        route.rules.iter().flat_map(move |rule| {
            let hosts = rule.hosts.iter().filter_map(|host| self.paths(host));
            hosts.flat_map(|paths| paths.claimants(&rule.paths))
        })
    }

    fn paths(&self, host: &HostPattern) -> Option<&Paths<T>> {
        match host {
            HostPattern::Exact(name) => self.exact.get(name),
            HostPattern::Suffix(suffix) => self.suffixes.get(suffix),
            HostPattern::Any => Some(&self.any),
        }
    }
}

impl AsRef<Route> for Route {
    fn as_ref(&self) -> &Route {
        self
    }
}
