//! Why a ScaledObject would not scale its workload, of whatever kind that is.
//!
//! Workloads are not watched, which would take rights to every kind. Each is examined when its
//! ScaledObject or its HPA changes, and again after a pause.

mod discovery;
mod examination;
mod probe;

use std::{fmt, time::Duration};

pub(crate) use discovery::Discovery;
pub(crate) use examination::examine;
use kube::api::DynamicObject;
use rouse_api::{ObjectKey, owner_references::owner_of_kind, scaled_object};
use rouse_platform::cluster::status::Verdict;
use serde_json::Value;

use crate::{cache::Cache, duck::adapter, hpas::MetricTargets};

/// An object that something scales, in whichever version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) key: ObjectKey,
}

impl Target {
    /// From a reference in `holder`, with KEDA's defaults.
    pub(crate) fn named_by(holder: &ObjectKey, reference: &Value) -> Self {
        let kind =
            reference["kind"].as_str().filter(|kind| !kind.is_empty()).unwrap_or(scaled_object::DEFAULT_KIND);
        let key = holder.sibling(reference["name"].as_str().unwrap_or_default());
        Self { group: scaled_object::group_of(api_version(reference)).into(), kind: kind.into(), key }
    }
}

fn api_version(reference: &Value) -> &str {
    reference["apiVersion"]
        .as_str()
        .filter(|version| !version.is_empty())
        .unwrap_or(scaled_object::DEFAULT_API_VERSION)
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key.name)
    }
}

/// What a ScaledObject asks of its workload.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subject {
    pub(crate) target: Target,
    api_version: String,
    fewest: i32,
    /// The HPA has a range to move it in.
    grows: bool,
}

impl Subject {
    pub(crate) fn of(key: &ObjectKey, spec: &Value) -> Self {
        let count = |field: &str| spec[field].as_i64().and_then(|count| i32::try_from(count).ok());
        let (reference, min) = (&spec["scaleTargetRef"], count("minReplicaCount").unwrap_or(0));
        Self {
            target: Target::named_by(key, reference),
            api_version: api_version(reference).into(),
            fewest: count("idleReplicaCount").unwrap_or(min),
            grows: count("maxReplicaCount").is_none_or(|max| max > min.max(1)),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Diagnosis {
    Sound,
    TooEarly,
    /// With the reason that the workload could not be examined.
    Unknown(String),
    Fault(Verdict),
}

pub(crate) struct Examination {
    pub(crate) subject: Subject,
    pub(crate) diagnosis: Diagnosis,
    /// Until the next one, while all is not well.
    pause: Duration,
}

#[derive(PartialEq)]
pub(crate) struct Hpa {
    pub(crate) target: Target,
    pub(crate) metrics: MetricTargets,
    is_kedas: bool,
    /// Why it cannot scale. A change is a reason to look at the workload again.
    complaints: Vec<Value>,
}

impl Hpa {
    pub(crate) fn new(key: &ObjectKey, object: &DynamicObject) -> Self {
        let conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
        let complaints = conditions.map(|condition| condition["reason"].clone());
        Self {
            target: Target::named_by(key, &object.data["spec"]["scaleTargetRef"]),
            metrics: MetricTargets::of(&object.data["spec"]),
            is_kedas: owner_of_kind(&object.metadata, &scaled_object::resource()).is_some(),
            complaints: complaints.filter(|it| *it == "FailedGetScale" || *it == "InvalidSelector").collect(),
        }
    }
}

/// Whether the ScaledObject still awaits its first diagnosis. Until then, what was reported stands.
pub(crate) fn is_pending(cache: &Cache, key: &ObjectKey) -> bool {
    cache.installation.diagnose_workloads && diagnosis(cache, key).is_none()
}

pub(crate) fn diagnosis<'a>(cache: &'a Cache, key: &ObjectKey) -> Option<&'a Diagnosis> {
    let (examination, stored) = (cache.autoscalers.examinations.get(key)?, cache.scaled_objects.get(key)?);
    (examination.subject == stored.subject).then_some(&examination.diagnosis)
}

/// Our own findings come before KEDA's, which seldom name the cause.
pub(crate) fn fault(cache: &Cache, key: &ObjectKey) -> Option<Verdict> {
    let stored = cache.scaled_objects.get(key)?;
    let found = match diagnosis(cache, key) {
        Some(Diagnosis::Fault(verdict)) => Some(verdict.clone()),
        _ => None,
    };
    let target = &stored.subject.target;
    let (adapted, adapter_fault) = adapter::behind(&cache.duck, target).unzip();
    let rival = || [target].into_iter().chain(&adapted).find_map(|it| rival(cache, key, it, target));
    stored
        .pause
        .clone()
        .or(adapter_fault.flatten())
        .or(found)
        .or_else(rival)
        .or_else(|| stored.failure.clone())
}

/// Another that scales `target`, which the ScaledObject `key` does by way of `workload`.
fn rival(cache: &Cache, key: &ObjectKey, target: &Target, workload: &Target) -> Option<Verdict> {
    let autoscalers = &cache.autoscalers;
    let objects =
        autoscalers.scaled_objects_on(target).filter(|other| *other != key).map(|it| ("ScaledObject", it));
    let hpas = autoscalers
        .hpas_on(target)
        .filter(|(_, hpa)| !hpa.is_kedas)
        .map(|(it, _)| ("HorizontalPodAutoscaler", it));
    // Of two adapters on one object, the younger stands back and says so.
    let adapters = adapter::writers(&cache.duck, target)
        .filter(|_| target == workload)
        .map(|(it, _)| ("ScaleAdapter", it));
    let (kind, other) = objects.chain(hpas).chain(adapters).next()?;
    let message = format!(
        "{kind} {} and ScaledObject {} both scale {target}, and undo each other's work. Keep only one.",
        other.name, key.name
    );
    Some(Verdict::no("AutoscalerConflict", message))
}
