//! The Deployments, StatefulSets and Rollouts that a Service can lead to.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{apps::v1::StatefulSetPersistentVolumeClaimRetentionPolicy, core::v1::ContainerPort},
    jiff::Timestamp,
};
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use serde::{Deserialize, Serialize};

use crate::scaled_object::WorkloadRef;

/// Argo Rollouts adds this key to a Service's selector, and its label to pods, but not to the template.
const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";
/// These controllers put back what is in Git, which includes a workload's replicas.
const GITOPS_MANAGERS: [&str; 2] = ["argocd-controller", "kustomize-controller"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, derive_more::Display)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    Rollout,
}

impl WorkloadKind {
    pub const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::Rollout];

    pub fn resource(self) -> ApiResource {
        let (group, version) =
            if self == Self::Rollout { ("argoproj.io", "v1alpha1") } else { ("apps", "v1") };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &self.to_string()))
    }
}

/// Decodes a workload without most of its pod template, which is most of its size.
#[derive(Deserialize)]
pub struct WorkloadObject {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    replicas: Option<i32>,
    #[serde(default)]
    template: Template,
    workload_ref: Option<WorkloadRef>,
    persistent_volume_claim_retention_policy: Option<StatefulSetPersistentVolumeClaimRetentionPolicy>,
}

#[derive(Default, Deserialize)]
struct Template {
    #[serde(default)]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    ports: Option<Vec<ContainerPort>>,
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{kind} {name}")]
pub struct Workload {
    pub kind: WorkloadKind,
    pub name: String,
    pub replicas: i32,
    pub pod_labels: BTreeMap<String, String>,
    pub named_ports: BTreeMap<String, i32>,
    /// The pod template asks for a service mesh's proxy, or with `false` declines it.
    pub wants_mesh: Option<bool>,
    /// Kubernetes deletes a pod's volumes when the workload is scaled down.
    pub deletes_volumes: bool,
    /// The kind and the name of the controller that owns the workload.
    pub controller: Option<String>,
    /// A Rollout may take its pod template from the Deployment of this name.
    pub template_from: Option<String>,
    /// A GitOps controller was the last to set the replicas, and last wrote the workload at this time.
    pub synced_by: Option<(&'static str, Timestamp)>,
}

impl Workload {
    pub fn new(kind: WorkloadKind, WorkloadObject { metadata, spec }: WorkloadObject) -> Self {
        let owner = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let synced_by = metadata.managed_fields.iter().flatten().find_map(|entry| {
            let manager = GITOPS_MANAGERS.into_iter().find(|name| entry.manager.as_deref() == Some(name))?;
            entry.fields_v1.as_ref()?.0["f:spec"].get("f:replicas")?;
            Some((manager, entry.time.as_ref()?.0))
        });
        let PodSpec { containers, init_containers } = spec.template.spec;
        let ports =
            containers.into_iter().chain(init_containers).flat_map(|container| container.ports).flatten();
        let when_scaled = spec.persistent_volume_claim_retention_policy.and_then(|policy| policy.when_scaled);
        Self {
            kind,
            deletes_volumes: when_scaled.as_deref() == Some("Delete"),
            named_ports: ports.filter_map(|port| Some((port.name?, port.container_port))).collect(),
            replicas: spec.replicas.unwrap_or(1),
            wants_mesh: Self::mesh_choice(&spec.template.metadata),
            pod_labels: spec.template.metadata.labels.unwrap_or_default(),
            controller: owner.map(|owner| format!("{} {}", owner.kind, owner.name)),
            template_from: spec.workload_ref.map(|deployment| deployment.name),
            synced_by,
            name: metadata.name.unwrap_or_default(),
        }
    }

    /// Returns what a pod template or a Namespace says to Istio or Linkerd, if it says anything.
    pub fn mesh_choice(metadata: &ObjectMeta) -> Option<bool> {
        const SWITCHES: [&str; 5] = [
            "sidecar.istio.io/inject",
            "istio-injection",
            "istio.io/dataplane-mode",
            "istio.io/rev",
            "linkerd.io/inject",
        ];
        let find = |name: &str| {
            [&metadata.labels, &metadata.annotations].into_iter().flatten().find_map(|map| map.get(name))
        };
        SWITCHES
            .into_iter()
            .find_map(find)
            .map(|value| !["false", "disabled", "none"].contains(&value.as_str()))
    }

    /// An empty selector selects nothing, as it does for a Service.
    pub fn is_selected_by<'a>(&self, selector: impl IntoIterator<Item = (&'a String, &'a String)>) -> bool {
        let mut terms = selector
            .into_iter()
            .filter(|(name, _)| *name != ROLLOUT_HASH && *name != super::ATTACHED)
            .peekable();
        terms.peek().is_some() && terms.all(|(name, value)| self.pod_labels.get(name) == Some(value))
    }

    pub fn reference(&self) -> WorkloadRef {
        let ApiResource { api_version, kind, .. } = self.kind.resource();
        WorkloadRef { api_version: Some(api_version), kind: Some(kind), name: self.name.clone() }
    }
}

/// The workload as it was before it first slept. The private Service keeps this, for `rouse detach` to read too.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Origin {
    pub kind: WorkloadKind,
    pub name: String,
    /// This is at least one, so that a workload which is given back always runs.
    pub replicas: i32,
}

impl Origin {
    pub const ANNOTATION: &str = "http.keda.sh/workload";

    pub fn of_workload(workload: &Workload) -> Self {
        Self { kind: workload.kind, name: workload.name.clone(), replicas: workload.replicas.max(1) }
    }

    pub fn of_private_service(metadata: &ObjectMeta) -> Option<Self> {
        let origin: Self =
            serde_json::from_str(metadata.annotations.as_ref()?.get(Self::ANNOTATION)?).ok()?;
        // A tenant can write the annotation, and the name is about to become part of a path.
        (crate::is_dns_name(&origin.name) && origin.replicas > 0).then_some(origin)
    }

    pub fn is_of(&self, workload: &Workload) -> bool {
        self.kind == workload.kind && self.name == workload.name
    }
}
