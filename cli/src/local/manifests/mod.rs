//! What a set of manifests asks local mode to serve and run.

mod link;
mod object;
mod program;

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
};

use bytes::Bytes;
use object::{Object, Parsed};
pub(super) use program::Program;
use rouse_api::{
    ObjectKey,
    route::{HostPattern, Route, RouteKind},
    scaled_object::ScaledObjectSpec,
    service::{Endpoints, Service},
};

use crate::input::{self, Problem, Problems, Source};

#[derive(Default)]
pub(super) struct Manifests {
    pub(super) routes: BTreeMap<(RouteKind, ObjectKey), Arc<Route>>,
    pub(super) services: BTreeMap<ObjectKey, Service>,
    /// Slices that the manifests list themselves, for servers that we do not start.
    pub(super) endpoints: BTreeMap<ObjectKey, Endpoints>,
    pub(super) bodies: BTreeMap<ObjectKey, HashMap<String, Bytes>>,
    pub(super) workloads: BTreeMap<ObjectKey, Workload>,
    /// Each Service with each workload that it selects.
    pub(super) selections: Vec<(ObjectKey, ObjectKey)>,
    pub(super) warnings: Vec<Problem>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Workload {
    pub(super) program: Arc<Program>,
    pub(super) scaling: Scaling,
}

#[derive(Clone, PartialEq)]
pub(super) enum Scaling {
    Fixed(usize),
    /// Holds only triggers that name a route.
    OnDemand(Box<ScaledObjectSpec>),
}

impl Manifests {
    pub(super) fn load(sources: &[Source]) -> Result<Self, Problems> {
        let mut problems = Vec::new();
        let manifests = input::read(sources, "default", &mut problems);
        let objects: Vec<_> =
            manifests.into_iter().filter_map(|manifest| Object::parse(manifest, &mut problems)).collect();
        if !problems.is_empty() {
            return Err(Problems(problems));
        }

        let mut manifests = Self::default();
        for object in &objects {
            let key = object.key.clone();
            match &object.parsed {
                Parsed::Route { route, .. } => {
                    let warnings = route.warnings.iter().map(|warning| object.manifest.report(warning));
                    manifests.warnings.extend(warnings);
                    manifests.routes.insert((route.kind, key), route.clone());
                }
                Parsed::Service { service, .. } => drop(manifests.services.insert(key, service.clone())),
                Parsed::Endpoints(endpoints) => drop(manifests.endpoints.insert(key, endpoints.clone())),
                Parsed::Bodies(bodies) => drop(manifests.bodies.insert(key, bodies.clone())),
                Parsed::Workload { .. } | Parsed::ScaledObject(_) => {}
            }
        }
        link::link(&objects, &mut manifests, &mut problems);
        if problems.is_empty() { Ok(manifests) } else { Err(Problems(problems)) }
    }

    /// Says where we listen, with a command to try for each of the first few routes.
    pub(super) fn welcome(&self, address: SocketAddr) -> String {
        const SHOWN: usize = 5;
        let commands = self.routes.values().filter_map(|route| {
            let rule = route.rules.first()?;
            let host = match rule.hosts.first()? {
                HostPattern::Exact(host) => format!(" -H 'Host: {host}'"),
                HostPattern::Suffix(suffix) => format!(" -H 'Host: any{suffix}'"),
                HostPattern::Any => String::new(),
            };
            let headers = rule.headers.iter();
            let headers = headers
                .map(|header| format!(" -H '{}: {}'", header.name, header.value.as_deref().unwrap_or("1")));
            let (headers, path) = (headers.collect::<String>(), String::from_utf8_lossy(rule.paths.first()?));
            Some(format!("\n  curl{host}{headers} http://{address}/{path}"))
        });
        format!(
            "Listening on http://{address}/ (Ctrl-C stops it). Try:{}",
            commands.take(SHOWN).collect::<String>()
        )
    }
}

#[cfg(test)]
mod tests;
