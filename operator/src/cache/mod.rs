//! The objects that reconcilers read, and what each change to them concerns.

mod autoscalers;
mod families;
mod index;
mod routing;
mod shared_hosts;
mod watches;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use autoscalers::Autoscalers;
use families::Families;
pub(crate) use index::Index;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DynamicObject;
use rouse_api::{
    ObjectKey,
    crd::HTTPScalingComponents,
    registration::Directory,
    route::{InvalidRoute, Route, RouteKind},
    scaled_object::ScalerRef,
    service::{SERVICE_NAME_LABEL, Service},
};
use routing::Routing;
use serde_json::{Value, json};
pub(crate) use watches::{Event, feed};

use rouse_platform::cluster::status::Verdict;

use crate::{
    children::{self, Family, Id, Kind, Writes},
    config::Installation,
    controller::Key,
    duck,
    fleets::Fleet,
    pods::Trouble,
    registrations,
    routes::StoredScaledObject,
};

/// On a scaler's Service, the namespaces that it serves and its ClusterTriggerAuthentication. By these,
/// the one install that has the webhook knows the others.
const SERVES: &str = "http.keda.sh/serves";
const AUTHENTICATION: &str = "http.keda.sh/authentication";

pub(crate) type RouteId = (RouteKind, ObjectKey);

pub(crate) struct RouteEntry {
    pub(crate) object: DynamicObject,
    pub(crate) route: Result<Arc<Route>, InvalidRoute>,
}

pub(crate) struct ServiceEntry {
    pub(crate) service: Service,
    pub(crate) selector: BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) installation: Installation,
    pub(crate) routes: HashMap<RouteId, Box<RouteEntry>>,
    pub(crate) routing: Routing,
    pub(crate) services: BTreeMap<ObjectKey, ServiceEntry>,
    troubles: BTreeMap<ObjectKey, Box<Trouble>>,
    pub(crate) scaled_objects: BTreeMap<ObjectKey, Box<StoredScaledObject>>,
    pub(crate) autoscalers: Autoscalers,
    pub(crate) duck: duck::Store,
    pub(crate) fleets: HashMap<ObjectKey, Fleet>,
    pub(crate) children: Families,
    pub(crate) registrations: registrations::Store,
    /// The admin namespace's Services, EndpointSlices and Deployments.
    admin: Family,
    own_roles: HashMap<Arc<str>, OwnerReference>,
    /// The routes that name each Service, or each route to wake with.
    users: Index<ObjectKey, RouteId>,
    /// The ScaledObjects that have a trigger for each route.
    triggers: Index<RouteId, ObjectKey>,
}

impl Cache {
    pub(crate) fn new(installation: Installation) -> Self {
        let directory = Directory::new(&installation.namespace, &installation.registrations.more_built_ins);
        Self { registrations: registrations::Store::new(directory), installation, ..Self::default() }
    }

