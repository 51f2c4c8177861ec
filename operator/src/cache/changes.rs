//! Applies each event to the cache, and finds what it concerns.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use rouse_api::{
    ObjectKey,
    crd::HTTPScalingComponents,
    records::Record,
    route::{Route, RouteKind},
};
use rouse_platform::cluster::status::Verdict;
use serde_json::json;

use super::{Cache, Event, RouteEntry, RouteId};
use crate::{
    children::{self, Id, Kind},
    controller::Key,
    duck,
    fleets::Fleet,
    keda_pods,
};

impl Cache {
    /// Returns what may now need a write, as do the functions below.
    pub(crate) fn apply(&mut self, event: Event) -> BTreeSet<Key> {
        match event {
            Event::Route(kind, key, entry) => self.set_route((kind, key), entry),
            Event::Service(key, service) => {
                let mut concerned: BTreeSet<_> = self.users_of(&key).collect();
                if keda_pods::namespace(self) == Some(&key.namespace) {
                    concerned.insert(Key::KedaPolicies);
                }
                if let Some(service) = service {
                    self.services.insert(key, service);
                } else {
                    self.services.remove(&key);
                    self.starts.remove(&key);
                }
                concerned
            }
            Event::Pod(key, pod) => self.set_pod(key, pod),
            Event::Record { record, name, version } => self.set_record(record, name, version),
            Event::Mirrored(service, result) => self.set_mirrored(service, result),
            Event::Keda(event) => {
                self.keda.apply(event);
                BTreeSet::from([Key::KedaPolicies])
            }
            Event::Certificate(event) => self.certificates.apply(event),
            Event::ScaledObject(key, stored) => self.set_scaled_object(key, stored),
            Event::Hpa(key, hpa) => self.set_hpa(key, hpa),
            Event::Touched(hpas) => {
                self.autoscalers.set_touched(hpas);
                BTreeSet::new()
            }
            Event::Examined(key, examination) => self.set_examination(key, examination),
            Event::Duck(event) => self.apply_duck(event),
            Event::HostOwnership(Some(rules)) => {
                routes_named(self.routing.set_ownership(rules)).chain([Key::Claims]).collect()
            }
            Event::Registration(event) => self.registrations.apply(event),
            Event::Fleet(key, object) => self.set_fleet(key, object),
            Event::Child(id, object) => self.set_child(id, object),
            Event::Admin(id, object) => self.set_admin_object(id, object),
            Event::OwnRole(namespace, Some(role)) => {
                self.own_roles.insert(namespace, role);
                self.mirrors().collect()
            }
            Event::FleetRole(Some(role)) => {
                self.fleet_role = Some(role);
                self.fleets.keys().cloned().map(Key::Fleet).collect()
            }
            // What was last seen of these stands.
            Event::HostOwnership(None) | Event::OwnRole(_, None) | Event::FleetRole(None) => BTreeSet::new(),
        }
    }

    fn set_route(&mut self, id: RouteId, mut entry: Option<Box<RouteEntry>>) -> BTreeSet<Key> {
        let (kind, key) = &id;
        if let Some((after, before)) = entry.as_mut().zip(self.routes.get(&id))
            && after.object.metadata.generation == before.object.metadata.generation
            && after.object.metadata.annotations == before.object.metadata.annotations
        {
            after.edited_at = before.edited_at;
        }
        let named_at = self.time_of_naming(entry.as_deref());
        let is_deleted = entry.is_none();
        let route = entry.as_ref().and_then(|entry| entry.route.clone().ok());
        match entry {
            Some(entry) => self.routes.insert(id.clone(), entry),
            None => self.routes.remove(&id),
        };
        let before = self.routing.catalog.get(*kind, key).cloned();
        if !self.routing.catalog.set(*kind, key, route.clone()) {
            // An invalid route keeps its namespace's claims from being released.
            return routes_named([key.clone()]).chain(is_deleted.then_some(Key::Claims)).collect();
        }
        before.iter().flat_map(|route| named_by(route)).for_each(|service| self.users.remove(service, &id));
        for service in route.iter().flat_map(|route| named_by(route)) {
            self.users.insert(service.clone(), id.clone());
        }
        // A route without rules is of use only while another wakes it.
        let woken = before.iter().chain(&route).flat_map(|route| route.wake_with.iter().cloned());
        let concerned = self.routing.refresh(key, named_at).into_iter().chain(woken);
        routes_named(concerned).chain(self.users_of(key)).chain([Key::Claims]).collect()
    }

    /// A route's age says when it named its hosts only if it was never edited.
    fn time_of_naming(&self, entry: Option<&RouteEntry>) -> Timestamp {
        let unedited = entry
            .map(|entry| &entry.object.metadata)
            .filter(|it| !self.is_synced && it.generation == Some(1));
        unedited.and_then(|it| it.creation_timestamp.as_ref()).map_or_else(Timestamp::now, |time| time.0)
    }

    fn set_record(
        &mut self,
        record: Option<Record>,
        name: Arc<str>,
        version: Option<String>,
    ) -> BTreeSet<Key> {
        match version {
            Some(version) => self.record_versions.insert(name, version),
            None => self.record_versions.remove(&name),
        };
        let mut concerned = BTreeSet::from([Key::Claims, Key::Ports]);
        match record {
            Some(Record::Ports(ports)) => {
                let before = std::mem::replace(&mut self.ports, ports).by_namespace;
                let has_moved = |key: &ObjectKey| {
                    before.get(&key.namespace) != self.ports.by_namespace.get(&key.namespace)
                };
                concerned
                    .extend(routes_named(self.routing.catalog.keys().filter(|key| has_moved(key)).cloned()));
                concerned
                    .extend(self.mirrors().filter(|key| matches!(key, Key::Mirror(key) if has_moved(key))));
            }
            Some(record) => concerned.extend(routes_named(self.routing.set_record(record))),
            None => {}
        }
        concerned
    }

