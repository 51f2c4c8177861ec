//! The Services, EndpointSlices and Deployments of the admin namespace, where Rouse's own components run.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Service, ServicePort},
    discovery::v1::EndpointSlice,
};
use rouse_api::{scaled_object::ScalerRef, service::SERVICE_NAME_LABEL};

use crate::{
    config::Installation,
    model::{Child, Kind, annotation, label},
};

// On a scaler's Service, these annotations name its namespaces and its ClusterTriggerAuthentication.
// Only one install has the webhook, and it finds the other installs' scalers by them.
const SERVES: &str = "http.keda.sh/serves";
const AUTHENTICATION: &str = "http.keda.sh/authentication";

#[derive(Default)]
pub(crate) struct AdminObjects {
    services: BTreeMap<Arc<str>, Arc<Service>>,
    slices: BTreeMap<Arc<str>, Arc<EndpointSlice>>,
    pub(crate) deployments: BTreeMap<Arc<str>, Arc<Deployment>>,
}

impl AdminObjects {
    pub(super) fn set(&mut self, kind: Kind, name: Arc<str>, object: Option<Child>) {
        match object {
            Some(Child::Service(service)) => drop(self.services.insert(name, service)),
            Some(Child::EndpointSlice(slice)) => drop(self.slices.insert(name, slice)),
            Some(Child::Deployment(deployment)) => drop(self.deployments.insert(name, deployment)),
            _ if kind == Kind::Service => drop(self.services.remove(&name)),
            _ if kind == Kind::EndpointSlice => drop(self.slices.remove(&name)),
            _ => drop(self.deployments.remove(&name)),
        }
    }

    /// Returns `None` if there is no such Service.
    pub(crate) fn ports_of(&self, service: &str) -> Option<&[ServicePort]> {
        self.services.get(service).map(|service| ports(service))
    }

    pub(crate) fn slices_of(&self, service: &str) -> impl Iterator<Item = &Arc<EndpointSlice>> {
        self.slices.values().filter(move |slice| label(&slice.metadata, SERVICE_NAME_LABEL) == Some(service))
    }

    /// Returns the ports of all Services, which include those on which the interceptors already listen.
    pub(super) fn ports(&self) -> HashSet<u16> {
        let all = self.services.values().flat_map(|service| ports(service));
        all.filter_map(|port| port.port.try_into().ok()).collect()
    }

    /// Returns the scalers for users' triggers, by namespace or under an empty name for all namespaces.
    /// Tenants' scalers are left out, because the shared ones hear their interceptors too and outlast them.
    pub(super) fn own_scalers(&self, installation: &Installation) -> BTreeMap<String, ScalerRef> {
        let mut scalers = BTreeMap::new();
        for (name, service) in &self.services {
            let Some(served) = annotation(&service.metadata, SERVES) else { continue };
            let Some(first) = ports(service).first() else { continue };
            let scaler = ScalerRef {
                address: format!("{name}.{}:{}", installation.namespace, first.port),
                authentication: annotation(&service.metadata, AUTHENTICATION).map(String::from),
            };
            scalers.extend(served.split(',').map(|namespace| (namespace.into(), scaler.clone())));
        }
        for namespace in installation.scope.watches() {
            scalers.insert(namespace.unwrap_or_default().into(), installation.scaler.clone());
        }
        scalers
    }
}

fn ports(service: &Service) -> &[ServicePort] {
    service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
}
