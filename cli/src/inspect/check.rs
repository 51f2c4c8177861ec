//! `rouse check`: validates each object alone, and then reviews the valid ones together.

use std::fmt;

use rouse_api::route::{Findings, RouteKind};
use rouse_diagnosis::{
    attach, review,
    snapshot::{NAMESPACE, SCALED_OBJECT, SERVICE},
    text::count,
};
use serde::Serialize;

use super::{gather, validation};
use crate::input::{self, Manifest, Problem, Source};

#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub(crate) objects: usize,
    pub(crate) errors: Vec<Problem>,
    pub(crate) warnings: Vec<Problem>,
}

pub(crate) fn run(sources: &[Source], namespace: &str) -> Report {
    let mut report = Report::default();
    let manifests = input::read(sources, namespace, &mut report.errors);
    let snapshot = gather::files(&manifests);
    let attachable = attach::files::Files::new(&snapshot);
    let mut routes = Vec::new();
    let mut route_manifests = Vec::new();
    for manifest in &manifests {
        let validated = validation::validate(manifest);
        report.add(manifest, &validated);
        if !validated.errors.is_empty() {
            continue;
        }
        let kind = RouteKind::of(manifest.api_version(), manifest.kind());
        let serving = snapshot.catalog.serving(&manifest.key());
        if let Some(route) = serving.filter(|route| Some(route.kind) == kind) {
            routes.push(route.clone());
            route_manifests.push(manifest);
        } else if (manifest.api_version(), manifest.kind()) == SERVICE {
            report.add(manifest, &attachable.review_service(&manifest.key()));
        } else if (manifest.api_version(), manifest.kind()) == NAMESPACE {
            report.add(manifest, &attachable.review_namespace(&manifest.key().name));
        } else if (manifest.api_version(), manifest.kind()) == SCALED_OBJECT {
            report.add(manifest, &review::triggers(&snapshot, &manifest.key()));
        }
    }
    for (manifest, review) in route_manifests.into_iter().zip(review::routes(&snapshot, &routes)) {
        report.add(manifest, &review);
    }
    report.objects = manifests.len();
    report.errors.sort();
    report.warnings.sort();
    report
}

impl Report {
    fn add(&mut self, manifest: &Manifest<'_>, review: &Findings) {
        self.errors.extend(review.errors.iter().map(|finding| manifest.locate(finding)));
        self.warnings.extend(review.warnings.iter().map(|finding| manifest.locate(finding)));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.errors.iter().try_for_each(|error| writeln!(f, "error: {error}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))?;
        let errors = count(self.errors.len(), "error");
        let warnings = count(self.warnings.len(), "warning");
        writeln!(f, "{}: {errors}, {warnings}", count(self.objects, "object"))
    }
}
