//! A snapshot of objects, from files or from a cluster.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::Result;
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    discovery::pinned_kind,
};
use rouse_api::{
    ObjectKey,
    owner_references::owner_of_kind,
    route::{Catalog, InvalidRoute, Route, RouteKind, decode_spec},
    scaled_object::{self, DEFAULT_API_VERSION, DEFAULT_KIND, ScaledObjectSpec, WorkloadRef, group_of},
};

use crate::{
    cluster::{Cluster, in_time},
    input::{Manifest, spelling},
};

/// An `apiVersion` and a kind. Any version of the group will do.
pub(super) type Kind<'a> = (&'a str, &'a str);

pub(super) const SERVICE: Kind = ("v1", "Service");
pub(super) const CONFIG_MAP: Kind = ("v1", "ConfigMap");
pub(super) const SLICE: Kind = ("discovery.k8s.io/v1", "EndpointSlice");
pub(super) const SCALED_OBJECT: Kind = ("keda.sh/v1alpha1", "ScaledObject");
pub(super) const HPA: Kind = ("autoscaling/v2", "HorizontalPodAutoscaler");

pub(super) fn kind_of(workload: &WorkloadRef) -> Kind<'_> {
    let [version, kind] =
        [&workload.api_version, &workload.kind].map(|it| it.as_deref().filter(|it| !it.is_empty()));
    (version.unwrap_or(DEFAULT_API_VERSION), kind.unwrap_or(DEFAULT_KIND))
}

fn id((api_version, kind): Kind<'_>) -> String {
    format!("{kind}.{}", group_of(api_version))
}

#[derive(Default)]
pub(super) struct Objects {
    /// Files have no status, and may be only a part of what will be there.
    pub(super) is_live: bool,
    pub(super) catalog: Catalog,
    pub(super) invalid: Vec<(RouteKind, ObjectKey, InvalidRoute)>,
    by_kind: HashMap<String, BTreeMap<ObjectKey, DynamicObject>>,
    unreadable: HashMap<String, String>,
    /// By route, the ScaledObjects whose triggers name it.
    followers: HashMap<(RouteKind, ObjectKey), Vec<ObjectKey>>,
    /// By workload, the ScaledObjects and the HPAs that scale it.
    scalers: HashMap<(String, ObjectKey), Vec<(Kind<'static>, ObjectKey)>>,
}

impl Objects {
    pub(super) fn of_files(manifests: &[Manifest<'_>]) -> Self {
        let mut objects = Self::default();
        for (manifest, mut object) in
            manifests.iter().filter_map(|it| Some((it, it.decode::<DynamicObject>().ok()?)))
        {
            object.data.as_object_mut().map(|fields| fields.remove("status"));
            objects.add((manifest.api_version(), manifest.kind()), object);
        }
        objects
    }

    pub(super) async fn routes_of(cluster: &Cluster, namespace: Option<&str>) -> Result<Self> {
        let mut objects = Self { is_live: true, ..Self::default() };
        for resource in RouteKind::ALL.map(RouteKind::resource) {
            let routes = cluster.list(&resource, namespace, ListParams::default()).await?;
            routes.into_iter().for_each(|route| objects.add((&resource.api_version, &resource.kind), route));
        }
        Ok(objects)
    }

    /// Adds what `route` depends on.
    pub(super) async fn fetch_around(&mut self, cluster: &Cluster, route: &Route) {
        let namespace = &route.key.namespace;
        for kind in [SERVICE, SLICE, SCALED_OBJECT, HPA] {
            self.fetch(cluster, kind, namespace).await;
        }
        if route.config_map_bodies().next().is_some() {
            self.fetch(cluster, CONFIG_MAP, namespace).await;
        }
        if let Some((_, spec)) = self.scaled_object_of(route) {
            self.fetch(cluster, kind_of(&spec.scale_target_ref), namespace).await;
        }
    }

    async fn fetch(&mut self, cluster: &Cluster, kind @ (api_version, name): Kind<'_>, namespace: &str) {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let wanted = GroupVersionKind::gvk(group, version, name);
        // A kind that discovery lacks then has no objects.
        let found = in_time(pinned_kind(&cluster.client, &wanted)).await;
        let resource = found.map_or_else(|_| ApiResource::from_gvk(&wanted), |(resource, _)| resource);
        match cluster.list(&resource, Some(namespace), ListParams::default()).await {
            Ok(objects) => objects.into_iter().for_each(|object| self.add(kind, object)),
            Err(error) => drop(self.unreadable.insert(id(kind), rouse_platform::describe(&*error))),
        }
    }

    fn add(&mut self, kind: Kind<'_>, object: DynamicObject) {
        let key = ObjectKey::of(&object.metadata);
        let mut scaled = None;
        if let Some(route_kind) = RouteKind::of(kind.0, kind.1) {
            match Route::from_object(route_kind, &object) {
                Ok(route) => drop(self.catalog.set(route_kind, &key, Some(Arc::new(route)))),
                Err(invalid) => self.invalid.push((route_kind, key.clone(), invalid)),
            }
            let generated = ScaledObjectSpec::wanted_by(route_kind, &object, &Default::default());
            scaled = generated.filter(|_| !self.is_live).map(|spec| (SCALED_OBJECT, spec.scale_target_ref));
        } else if id(kind) == id(SCALED_OBJECT) {
            let spec: ScaledObjectSpec = decode_spec(&object, drop).unwrap_or_default();
            for (route_kind, name) in spec.triggers.iter().filter_map(|trigger| trigger.route()) {
                self.followers.entry((route_kind, key.sibling(name))).or_default().push(key.clone());
            }
            scaled = Some((SCALED_OBJECT, spec.scale_target_ref));
        } else if id(kind) == id(HPA) && owner_of_kind(&object.metadata, &scaled_object::resource()).is_none()
        {
            scaled = serde_json::from_value(object.data["spec"]["scaleTargetRef"].clone())
                .ok()
                .map(|it| (HPA, it));
        }
        if let Some((scaler, workload)) = scaled {
            let scalers =
                self.scalers.entry((id(kind_of(&workload)), key.sibling(&workload.name))).or_default();
            scalers.push((scaler, key.clone()));
        }
        self.by_kind.entry(id(kind)).or_default().insert(key, object);
    }

    pub(super) fn get(&self, kind: Kind<'_>, key: &ObjectKey) -> Option<&DynamicObject> {
        self.by_kind.get(&id(kind))?.get(key)
    }

    pub(super) fn source_of(&self, kind: RouteKind, key: &ObjectKey) -> Option<&DynamicObject> {
        self.get((&kind.resource().api_version, &kind.to_string()), key)
    }

    pub(super) fn beside(
        &self,
        kind: Kind<'_>,
        key: &ObjectKey,
    ) -> impl Iterator<Item = (&ObjectKey, &DynamicObject)> + use<'_> {
        let (first, objects) = (key.sibling(""), self.by_kind.get(&id(kind)));
        let from = objects.map(|objects| objects.range(first.clone()..)).into_iter().flatten();
        from.take_while(move |(key, _)| key.namespace == first.namespace)
    }

