//! InterceptorRoute, the newer route kind.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Burst, HeaderCondition, IngressService, LearnedWake, Sleep, Wake, shared::conditions_schema};

/// Routes requests to a Service and measures them for a ScaledObject.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "http.keda.sh",
    version = "v1beta1",
    kind = "InterceptorRoute",
    namespaced,
    status = "InterceptorRouteStatus",
    doc = "An HTTP route whose demand a ScaledObject can scale on.",
    printcolumn = r#"{"name":"TargetService","type":"string","jsonPath":".spec.target.service"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Scalable","type":"string","jsonPath":".status.conditions[?(@.type==\"Scalable\")].status"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".status.conditions[?(@.status==\"False\")].reason"}"#,
    printcolumn = r#"{"name":"Hosts","type":"string","priority":1,"jsonPath":".spec.rules[*].hosts"}"#,
    printcolumn = r#"{"name":"Attached","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Attached\")].status"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.attach) || has(self.target.port) || has(self.target.portName)",
    "message": "set either 'port' or 'portName'",
    "fieldPath": ".target"
}]))]
pub struct InterceptorRouteSpec {
    /// Where matching requests go.
    pub target: Target,
    /// A request matches if any rule does. Without rules, nothing matches.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub rules: Option<Vec<RoutingRule>>,
    /// What to scale on: one metric or both. Without it, the workload has zero replicas or one, unless it has a
    /// `maxReplicas`. It then gets a replica for every 10 requests at a time.
    pub scaling_metric: Option<ScalingMetric>,
    /// Overrides of the interceptor's timeouts.
    pub timeouts: Option<RouteTimeouts>,
    /// What happens to requests while no pod is ready.
    pub cold_start: Option<ColdStart>,
    /// Requests that the interceptor answers itself, without waking the workload. The first match wins.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub static_routes: Option<Vec<StaticRouteSpec>>,
    /// Requests that match any of these get a 503 while the workload sleeps. While it is awake they are forwarded, but
    /// do not keep it awake.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "atomic"))]
    pub do_not_wake: Option<Vec<DoNotWakeRule>>,
    /// Office hours, such as `Mon-Fri 08:00-18:00 Europe/Berlin`. The workload stays up in them, and sleeps on demand
    /// outside them.
    #[schemars(length(max = 256))]
    pub awake: Option<String>,
    /// The workload to scale. With it, the operator writes the route's ScaledObject.
    pub workload: Option<Workload>,
    /// A Service in this namespace that leads to the interceptor, for an Ingress to name.
    pub ingress_service: Option<IngressService>,
    /// Routes of this namespace that wake whenever this one does, along with those that they name.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "set"))]
    pub wake_with: Option<Vec<String>>,
    /// Raises the running workload as soon as demand outruns it, without waiting for the HPA.
    pub burst: Option<bool>,
    /// Puts the interceptors behind the target Service itself, on all of its ports. `rules` and the
    /// target's port are then optional.
    pub attach: Option<AttachSpec>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct AttachSpec {}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.minReplicas) || self.minReplicas <= (has(self.maxReplicas) ? self.maxReplicas : 100)",
    "message": "'minReplicas' must not exceed 'maxReplicas', which is 100 if unset"
}]))]
pub struct Workload {
    /// Name of the workload, in this namespace.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Its API version. KEDA takes `apps/v1` if unset.
    pub api_version: Option<String>,
    /// Its kind. KEDA takes `Deployment` if unset.
    pub kind: Option<String>,
    /// Fewest replicas. KEDA takes 0 if unset.
    #[schemars(range(min = 0))]
    pub min_replicas: Option<i32>,
    /// Most replicas. If unset, it is 100, or 1 for a route without a `scalingMetric`.
    #[schemars(range(min = 1))]
    pub max_replicas: Option<i32>,
    /// Seconds without activity before the workload goes to zero. KEDA takes 300 if unset.
    #[schemars(range(min = 0))]
    pub cooldown_period: Option<i32>,
    /// Seconds after creation during which the workload does not go to zero.
    #[schemars(range(min = 0))]
    pub initial_cooldown_period: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.port) && has(self.portName))", "message": "set either 'port' or 'portName'"}
]))]
pub struct Target {
    /// Name of the Service, in this namespace.
    #[schemars(length(min = 1))]
    pub service: String,
    /// Port of the Service, by number.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// Port of the Service, by name.
    #[schemars(length(min = 1))]
    pub port_name: Option<String>,
    /// Whether to speak TLS to the pods. If unset, the port's `appProtocol` decides, and failing
    /// that, whether the request arrived over TLS.
    pub tls: Option<bool>,
    /// Most requests that one interceptor replica has in flight to one pod. The rest are held in
    /// order of arrival. Unlimited if unset.
    #[schemars(range(min = 1))]
    pub max_requests_per_pod: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct RoutingRule {
    /// Hosts to match: exact names, `*.suffix` or `*`. Without any, every host matches.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub hosts: Option<Vec<String>>,
    /// Path prefixes to match, by whole segments. Without any, every path matches.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub paths: Option<Vec<PathCondition>>,
    /// Header conditions, all of which must hold.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub headers: Option<Vec<HeaderCondition>>,
    /// Names, one of which must be the top-level `model` of a JSON body or the `model` field of a form.
    /// A static route's rules cannot have any.
    #[schemars(length(max = 256), inner(length(min = 1, max = 256)), extend("x-kubernetes-list-type" = "set"))]
    pub models: Option<Vec<String>>,
}

/// A request matches if it has one of the paths, one of the methods and one of the user agents. Set at least one list.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DoNotWakeRule {
    /// Path prefixes, by whole segments.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "atomic"))]
    pub paths: Option<Vec<PathCondition>>,
    /// Methods, such as `HEAD`.
    #[schemars(length(max = 16), inner(length(min = 1, max = 32)), extend("x-kubernetes-list-type" = "set"))]
    pub methods: Option<Vec<String>>,
    /// Text that the `User-Agent` contains, in any case. The empty string stands for a request without one.
    #[schemars(length(max = 64), inner(length(max = 128)), extend("x-kubernetes-list-type" = "set"))]
    pub user_agents: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct PathCondition {
    /// The prefix, without percent-encoding.
    #[schemars(length(min = 1))]
    pub value: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.concurrency) || has(self.requestRate)", "message": "set 'concurrency', 'requestRate' or both"}
]))]
pub struct ScalingMetric {
    /// Scale on the number of requests that are held or in flight.
    pub concurrency: Option<Concurrency>,
    /// Scale on requests per second.
    pub request_rate: Option<RequestRate>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Concurrency {
    /// Concurrent requests per replica.
    #[schemars(range(min = 1))]
    pub target_value: i32,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestRate {
    /// Requests per second per replica.
    #[schemars(range(min = 1))]
    pub target_value: i32,
    /// The rate is the mean over this much time.
    #[schemars(extend("default" = "1m"))]
    pub window: Option<String>,
    /// The shortest time to average over while the route is younger than its window.
    #[schemars(extend("default" = "1s"))]
    pub granularity: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteTimeouts {
    /// How long to hold a request while no pod is ready. `0s` is unlimited, or 30s with a fallback.
    pub readiness: Option<String>,
    /// Limit on the whole exchange, holding and streaming included. `0s` is unlimited.
    pub request: Option<String>,
    /// How long to wait for response headers once the request is sent. `0s` is unlimited.
    pub response_header: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.fallback) || has(self.placeholder) || has(self.maxPendingRequests) || has(self.overflow) || has(self.waitingPage) || has(self.streamKeepAlive)",
    "message": "set 'fallback', 'placeholder', 'waitingPage', 'streamKeepAlive' or 'maxPendingRequests'"
}]))]
pub struct ColdStart {
    /// Takes a request when no pod turns ready within `timeouts.readiness`.
    pub fallback: Option<Fallback>,
    /// Answers at once, and wakes the workload, while no pod is ready.
    pub placeholder: Option<Placeholder>,
    /// Most requests that one interceptor replica holds for this route. 0 is unlimited.
    #[schemars(range(min = 0))]
    pub max_pending_requests: Option<i32>,
    /// What a request gets past that limit. `Reject`, the default, is a 503. With `Placeholder` and
    /// `maxPendingRequests` both set, requests are held up to the limit and only then get the placeholder.
    pub overflow: Option<Overflow>,
    /// Gives browsers a page that reloads itself until a pod is ready. Other requests are held as usual.
    pub waiting_page: Option<WaitingPageSpec>,
    /// A held request with `"stream": true` in its JSON body gets an SSE comment this often, at most once a
    /// second, so that no load balancer times it out.
    pub stream_keep_alive: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct WaitingPageSpec {
    /// How long to hold a browser's request first, so that a quick start shows no page.
    #[schemars(extend("default" = "2s"))]
    pub after: Option<String>,
    /// The heading, as plain text.
    #[schemars(length(max = 200))]
    pub title: Option<String>,
    /// The text below it.
    #[schemars(length(max = 2000))]
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Overflow {
    Reject,
    Placeholder,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Fallback {
    /// A Service in this namespace.
    pub service: FallbackService,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.port) != has(self.portName)", "message": "set either 'port' or 'portName'"}
]))]
pub struct FallbackService {
    /// Name of the Service.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Port of the Service, by number.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// Port of the Service, by name.
    #[schemars(length(min = 1))]
    pub port_name: Option<String>,
    /// Whether to speak TLS to it, as for `target.tls`.
    pub tls: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Placeholder {
    /// The answer. Its status is 503 if unset.
    pub response: ResponseSpec,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticRouteSpec {
    /// Which of the route's requests to answer.
    #[schemars(length(min = 1), extend("x-kubernetes-list-type" = "atomic"))]
    pub rules: Vec<RoutingRule>,
    /// The answer. Its status is 200 if unset.
    pub response: ResponseSpec,
    /// `WhenUnavailable` forwards the request, uncounted, while a pod is ready. `Always` never does.
    #[schemars(extend("default" = "WhenUnavailable"))]
    pub response_mode: Option<ResponseMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ResponseMode {
    Always,
    WhenUnavailable,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.body) && has(self.bodyFromConfigMap))", "message": "set 'body' or 'bodyFromConfigMap', not both"}
]))]
pub struct ResponseSpec {
    /// The status code.
    #[schemars(range(min = 100, max = 599))]
    pub status_code: Option<i32>,
    /// Response headers. Without `Content-Type`, the ConfigMap key's extension or the body decides it.
    pub headers: Option<BTreeMap<String, String>>,
    /// The body.
    #[schemars(length(max = 32768))]
    pub body: Option<String>,
    /// Takes the body from a ConfigMap in this namespace labelled `http.keda.sh/response-body: "true"`.
    pub body_from_config_map: Option<ConfigMapRef>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ConfigMapRef {
    /// Name of the ConfigMap.
    #[schemars(length(min = 1))]
    pub name: String,
    /// A key of its `data`. If unset, the request path without its leading slash, or `index.html` for `/`.
    pub key: Option<String>,
}

/// What was last observed.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InterceptorRouteStatus {
    /// `Ready` says that traffic can be routed, `Scalable` that something will wake the workload,
    /// `Wired` that the `ingressService` is in place, and `Attached` that the Service's traffic passes through Rouse.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// The last five wakes, newest first.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub recent_wakes: Option<Vec<Wake>>,
    /// What came of the last `rouse sleep`.
    pub last_sleep: Option<Sleep>,
    /// The last time that `burst` raised the workload.
    pub last_burst: Option<Burst>,
    /// The interceptors' port for each port of an attached Service.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub attached_ports: Option<Vec<AttachedPortStatus>>,
    /// Attached routes that this one has called after waking, and that now wake with it.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub learned_wake_with: Option<Vec<LearnedWake>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachedPortStatus {
    /// The port of the Service.
    pub port: i32,
    /// The port on the interceptors' pods.
    pub interceptor_port: i32,
    /// `http` is proxied request by request, and `tcp` is relayed byte for byte.
    pub protocol: String,
}
