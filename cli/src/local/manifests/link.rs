//! Works out what a cluster's controllers would: which Service selects which workload, and what scales it.

use std::sync::Arc;

use rouse_api::{
    ObjectKey,
    route::{Route, RouteKind},
    scaled_object::{ScaledObjectSpec, ScalerRef, Trigger},
};
use rouse_diagnosis::{
    fields,
    rules::{scaled_object, service},
};

use super::{
    model::{Manifests, Scaling, Workload},
    object::{Object, Parsed},
    program::Program,
};
use crate::input::Problem;

/// The maximum for a workload without a ScaledObject. KEDA's default of 100 would be too many processes.
const IMPLIED_MAX_REPLICAS: i32 = 10;

/// Adds each workload that can run to `manifests`, with the Services that select it.
pub(super) fn add_workloads(objects: &[Object<'_>], manifests: &mut Manifests, problems: &mut Vec<Problem>) {
    for workload in objects {
        let Parsed::Workload { labels, replicas, pod, unknown_fields } = &workload.parsed else { continue };
        let neighbours = || objects.iter().filter(|object| object.key.namespace == workload.key.namespace);
        let selects_it = |object: &&Object<'_>| {
            let Parsed::Service { selector, .. } = &object.parsed else { return false };
            !selector.is_empty() && selector.iter().all(|(name, value)| labels.get(name) == Some(value))
        };
        let services: Vec<&ObjectKey> = neighbours().filter(selects_it).map(|service| &service.key).collect();
        let routes = manifests.routes.values().map(|route| &**route);
        let routes: Vec<&Route> = routes.filter(|route| services.contains(&&route.target.service)).collect();
        let sources = neighbours().filter_map(|object| match &object.parsed {
            Parsed::Data { entries, .. } => Some(((object.manifest.kind(), &*object.key.name), entries)),
            _ => None,
        });
        let mut warnings = unknown_fields.clone();
        let program = Program::from_pod((**pod).clone(), &sources.collect(), &mut warnings);
        manifests.warnings.extend(warnings.iter().map(|warning| workload.manifest.locate(warning)));
        let program = match program {
            Ok(program) => Arc::new(program),
            // A workload that cannot run is an error only if a route leads to it.
            Err(finding) => {
                let list = if routes.is_empty() { &mut manifests.warnings } else { &mut *problems };
                list.push(workload.manifest.locate(&finding));
                continue;
            }
        };
        let mut spec =
            declared_scaling(neighbours(), &workload.key.name).unwrap_or_else(|| implied_scaling(&routes));
        spec.triggers.retain(|trigger| {
            let route = trigger.route().map(|(kind, name)| (kind, workload.key.sibling(name)));
            route.is_some_and(|route| manifests.routes.contains_key(&route))
        });
        let scaling = if spec.triggers.is_empty() {
            Scaling::Fixed(*replicas)
        } else {
            Scaling::OnDemand(Box::new(spec))
        };
        manifests.workloads.insert(workload.key.clone(), Workload { program, scaling });
        for service in services {
            manifests.selections.push((service.clone(), workload.key.clone()));
        }
    }
}

/// A written ScaledObject wins over an InterceptorRoute's generated one, which wins over an
/// HTTPScaledObject's.
fn declared_scaling<'a>(
    neighbours: impl Iterator<Item = &'a Object<'a>>,
    workload: &str,
) -> Option<ScaledObjectSpec> {
    let specs = neighbours.filter_map(|object| match &object.parsed {
        Parsed::ScaledObject(spec) => Some((0, spec)),
        Parsed::Route { route, generated: Some(spec) } if route.kind == RouteKind::InterceptorRoute => {
            Some((1, spec))
        }
        Parsed::Route { generated: Some(spec), .. } => Some((2, spec)),
        _ => None,
    });
    let specs = specs.filter(|(_, spec)| spec.scale_target_ref.name == workload);
    specs.min_by_key(|&(rank, _)| rank).map(|(_, spec)| spec.clone())
}

/// Returns a ScaledObject with a trigger for each route that leads to the workload.
fn implied_scaling(routes: &[&Route]) -> ScaledObjectSpec {
    let triggers =
        routes.iter().map(|route| Trigger::for_route(route.kind, &route.key.name, &ScalerRef::default()));
    ScaledObjectSpec {
        triggers: triggers.collect(),
        max_replica_count: Some(IMPLIED_MAX_REPLICAS),
        ..Default::default()
    }
}

/// Warns of references that lead nowhere, and reports values that KEDA would refuse as problems.
pub(super) fn check_references(object: &Object<'_>, manifests: &mut Manifests, problems: &mut Vec<Problem>) {
    let mut warn =
        |field: &str, message: &str| manifests.warnings.push(object.manifest.problem(field, message));
    let (generated_from, spec) = match &object.parsed {
        Parsed::Route { route, generated } => {
            let fields = fields::routing(route.kind);
            let fallback = route.cold_start.fallback.as_deref().map(|fallback| (fields.fallback, fallback));
            for (field, destination) in [(fields.service, &route.target)].into_iter().chain(fallback) {
                let key = &destination.service;
                let has_pods = manifests.selections.iter().any(|(service, _)| service == key)
                    || manifests.endpoints.values().any(|endpoints| endpoints.service == *key);
                let service = manifests.services.get(key);
                if let Some(message) = service::unreachable_locally(destination, service, has_pods) {
                    warn(field, &message);
                }
            }
            let Some(spec) = generated else { return };
            (Some(route.kind), spec)
        }
        Parsed::ScaledObject(spec) => {
            for (index, trigger) in spec.triggers.iter().enumerate() {
                let field = format!("spec.triggers[{index}]");
                let Some((kind, name)) = trigger.route() else {
                    warn(&field, "names no route, so local mode ignores it");
                    continue;
                };
                if !manifests.routes.contains_key(&(kind, object.key.sibling(name))) {
                    warn(&field, &format!("{kind} {name} is not in the manifests"));
                }
            }
            (None, spec)
        }
        _ => return,
    };
    let invalid = scaled_object::invalid_values(generated_from, spec);
    problems.extend(invalid.iter().map(|finding| object.manifest.locate(finding)));
    let name = &spec.scale_target_ref.name;
    if !manifests.workloads.contains_key(&object.key.sibling(name)) {
        let message = format!(
            "{name:?} is not a Deployment in the manifests, so these bounds and periods apply to nothing"
        );
        warn(fields::scaling(generated_from).workload, &message);
    }
}
