//! Rules about whether KEDA and the HPA can scale a workload, of whatever kind, through its `/scale`.

use std::time::Duration;

use k8s_openapi::{api::autoscaling::v1::Scale, jiff::Timestamp};
use rouse_api::{ObjectKey, attach};

use crate::{Finding, finding::CREATE_IT};

/// A new object gets this long for its own operator to write a selector into its status.
const SELECTOR_GRACE: Duration = Duration::from_secs(5);
const ADAPT: &str = "scale it through a ScaleAdapter";

/// A workload, and what its ScaledObject asks of it.
#[derive(derive_more::Display)]
#[display("{kind} {name}")]
pub struct Workload<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    /// The ScaledObject's `idleReplicaCount`, or else its `minReplicaCount`.
    pub fewest_replicas: i32,
    /// The ScaledObject's bounds leave the HPA room to add replicas.
    pub can_grow: bool,
    /// This is `None` for a built-in kind, and for a CRD that the caller may not read.
    pub schema: Option<&'a ScaleSchema>,
}

/// What a CRD says about its `/scale` subresource.
pub struct ScaleSchema {
    pub replicas_path: String,
    /// The lowest value that the schema allows at `replicas_path`.
    pub minimum: f64,
    pub selector_path: Option<String>,
    pub other_replicas: Option<OtherReplicas>,
}

/// The kind has a `.spec.replicas` that its `/scale` does not write, but that KEDA reads as the count.
#[derive(Clone, Copy)]
pub enum OtherReplicas {
    AlwaysSet,
    Optional,
}

/// How far the caller got in reading the workload's `/scale`. The variants are in the order of the steps.
pub enum Lookup {
    /// Discovery lists no namespaced kind of this name.
    KindNotFound,
    NoScaleSubresource,
    /// KEDA's `account` lacks a right. `resource` is a plural, such as `widgets` or `widgets/scale`.
    Forbidden {
        account: ObjectKey,
        verb: &'static str,
        group: String,
        resource: String,
    },
    ObjectNotFound,
    /// The API server fails `/scale`, because the object does not set its replica field.
    ReplicasUnset,
    Found(Box<Scale>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Diagnosis {
    Sound,
    /// The object is so new that its operator may not have written a selector yet.
    TooEarly,
    /// The workload could not be examined, for this reason.
    Unknown(String),
    Fault(Finding),
}

pub fn not_found(kind: &str, name: &str) -> Finding {
    Finding::new("TargetNotFound", format!("{kind} {name} does not exist"), CREATE_IT)
}

impl Workload<'_> {
    pub fn diagnose(&self, lookup: &Lookup, now: Timestamp) -> Diagnosis {
        let Self { api_version, kind, name, .. } = self;
        Diagnosis::Fault(match lookup {
            Lookup::KindNotFound => Finding::new(
                "KindNotFound",
                format!("{api_version} has no namespaced kind {kind}"),
                "Correct the apiVersion and the kind, or install its CRD.",
            ),
            Lookup::NoScaleSubresource => Finding::new(
                "NoScaleSubresource",
                format!("{kind} has no /scale subresource"),
                format!("Add one to its CRD, or {ADAPT}."),
            ),
            Lookup::Forbidden { account, verb, group, resource } => Finding::new(
                "Forbidden",
                format!(
                    "KEDA's ServiceAccount {account} may not {verb} {resource} in the API group {group:?}"
                ),
                "Grant that, as with rbac.scaledRefKinds in KEDA's chart.",
            ),
            Lookup::ObjectNotFound => not_found(kind, name),
            Lookup::ReplicasUnset => {
                let field = self.schema.map_or("its replica field", |schema| &schema.replicas_path);
                let message = format!("{self} does not set {field}, so its /scale fails");
                Finding::new("ReplicasUnset", message, "Set it.")
            }
            Lookup::Found(scale) => return self.check_scale(scale, now),
        })
    }

    fn check_scale(&self, scale: &Scale, now: Timestamp) -> Diagnosis {
        let selector = self.check_selector(scale, now);
        let Some(ScaleSchema { replicas_path, minimum, selector_path, other_replicas }) = self.schema else {
            return selector;
        };
        if *minimum > f64::from(self.fewest_replicas) {
            let message = format!(
                "The schema of {} keeps {replicas_path} at {minimum} or more, so it cannot go to {}",
                self.kind, self.fewest_replicas
            );
            let lead = match selector_path {
                Some(_) => "Raise the minimum replicas, or",
                None => "It has no selector either, so",
            };
            let fix = format!("{lead} {ADAPT} that has another value for zero.");
            return Diagnosis::Fault(Finding::new("SchemaMinimum", message, fix));
        }
        let misread =
            format!("KEDA reads .spec.replicas of {self} as its count, but /scale writes {replicas_path}");
        match other_replicas {
            Some(OtherReplicas::AlwaysSet) => {
                let fix = format!("So it cannot tell when it is at zero; {ADAPT}.");
                Diagnosis::Fault(Finding::new("ReplicasMisread", misread, fix))
            }
            Some(OtherReplicas::Optional) if selector == Diagnosis::Sound => {
                Diagnosis::Unknown(format!("{misread}. If the first is set, {ADAPT}"))
            }
            _ => selector,
        }
    }

    fn check_selector(&self, scale: &Scale, now: Timestamp) -> Diagnosis {
        let selector = scale.status.as_ref().and_then(|status| status.selector.as_deref());
        if !self.can_grow || selector.is_some_and(|selector| !selector.is_empty()) {
            return Diagnosis::Sound;
        }
        let is_new =
            scale.metadata.creation_timestamp.as_ref().is_some_and(|time| time.0 > now - SELECTOR_GRACE);
        let fix = match self.schema.map(|schema| &schema.selector_path) {
            Some(None) => "Its CRD has no labelSelectorPath. Add one".into(),
            _ if is_new => return Diagnosis::TooEarly,
            Some(Some(path)) => format!(
                "Its CRD's labelSelectorPath is {path}, where nothing has been written. Point that at the field \
                 that its operator writes"
            ),
            None => "Give its CRD a labelSelectorPath that its operator writes".into(),
        };
        let message = format!("The /scale of {self} has no selector, so it wakes but the HPA never grows it");
        Diagnosis::Fault(Finding::new("SelectorMissing", message, format!("{fix}, or {ADAPT}.")))
    }
}

/// Returns a finding if a GitOps controller has written the workload's replicas since `scaled_since`.
pub fn reverted_replicas(workload: &attach::Workload, scaled_since: Timestamp) -> Option<Finding> {
    let (manager, _) = workload.synced_by.filter(|(_, time)| *time > scaled_since)?;
    let (controller, fix) = if manager.starts_with("argocd") {
        let kind = &workload.kind;
        let group = kind.resource().group;
        let fix = format!(
            "Add {{group: {group}, kind: {kind}, jsonPointers: [/spec/replicas]}} to the Application's \
             ignoreDifferences, with the sync option RespectIgnoreDifferences=true."
        );
        ("Argo CD", fix)
    } else {
        ("Flux", "Remove `replicas` from its manifest.".into())
    };
    let message = format!("{controller} sets the replicas of {workload}, which undoes its sleep");
    Some(Finding::new("ReplicasReverted", message, fix))
}
