//! Loads manifests for local mode.

mod link;
mod model;
mod object;
mod program;
mod variables;

pub(super) use model::{Manifests, Scaling, Workload};
use object::{Object, Parsed};
pub(super) use program::{HttpProbe, Program};

use crate::input::{self, Problems, Source};

pub(super) fn load(sources: &[Source]) -> Result<Manifests, Problems> {
    let mut problems = Vec::new();
    let documents = input::read(sources, "default", &mut problems);
    let objects: Vec<_> = documents.into_iter().filter_map(|it| Object::parse(it, &mut problems)).collect();
    if !problems.is_empty() {
        return Err(Problems(problems));
    }

    let mut manifests = Manifests::default();
    for object in &objects {
        let key = object.key.clone();
        match &object.parsed {
            Parsed::Route { route, .. } => {
                manifests.warnings.extend(route.warnings.iter().map(|it| object.manifest.locate(it)));
                manifests.routes.insert((route.kind, key), route.clone());
            }
            Parsed::Service { service, .. } => _ = manifests.services.insert(key, service.clone()),
            Parsed::Endpoints(endpoints) => _ = manifests.endpoints.insert(key, endpoints.clone()),
            Parsed::Data { entries, has_bodies: true } => {
                let bodies = entries.iter().map(|(name, body)| (name.clone(), body.clone().into()));
                manifests.bodies.insert(key, bodies.collect());
            }
            Parsed::Data { .. } | Parsed::Workload { .. } | Parsed::ScaledObject(_) => {}
        }
    }
    link::add_workloads(&objects, &mut manifests, &mut problems);
    for object in &objects {
        link::check_references(object, &mut manifests, &mut problems);
    }
    if problems.is_empty() { Ok(manifests) } else { Err(Problems(problems)) }
}

#[cfg(test)]
mod tests;