    fn set_mirrored(&mut self, service: ObjectKey, result: Option<Result<(), Verdict>>) -> BTreeSet<Key> {
        let route = self.children.parent_of(&(Kind::Service, service.clone())).cloned();
        let result = result.filter(|_| route.is_some());
        let is_news = self.mirrored.remove(&service) != result;
        self.mirrored.extend(result.map(|result| (service, result)));
        route.filter(|_| is_news).into_iter().collect()
    }

    fn apply_duck(&mut self, event: duck::Event) -> BTreeSet<Key> {
        let unlisted = matches!(event, duck::Event::Kind(_, None));
        let (mut concerned, adapted) = self.duck.apply(event);
        concerned.extend(adapted.iter().flat_map(|target| self.told_of(target)));
        if unlisted {
            concerned.extend(self.projections().cloned());
        }
        concerned
    }

    pub(super) fn projections(&self) -> impl Iterator<Item = &Key> {
        self.children.parents().filter(|parent| matches!(parent, Key::Projection(..)))
    }

    fn set_fleet(&mut self, key: ObjectKey, object: Option<Box<HTTPScalingComponents>>) -> BTreeSet<Key> {
        let before = self.fleets.remove(&key);
        let after = object.map(|object| Fleet::new(*object, before.as_ref()));
        let moved = before.as_ref().map(Fleet::destinations) != after.as_ref().map(Fleet::destinations);
        let tenants: BTreeSet<String> =
            before.iter().chain(&after).map(|fleet| fleet.tenant().into()).collect();
        self.fleets.extend(after.map(|fleet| (key.clone(), fleet)));

        let mut concerned = BTreeSet::from([Key::Fleet(key)]);
        for tenant in &tenants {
            let exclusive = self.fleets_for(tenant).any(|fleet| fleet.object.exclusive_namespace().is_some());
            concerned.extend(routes_named(self.routing.set_exclusive(tenant, exclusive)));
            concerned.extend(self.fleet_keys(tenant));
            if moved {
                let routes = self.routing.catalog.keys().filter(|key| *key.namespace == **tenant);
                concerned.extend(routes_named(routes.cloned()).chain(self.mirrors()));
                concerned.extend(self.projections().cloned());
            }
        }
        concerned
    }

    fn set_child(&mut self, id: Id, object: Option<Box<DynamicObject>>) -> BTreeSet<Key> {
        let (kind, key) = id.clone();
        let parent = object
            .as_ref()
            .and_then(|object| children::parent_of(kind, object, &self.installation.namespace));
        let parents = self.children.set(id, parent.map(|parent| (parent, json!(object))));
        let mut concerned: BTreeSet<_> = parents.chain(self.fleet_keys(&key.namespace)).collect();
        let may_free_a_port = kind == Kind::EndpointSlice && object.is_none();
        if kind == Kind::Service || may_free_a_port {
            concerned.insert(Key::Ports);
        }
        if kind == Kind::Service {
            concerned.extend(self.users_of(&key));
            concerned.insert(Key::Mirror(key));
        }
        concerned
    }

    fn set_admin_object(&mut self, id: Id, object: Option<Box<DynamicObject>>) -> BTreeSet<Key> {
        let kind = id.0;
        match object {
            Some(object) => self.admin.insert(id, json!(object)),
            None => self.admin.remove(&id),
        };
        let mut concerned: BTreeSet<_> = self.fleets.keys().cloned().map(Key::Fleet).collect();
        if kind == Kind::EndpointSlice {
            concerned.extend(self.mirrors());
        } else if kind == Kind::Service {
            let wired = self
                .routes
                .iter()
                .filter(|(_, entry)| entry.object.data["spec"]["ingressService"].is_object());
            concerned.extend(wired.map(|((kind, key), _)| Key::Route(*kind, key.clone())));
        }
        concerned
    }

    pub(crate) fn users_of(&self, service: &ObjectKey) -> impl Iterator<Item = Key> + use<'_> {
        self.users.get(service).map(|(kind, key)| Key::Route(*kind, key.clone()))
    }

    pub(super) fn fleet_keys(&self, tenant: &str) -> impl Iterator<Item = Key> {
        self.fleets_for(tenant).map(|fleet| Key::Fleet(fleet.key.clone()))
    }

    pub(super) fn mirrors(&self) -> impl Iterator<Item = Key> {
        let services = self.children.all().filter(|((kind, _), _)| *kind == Kind::Service);
        services.map(|((_, key), _)| Key::Mirror(key.clone()))
    }
}

/// Routes of one name share a counter and a ScaledObject, so what concerns one concerns the other.
pub(super) fn routes_named(keys: impl IntoIterator<Item = ObjectKey>) -> impl Iterator<Item = Key> {
    keys.into_iter().flat_map(|key| RouteKind::ALL.map(|kind| Key::Route(kind, key.clone())))
}

fn named_by(route: &Route) -> impl Iterator<Item = &ObjectKey> {
    [&route.target]
        .into_iter()
        .chain(&route.cold_start.fallback)
        .map(|destination| &destination.service)
        .chain(&route.wake_with)
}
