//! The Services, EndpointSlices and Deployments of the admin namespace, where Rouse's own components run.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ServicePort, discovery::v1::EndpointSlice};
use rouse_api::{scaled_object::ScalerRef, service::SERVICE_NAME_LABEL, service::service_ports};

use crate::{
    config::Installation,
    model::{Child, Kind, annotation, label},
};

// On a scaler's Service, these annotations name its namespaces and its ClusterTriggerAuthentication.
// Only one install has the webhook, and it finds the other installs' scalers by them.
const SERVES: &str = "http.keda.sh/serves";
const AUTHENTICATION: &str = "http.keda.sh/authentication";

/// The objects are keyed by their kind and name.
#[derive(Default)]
pub(crate) struct AdminObjects(pub(super) BTreeMap<(Kind, Arc<str>), Child>);

impl AdminObjects {
    pub(crate) fn deployment(&self, name: &str) -> Option<&Deployment> {
        self.0.get(&(Kind::Deployment, name.into()))?.as_deployment()
    }

    /// Returns `None` if there is no such Service.
    pub(crate) fn ports_of(&self, service: &str) -> Option<&[ServicePort]> {
        self.0.get(&(Kind::Service, service.into()))?.as_service().map(service_ports)
    }

    pub(crate) fn selector_of(&self, service: &str) -> Option<&BTreeMap<String, String>> {
        self.0.get(&(Kind::Service, service.into()))?.as_service()?.spec.as_ref()?.selector.as_ref()
    }

    pub(crate) fn slices_of(&self, service: &str) -> impl Iterator<Item = &Arc<EndpointSlice>> {
        let slices = self.0.values().filter_map(Child::as_endpoint_slice);
        slices.filter(move |slice| label(&slice.metadata, SERVICE_NAME_LABEL) == Some(service))
    }

    /// Returns the ports of all Services, which include those on which the interceptors already listen.
    pub(crate) fn ports(&self) -> HashSet<u16> {
        let all = self.0.values().filter_map(Child::as_service).flat_map(service_ports);
        all.filter_map(|port| port.port.try_into().ok()).collect()
    }

    /// Returns the scalers for users' triggers, by namespace or under an empty name for all namespaces.
    /// Tenants' scalers are left out, because the shared ones hear their interceptors too and outlast them.
    pub(super) fn own_scalers(&self, installation: &Installation) -> BTreeMap<String, ScalerRef> {
        let mut scalers = BTreeMap::new();
        for ((_, name), object) in &self.0 {
            let Some(service) = object.as_service() else { continue };
            let Some(served) = annotation(&service.metadata, SERVES) else { continue };
            let Some(first) = service_ports(service).first() else { continue };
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
