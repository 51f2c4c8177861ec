//! What a set of manifests asks local mode to serve and run.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
};

use bytes::Bytes;
use rouse_api::{
    ObjectKey,
    route::{HostPattern, Route, RouteKind},
    scaled_object::ScaledObjectSpec,
    service::{Endpoints, Service},
};

use super::program::Program;
use crate::input::Problem;

const MAX_EXAMPLE_COMMANDS: usize = 5;

#[derive(Default)]
pub(crate) struct Manifests {
    pub(crate) routes: BTreeMap<(RouteKind, ObjectKey), Arc<Route>>,
    pub(crate) services: BTreeMap<ObjectKey, Service>,
    /// The EndpointSlices in the manifests, which lead to servers that local mode does not start.
    pub(crate) endpoints: BTreeMap<ObjectKey, Endpoints>,
    /// The data of the ConfigMaps that may supply response bodies.
    pub(crate) bodies: BTreeMap<ObjectKey, HashMap<String, Bytes>>,
    pub(crate) workloads: BTreeMap<ObjectKey, Workload>,
    /// Each pair is a Service and a workload that it selects.
    pub(crate) selections: Vec<(ObjectKey, ObjectKey)>,
    pub(crate) warnings: Vec<Problem>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Workload {
    pub(crate) program: Arc<Program>,
    pub(crate) scaling: Scaling,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Scaling {
    Fixed(usize),
    /// The spec keeps only the triggers that name a route in the manifests.
    OnDemand(Box<ScaledObjectSpec>),
}

impl Manifests {
    pub(crate) fn has_route(&self, key: &ObjectKey) -> bool {
        RouteKind::ALL.into_iter().any(|kind| self.routes.contains_key(&(kind, key.clone())))
    }

    /// Returns the first lines to print: the address, and a command to try for each of the first few routes.
    pub(crate) fn welcome(&self, address: SocketAddr) -> String {
        let commands = self.routes.values().filter_map(|route| curl_command(route, address));
        let commands: String = commands.take(MAX_EXAMPLE_COMMANDS).collect();
        format!("Listening on http://{address}/ (Ctrl-C stops it). Try:{commands}")
    }
}

fn curl_command(route: &Route, address: SocketAddr) -> Option<String> {
    let rule = route.rules.first()?;
    let mut headers = match rule.hosts.first()? {
        HostPattern::Exact(host) => format!(" -H 'Host: {host}'"),
        HostPattern::Suffix(suffix) => format!(" -H 'Host: any{suffix}'"),
        HostPattern::Any => String::new(),
    };
    for header in rule.headers.iter() {
        headers += &format!(" -H '{}: {}'", header.name, header.value.as_deref().unwrap_or("1"));
    }
    Some(format!("\n  curl{headers} http://{address}/{}", String::from_utf8_lossy(rule.paths.first()?)))
}