    /// Whether a route of this namespace asks for an ingress Service, which leads to that namespace alone.
    pub(super) fn has_ingress_service(&self, namespace: &str) -> bool {
        RouteKind::ALL.map(RouteKind::resource).iter().any(|resource| {
            let mut routes =
                self.beside((&resource.api_version, &resource.kind), &ObjectKey::new(namespace, ""));
            routes.any(|(_, route)| route.data["spec"]["ingressService"].is_object())
        })
    }

    /// Why the cluster's objects of this kind are not here.
    pub(super) fn unreadable(&self, kind: Kind<'_>) -> Option<&str> {
        self.unreadable.get(&id(kind)).map(String::as_str)
    }

    pub(super) fn absence(&self, kind: Kind<'_>, key: &ObjectKey) -> String {
        let hint = spelling::hint(&key.name, self.beside(kind, key).map(|(key, _)| &*key.name));
        format!(
            "{} {key} {}{hint}",
            kind.1,
            if self.is_live { "does not exist" } else { "is not in the files" }
        )
    }

    /// The one that scales on the route, or on the route of the other kind that shares its count.
    pub(super) fn scaled_object_of(&self, route: &Route) -> Option<(&DynamicObject, ScaledObjectSpec)> {
        let kinds = RouteKind::ALL.into_iter().filter(|kind| self.catalog.get(*kind, &route.key).is_some());
        let key = kinds.filter_map(|kind| self.followers.get(&(kind, route.key.clone()))).flatten().next()?;
        self.get(SCALED_OBJECT, key).and_then(|object| Some((object, decode_spec(object, drop).ok()?)))
    }

    /// A scaler of this workload other than the ScaledObject `own`.
    pub(super) fn rival(&self, own: &ObjectKey, workload: &WorkloadRef, kind: Kind<'_>) -> Option<&str> {
        let scalers = self.scalers.get(&(id(kind_of(workload)), own.sibling(&workload.name)))?;
        scalers
            .iter()
            .find(|(other, key)| *other == kind && (kind == HPA || key != own))
            .map(|(_, key)| &*key.name)
    }
}
