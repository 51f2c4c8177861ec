//! ScalableKind and ScaleAdapter, which let KEDA scale objects of any kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::shared::{anything, conditions_schema};

/// Name it as its CRD is named, such as `kafkabridges.kafka.strimzi.io`.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "duck.keda.sh",
    version = "v1alpha1",
    kind = "ScalableKind",
    status = "ScalableKindStatus",
    doc = "A kind whose objects may be scaled from a block of their own, or through a ScaleAdapter.",
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.kind"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Labelled","type":"integer","jsonPath":".status.labelled"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ScalableKindSpec {
    /// The group and version to read and write it in.
    #[schemars(length(min = 1))]
    pub api_version: String,
    /// The kind, which must be namespaced.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The namespaces in which this applies. All of them if unset.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub namespaces: Option<Vec<String>>,
    /// Where a labelled object has its scaling block. `.status.kedaSpec` if unset.
    pub block: Option<BlockSource>,
    /// The Service of a block whose `http` has no `target`.
    pub service: Option<ServiceTemplate>,
    /// Whether a block may have a `jobTargetRef`. Whoever can write the block can then run any pod in its namespace.
    pub allow_jobs: Option<bool>,
    /// For a kind without a usable `/scale`. Labelled objects then get a ScaleAdapter, and any adapter may use these fields.
    pub adapter: Option<FieldMapping>,
    /// Further fields that adapters may read.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "set"))]
    pub readable_fields: Option<Vec<String>>,
    /// Further fields that adapters may read and write, all under `.spec`.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "set"))]
    pub writable_fields: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.path) != has(self.annotation)", "message": "set either 'path' or 'annotation'"}
]))]
pub struct BlockSource {
    /// A field, such as `.spec.scaling`.
    pub path: Option<String>,
    /// An annotation that holds the block as YAML or JSON, for a schema that would prune the field.
    #[schemars(length(min = 1))]
    pub annotation: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ServiceTemplate {
    /// Its name, in which `{name}` stands for the object's.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Its port.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldMapping {
    /// The field that takes the count, such as `.spec.tasksMax`.
    pub replicas_path: String,
    /// The field that has the count in effect. If unset or absent, that is the count last written.
    pub status_path: Option<String>,
    /// What to write in place of a count of zero.
    pub zero: Option<ZeroValue>,
    /// A label selector for the object's pods, in which `{name}` stands for its name. The default selects
    /// none, which is enough for `AverageValue` targets.
    #[schemars(length(min = 1, max = 1024))]
    pub selector: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ZeroValue {
    /// The field to write, such as `.spec.state`. `replicasPath` if unset.
    pub path: Option<String>,
    /// The string, number or boolean that means zero.
    #[schemars(schema_with = "anything")]
    pub value: Value,
    /// The value that undoes it. If this is set, any third value is left alone; if not, the field is removed.
    #[serde(default)]
    #[schemars(schema_with = "anything")]
    pub otherwise: Option<Value>,
}

/// What the operator last observed.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct ScalableKindStatus {
    /// Objects that have the label `duck.keda.sh/scalable: "true"`.
    pub labelled: Option<i32>,
    /// `Ready` says that the operator is watching the kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
}

/// The target's kind must be listed in a ScalableKind.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "duck.keda.sh",
    version = "v1alpha1",
    kind = "ScaleAdapter",
    namespaced,
    status = "ScaleAdapterStatus",
    doc = "A complete /scale for an object that has none, or none that an autoscaler can use.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.targetRef.kind"}"#,
    printcolumn = r#"{"name":"Target","type":"string","jsonPath":".spec.targetRef.name"}"#,
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Current","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ScaleAdapterSpec {
    /// The object to scale, in this namespace.
    pub target_ref: TargetRef,
    /// The count. If unset, the operator fills in the target's present one.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// The target's fields, of those that its ScalableKind lists. That kind's `adapter` if unset.
    pub fields: Option<FieldMapping>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    /// Its API version, of which only the group counts.
    #[schemars(length(min = 1))]
    pub api_version: String,
    /// Its kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// What the operator last observed.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct ScaleAdapterStatus {
    /// The target's count.
    pub replicas: Option<i32>,
    /// The selector that `/scale` gives.
    pub selector: Option<String>,
    /// `Ready` says that the target follows the count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
}
