//! Decodes one manifest as the kind that it names.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec},
    core::v1 as core,
};
use kube::ResourceExt;
use rouse_api::{
    ObjectKey,
    route::{FieldFinding, InvalidRoute, RESPONSE_BODY_LABEL, Route, RouteKind, decode_spec},
    scaled_object::{ScaledObjectSpec, ScalerRef},
    service::{Endpoints, Service},
};
use rouse_diagnosis::{
    snapshot::{CONFIG_MAP, ENDPOINT_SLICE, SCALED_OBJECT, SERVICE},
    text::hint,
};

use crate::input::{Manifest, Problem, decode};

type Labels = BTreeMap<String, String>;

/// These are the fields of a pod template that local mode reads, and so the ones to suggest for a misspelling.
const POD_FIELDS: [&str; 12] = [
    "containers",
    "command",
    "args",
    "env",
    "envFrom",
    "value",
    "valueFrom",
    "workingDir",
    "readinessProbe",
    "httpGet",
    "periodSeconds",
    "terminationGracePeriodSeconds",
];

pub(super) struct Object<'a> {
    pub(super) manifest: Manifest<'a>,
    pub(super) key: ObjectKey,
    pub(super) parsed: Parsed,
}

pub(super) enum Parsed {
    Route {
        route: Arc<Route>,
        /// The ScaledObject that the operator would generate for the route.
        generated: Option<ScaledObjectSpec>,
    },
    ScaledObject(ScaledObjectSpec),
    Service {
        service: Service,
        selector: Labels,
    },
    Endpoints(Endpoints),
    /// A ConfigMap or a Secret.
    Data {
        entries: BTreeMap<String, String>,
        has_bodies: bool,
    },
    Workload {
        labels: Labels,
        replicas: usize,
        pod: Box<core::PodSpec>,
        /// These are only warnings, since Kubernetes may have fields that this binary does not know.
        unknown_fields: Vec<FieldFinding>,
    },
}

impl<'a> Object<'a> {
    /// Returns `None` for a manifest that cannot be decoded, or whose kind local mode does not use.
    pub(super) fn parse(manifest: Manifest<'a>, problems: &mut Vec<Problem>) -> Option<Self> {
        // Unknown fields are refused, as by `kubectl apply`, or a misspelt `hosts` would make a catch-all.
        problems.extend(manifest.misspellings());
        match parse(&manifest) {
            Ok(parsed) => Some(Self { key: manifest.key(), parsed: parsed?, manifest }),
            Err(InvalidRoute(findings)) => {
                problems.extend(findings.iter().map(|finding| manifest.locate(finding)));
                None
            }
        }
    }
}

fn parse(manifest: &Manifest<'_>) -> Result<Option<Parsed>, InvalidRoute> {
    let json = &manifest.json;
    let parsed = match (manifest.api_version(), manifest.kind()) {
        (api_version, kind) if let Some(kind) = RouteKind::of(api_version, kind) => {
            let object = decode(json)?;
            let generated = ScaledObjectSpec::generate(kind, &object, &ScalerRef::default());
            Some(Parsed::Route { route: Arc::new(Route::from_object(kind, &object)?), generated })
        }
        SCALED_OBJECT => Some(Parsed::ScaledObject(decode_spec(&decode(json)?, drop)?)),
        SERVICE => {
            let service: core::Service = decode(json)?;
            let selector = service.spec.as_ref().and_then(|spec| spec.selector.clone()).unwrap_or_default();
            Some(Parsed::Service { service: Service::from_object(service), selector })
        }
        ENDPOINT_SLICE => Endpoints::from_object(decode(json)?).map(Parsed::Endpoints),
        CONFIG_MAP => {
            let object: core::ConfigMap = decode(json)?;
            let has_bodies = object.labels().get(RESPONSE_BODY_LABEL).is_some_and(|value| value == "true");
            Some(Parsed::Data { entries: object.data.unwrap_or_default(), has_bodies })
        }
        ("v1", "Secret") if json["metadata"]["name"].is_string() => {
            let secret: core::Secret = decode(json)?;
            let decoded = secret.data.into_iter().flatten();
            let decoded = decoded.map(|(name, value)| (name, String::from_utf8_lossy(&value.0).into_owned()));
            Some(Parsed::Data {
                entries: decoded.chain(secret.string_data.into_iter().flatten()).collect(),
                has_bodies: false,
            })
        }
        ("apps/v1", "Deployment" | "StatefulSet") => {
            // The fields that matter here are the same in both kinds.
            let spec =
                decode::<Deployment>(&serde_json::json!({"spec": json["spec"]}))?.spec.unwrap_or_default();
            Some(Parsed::Workload {
                labels: spec.template.metadata.and_then(|metadata| metadata.labels).unwrap_or_default(),
                replicas: spec.replicas.unwrap_or(1).try_into().unwrap_or(0),
                pod: Box::new(spec.template.spec.unwrap_or_default()),
                unknown_fields: unknown_pod_fields(manifest)?,
            })
        }
        _ => None,
    };
    if parsed.is_some() && manifest.key().name.is_empty() {
        return Err(FieldFinding::new("metadata.name", "is required").into());
    }
    Ok(parsed)
}

fn unknown_pod_fields(manifest: &Manifest<'_>) -> Result<Vec<FieldFinding>, FieldFinding> {
    let mut fields = Vec::new();
    // A spec that cannot be decoded has been reported already.
    let _ = decode_spec::<DeploymentSpec>(&decode(&manifest.json)?, |field| fields.push(field));
    let findings = fields.into_iter().filter(|field| field.starts_with("spec.template.")).map(|field| {
        let hint = hint(field.rsplit('.').next().unwrap_or_default(), POD_FIELDS);
        FieldFinding::new(field, format!("is not a known field, and is ignored{hint}"))
    });
    Ok(findings.collect())
}
