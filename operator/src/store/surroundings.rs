//! Answers the questions that `rouse_diagnosis` asks about the routes and the autoscalers around a Service.

use std::sync::Arc;

use rouse_api::{
    ObjectKey,
    attach::{CHILD_LABEL, Workload, WorkloadKind, private_service},
    owner_references::owning_route,
    route::{Route, RouteKind},
    workload::WorkloadId,
};
use rouse_diagnosis::attach::{Assessor, Autoscaler, Interceptors, Surroundings};

use super::Store;
use crate::model::{Key, Kind, StoredScaledObject, has_label};

impl Store {
    pub(crate) fn assessor(&self) -> Assessor<'_, Self> {
        Assessor { inventory: &self.attachments.inventory, surroundings: self }
    }

    /// Returns the target if it is a Deployment, a StatefulSet or a Rollout, and attaching is on.
    pub(crate) fn attachable_workload(&self, target: &WorkloadId) -> Option<&Workload> {
        let kind = WorkloadKind::ALL.into_iter().find(|kind| kind.to_string() == target.kind)?;
        self.attachments.inventory.workload(&target.key, kind, &target.key.name)
    }

    /// Returns the valid routes that name the Service.
    pub(crate) fn routes_to(&self, service: &ObjectKey) -> impl Iterator<Item = &Route> + use<'_> {
        self.routes_naming
            .get(service)
            .filter_map(|(kind, key)| self.routing.catalog.get(*kind, key))
            .map(|route| &**route)
    }

    /// Returns the ScaledObjects that scale the workload, including any that are being deleted.
    pub(crate) fn scaled_objects_on(
        &self,
        workload: &WorkloadId,
    ) -> impl Iterator<Item = &StoredScaledObject> + use<'_> {
        let keys = self.autoscalers.scaled_objects_by_target.get(workload);
        keys.filter_map(|key| self.autoscalers.scaled_objects.get(key)).map(|stored| &**stored)
    }

    fn is_generated_route(&self, key: &ObjectKey) -> bool {
        let entry = self.routes.get(&(RouteKind::InterceptorRoute, key.clone()));
        entry.is_some_and(|entry| has_label(&entry.object.metadata, CHILD_LABEL))
    }

    /// Returns `None` for a ScaledObject that an attached route has generated.
    fn as_rival(&self, key: &ObjectKey, stored: &StoredScaledObject) -> Option<Autoscaler> {
        let name = stored.metadata.name.as_deref()?.into();
        let Some((kind, owner)) = owning_route(&stored.metadata) else {
            return Some(Autoscaler::ScaledObject(
                name,
                stored.routes().map(|(_, route)| route.name).collect(),
            ));
        };
        // The garbage collector is about to delete the ScaledObject of a route that is gone.
        let route = self.routes.get(&(kind, key.sibling(&owner.name)))?;
        route.object.data["spec"]["attach"].is_null().then(|| Autoscaler::Route(owner.name.as_str().into()))
    }
}

impl Surroundings for Store {
    fn own_route(&self, service: &ObjectKey) -> Option<&Route> {
        let attaching = self
            .routes_to(service)
            .filter(|route| route.attaches(service) && !self.is_generated_route(&route.key));
        attaching.min_by_key(|route| route.created)
    }

    fn route_name(&self, service: &ObjectKey) -> Arc<str> {
        if let Some(route) = self.own_route(service) {
            return route.key.name.clone();
        }
        let mut children = self.children.of(&Key::Attachment(service.clone())).keys();
        if let Some((_, generated)) = children.find(|(kind, _)| *kind == Kind::InterceptorRoute) {
            return generated.name.clone();
        }
        let is_taken = !self.is_generated_route(service)
            && RouteKind::ALL.into_iter().any(|kind| self.routes.contains_key(&(kind, service.clone())));
        if is_taken { private_service(service).name } else { service.name.clone() }
    }

    fn route_with_rules(&self, service: &ObjectKey) -> Option<&Route> {
        self.routes_to(service).find(|route| !route.rules.is_empty())
    }

    fn autoscaler(&self, service: &ObjectKey, workload: &Workload) -> Option<Autoscaler> {
        let target = WorkloadId::new(service, &workload.reference());
        let live =
            self.scaled_objects_on(&target).filter(|stored| stored.metadata.deletion_timestamp.is_none());
        let mut hpas = self.autoscalers.hpas_by_target.get(&target);
        let hpa = hpas.find(|key| self.autoscalers.hpas.get(*key).is_some_and(|hpa| !hpa.is_owned_by_keda));
        hpa.map(|hpa| Autoscaler::Hpa(hpa.name.clone()))
            .or_else(|| live.filter_map(|it| self.as_rival(service, it)).next())
    }

    fn interceptors(&self) -> Option<Interceptors<'_>> {
        let installation = &self.installation;
        let ports = installation.attach.as_ref()?.ports;
        Some(Interceptors {
            namespace: &installation.namespace,
            labels: self.admin.selector_of(&installation.admin_service)?,
            ports: ports.first..=ports.last,
            scaler: &installation.scaler,
        })
    }
}
