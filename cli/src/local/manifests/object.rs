//! Decodes one manifest as the kind that it names.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::api::{apps::v1::Deployment, core::v1 as core};
use kube::ResourceExt;
use rouse_api::{
    ObjectKey,
    route::{FieldFinding, InvalidRoute, RESPONSE_BODY_LABEL, Route, RouteKind, decode_spec},
    scaled_object::{ScaledObjectSpec, ScalerRef},
    service::{Endpoints, Service},
};
use rouse_diagnosis::snapshot::{CONFIG_MAP, ENDPOINT_SLICE, SCALED_OBJECT, SERVICE};

use super::program::Program;
use crate::input::{Manifest, Problem, decode};

type Labels = BTreeMap<String, String>;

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
    Bodies(HashMap<String, Bytes>),
    Workload {
        labels: Labels,
        replicas: usize,
        /// A workload that cannot run is an error only if a route leads to it.
        program: Result<Arc<Program>, FieldFinding>,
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
            let labelled = object.labels().get(RESPONSE_BODY_LABEL).is_some_and(|value| value == "true");
            let data = object.data.into_iter().flatten().map(|(name, body)| (name, body.into()));
            labelled.then(|| Parsed::Bodies(data.collect()))
        }
        ("apps/v1", "Deployment" | "StatefulSet") => {
            // The fields that matter here are the same in both kinds.
            let spec =
                decode::<Deployment>(&serde_json::json!({"spec": json["spec"]}))?.spec.unwrap_or_default();
            Some(Parsed::Workload {
                labels: spec.template.metadata.and_then(|metadata| metadata.labels).unwrap_or_default(),
                replicas: spec.replicas.unwrap_or(1).try_into().unwrap_or(0),
                program: Program::from_pod(spec.template.spec.unwrap_or_default()).map(Arc::new),
            })
        }
        _ => None,
    };
    if parsed.is_some() && manifest.key().name.is_empty() {
        return Err(FieldFinding::new("metadata.name", "is required").into());
    }
    Ok(parsed)
}
