//! One document, decoded as the kind that it says it is.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::api::{apps::v1::Deployment, core::v1 as core};
use kube::{ResourceExt, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    crd::{HTTPScaledObjectSpec, InterceptorRouteSpec},
    route::{Finding, InvalidRoute, RESPONSE_BODY_LABEL, Route, RouteKind, decode_spec},
    scaled_object::{ScaledObjectSpec, ScalerRef},
    service::{Endpoints, Service},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Program;
use crate::local::yaml::Document;

/// Fields of old add-on releases, which stored objects still have.
const RETIRED_FIELDS: [&str; 2] = ["spec.host", "spec.scaleTargetRef.deployment"];

type Labels = BTreeMap<String, String>;

pub(super) struct Object<'a> {
    file: &'a str,
    document: Document,
    pub(super) kind: String,
    pub(super) key: ObjectKey,
    pub(super) parsed: Parsed,
}

pub(super) enum Parsed {
    /// With the ScaledObject that the operator would generate.
    Route {
        route: Arc<Route>,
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
        program: Result<Arc<Program>, Finding>,
    },
}

impl<'a> Object<'a> {
    /// Returns `None` for a document that has problems, or that local mode has no use for.
    pub(super) fn parse(file: &'a str, document: Document, problems: &mut Vec<String>) -> Option<Self> {
        let json = document.to_json();
        match parse(&json) {
            Ok(parsed) => {
                let (key, parsed) = parsed?;
                Some(Self { file, document, kind: json["kind"].as_str()?.to_owned(), key, parsed })
            }
            Err(InvalidRoute(findings)) => {
                problems.extend(
                    findings
                        .iter()
                        .map(|finding| format!("{file}:{}: {finding}", document.line_of(&finding.field))),
                );
                None
            }
        }
    }

    pub(super) fn place(&self, field: &str) -> String {
        format!("{}:{}", self.file, self.document.line_of(field))
    }

    /// A message about one of the object's fields.
    pub(super) fn at(&self, field: &str, message: impl Display) -> String {
        format!("{}: {field}: {message}", self.place(field))
    }
}

fn invalid(field: &str, message: impl Display) -> InvalidRoute {
    InvalidRoute(vec![Finding::new(field, message)])
}

fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, InvalidRoute> {
    serde_path_to_error::deserialize(json).map_err(|error| invalid(&error.path().to_string(), error.inner()))
}

fn parse(json: &Value) -> Result<Option<(ObjectKey, Parsed)>, InvalidRoute> {
    let text = |field: &str| {
        json[field].as_str().ok_or_else(|| invalid(field, "is required in a Kubernetes object"))
    };
    let (kind, api_version) = (text("kind")?, text("apiVersion")?);
    let route_kind = RouteKind::ALL.into_iter().find(|route_kind| route_kind.to_string() == kind);
    let parsed = match (api_version, kind, route_kind) {
        (_, _, Some(route_kind)) if api_version != route_kind.resource().api_version => {
            return Err(invalid(
                "apiVersion",
                format!("must be {} for this kind", route_kind.resource().api_version),
            ));
        }
        (_, _, Some(route_kind)) => Some(route(route_kind, &decode(json)?)?),
        ("http.keda.sh/v1alpha1" | "http.keda.sh/v1beta1", ..) if kind != "HTTPScalingComponents" => {
            return Err(invalid(
                "kind",
                format!("{kind:?} is neither HTTPScaledObject nor InterceptorRoute"),
            ));
        }
        ("keda.sh/v1alpha1", "ScaledObject", _) => {
            let spec = decode_spec(&decode(json)?, drop).map_err(|finding| InvalidRoute(vec![finding]))?;
            Some(Parsed::ScaledObject(spec))
        }
        ("v1", "Service", _) => {
            let service: core::Service = decode(json)?;
            let selector = service.spec.as_ref().and_then(|spec| spec.selector.clone()).unwrap_or_default();
            Some(Parsed::Service { service: Service::from_object(service), selector })
        }
        ("discovery.k8s.io/v1", "EndpointSlice", _) => {
            Endpoints::from_object(decode(json)?).map(Parsed::Endpoints)
        }
        ("v1", "ConfigMap", _) => {
            let object: core::ConfigMap = decode(json)?;
            let labelled = object.labels().get(RESPONSE_BODY_LABEL).is_some_and(|value| value == "true");
            let data = object.data.into_iter().flatten().map(|(name, body)| (name, body.into()));
            labelled.then(|| Parsed::Bodies(data.collect()))
        }
        ("apps/v1", "Deployment" | "StatefulSet", _) => {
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
    let Some(parsed) = parsed else { return Ok(None) };
    let metadata = decode::<DynamicObject>(json)?.metadata;
    if metadata.name.as_deref().is_none_or(str::is_empty) {
        return Err(invalid("metadata.name", "is required"));
    }
    Ok(Some((ObjectKey::of(&metadata), parsed)))
}

/// As strict as `kubectl apply`: a misspelt `hosts` would otherwise make a catch-all.
fn route(kind: RouteKind, object: &DynamicObject) -> Result<Parsed, InvalidRoute> {
    let mut findings = Vec::new();
    let unknown = |field: String| {
        if !RETIRED_FIELDS.contains(&field.as_str()) {
            findings.push(Finding::new(field, format!("is not a field of {kind}")));
        }
    };
    // Folding reports a spec that does not decode.
    match kind {
        RouteKind::HttpScaledObject => drop(decode_spec::<HTTPScaledObjectSpec>(object, unknown)),
        RouteKind::InterceptorRoute => drop(decode_spec::<InterceptorRouteSpec>(object, unknown)),
    }
    let generated = ScaledObjectSpec::generate(kind, object, &ScalerRef::default());
    match Route::from_object(kind, object) {
        Ok(route) if findings.is_empty() => return Ok(Parsed::Route { route: Arc::new(route), generated }),
        Ok(_) => {}
        Err(InvalidRoute(errors)) => findings.extend(errors),
    }
    Err(InvalidRoute(findings))
}
