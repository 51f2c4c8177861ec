//! What is wrong with one object by itself, by its CRD and by the components' own code.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::DynamicObject;
use rouse_api::{
    ObjectKey,
    duck::Listing,
    hpa::{self, COLLECTOR_KEY},
    registration::{Change, Directory},
    route::{Finding, InvalidRoute, Route, RouteKind, decode_spec},
    scaled_object::ScaledObjectSpec,
};

use super::objects::{HPA, SCALED_OBJECT};
use crate::input::{Manifest, bounds, schema, spelling};

#[derive(Default)]
pub(super) struct Findings {
    pub(super) errors: Vec<Finding>,
    pub(super) warnings: Vec<Finding>,
}

pub(super) fn apply(manifest: &Manifest<'_>) -> Findings {
    let mut findings = Findings::default();
    if let Err(finding) = findings.examine(manifest) {
        findings.errors.push(finding);
    }
    findings
}

/// From a message that starts with its field, if it names one.
fn split(message: &str) -> Finding {
    match message.split_once(": ").filter(|(field, _)| !field.contains(' ')) {
        Some((field, message)) => Finding::new(field, message),
        None => Finding::new("", message),
    }
}

impl Findings {
    fn examine(&mut self, manifest: &Manifest<'_>) -> Result<(), Finding> {
        let kind = (manifest.api_version(), manifest.kind());
        let Some(ours) = schema::kind_of(kind.0, kind.1)? else {
            return match kind {
                SCALED_OBJECT => decode_spec(&manifest.decode()?, drop).map(|spec| self.scaled_object(&spec)),
                HPA => manifest.decode().map(|hpa| self.hpa(&hpa)),
                _ => Ok(()),
            };
        };
        let verdict = ours.judge(&manifest.json);
        self.errors.extend(verdict.unknown.into_iter().chain(verdict.invalid));
        self.warnings.extend(verdict.retired);
        // The rest would say the same in other words.
        if !self.errors.is_empty() {
            return Ok(());
        }
        let object = manifest.decode()?;
        match (RouteKind::of(kind.0, kind.1), kind.1) {
            (Some(kind), _) => self.route(kind, &object),
            (_, "ScalableKind") => drop(Listing::parse(&object).map_err(|message| split(&message))?),
            (_, "ExternalScalerRegistration" | "ClusterExternalScalerRegistration") => {
                self.registration(manifest.key(), object)?
            }
            _ => {}
        }
        Ok(())
    }

    fn route(&mut self, kind: RouteKind, object: &DynamicObject) {
        match Route::from_object(kind, object) {
            Ok(route) => {
                let is_news =
                    |warning: &Finding| self.warnings.iter().all(|known| known.field != warning.field);
                self.warnings.extend(Vec::from_iter(route.warnings.into_iter().filter(is_news)));
            }
            Err(InvalidRoute(errors)) => self.errors.extend(errors),
        }
        if let Some(spec) = ScaledObjectSpec::wanted_by(kind, object, &Default::default()) {
            self.errors.extend(
                bounds::faults(Some(kind), &spec)
                    .into_iter()
                    .chain(spec.obstacle(kind, object).map(|(_, it)| it)),
            );
        }
    }

    fn scaled_object(&mut self, spec: &ScaledObjectSpec) {
        self.errors.extend(bounds::faults(None, spec));
        let foreign = spec
            .triggers
            .iter()
            .enumerate()
            .filter(|(_, trigger)| trigger.is_external() && trigger.route().is_none());
        for (index, trigger) in foreign {
            let field = |key: &str| format!("spec.triggers[{index}].{key}");
            for key in trigger.metadata.keys() {
                let meant = spelling::nearest(key, RouteKind::ALL.map(RouteKind::trigger_key));
                self.errors.extend(meant.map(|meant| {
                    Finding::new(
                        field(&format!("metadata.{key}")),
                        format!("names no route; did you mean {meant}?"),
                    )
                }));
            }
            let is_ours = trigger
                .metadata
                .get("scalerAddress")
                .is_some_and(|address| address.contains("-metrics-api."));
            if let Some(Err(fault)) = (is_ours && trigger.metadata.contains_key(COLLECTOR_KEY))
                .then(|| hpa::Trigger::parse(trigger.metadata.clone()))
            {
                let Finding { field: key, message } = split(&fault);
                self.errors.push(Finding::new(field(&key), message));
            }
        }
    }

    fn hpa(&mut self, hpa: &HorizontalPodAutoscaler) {
        let hpa::Metrics { metrics, faults } = hpa::Metrics::of(hpa);
        // A metric without annotations may be another adapter's.
        let broken = metrics
            .into_iter()
            .filter(|metric| metric.annotations.is_some())
            .filter_map(|metric| metric.collector.err());
        self.errors.extend(broken.chain(faults).map(|fault| match fault.strip_prefix("annotation ") {
            Some(rest) => split(&format!("metadata.annotations.{rest}")),
            None => Finding::new("spec.metrics", fault),
        }));
    }

    /// As if it were in the admin's namespace, which files do not name.
    fn registration(&mut self, key: ObjectKey, object: DynamicObject) -> Result<(), Finding> {
        let mut directory = Directory::new(&key.namespace, &[]);
        directory.apply(Change::Registration(key, Some(Box::new(object))));
        for entry in directory.entries() {
            self.warnings.extend(
                entry
                    .registration
                    .as_ref()
                    .map_err(|message| split(message))?
                    .warnings
                    .iter()
                    .map(|it| split(it)),
            );
        }
        Ok(())
    }
}
