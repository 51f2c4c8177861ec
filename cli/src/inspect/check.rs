//! Finds what is wrong with each object, and then with the objects together.

use std::{collections::HashMap, fmt};

use rouse_api::{
    ObjectKey,
    route::{HostPattern, Route, RouteKind, decode_spec},
    scaled_object::ScaledObjectSpec,
    table::Table,
};
use serde::Serialize;

use super::{
    chain::{Chain, Outcome, State},
    objects::{Objects, SCALED_OBJECT},
    rules,
};
use crate::{
    input::{self, Manifest, Problem, Source},
    output::count,
};

#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub(crate) objects: usize,
    pub(crate) errors: Vec<Problem>,
    pub(crate) warnings: Vec<Problem>,
}

pub(crate) fn run(sources: &[Source], namespace: &str) -> Report {
    let mut report = Report::default();
    let manifests = input::read(sources, namespace, &mut report.errors);
    let mut sound = Vec::new();
    for manifest in &manifests {
        let findings = rules::apply(manifest);
        sound.extend(findings.errors.is_empty().then_some(manifest));
        report.errors.extend(findings.errors.iter().map(|finding| manifest.report(finding)));
        report.warnings.extend(findings.warnings.iter().map(|finding| manifest.report(finding)));
    }
    let (objects, mut routes) = (Objects::of_files(&manifests), Vec::new());
    for manifest in sound {
        let route = RouteKind::of(manifest.api_version(), manifest.kind())
            .and_then(|kind| objects.catalog.get(kind, &manifest.key()));
        if let Some(route) = route.filter(|route| objects.catalog.serving(&route.key) == Some(route)) {
            report.references(manifest, route, &objects);
            routes.push((manifest, route));
        } else if (manifest.api_version(), manifest.kind()) == SCALED_OBJECT {
            report.triggers(manifest, &objects);
        }
    }
    let (mut table, mut claimants) = (Table::default(), HashMap::new());
    routes.iter().for_each(|(_, route)| drop(table.insert((*route).clone())));
    for (manifest, route) in routes {
        report.conflicts(manifest, route, &objects, &table, &mut claimants);
    }
    report.objects = manifests.len();
    report.errors.sort();
    report.warnings.sort();
    report
}

impl Report {
    fn note(&mut self, state: State, problem: Problem) {
        match state {
            State::Broken => self.errors.push(problem),
            State::Doubtful | State::Missing | State::Paused => self.warnings.push(problem),
            State::Ok | State::Unknown => {}
        }
    }

    fn references(&mut self, manifest: &Manifest<'_>, route: &Route, objects: &Objects) {
        let chain = Chain::new(objects, route, None);
        for link in chain.links() {
            let fix = link
                .fix
                .as_ref()
                .filter(|_| link.state == State::Broken)
                .map_or(String::new(), |fix| format!(". {fix}"));
            self.note(link.state, manifest.at(chain.field_of(&link), format!("{}{fix}", link.finding)));
        }
        if let Some(Outcome(state, finding, ..)) =
            route.cold_start.fallback.as_ref().map(|fallback| chain.service(fallback))
        {
            let field = if route.kind == RouteKind::InterceptorRoute {
                "spec.coldStart.fallback"
            } else {
                "spec.coldStartTimeoutFailoverRef"
            };
            self.note(state, manifest.at(field, finding));
        }
        for member in route.wake_with.iter().filter(|member| objects.catalog.serving(member).is_none()) {
            self.warnings.push(manifest.at("spec.wakeWith", absent_route(objects, route.kind, member)));
        }
    }

    fn triggers(&mut self, manifest: &Manifest<'_>, objects: &Objects) {
        let spec = objects
            .get(SCALED_OBJECT, &manifest.key())
            .and_then(|it| decode_spec::<ScaledObjectSpec>(it, drop).ok());
        for (index, trigger) in spec.iter().flat_map(|spec| &spec.triggers).enumerate() {
            let named = trigger.route().map(|(kind, name)| (kind, manifest.key().sibling(name)));
            if let Some((kind, key)) = named.filter(|(kind, key)| objects.source_of(*kind, key).is_none()) {
                let field = format!("spec.triggers[{index}].metadata.{}", kind.trigger_key());
                self.warnings.push(manifest.at(&field, absent_route(objects, kind, &key)));
            }
        }
    }

    fn conflicts<'a>(
        &mut self,
        manifest: &Manifest<'_>,
        route: &'a Route,
        objects: &Objects,
        table: &Table<Route>,
        claimants: &mut HashMap<String, &'a ObjectKey>,
    ) {
        let field = if route.kind == RouteKind::InterceptorRoute { "spec.rules" } else { "spec.hosts" };
        // An ingress Service leads to its own namespace's routes, whatever other namespaces claim.
        let is_wired = objects.has_ingress_service(&route.key.namespace);
        let shadow = table.shadowed_by(&route.key);
        if let Some(winner) = shadow.filter(|winner| !is_wired || winner.key.namespace == route.key.namespace)
        {
            let message = format!(
                "{} {} claims the same requests, and only one can get them. Change the hosts, paths or headers.",
                winner.kind, winner.key
            );
            return self.errors.push(manifest.at(field, message));
        }
        for host in route.hosts().into_iter().filter(|host| **host != HostPattern::Any) {
            let first = *claimants.entry(host.to_string()).or_insert(&route.key);
            if first.namespace != route.key.namespace && !is_wired {
                self.warnings.push(manifest.at(
                    field,
                    format!(
                        "route {first} of another namespace also claims {host}. The first to be applied gets it, \
                         unless it is in hostOwnership.sharedHosts"
                    ),
                ));
            }
        }
    }
}

fn absent_route(objects: &Objects, kind: RouteKind, key: &ObjectKey) -> String {
    let absence = objects.absence((&kind.resource().api_version, &kind.to_string()), key);
    match RouteKind::ALL.into_iter().find(|other| *other != kind && objects.source_of(*other, key).is_some())
    {
        Some(other) => format!("{absence}, but an {other} of that name is; write {}", other.trigger_key()),
        None => absence,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.errors.iter().try_for_each(|error| writeln!(f, "error: {error}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))?;
        let [objects, errors, warnings] =
            [(self.objects, "object"), (self.errors.len(), "error"), (self.warnings.len(), "warning")]
                .map(|(number, noun)| count(number, noun));
        writeln!(f, "{objects}: {errors}, {warnings}")
    }
}
