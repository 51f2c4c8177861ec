//! The objects that a route's status depends on, and which routes each change concerns.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1 as core;
use kube::{Client, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    route::{Catalog, InvalidRoute, Route, RouteKind},
    scaled_object,
    service::Service,
    table::Table,
};
use rouse_platform::{
    cluster::{Scope, Watch},
    source::Feed,
};

use super::{scaled_object::Stored, shared_hosts::SharedHosts};

pub(super) type Id = (RouteKind, ObjectKey);

pub(super) enum Event {
    Route(Id, Option<Box<RouteEntry>>),
    Service(ObjectKey, Option<Service>),
    ScaledObject(ObjectKey, Option<Box<Stored>>),
}

pub(super) struct RouteEntry {
    pub(super) object: DynamicObject,
    pub(super) route: Result<Arc<Route>, InvalidRoute>,
}

pub(super) fn feed(client: &Client, scope: &Scope) -> Feed<Event> {
    let mut feed = Feed::default();
    for kind in RouteKind::ALL {
        Watch::new(client, kind.resource()).feed(
            &mut feed,
            scope,
            move |key, object: Option<DynamicObject>| {
                let entry = object.map(|mut object| {
                    object.metadata.managed_fields = None;
                    Box::new(RouteEntry { route: Route::from_object(kind, &object).map(Arc::new), object })
                });
                Event::Route((kind, key), entry)
            },
        );
    }
    Watch::of::<core::Service>(client)
        .feed(&mut feed, scope, |key, service| Event::Service(key, service.map(Service::from_object)));
    Watch::new(client, scaled_object::resource()).feed(&mut feed, scope, |key, object| {
        Event::ScaledObject(key, object.map(Stored::new).map(Box::new))
    });
    feed
}

#[derive(Default)]
pub(super) struct Cache {
    pub(super) routes: HashMap<Id, Box<RouteEntry>>,
    pub(super) catalog: Catalog,
    pub(super) table: Table<Route>,
    pub(super) shared_hosts: SharedHosts,
    pub(super) services: HashMap<ObjectKey, Service>,
    pub(super) scaled_objects: HashMap<ObjectKey, Box<Stored>>,
    /// The routes that lead to each Service.
    users: Index<ObjectKey, Id>,
    /// The ScaledObjects that have a trigger for each route.
    triggers: Index<Id, ObjectKey>,
}

impl Cache {
    /// Returns the routes that may now need a write.
    pub(super) fn apply(&mut self, event: Event) -> BTreeSet<Id> {
        match event {
            Event::Route(id, entry) => self.set_route(id, entry),
            Event::Service(key, service) => {
                let users = self.users.get(&key).cloned().collect();
                set(&mut self.services, key, service);
                users
            }
            Event::ScaledObject(key, stored) => self.set_scaled_object(key, stored),
        }
    }

    pub(super) fn scaled_objects_for(&self, id: &Id) -> impl Iterator<Item = (&ObjectKey, &Stored)> {
        self.triggers.get(id).filter_map(|key| Some((key, &**self.scaled_objects.get(key)?)))
    }

    fn set_route(&mut self, id: Id, entry: Option<Box<RouteEntry>>) -> BTreeSet<Id> {
        let (kind, key) = &id;
        let route = entry.as_ref().and_then(|entry| entry.route.clone().ok());
        set(&mut self.routes, id.clone(), entry);
        let before = self.catalog.get(*kind, key).cloned();
        if !self.catalog.set(*kind, key, route.clone()) {
            return [id].into();
        }
        before.iter().flat_map(|route| services(route)).for_each(|service| self.users.remove(service, &id));
        route
            .iter()
            .flat_map(|route| services(route))
            .for_each(|service| self.users.insert(service.clone(), id.clone()));

        let serving = self.catalog.serving(key).cloned();
        let replaced = match serving.clone() {
            Some(route) => self.table.insert(route),
            None => self.table.remove(key),
        };
        let sharing = self.shared_hosts.replace(replaced.as_deref(), serving.as_deref());
        let rivals = serving.iter().chain(&replaced).flat_map(|route| self.table.rivals(route));
        let keys: BTreeSet<&ObjectKey> =
            rivals.map(|rival| &rival.key).chain(&sharing).chain([key]).collect();
        keys.into_iter().flat_map(both_kinds).collect()
    }

    fn set_scaled_object(&mut self, key: ObjectKey, stored: Option<Box<Stored>>) -> BTreeSet<Id> {
        let named = |stored: Option<&Box<Stored>>| {
            Vec::from_iter(stored.into_iter().flat_map(|stored| stored.routes(&key)))
        };
        let (before, after) = (named(self.scaled_objects.get(&key)), named(stored.as_ref()));
        before.iter().for_each(|id| self.triggers.remove(id, &key));
        after.iter().for_each(|id| self.triggers.insert(id.clone(), key.clone()));
        let concerned =
            before.iter().chain(&after).map(|(_, key)| key).chain([&key]).flat_map(both_kinds).collect();
        set(&mut self.scaled_objects, key, stored);
        concerned
    }
}

/// Routes of one name share a counter, so what concerns one concerns the other.
pub(super) fn both_kinds(key: &ObjectKey) -> [Id; 2] {
    RouteKind::ALL.map(|kind| (kind, key.clone()))
}

fn services(route: &Route) -> impl Iterator<Item = &ObjectKey> {
    [&route.target].into_iter().chain(&route.cold_start.fallback).map(|destination| &destination.service)
}

fn set<K: std::hash::Hash + Eq, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

/// A map to sets that keeps no empty ones.
struct Index<K, V>(HashMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: std::hash::Hash + Eq, V: Ord> Index<K, V> {
    fn get(&self, key: &K) -> impl Iterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    fn insert(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().insert(value);
    }

    fn remove(&mut self, key: &K, value: &V) {
        if self.0.get_mut(key).is_some_and(|values| values.remove(value) && values.is_empty()) {
            self.0.remove(key);
        }
    }
}
