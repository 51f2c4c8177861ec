//! What a set of manifests asks local mode to serve and run.

mod link;
mod object;
mod program;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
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

use super::{files::Source, yaml};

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
    pub(super) warnings: Vec<String>,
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

/// Each line starts with a file, and where there is one, a line and a field.
#[derive(Debug, Default)]
pub(super) struct Problems(Vec<String>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("invalid manifests:")?;
        self.0.iter().try_for_each(|problem| write!(f, "\n  {problem}"))
    }
}

impl std::error::Error for Problems {}

impl Manifests {
    pub(super) fn load(sources: &[Source]) -> Result<Self, Problems> {
        let (mut problems, mut objects) = (Vec::new(), Vec::<Object<'_>>::new());
        for Source { name, text } in sources {
            match text.as_deref().map(yaml::parse) {
                Err(error) => problems.push(format!("{name}: {error}")),
                Ok(Err(yaml::SyntaxError { line, message })) => {
                    problems.push(format!("{name}:{}: {message}", line.unwrap_or(1)));
                }
                Ok(Ok(documents)) => {
                    objects.extend(
                        documents
                            .into_iter()
                            .filter_map(|document| Object::parse(name, document, &mut problems)),
                    );
                }
            }
        }
        let mut first_of = HashMap::new();
        for object in &objects {
            if let Some(first) = first_of.insert((&object.kind, &object.key), object) {
                let message = format!(
                    "{} {} is also defined at {}",
                    object.kind,
                    object.key,
                    first.place("metadata.name")
                );
                problems.push(object.at("metadata.name", message));
            }
        }
        if !problems.is_empty() {
            return Err(Problems(problems));
        }

        let mut manifests = Self::default();
        for object in &objects {
            let key = object.key.clone();
            match &object.parsed {
                Parsed::Route { route, .. } => {
                    let warnings =
                        route.warnings.iter().map(|warning| object.at(&warning.field, &warning.message));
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
