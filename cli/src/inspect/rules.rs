//! What is wrong with one object by itself, by its CRD and by the components' own code.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    registration::{Change, Directory},
    route::{Finding, InvalidRoute, Route, RouteKind, decode_spec},
    scaled_object::{COLLECTOR_KEY, ScaledObjectSpec},
};
use rouse_metrics_api::hpa;
use rouse_operator::Listing;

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
                SCALED_OBJECT => self.scaled_object(&manifest.decode()?),
                (version, name)
                    if version.starts_with("keda.sh/")
                        && spelling::nearest(name, [SCALED_OBJECT.1]).is_some() =>
                {
                    let field = if name == SCALED_OBJECT.1 { "apiVersion" } else { "kind" };
                    Err(Finding::new(
                        field,
                        format!(
                            "KEDA has no such kind; did you mean {} of {}?",
                            SCALED_OBJECT.1, SCALED_OBJECT.0
                        ),
                    ))
                }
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
            self.scaling(Some(kind), object, &spec);
            self.errors.extend(spec.obstacle(kind, object).map(|(_, finding)| finding));
        }
    }

    fn scaling(&mut self, source: Option<RouteKind>, object: &DynamicObject, spec: &ScaledObjectSpec) {
        self.errors.extend(bounds::faults(source, spec));
        let names_its_hpa = spec.advanced.horizontal_pod_autoscaler_config.name.is_some();
        match object.name_any().len() {
            64.. => self.errors.push(Finding::new(
                "metadata.name",
                "is too long for KEDA, which puts it in a label. Use at most 63 characters",
            )),
            55.. if !names_its_hpa => self.warnings.push(Finding::new(
                "metadata.name",
                "is too long for KEDA, which puts it in its HPA's name. Use at most 54 characters, \
                 or set spec.advanced.horizontalPodAutoscalerConfig.name",
            )),
            _ => {}
        }
    }

    /// KEDA's CRD is not at hand, so an unknown field counts only if it is nearly one that we read.
    fn scaled_object(&mut self, object: &DynamicObject) -> Result<(), Finding> {
        const READ: [&str; 6] = [
            "scaleTargetRef",
            "pollingInterval",
            "minReplicaCount",
            "maxReplicaCount",
            "cooldownPeriod",
            "triggers",
        ];
        let spec: ScaledObjectSpec = decode_spec(object, |field| {
            let meant = spelling::nearest(field.trim_start_matches("spec."), READ);
            self.errors.extend(meant.map(|meant| {
                Finding::new(&field, format!("is not a field of ScaledObject; did you mean {meant}?"))
            }));
        })?;
        self.errors
            .extend(spec.triggers.is_empty().then(|| Finding::new("spec.triggers", "needs at least one")));
        self.scaling(None, object, &spec);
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
        Ok(())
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