    pub(crate) fn scaled_objects_for(
        &self,
        id: &RouteId,
    ) -> impl Iterator<Item = (&ObjectKey, &StoredScaledObject)> + use<'_> {
        self.triggers.get(id).filter_map(|key| Some((key, &**self.scaled_objects.get(key)?)))
    }

    /// Why one of these pods cannot start, if one cannot.
    pub(crate) fn trouble(&self, namespace: &str, selector: &BTreeMap<String, String>) -> Option<&Verdict> {
        let mut troubles = in_namespace(&self.troubles, namespace).map(|(_, trouble)| trouble);
        troubles.find(|trouble| trouble.is_selected_by(selector)).map(|trouble| &trouble.verdict)
    }

    /// The fleets of the admin namespace that ask for this namespace.
    pub(crate) fn fleets_for(&self, namespace: &str) -> impl Iterator<Item = &Fleet> {
        let admitted =
            self.fleets.values().filter(|fleet| fleet.key.namespace == self.installation.namespace);
        admitted.filter(move |fleet| fleet.tenant() == namespace)
    }

    /// The scaler that a namespace's generated ScaledObjects are to call.
    pub(crate) fn scaler_for(&self, namespace: &str) -> ScalerRef {
        let shared = &self.installation.scaler;
        let own = self.fleets_for(namespace).find_map(|fleet| fleet.serving()?.scaler_address.clone());
        ScalerRef { address: own.unwrap_or_else(|| shared.address.clone()), ..shared.clone() }
    }

    /// The scalers for triggers that users write, by namespace or under an empty name for all. Never a
    /// tenant fleet's: the shared ones hear that too, and outlast it.
    pub(crate) fn own_scalers(&self) -> BTreeMap<String, ScalerRef> {
        let mut scalers = BTreeMap::new();
        for ((_, key), service) in self.admin.iter().filter(|((kind, _), _)| *kind == Kind::Service) {
            let annotation = |name| service["metadata"]["annotations"][name].as_str();
            let scaler = ScalerRef {
                address: format!("{}.{}:{}", key.name, key.namespace, service["spec"]["ports"][0]["port"]),
                authentication: annotation(AUTHENTICATION).map(String::from),
            };
            scalers.extend(
                annotation(SERVES)
                    .into_iter()
                    .flat_map(|list| list.split(','))
                    .map(|namespace| (namespace.into(), scaler.clone())),
            );
        }
        let Installation { scope, scaler, .. } = &self.installation;
        let served = scope.namespaces().iter().cloned().chain(scope.is_cluster_wide().then(String::new));
        scalers.extend(served.map(|namespace| (namespace, scaler.clone())));
        scalers
    }

    /// The Service that a namespace's ingress Services are to follow.
    pub(crate) fn proxy_for(&self, namespace: &str) -> &str {
        let own = self.fleets_for(namespace).find_map(|fleet| fleet.serving()?.proxy_service.as_deref());
        own.unwrap_or(&self.installation.proxy_service)
    }

    pub(crate) fn admin_object(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.admin.get(&(kind, ObjectKey::new(&self.installation.namespace, name)))
    }

    pub(crate) fn admin_slices(&self, service: &str) -> impl Iterator<Item = (&ObjectKey, &Value)> {
        let slices = self.admin.iter().filter(|((kind, _), _)| *kind == Kind::EndpointSlice);
        let slices =
            slices.filter(move |(_, slice)| slice["metadata"]["labels"][SERVICE_NAME_LABEL] == service);
        slices.map(|((_, key), slice)| (key, slice))
    }

    /// Something that can own objects in this namespace, and goes when Rouse is uninstalled.
    pub(crate) fn own_role(&self, namespace: &str) -> Option<&OwnerReference> {
        self.own_roles.get(namespace).or_else(|| self.own_roles.get(""))
    }

    pub(crate) fn writes_for(&self, parent: Key, wanted: Family) -> Writes {
        Writes::new(&parent, &self.installation.namespace, wanted, self.children.of(&parent))
    }

    /// Returns what may now need a write, as do the functions below.
    pub(crate) fn apply(&mut self, event: Event) -> BTreeSet<Key> {
        match event {
            Event::Route(kind, key, entry) => self.set_route((kind, key), entry),
            Event::Service(key, service) => {
                let users = self.users_of(&key).collect();
                match service {
                    Some(service) => self.services.insert(key, service),
                    None => self.services.remove(&key),
                };
                users
            }
            Event::Pod(key, trouble) => self.set_pod(key, trouble),
            Event::ScaledObject(key, stored) => self.set_scaled_object(key, stored),
            Event::Hpa(key, hpa) => self.set_hpa(key, hpa),
            Event::Examined(key, examination) => self.set_examination(key, examination),
            Event::Duck(event) => self.apply_duck(event),
            Event::HostOwnership(Some(rules)) => routes_named(self.routing.set_ownership(rules)).collect(),
            Event::Registration(event) => self.registrations.apply(event),
            Event::Fleet(key, object) => self.set_fleet(key, object),
            Event::Child(id, object) => self.set_child(id, object),
            Event::Admin(id, object) => self.set_admin_object(id, object),
            Event::OwnRole(namespace, Some(role)) => {
                self.own_roles.insert(namespace, role);
                self.mirrors().collect()
            }
            // What was last seen of these stands.
            Event::HostOwnership(None) | Event::OwnRole(_, None) => BTreeSet::new(),
        }
    }

    fn set_route(&mut self, id: RouteId, entry: Option<Box<RouteEntry>>) -> BTreeSet<Key> {
        let (kind, key) = &id;
        let route = entry.as_ref().and_then(|entry| entry.route.clone().ok());
        match entry {
            Some(entry) => self.routes.insert(id.clone(), entry),
            None => self.routes.remove(&id),
        };
        let before = self.routing.catalog.get(*kind, key).cloned();
        if !self.routing.catalog.set(*kind, key, route.clone()) {
            return routes_named([key.clone()]).collect();
        }
        before.iter().flat_map(|route| named_by(route)).for_each(|service| self.users.remove(service, &id));
        for service in route.iter().flat_map(|route| named_by(route)) {
            self.users.insert(service.clone(), id.clone());
        }
        routes_named(self.routing.refresh(key)).chain(self.users_of(key)).collect()
    }

    fn set_pod(&mut self, key: ObjectKey, trouble: Option<Box<Trouble>>) -> BTreeSet<Key> {
        let before = self.troubles.remove(&key);
        let mut concerned = BTreeSet::new();
        if before != trouble {
            let services = in_namespace(&self.services, &key.namespace).filter(|(_, entry)| {
                before.iter().chain(&trouble).any(|pod| pod.is_selected_by(&entry.selector))
            });
            concerned.extend(services.flat_map(|(service, _)| self.users_of(service)));
            concerned.extend(
                self.fleets.keys().filter(|fleet| fleet.namespace == key.namespace).cloned().map(Key::Fleet),
            );
        }
        self.troubles.extend(trouble.map(|trouble| (key, trouble)));
        concerned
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

    fn projections(&self) -> impl Iterator<Item = &Key> {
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

    fn users_of(&self, service: &ObjectKey) -> impl Iterator<Item = Key> + use<'_> {
        self.users.get(service).map(|(kind, key)| Key::Route(*kind, key.clone()))
    }

    fn fleet_keys(&self, tenant: &str) -> impl Iterator<Item = Key> {
        self.fleets_for(tenant).map(|fleet| Key::Fleet(fleet.key.clone()))
    }

    fn mirrors(&self) -> impl Iterator<Item = Key> {
        let services = self.children.all().filter(|((kind, _), _)| *kind == Kind::Service);
        services.map(|((_, key), _)| Key::Mirror(key.clone()))
    }
}

pub(crate) fn in_namespace<'a, V>(
    map: &'a BTreeMap<ObjectKey, V>,
    namespace: &str,
) -> impl Iterator<Item = (&'a ObjectKey, &'a V)> {
    map.range(ObjectKey::new(namespace, "")..).take_while(move |(key, _)| *key.namespace == *namespace)
}

/// Routes of one name share a counter and a ScaledObject, so what concerns one concerns the other.
fn routes_named(keys: impl IntoIterator<Item = ObjectKey>) -> impl Iterator<Item = Key> {
    keys.into_iter().flat_map(|key| RouteKind::ALL.map(|kind| Key::Route(kind, key.clone())))
}

fn named_by(route: &Route) -> impl Iterator<Item = &ObjectKey> {
    [&route.target]
        .into_iter()
        .chain(&route.cold_start.fallback)
        .map(|destination| &destination.service)
        .chain(&route.wake_with)
}
