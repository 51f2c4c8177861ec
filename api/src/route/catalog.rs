//! Keeps the routes of both kinds by name.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{Route, RouteKind};
use crate::ObjectKey;

/// The valid routes of both kinds. Two routes of one name share a counter, and the InterceptorRoute does the routing.
#[derive(Debug, Default)]
pub struct Catalog {
    routes: HashMap<ObjectKey, [Option<Arc<Route>>; 2]>,
}

impl Catalog {
    /// Stores or, with `None`, removes a route. Returns whether that changed anything.
    pub fn set(&mut self, kind: RouteKind, key: &ObjectKey, route: Option<Arc<Route>>) -> bool {
        let both = self.routes.entry(key.clone()).or_default();
        let changed = both[kind as usize] != route;
        if changed {
            both[kind as usize] = route;
        }
        if both.iter().all(Option::is_none) {
            self.routes.remove(key);
        }
        changed
    }

    pub fn get(&self, kind: RouteKind, key: &ObjectKey) -> Option<&Arc<Route>> {
        self.routes.get(key)?[kind as usize].as_ref()
    }

    /// Returns the route of this name that requests are matched against.
    pub fn serving(&self, key: &ObjectKey) -> Option<&Arc<Route>> {
        serving_of(self.routes.get(key)?)
    }

    /// Returns all routes that requests are matched against.
    pub fn serving_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.values().filter_map(serving_of)
    }

    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.routes.keys()
    }

    /// Returns the longest rate window of the routes of this name, or the default, as an HPA can ask for any rate.
    pub fn rate_window(&self, key: &ObjectKey) -> Duration {
        let routes = self.routes.get(key).into_iter().flatten().flatten();
        let windows = routes.filter_map(|route| Some(route.metrics.rate?.window));
        windows.max().unwrap_or(super::DEFAULT_RATE_WINDOW)
    }
}

fn serving_of(both: &[Option<Arc<Route>>; 2]) -> Option<&Arc<Route>> {
    both[RouteKind::InterceptorRoute as usize]
        .as_ref()
        .or(both[RouteKind::HttpScaledObject as usize].as_ref())
}
