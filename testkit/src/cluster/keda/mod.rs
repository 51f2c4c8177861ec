//! KEDA, or a stand-in that makes the same calls.

mod adapter;
mod jobs;
mod real;
mod stand_in;
mod trigger;

use std::{env, fs, path::PathBuf};

pub use adapter::keda_api_service;
pub(super) use adapter::run_echo;
use anyhow::Result;
pub(super) use real::run as run_real;
use serde_json::{Value, json};
pub(super) use stand_in::run as run_stand_in;

use super::{Cluster, documents, third_party};

/// KEDA runs in this namespace, and reads the Secrets of ClusterTriggerAuthentications there.
const NAMESPACE: &str = "keda";
/// KEDA's operator watches these kinds, each given by its group, name and scope.
const KINDS: [(&str, &str, &str); 6] = [
    ("keda.sh", "ScaledObject", "Namespaced"),
    ("keda.sh", "ScaledJob", "Namespaced"),
    ("keda.sh", "TriggerAuthentication", "Namespaced"),
    ("keda.sh", "ClusterTriggerAuthentication", "Cluster"),
    ("eventing.keda.sh", "CloudEventSource", "Namespaced"),
    ("eventing.keda.sh", "ClusterCloudEventSource", "Cluster"),
];

/// Which KEDA a cluster runs. A cluster without the stand-in runs the real HPA controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Keda {
    RealOrStandIn,
    /// Without the real KEDA, an echo server replaces the metrics adapter, and nothing replaces KEDA's operator.
    RealOrEcho,
    Absent,
}

pub(super) fn binaries() -> Option<PathBuf> {
    env::var_os("KEDA_BIN_DIR").filter(|directory| !directory.is_empty()).map(PathBuf::from)
}

pub fn has_real_keda() -> bool {
    binaries().is_some()
}

/// Installs KEDA's own CRDs if their files are available, and otherwise CRDs without a schema.
pub(super) async fn install_crds(cluster: &Cluster) -> Result<()> {
    if third_party("keda").is_none() {
        eprintln!(
            "test cluster: KEDA's CRDs are not at hand (see CONTRIBUTING.md), so ScaledObjects are not validated"
        );
    }
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})).await?;
    let mut definitions = Vec::new();
    for (group, kind, scope) in KINDS {
        let plural = format!("{}s", kind.to_lowercase());
        match third_party(&format!("keda/{group}_{plural}.yaml")) {
            Some(file) => definitions.extend(documents(&fs::read_to_string(file)?)?),
            None => definitions.push(schemaless(group, kind, &plural, scope)),
        }
    }
    cluster.install_crds(definitions).await
}

fn schemaless(group: &str, kind: &str, plural: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}
