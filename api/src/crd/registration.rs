//! The two kinds that register an external scaler under a name.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::shared::{anything, conditions_schema};

/// The object's name becomes a trigger type in its namespace. From the admin namespace, it becomes
/// one everywhere.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "scalers.keda.sh",
    version = "v1alpha1",
    kind = "ExternalScalerRegistration",
    shortname = "esr",
    namespaced,
    status = "RegistrationStatus",
    doc = "An external scaler that triggers can name like a built-in one.",
    printcolumn = r#"{"name":"Address","type":"string","jsonPath":".spec.metadata.scalerAddress"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reachable","type":"string","jsonPath":".status.conditions[?(@.type==\"Reachable\")].status"}"#,
    printcolumn = r#"{"name":"Users","type":"integer","jsonPath":".status.users"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RegistrationSpec {
    /// `scalerAddress`, which is required; `enableTLS` and `unsafeSsl`; for an admin, the paths `caCert`,
    /// `tlsClientCert` and `tlsClientKey`. Any other key is a default for triggers.
    #[schemars(schema_with = "scalars")]
    pub metadata: BTreeMap<String, Value>,
    /// Keys of `metadata` that triggers cannot change.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub locked: Option<Vec<String>>,
    /// The name of a TriggerAuthentication, or `{name, kind}`. Its `secretTargetRef` gives `caCert`,
    /// `tlsClientCert` and `tlsClientKey`.
    #[serde(default)]
    #[schemars(schema_with = "anything")]
    pub authentication_ref: Option<Value>,
}

/// The object's name becomes a trigger type in the namespaces that it selects.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "scalers.keda.sh",
    version = "v1alpha1",
    kind = "ClusterExternalScalerRegistration",
    shortname = "cesr",
    status = "RegistrationStatus",
    doc = "An external scaler that triggers in many namespaces can name like a built-in one.",
    printcolumn = r#"{"name":"Address","type":"string","jsonPath":".spec.metadata.scalerAddress"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reachable","type":"string","jsonPath":".status.conditions[?(@.type==\"Reachable\")].status"}"#,
    printcolumn = r#"{"name":"Users","type":"integer","jsonPath":".status.users"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRegistrationSpec {
    #[serde(flatten)]
    pub registration: RegistrationSpec,
    /// A label selector for the namespaces that may use it. All of them if unset.
    pub namespace_selector: Option<LabelSelector>,
}

/// What was last observed.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegistrationStatus {
    /// The generation that its users' HPAs have been told of.
    pub observed_generation: Option<i64>,
    /// ScaledObjects and ScaledJobs that use it.
    pub users: Option<i32>,
    /// `Ready` says that triggers can name it, and `Reachable` that the scaler answers the relay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
}

fn scalars(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
