//! Turns an object's scaling block into the specs of its children.
//!
//! The specs stay JSON, because most of their fields pass to KEDA unread.

use std::collections::BTreeMap;

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use rouse_api::{
    crd::InterceptorRouteSpec,
    registration::scalar_text,
    route::{Route, RouteKind, decode_spec},
    scaled_object::{DEFAULT_MAX_REPLICAS, ScalerRef, Trigger},
};
use serde_json::{Map, Value, json};

use super::{Listing, listing::Source};
use crate::model::Kind;

const SCALABLE_LABEL: &str = "duck.keda.sh/scalable";
const MAX_BYTES: usize = 64 * 1024;
/// KEDA puts `keda-hpa-` before a ScaledObject's name, and the result must fit a label.
const MAX_NAME_CHARS: usize = 54;
const UID_CHARS: usize = 8;
const DEFAULT_CONCURRENCY: i32 = 100;

// These fields go to KEDA unchanged. Any other field is refused, because it could name a different target.
const FOR_BOTH: [&str; 4] = ["minReplicaCount", "maxReplicaCount", "pollingInterval", "triggers"];
const FOR_OBJECTS: [&str; 5] =
    ["idleReplicaCount", "cooldownPeriod", "initialCooldownPeriod", "advanced", "fallback"];
const FOR_JOBS: [&str; 5] =
    ["jobTargetRef", "successfulJobsHistoryLimit", "failedJobsHistoryLimit", "scalingStrategy", "rollout"];

#[derive(Debug)]
pub(crate) struct Block {
    /// Every child has this name.
    pub name: String,
    pub specs: BTreeMap<Kind, Value>,
}

/// Returns whether the object asks to be scaled from its own block.
pub(crate) fn is_labelled(object: &DynamicObject) -> bool {
    object.labels().get(SCALABLE_LABEL).is_some_and(|value| value == "true")
}

impl Block {
    /// The message of an error says where the block is, and what is wrong with it.
    pub(crate) fn of(parent: &DynamicObject, listing: &Listing, scaler: &ScalerRef) -> Result<Self, String> {
        let place = match &listing.block {
            Source::Field(path) => path.to_string(),
            Source::Annotation(name) => format!("annotation {name}"),
        };
        Self::parse(parent, listing, scaler).map_err(|fault| format!("{place}: {fault}"))
    }

    fn parse(parent: &DynamicObject, listing: &Listing, scaler: &ScalerRef) -> Result<Self, String> {
        let mut fields = read(parent, &listing.block)?;
        fields.retain(|_, value| !value.is_null());
        let name = child_name(parent, &listing.resource);
        let is_job = fields.contains_key("jobTargetRef");
        if is_job && !listing.allows_jobs {
            return Err("jobTargetRef: the ScalableKind does not have allowJobs".into());
        }
        let http = if is_job { None } else { fields.remove("http") };
        let known = [&FOR_BOTH[..], if is_job { &FOR_JOBS } else { &FOR_OBJECTS }].concat();
        if let Some(unknown) = fields.keys().find(|field| !known.contains(&field.as_str())) {
            let rest = if is_job { "" } else { ", http and jobTargetRef" };
            return Err(format!("{unknown}: is not one of {}{rest}", known.join(", ")));
        }
        let mut spec = Value::Object(fields);
        check_bounds(&spec)?;
        // KEDA would take over any HPA of that name.
        if !spec["advanced"]["horizontalPodAutoscalerConfig"]["name"].is_null() {
            return Err("advanced.horizontalPodAutoscalerConfig.name: cannot be set in a block".into());
        }
        let route = http.map(|http| route(http, parent, listing)).transpose()?;
        let mut triggers = triggers(spec["triggers"].take())?;
        let mut specs = BTreeMap::new();
        if let Some(route) = route {
            specs.insert(Kind::InterceptorRoute, route);
            triggers.push(json!(Trigger::for_route(RouteKind::InterceptorRoute, &name, scaler)));
        }
        if triggers.is_empty() {
            return Err("there is nothing to scale on. Give triggers or http".into());
        }
        spec["triggers"] = triggers.into();
        if !is_job {
            spec["scaleTargetRef"] = reference(&listing.resource, &parent.name_any());
            if listing.adapter.is_some() {
                specs.insert(Kind::ScaleAdapter, json!({"targetRef": spec["scaleTargetRef"]}));
                spec["scaleTargetRef"] = reference(&Kind::ScaleAdapter.resource(), &name);
            }
        }
        specs.insert(if is_job { Kind::ScaledJob } else { Kind::ScaledObject }, spec);
        Ok(Self { name, specs })
    }
}

fn reference(resource: &ApiResource, name: &str) -> Value {
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": name})
}

