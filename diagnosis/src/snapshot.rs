//! The objects that the command line has read, from files or from a cluster, indexed for the rules.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use kube::api::DynamicObject;
use rouse_api::{
    ObjectKey,
    owner_references::owner_of_kind,
    route::{Catalog, InvalidRoute, Route, RouteKind, decode_spec},
    scaled_object::{self, ScaledObjectSpec, WorkloadRef, group_of},
};
use serde::Deserialize;

use crate::{rules::scaled_object::Autoscaler, text};

/// An `apiVersion` and a kind. Lookups match any version of the group.
pub type Kind<'a> = (&'a str, &'a str);

pub const SERVICE: Kind = ("v1", "Service");
pub const NAMESPACE: Kind = ("v1", "Namespace");
pub const CONFIG_MAP: Kind = ("v1", "ConfigMap");
pub const ENDPOINT_SLICE: Kind = ("discovery.k8s.io/v1", "EndpointSlice");
pub const SCALED_OBJECT: Kind = ("keda.sh/v1alpha1", "ScaledObject");
pub const HPA: Kind = ("autoscaling/v2", "HorizontalPodAutoscaler");

fn group_kind((api_version, kind): Kind<'_>) -> String {
    format!("{kind}.{}", group_of(api_version))
}

#[derive(Default)]
pub struct Snapshot {
    /// The objects come from a cluster. Files have no status, and may be only a part of what will be applied.
    pub is_live: bool,
    pub catalog: Catalog,
    pub invalid_routes: Vec<(RouteKind, ObjectKey, InvalidRoute)>,
    by_kind: HashMap<String, BTreeMap<ObjectKey, DynamicObject>>,
    /// For each kind that could not be listed, the cause.
    unreadable: HashMap<String, String>,
    /// For each route, the ScaledObjects whose triggers name it.
    scaled_objects: HashMap<(RouteKind, ObjectKey), Vec<ObjectKey>>,
    /// For each workload, the ScaledObjects and the users' own HPAs that scale it.
    autoscalers: HashMap<(String, ObjectKey), Vec<(Autoscaler, ObjectKey)>>,
}

impl Snapshot {
    pub fn add(&mut self, kind: Kind<'_>, object: DynamicObject) {
        let key = ObjectKey::of(&object.metadata);
        if let Some(kind) = RouteKind::of(kind.0, kind.1) {
            match Route::from_object(kind, &object) {
                Ok(route) => _ = self.catalog.set(kind, &key, Some(Arc::new(route))),
                Err(invalid) => self.invalid_routes.push((kind, key.clone(), invalid)),
            }
            if let Some(spec) = self.generated_spec(kind, &object) {
                self.add_autoscaler(Autoscaler::ScaledObject, &key, &spec.scale_target_ref);
            }
        } else if group_kind(kind) == group_kind(SCALED_OBJECT) {
            let spec: ScaledObjectSpec = decode_spec(&object, drop).unwrap_or_default();
            for (kind, name) in spec.triggers.iter().filter_map(|trigger| trigger.route()) {
                self.scaled_objects.entry((kind, key.sibling(name))).or_default().push(key.clone());
            }
            self.add_autoscaler(Autoscaler::ScaledObject, &key, &spec.scale_target_ref);
        } else if group_kind(kind) == group_kind(HPA)
            && owner_of_kind(&object.metadata, &scaled_object::resource()).is_none()
            && let Ok(workload) = WorkloadRef::deserialize(&object.data["spec"]["scaleTargetRef"])
        {
            self.add_autoscaler(Autoscaler::Hpa, &key, &workload);
        }
        self.by_kind.entry(group_kind(kind)).or_default().insert(key, object);
    }

    fn add_autoscaler(&mut self, kind: Autoscaler, key: &ObjectKey, workload: &WorkloadRef) {
        let workload = (group_kind(workload.version_and_kind()), key.sibling(&workload.name));
        self.autoscalers.entry(workload).or_default().push((kind, key.clone()));
    }

    pub fn mark_unreadable(&mut self, kind: Kind<'_>, cause: String) {
        self.unreadable.insert(group_kind(kind), cause);
    }

    /// Returns why the cluster's objects of this kind could not be listed.
    pub(crate) fn unreadable(&self, kind: Kind<'_>) -> Option<&str> {
        self.unreadable.get(&group_kind(kind)).map(String::as_str)
    }

