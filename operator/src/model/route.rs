//! What the operator keeps of routes, and of the Services that they may name.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use kube::api::DynamicObject;
use rouse_api::{
    attach::own_selector,
    claims::is_refused_by,
    route::{HostPattern, InvalidRoute, Route, RouteKind},
    service::Service,
};
use rouse_diagnosis::Finding;
use rouse_platform::cluster::status::{self, Verdict};
use tokio::time::Instant;

pub(crate) struct RouteEntry {
    pub(crate) object: DynamicObject,
    pub(crate) route: Result<Arc<Route>, InvalidRoute>,
    /// This process first saw the present spec and annotations at this time.
    pub(crate) edited_at: Instant,
}

impl RouteEntry {
    pub(crate) fn new(kind: RouteKind, mut object: DynamicObject) -> Box<Self> {
        object.metadata.managed_fields = None;
        let route = Route::from_object(kind, &object).map(Arc::new);
        Box::new(Self { object, route, edited_at: Instant::now() })
    }

    /// Returns the hosts that the route's stored status says another namespace claimed first.
    pub(crate) fn refused_hosts(&self) -> Vec<&HostPattern> {
        let message = status::condition(&self.object, "Ready").and_then(|ready| ready["message"].as_str());
        let (Ok(route), Some(message)) = (&self.route, message) else { return Vec::new() };
        route.hosts().into_iter().filter(|host| is_refused_by(message, host)).collect()
    }
}

pub(crate) struct ServiceEntry {
    pub(crate) service: Service,
    /// The Service exceeds its namespace's quota, so its spec was dropped, as it is in the interceptors.
    pub(crate) is_over_quota: bool,
    pub(crate) selector: BTreeMap<String, String>,
}

impl ServiceEntry {
    pub(crate) fn new(service: core::Service) -> Self {
        Self {
            is_over_quota: service.spec.is_none(),
            selector: own_selector(&service),
            service: Service::from_object(service),
        }
    }
}

/// Returns the false condition that reports a finding.
pub(crate) fn verdict_of(finding: &Finding) -> Verdict {
    Verdict::no(finding.reason, finding.to_string())
}
