//! Validates one object by itself: against its CRD, and with the parser of the component that will read it.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    registration::{Change, Directory},
    route::{FieldFinding, Findings, InvalidRoute, Route, RouteKind, decode_spec},
    scaled_object::{COLLECTOR_KEY, ScaledObjectSpec},
};
use rouse_diagnosis::{
    review,
    snapshot::{HPA, SCALED_OBJECT},
    text::nearest,
};
use rouse_metrics_api::hpa;
use rouse_operator::Listing;

use crate::input::{
    Manifest, decode,
    schema::{self, Schema},
};

/// KEDA's CRD is not built in, so an unknown field of a ScaledObject is an error only if it resembles these.
const SCALED_OBJECT_FIELDS: [&str; 6] =
    ["scaleTargetRef", "pollingInterval", "minReplicaCount", "maxReplicaCount", "cooldownPeriod", "triggers"];

pub(super) fn validate(manifest: &Manifest<'_>) -> Findings {
    let mut review = Findings::default();
    let result = match schema::find(manifest.api_version(), manifest.kind()) {
        Ok(Some(schema)) => own_kind(manifest, schema, &mut review),
        Ok(None) => other_kind(manifest, &mut review),
        Err(finding) => Err(finding),
    };
    review.errors.extend(result.err());
    review
}

fn own_kind(manifest: &Manifest<'_>, schema: &Schema, review: &mut Findings) -> Result<(), FieldFinding> {
    let violations = schema.validate(&manifest.json);
    review.errors.extend(violations.unknown.into_iter().chain(violations.invalid));
    review.warnings.extend(violations.retired);
    // The components' parsers would report the same errors in other words.
    if !review.errors.is_empty() {
        return Ok(());
    }
    let object = decode(&manifest.json)?;
    match (RouteKind::of(manifest.api_version(), manifest.kind()), manifest.kind()) {
        (Some(kind), _) => route(kind, &object, review),
        (_, "ScalableKind") => _ = Listing::parse(&object).map_err(|message| split_field(&message))?,
        (_, "ExternalScalerRegistration" | "ClusterExternalScalerRegistration") => {
            registration(manifest.key(), object, review)?
        }
        _ => {}
    }
    Ok(())
}

fn other_kind(manifest: &Manifest<'_>, review: &mut Findings) -> Result<(), FieldFinding> {
    review.errors.extend(schema::unquoted_metadata(&manifest.json));
    if !review.errors.is_empty() {
        return Ok(());
    }
    let (keda_version, keda_kind) = SCALED_OBJECT;
    match (manifest.api_version(), manifest.kind()) {
        SCALED_OBJECT => scaled_object(&decode(&manifest.json)?, review)?,
        HPA => hpa(&decode(&manifest.json)?, review),
        (version, kind) if version.starts_with("keda.sh/") && nearest(kind, [keda_kind]).is_some() => {
            let field = if kind == keda_kind { "apiVersion" } else { "kind" };
            review
                .error(field, format!("KEDA has no such kind; did you mean {keda_kind} of {keda_version}?"));
        }
        _ => {}
    }
    Ok(())
}

/// Splits a message of the form `field: text`. Any other message gets no field.
fn split_field(message: &str) -> FieldFinding {
    match message.split_once(": ").filter(|(field, _)| !field.contains(' ')) {
        Some((field, message)) => FieldFinding::new(field, message),
        None => FieldFinding::new("", message),
    }
}

fn route(kind: RouteKind, object: &DynamicObject, review: &mut Findings) {
    match Route::from_object(kind, object) {
        Ok(Route { mut warnings, .. }) => {
            warnings.retain(|warning| review.warnings.iter().all(|known| known.field != warning.field));
            review.errors.extend(warnings.extract_if(.., |warning| warning.is_mistake()));
            review.warnings.extend(warnings);
        }
        Err(InvalidRoute(errors)) => review.errors.extend(errors),
    }
    if let Some(spec) = ScaledObjectSpec::wanted_by(kind, object, &Default::default()) {
        review::scaling(Some(kind), &object.name_any(), &spec, review);
        review.errors.extend(spec.obstacle(kind, object).map(|(_, finding)| finding));
    }
}

fn scaled_object(object: &DynamicObject, review: &mut Findings) -> Result<(), FieldFinding> {
    let spec: ScaledObjectSpec = decode_spec(object, |field| {
        if let Some(meant) = nearest(field.trim_start_matches("spec."), SCALED_OBJECT_FIELDS) {
            review.error(field, format!("is not a field of ScaledObject; did you mean {meant}?"));
        }
    })?;
    if spec.triggers.is_empty() {
        review.error("spec.triggers", "needs at least one");
    }
    review::scaling(None, &object.name_any(), &spec, review);
    for (index, trigger) in spec.triggers.iter().enumerate() {
        if !trigger.is_external() || trigger.route().is_some() {
            continue;
        }
        for key in trigger.metadata.keys() {
            if let Some(meant) = nearest(key, RouteKind::ALL.map(RouteKind::trigger_key)) {
                let field = format!("spec.triggers[{index}].metadata.{key}");
                review.error(field, format!("names no route; did you mean {meant}?"));
            }
        }
        if trigger.metadata.get("scalerAddress").is_some_and(|address| address.contains("-metrics-api."))
            && trigger.metadata.contains_key(COLLECTOR_KEY)
            && let Err(error) = hpa::Trigger::parse(trigger.metadata.clone())
        {
            let FieldFinding { field, message } = split_field(&error);
            review.error(format!("spec.triggers[{index}].{field}"), message);
        }
    }
    Ok(())
}

fn hpa(hpa: &HorizontalPodAutoscaler, review: &mut Findings) {
    let hpa::Metrics { metrics, faults } = hpa::Metrics::of(hpa);
    // A metric without annotations may be meant for another metrics adapter.
    let annotated = metrics.into_iter().filter(|metric| metric.annotations.is_some());
    for error in annotated.filter_map(|metric| metric.collector.err()).chain(faults) {
        review.errors.push(match error.strip_prefix("annotation ") {
            Some(rest) => split_field(&format!("metadata.annotations.{rest}")),
            None => FieldFinding::new("spec.metrics", error),
        });
    }
}

/// Files do not say which namespace is the admin's, so the registration's own is taken for it.
fn registration(key: ObjectKey, object: DynamicObject, review: &mut Findings) -> Result<(), FieldFinding> {
    let mut directory = Directory::new(&key.namespace, &[]);
    directory.apply(Change::Registration(key, Some(Box::new(object))));
    for entry in directory.entries() {
        let registration = entry.registration.as_ref().map_err(|message| split_field(message))?;
        review.warnings.extend(registration.warnings.iter().map(|warning| split_field(warning)));
    }
    Ok(())
}