    pub(crate) fn get(&self, kind: Kind<'_>, key: &ObjectKey) -> Option<&DynamicObject> {
        self.by_kind.get(&group_kind(kind))?.get(key)
    }

    pub(crate) fn all(&self, kind: Kind<'_>) -> impl Iterator<Item = (&ObjectKey, &DynamicObject)> + use<'_> {
        self.by_kind.get(&group_kind(kind)).into_iter().flatten()
    }

    /// Returns the ScaledObjects and the users' own HPAs that scale a workload in the namespace of `beside`.
    pub(crate) fn autoscalers_of(
        &self,
        beside: &ObjectKey,
        workload: &WorkloadRef,
    ) -> &[(Autoscaler, ObjectKey)] {
        let workload = (group_kind(workload.version_and_kind()), beside.sibling(&workload.name));
        self.autoscalers.get(&workload).map_or(&[], |autoscalers| autoscalers)
    }

    pub fn route_object(&self, kind: RouteKind, key: &ObjectKey) -> Option<&DynamicObject> {
        self.get((&kind.resource().api_version, &kind.to_string()), key)
    }

    pub(crate) fn in_namespace(
        &self,
        kind: Kind<'_>,
        namespace: &str,
    ) -> impl Iterator<Item = (&ObjectKey, &DynamicObject)> + use<'_> {
        let first = ObjectKey::new(namespace, "");
        let objects = self.by_kind.get(&group_kind(kind)).map(|objects| objects.range(first.clone()..));
        objects.into_iter().flatten().take_while(move |(key, _)| key.namespace == first.namespace)
    }

    /// Returns whether a route of this namespace asks for an ingress Service.
    pub(crate) fn has_ingress_service(&self, namespace: &str) -> bool {
        RouteKind::ALL.map(RouteKind::resource).iter().any(|resource| {
            let mut routes = self.in_namespace((&resource.api_version, &resource.kind), namespace);
            routes.any(|(_, route)| route.data["spec"]["ingressService"].is_object())
        })
    }

    /// Returns the message for an object that is not here, with a similar name if there is one.
    pub(crate) fn absence(&self, kind: Kind<'_>, key: &ObjectKey) -> String {
        let absence = if self.is_live { "does not exist" } else { "is not in the files" };
        let names = self.in_namespace(kind, &key.namespace).map(|(key, _)| &*key.name);
        format!("{} {key} {absence}{}", kind.1, text::hint(&key.name, names))
    }

    /// Returns the ScaledObject that scales on the route, or on its namesake of the other kind.
    pub fn scaled_object_of(&self, route: &Route) -> Option<(&DynamicObject, ScaledObjectSpec)> {
        let kinds = RouteKind::ALL.into_iter().filter(|kind| self.catalog.get(*kind, &route.key).is_some());
        let key =
            kinds.filter_map(|kind| self.scaled_objects.get(&(kind, route.key.clone()))).flatten().next()?;
        let object = self.get(SCALED_OBJECT, key)?;
        Some((object, decode_spec(object, drop).ok()?))
    }

    /// Returns the spec that the operator will write for a route in a file. A cluster has the real object.
    pub(crate) fn generated_spec(&self, kind: RouteKind, route: &DynamicObject) -> Option<ScaledObjectSpec> {
        ScaledObjectSpec::wanted_by(kind, route, &Default::default()).filter(|_| !self.is_live)
    }

    /// Returns the name of an autoscaler of this kind, other than the ScaledObject `own`, on the workload.
    pub(crate) fn other_autoscaler(
        &self,
        kind: Autoscaler,
        own: &ObjectKey,
        workload: &WorkloadRef,
    ) -> Option<&str> {
        let is_other = |key: &ObjectKey| {
            // The attached routes of one workload share a ScaledObject.
            let shares = |key: &ObjectKey| {
                self.catalog.serving(key).is_some_and(|route| route.attach && !self.is_live)
            };
            kind != Autoscaler::ScaledObject || key != own && !(shares(key) && shares(own))
        };
        let mut autoscalers = self.autoscalers_of(own, workload).iter();
        autoscalers.find(|(other, key)| *other == kind && is_other(key)).map(|(_, key)| &*key.name)
    }
}