fn read(parent: &DynamicObject, source: &Source) -> Result<Map<String, Value>, String> {
    let within_limit = |text: &str| match text.len() {
        ..=MAX_BYTES => Ok(()),
        _ => Err(format!("is larger than {} KiB", MAX_BYTES / 1024)),
    };
    let block = match source {
        Source::Field(path) => path.get(&parent.data).clone(),
        Source::Annotation(name) => {
            let text = parent.annotations().get(name).map_or("null", String::as_str);
            within_limit(text)?;
            serde_saphyr::from_str(text).map_err(|error| format!("is neither YAML nor JSON: {error}"))?
        }
    };
    within_limit(&block.to_string())?;
    match block {
        Value::Object(fields) => Ok(fields),
        Value::Null if matches!(source, Source::Annotation(_)) => Err("is missing".into()),
        Value::Null => {
            Err("is missing. If the kind's schema prunes it, have the ScalableKind name an annotation".into())
        }
        _ => Err("must be a map".into()),
    }
}

/// The name includes the kind, so that it differs from other kinds' children and from users' routes.
fn child_name(parent: &DynamicObject, resource: &ApiResource) -> String {
    let name = format!("{}-{}", parent.name_any(), resource.kind.to_lowercase());
    if name.len() <= MAX_NAME_CHARS {
        return name;
    }
    let start: String = name.chars().take(MAX_NAME_CHARS - UID_CHARS - 1).collect();
    let uid: String = parent.uid().unwrap_or_default().chars().take(UID_CHARS).collect();
    format!("{}-{uid}", start.trim_end_matches(['.', '-']))
}

/// Refuses values that KEDA's schema admits, but with which KEDA would stop scaling.
fn check_bounds(spec: &Value) -> Result<(), String> {
    let number = |field: &str| match &spec[field] {
        Value::Null => Ok(None),
        value => value.as_u64().map(Some).ok_or(format!("{field}: must be a whole number, 0 or more")),
    };
    for field in ["pollingInterval", "cooldownPeriod", "initialCooldownPeriod"] {
        number(field)?;
    }
    let min = number("minReplicaCount")?.unwrap_or(0);
    let max = number("maxReplicaCount")?.unwrap_or(DEFAULT_MAX_REPLICAS as u64);
    if min > max {
        return Err(format!("minReplicaCount: {min} is above maxReplicaCount, which is {max}"));
    }
    match number("idleReplicaCount")? {
        Some(idle) if idle >= min => Err("idleReplicaCount: must be below minReplicaCount".into()),
        _ => Ok(()),
    }
}

/// Returns the triggers with each value of their metadata as a string, as KEDA requires.
fn triggers(given: Value) -> Result<Vec<Value>, String> {
    let triggers =
        serde_json::from_value::<Option<Vec<Value>>>(given).map_err(|_| "triggers: must be a list")?;
    let mut triggers = triggers.unwrap_or_default();
    for (index, trigger) in triggers.iter_mut().enumerate() {
        if !trigger["type"].is_string() {
            return Err(format!("triggers[{index}].type: is required"));
        }
        let metadata = &mut trigger["metadata"];
        if metadata.is_null() {
            *metadata = json!({});
        }
        let place = format!("triggers[{index}].metadata");
        for (key, value) in metadata.as_object_mut().ok_or(format!("{place}: must be a map"))? {
            let fault = || format!("{place}.{key}: must be a string, a number or a boolean");
            *value = scalar_text(value).ok_or_else(fault)?.into();
        }
    }
    Ok(triggers)
}

/// Returns an InterceptorRoute's spec, which is the block's `http` with defaults filled in.
fn route(mut spec: Value, parent: &DynamicObject, listing: &Listing) -> Result<Value, String> {
    let fields = spec.as_object_mut().ok_or("http: must be a map")?;
    // These fields would make the operator write objects that the ScalableKind does not allow.
    if let Some(field) = ["workload", "ingressService"].into_iter().find(|field| fields.contains_key(*field))
    {
        return Err(format!("http.{field}: cannot be set in a block"));
    }
    fields.entry("scalingMetric").or_insert(json!({"concurrency": {"targetValue": DEFAULT_CONCURRENCY}}));
    if !fields.contains_key("target") {
        let service =
            listing.service.as_ref().ok_or("http.target: is required, as the ScalableKind has no service")?;
        spec["target"] =
            json!({"service": service.name.replace("{name}", &parent.name_any()), "port": service.port});
    }
    let kind = RouteKind::InterceptorRoute;
    let route = DynamicObject::new(&parent.name_any(), &kind.resource()).data(json!({ "spec": spec }));
    let mut fault = Route::from_object(kind, &route).err().map(|invalid| invalid.to_string());
    let _ = decode_spec::<InterceptorRouteSpec>(&route, |field| {
        fault = Some(format!("{field}: is not a known field"))
    });
    fault.map_or(Ok(spec), |fault| Err(fault.replace("spec.", "http.")))
}
