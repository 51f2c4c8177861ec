//! Works out what a cluster's controllers would: which Service selects which workload, and what
//! scales it.

use rouse_api::{
    ObjectKey,
    route::{Route, RouteKind},
    scaled_object::{ScaledObjectSpec, ScalerRef, Trigger},
    service::ServiceKind,
};

use super::{
    Manifests, Scaling, Workload,
    object::{Object, Parsed},
};
use crate::input::{Problem, bounds};

/// For a workload that nothing in the manifests scales. KEDA's 100 would be many processes.
const IMPLIED_MAX_REPLICAS: i32 = 10;

pub(super) fn link(objects: &[Object<'_>], manifests: &mut Manifests, problems: &mut Vec<Problem>) {
    for workload in objects {
        let Parsed::Workload { labels, replicas, program } = &workload.parsed else { continue };
        let neighbours = || objects.iter().filter(|object| object.key.namespace == workload.key.namespace);
        let services: Vec<&ObjectKey> = neighbours()
            .filter(|object| match &object.parsed {
                Parsed::Service { selector, .. } => {
                    !selector.is_empty()
                        && selector.iter().all(|(name, value)| labels.get(name) == Some(value))
                }
                _ => false,
            })
            .map(|service| &service.key)
            .collect();
        let routes: Vec<&Route> = manifests
            .routes
            .values()
            .map(|route| &**route)
            .filter(|route| services.contains(&&route.target.service))
            .collect();
        let program = match program {
            Ok(program) => program.clone(),
            Err(finding) => {
                let report = if routes.is_empty() { &mut manifests.warnings } else { &mut *problems };
                report.push(workload.manifest.report(finding));
                continue;
            }
        };
        let mut spec =
            declared_scaling(neighbours(), &workload.key.name).unwrap_or_else(|| implied_scaling(&routes));
        spec.triggers.retain(|trigger| {
            trigger.route().is_some_and(|(kind, name)| {
                manifests.routes.contains_key(&(kind, workload.key.sibling(name)))
            })
        });
        let scaling = if spec.triggers.is_empty() {
            Scaling::Fixed(*replicas)
        } else {
            Scaling::OnDemand(Box::new(spec))
        };
        manifests.workloads.insert(workload.key.clone(), Workload { program, scaling });
        manifests
            .selections
            .extend(services.into_iter().map(|service| (service.clone(), workload.key.clone())));
    }
    for object in objects {
        match &object.parsed {
            Parsed::Route { route, generated } => {
                manifests.warnings.extend(dead_end(object, route, manifests));
                generated
                    .iter()
                    .for_each(|spec| check_scaling(object, spec, Some(route.kind), manifests, problems));
            }
            Parsed::ScaledObject(spec) => {
                check_triggers(object, spec, manifests);
                check_scaling(object, spec, None, manifests, problems);
            }
            _ => {}
        }
    }
}

/// A ScaledObject that is written out wins over a generated one, and an InterceptorRoute's over the other kind's.
fn declared_scaling<'a>(
    neighbours: impl Iterator<Item = &'a Object<'a>>,
    workload: &str,
) -> Option<ScaledObjectSpec> {
    let specs = neighbours.filter_map(|object| match &object.parsed {
        Parsed::ScaledObject(spec) => Some((0, spec)),
        Parsed::Route { route, generated } => {
            Some((1 + u8::from(route.kind == RouteKind::HttpScaledObject), generated.as_ref()?))
        }
        _ => None,
    });
    let specs = specs.filter(|(_, spec)| spec.scale_target_ref.name == workload);
    specs.min_by_key(|&(rank, _)| rank).map(|(_, spec)| spec.clone())
}

fn implied_scaling(routes: &[&Route]) -> ScaledObjectSpec {
    let triggers = routes
        .iter()
        .map(|route| Trigger::for_route(route.kind, &route.key.name, &ScalerRef::default()))
        .collect();
    ScaledObjectSpec {
        triggers,
        max_replica_count: Some(IMPLIED_MAX_REPLICAS),
        ..ScaledObjectSpec::default()
    }
}

fn check_scaling(
    object: &Object<'_>,
    spec: &ScaledObjectSpec,
    source: Option<RouteKind>,
    manifests: &mut Manifests,
    problems: &mut Vec<Problem>,
) {
    problems.extend(bounds::faults(source, spec).iter().map(|finding| object.manifest.report(finding)));
    let name = &spec.scale_target_ref.name;
    if !manifests.workloads.contains_key(&object.key.sibling(name)) {
        let message = format!(
            "{name:?} is not a Deployment in the manifests, so these bounds and periods apply to nothing"
        );
        manifests.warnings.push(object.manifest.at(bounds::fields(source)[3], message));
    }
}

fn check_triggers(object: &Object<'_>, spec: &ScaledObjectSpec, manifests: &mut Manifests) {
    for (index, trigger) in spec.triggers.iter().enumerate() {
        let field = format!("spec.triggers[{index}]");
        let Some((kind, name)) = trigger.route() else {
            manifests.warnings.push(object.manifest.at(&field, "names no route, so local mode ignores it"));
            continue;
        };
        if !manifests.routes.contains_key(&(kind, object.key.sibling(name))) {
            manifests
                .warnings
                .push(object.manifest.at(&field, format!("{kind} {name} is not in the manifests")));
        }
    }
}

/// Why the route's requests could not get anywhere.
fn dead_end(object: &Object<'_>, route: &Route, manifests: &Manifests) -> Option<Problem> {
    let (key, port) = (&route.target.service, &route.target.port);
    let has_pods = manifests.selections.iter().any(|(service, _)| service == key)
        || manifests.endpoints.values().any(|endpoints| endpoints.service == *key);
    let message = match manifests.services.get(key) {
        None => format!("Service {key} is not in the manifests"),
        Some(service) if service.port(port).is_none() => format!("Service {key} has no port {port}"),
        Some(service) if has_pods || matches!(service.kind, ServiceKind::ExternalName(_)) => return None,
        Some(_) => format!("Service {key} selects no Deployment in the manifests"),
    };
    let field = match route.kind {
        RouteKind::HttpScaledObject => "spec.scaleTargetRef.service",
        RouteKind::InterceptorRoute => "spec.target.service",
    };
    Some(object.manifest.at(field, message))
}
