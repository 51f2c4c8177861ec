//! HTTPScalingComponents, which asks for a tenant's own fleet.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ResourceRequirements, Toleration},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shared::conditions_schema;

/// A fleet: interceptors and scalers that serve one namespace. What is not set here is as in the
/// shared fleet.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "http.keda.sh",
    version = "v1alpha1",
    kind = "HTTPScalingComponents",
    plural = "httpscalingcomponents",
    shortname = "httpsc",
    namespaced,
    status = "HTTPScalingComponentsStatus",
    doc = "Interceptors and scalers for one tenant's namespace. Create it in the admin namespace.",
    scale(
        spec_replicas_path = ".spec.interceptor.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Tenant","type":"string","jsonPath":".spec.watchNamespace"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Interceptors","type":"integer","jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct HTTPScalingComponentsSpec {
    /// The namespace that the fleet serves. It cannot be changed.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "cannot be changed; create another fleet"}
    ]))]
    pub watch_namespace: String,
    /// Makes the shared fleet stop serving the namespace, once this one has taken over.
    pub exclusive: Option<bool>,
    /// The image of both components. The operator's own if unset.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The interceptors. `/scale` sets their replicas.
    #[schemars(extend("default" = {}))]
    pub interceptor: Option<FleetComponent>,
    /// The scalers.
    #[schemars(extend("default" = {}))]
    pub scaler: Option<FleetComponent>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetComponent {
    /// How many pods to run.
    #[schemars(range(min = 1), extend("default" = 2))]
    pub replicas: Option<i32>,
    /// Each pod's requests and limits, as in a container.
    pub resources: Option<ResourceRequirements>,
    /// Environment variables by name, such as `KEDA_HTTP_REQUEST_TIMEOUT: 30s`.
    pub settings: Option<BTreeMap<String, String>>,
    /// Labels of the nodes to run on, as in a pod.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Taints to tolerate, as in a pod.
    pub tolerations: Option<Vec<Toleration>>,
}

/// What the operator last observed.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HTTPScalingComponentsStatus {
    /// How far the hand-over has come. Unset while the fleet is refused.
    pub phase: Option<FleetPhase>,
    /// Interceptor pods.
    pub replicas: Option<i32>,
    /// Interceptor pods that are ready.
    pub ready_replicas: Option<i32>,
    /// Selects the interceptor pods.
    pub selector: Option<String>,
    /// The Service to send the tenant's traffic to, in this namespace.
    pub proxy_service: Option<String>,
    /// The `scalerAddress` of the fleet's scalers.
    pub scaler_address: Option<String>,
    /// `Ready` says that the fleet serves its namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
}

// The variants have no doc comments, which would turn the schema's enum into a `oneOf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum FleetPhase {
    Starting,
    Serving,
    Exclusive,
    Leaving,
    Stopping,
}

impl HTTPScalingComponents {
    /// Returns the namespace that the shared fleet must not serve.
    ///
    /// Exclusivity starts only when the operator says so in the status. An edit of the spec or a deletion ends it at
    /// once, so that the shared fleet is serving again before any traffic moves back.
    pub fn exclusive_namespace(&self) -> Option<&str> {
        let granted = self.status.as_ref()?.phase == Some(FleetPhase::Exclusive);
        let wanted = self.spec.exclusive == Some(true) && self.metadata.deletion_timestamp.is_none();
        (granted && wanted).then_some(&self.spec.watch_namespace)
    }
}
