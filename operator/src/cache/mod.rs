//! The objects that reconcilers read.

mod autoscalers;
mod changes;
mod families;
mod index;
mod named_hosts;
mod routing;
mod starts;
mod watches;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use autoscalers::Autoscalers;
use families::Families;
pub(crate) use index::Index;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DynamicObject;
use rouse_api::{
    ObjectKey,
    records::NamespacePorts,
    registration::Directory,
    route::{InvalidRoute, Route, RouteKind},
    scaled_object::ScalerRef,
    service::{SERVICE_NAME_LABEL, Service},
};
use routing::Routing;
use serde_json::Value;
use starts::Starts;
use tokio::time::Instant;
pub(crate) use watches::{Event, feed};

use rouse_platform::cluster::status::Verdict;

use crate::{
    certificates,
    children::{Family, Kind, Writes},
    config::Installation,
    controller::Key,
    duck,
    fleets::Fleet,
    keda_pods,
    pods::Sighting,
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
    /// When this process first saw the present spec and annotations.
    pub(crate) edited_at: Instant,
}

pub(crate) struct ServiceEntry {
    pub(crate) service: Service,
    /// The watch has left out its content, as the interceptors' has.
    pub(crate) is_over_quota: bool,
    pub(crate) selector: BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) installation: Installation,
    /// False while the objects that arrive may be old ones, from the first lists.
    pub(crate) is_synced: bool,
    pub(crate) routes: HashMap<RouteId, Box<RouteEntry>>,
    pub(crate) routing: Routing,
    pub(crate) services: BTreeMap<ObjectKey, ServiceEntry>,
    unready_pods: BTreeMap<ObjectKey, Box<Sighting>>,
    /// By Service.
    pub(crate) starts: HashMap<ObjectKey, Starts>,
    pub(crate) ports: NamespacePorts,
    /// The resource version of each stored record, by its ConfigMap's name.
    pub(crate) record_versions: HashMap<Arc<str>, String>,
    /// By ingress Service, whether its endpoints could be written. One that has yet to be tried is absent.
    pub(crate) mirrored: HashMap<ObjectKey, Result<(), Verdict>>,
    pub(crate) keda: keda_pods::Store,
    pub(crate) certificates: certificates::Store,
    pub(crate) scaled_objects: BTreeMap<ObjectKey, Box<StoredScaledObject>>,
    pub(crate) autoscalers: Autoscalers,
    pub(crate) duck: duck::Store,
    pub(crate) fleets: HashMap<ObjectKey, Fleet>,
    pub(crate) children: Families,
    pub(crate) registrations: registrations::Store,
    /// The admin namespace's Services, EndpointSlices and Deployments.
    admin: Family,
    own_roles: HashMap<Arc<str>, OwnerReference>,
    /// Owns the objects of every fleet, and goes when Rouse is uninstalled.
    pub(crate) fleet_role: Option<OwnerReference>,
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
        self.unready_pods(namespace, selector).find_map(Sighting::fault)
    }

    pub(crate) fn unready_pods(
        &self,
        namespace: &str,
        selector: &BTreeMap<String, String>,
    ) -> impl Iterator<Item = &Sighting> {
        in_namespace(&self.unready_pods, namespace)
            .map(|(_, pod)| &**pod)
            .filter(|pod| pod.is_selected_by(selector))
    }

    /// The namespaces that have an ingress Service, or endpoints that are left of one.
    pub(crate) fn wired_namespaces(&self) -> BTreeSet<Arc<str>> {
        let wired = self.children.parents().filter_map(|parent| match parent {
            Key::Route(_, key) | Key::Mirror(key) => Some(key.namespace.clone()),
            _ => None,
        });
        wired.collect()
    }

    /// Whether requests reach this namespace's routes by a way that leads to no other namespace's.
    pub(crate) fn has_own_way_in(&self, namespace: &str) -> bool {
        self.ports.by_namespace.contains_key(namespace)
            || self.fleets_for(namespace).any(|it| it.serving().is_some())
    }

    /// The ports on which the admin namespace's pods serve, the interceptors among them.
    pub(crate) fn admin_ports(&self) -> HashSet<u16> {
        let services = self.admin.iter().filter(|((kind, _), _)| *kind == Kind::Service);
        let ports =
            services.flat_map(|(_, service)| service["spec"]["ports"].as_array().into_iter().flatten());
        ports.filter_map(|port| port["port"].as_u64()?.try_into().ok()).collect()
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
}

pub(crate) fn in_namespace<'a, V>(
    map: &'a BTreeMap<ObjectKey, V>,
    namespace: &str,
) -> impl Iterator<Item = (&'a ObjectKey, &'a V)> {
    map.range(ObjectKey::new(namespace, "")..).take_while(move |(key, _)| *key.namespace == *namespace)
}
