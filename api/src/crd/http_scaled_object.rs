//! HTTPScaledObject, the add-on's older route kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HeaderCondition, IngressService, Sleep, Wake, shared::conditions_schema};

/// Routes requests to a Service, and scales its workload through a generated ScaledObject.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "http.keda.sh",
    version = "v1alpha1",
    kind = "HTTPScaledObject",
    shortname = "httpso",
    namespaced,
    status = "HTTPScaledObjectStatus",
    doc = "An HTTP route together with the scaling of its workload.",
    printcolumn = r#"{"name":"TargetWorkload","type":"string","jsonPath":".status.targetWorkload"}"#,
    printcolumn = r#"{"name":"TargetService","type":"string","jsonPath":".status.targetService"}"#,
    printcolumn = r#"{"name":"MinReplicas","type":"integer","jsonPath":".spec.replicas.min"}"#,
    printcolumn = r#"{"name":"MaxReplicas","type":"integer","jsonPath":".spec.replicas.max"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Scalable","type":"string","jsonPath":".status.conditions[?(@.type==\"Scalable\")].status"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".status.conditions[?(@.status==\"False\")].reason"}"#,
    printcolumn = r#"{"name":"Hosts","type":"string","priority":1,"jsonPath":".spec.hosts"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct HTTPScaledObjectSpec {
    /// Hosts to match: exact names, `*.suffix` or `*`. Without any, every host matches.
    pub hosts: Option<Vec<String>>,
    /// Path prefixes to match, by whole segments. Without any, every path matches.
    pub path_prefixes: Option<Vec<String>>,
    /// Header conditions, all of which must hold.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub headers: Option<Vec<HeaderCondition>>,
    /// The workload to scale and the Service in front of it.
    pub scale_target_ref: ScaleTargetRef,
    /// A Service that takes a request when the workload does not start in time.
    pub cold_start_timeout_failover_ref: Option<FailoverRef>,
    /// Bounds on the number of replicas.
    pub replicas: Option<Replicas>,
    /// Concurrent requests per replica, used when `scalingMetric` is empty. 100 if unset.
    pub target_pending_requests: Option<i32>,
    /// Seconds without activity before the workload goes to zero. KEDA takes 300 if unset.
    pub scaledown_period: Option<i32>,
    /// Seconds after creation during which the workload does not go to zero.
    pub initial_cooldown_period: Option<i32>,
    /// What to scale on. Set one metric, not both.
    pub scaling_metric: Option<HttpScalingMetric>,
    /// Overrides of the interceptor's timeouts.
    pub timeouts: Option<HttpTimeouts>,
    /// A Service in this namespace that leads to the interceptor, for an Ingress to name.
    pub ingress_service: Option<IngressService>,
    /// Office hours, such as `Mon-Fri 08:00-18:00 Europe/Berlin`. The workload stays up in them, and sleeps on demand
    /// outside them.
    #[schemars(length(max = 256))]
    pub awake: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.portName) != has(self.port)", "message": "set either 'port' or 'portName'"}
]))]
pub struct ScaleTargetRef {
    /// Name of the workload.
    pub name: Option<String>,
    /// API version of the workload. KEDA takes `apps/v1` if unset.
    pub api_version: Option<String>,
    /// Kind of the workload. KEDA takes `Deployment` if unset.
    pub kind: Option<String>,
    /// Name of the Service, in this namespace.
    pub service: String,
    /// Port of the Service, by number.
    pub port: Option<i32>,
    /// Port of the Service, by name.
    pub port_name: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.portName) != has(self.port)", "message": "set either 'port' or 'portName'"}
]))]
pub struct FailoverRef {
    /// Name of the Service, in this namespace.
    pub service: String,
    /// Port of the Service, by number.
    pub port: Option<i32>,
    /// Port of the Service, by name.
    pub port_name: Option<String>,
    /// Seconds to hold a request first. When positive, it replaces `timeouts.conditionWait`.
    #[schemars(extend("default" = 30))]
    pub timeout_seconds: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Replicas {
    /// Fewest replicas. KEDA takes 0 if unset.
    pub min: Option<i32>,
    /// Most replicas. KEDA takes 100 if unset.
    pub max: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpScalingMetric {
    /// Scale on the number of requests that are held or in flight.
    pub concurrency: Option<HttpConcurrency>,
    /// Scale on requests per second.
    pub request_rate: Option<HttpRequestRate>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpConcurrency {
    /// Concurrent requests per replica.
    #[schemars(extend("default" = 100))]
    pub target_value: Option<i64>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpRequestRate {
    /// Requests per second per replica.
    #[schemars(extend("default" = 100))]
    pub target_value: Option<i64>,
    /// The rate is the mean over this much time.
    #[schemars(extend("default" = "1m"))]
    pub window: Option<String>,
    /// The shortest time to average over while the route is younger than its window.
    #[schemars(extend("default" = "1s"))]
    pub granularity: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpTimeouts {
    /// How long to hold a request while no pod is ready. Zero takes the interceptor's setting.
    pub condition_wait: Option<String>,
    /// How long to wait for response headers. Zero takes the interceptor's setting.
    pub response_header: Option<String>,
}

/// What was last observed.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HTTPScaledObjectStatus {
    /// The workload, as `apiVersion/kind/name`.
    pub target_workload: Option<String>,
    /// The Service, as `name:port`. The port is 0 when it is given by name.
    pub target_service: Option<String>,
    /// `Ready` says that traffic can be routed, `Scalable` that something will wake the workload,
    /// and `Wired` that the `ingressService` is in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// The last five wakes, newest first.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub recent_wakes: Option<Vec<Wake>>,
    /// What came of the last `rouse sleep`.
    pub last_sleep: Option<Sleep>,
}
