//! Shorthand for the objects that tests apply, whether to a cluster or straight to an interceptor.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Value, json};

/// A namespace that objects can be applied to.
#[expect(async_fn_in_trait, reason = "tests use concrete types, whose futures are known to be Send")]
pub trait Manifests {
    fn namespace(&self) -> &str;

    /// Creates or replaces an object, and returns it as it was stored.
    async fn store(&self, object: Value) -> Result<Value>;

    /// Returns the host that the route `name` gets unless its test says otherwise.
    fn host(&self, name: &str) -> String {
        host(self.namespace(), name)
    }

    fn object(&self, kind: &str, name: &str, fields: Value) -> Value {
        let api_version = match kind {
            "InterceptorRoute" => "http.keda.sh/v1beta1",
            "HTTPScaledObject" | "HTTPScalingComponents" => "http.keda.sh/v1alpha1",
            "ScaledObject" | "ScaledJob" | "TriggerAuthentication" => "keda.sh/v1alpha1",
            "ExternalScalerRegistration" => "scalers.keda.sh/v1alpha1",
            "ScaleAdapter" => "duck.keda.sh/v1alpha1",
            "Rollout" => "argoproj.io/v1alpha1",
            _ if kind.starts_with("Kafka") => "kafka.strimzi.io/v1",
            _ if kind.ends_with("Widget") => "example.com/v1",
            "Deployment" | "StatefulSet" => "apps/v1",
            "EndpointSlice" => "discovery.k8s.io/v1",
            "HorizontalPodAutoscaler" => "autoscaling/v2",
            "PodDisruptionBudget" => "policy/v1",
            "NetworkPolicy" | "Ingress" => "networking.k8s.io/v1",
            "Lease" => "coordination.k8s.io/v1",
            "Role" | "RoleBinding" => "rbac.authorization.k8s.io/v1",
            _ => "v1",
        };
        merged(
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": self.namespace()}}),
            fields,
        )
    }

    async fn apply(&self, kind: &str, name: &str, fields: Value) -> Result<Value> {
        self.store(self.object(kind, name, fields)).await
    }

    /// Applies an InterceptorRoute to port 80 of the Service of its name. `spec` is merged over that.
    async fn route(&self, name: &str, spec: Value) -> Result<Value> {
        let base = json!({
            "target": {"service": name, "port": 80},
            "rules": [{"hosts": [self.host(name)]}],
            "scalingMetric": {"concurrency": {"targetValue": 10}},
        });
        self.apply("InterceptorRoute", name, json!({"spec": merged(base, spec)})).await
    }

    /// Applies an HTTPScaledObject to the Service and the Deployment of its name. `spec` is merged over that.
    async fn scaled_route(&self, name: &str, spec: Value) -> Result<Value> {
        let base = json!({"scaleTargetRef": {"name": name, "service": name, "port": 80}, "hosts": [self.host(name)]});
        self.apply("HTTPScaledObject", name, json!({"spec": merged(base, spec)})).await
    }

    /// Applies a Service without a selector, whose endpoints the test writes.
    async fn service(&self, name: &str, app_protocol: Option<&str>) -> Result<Value> {
        let port = merged(json!({"name": "http", "port": 80}), json!({"appProtocol": app_protocol}));
        self.apply("Service", name, json!({"spec": {"ports": [port]}})).await
    }

    /// All pods must have the same port and address family.
    async fn endpoints_in_state(&self, service: &str, pods: &[SocketAddr], conditions: Value) -> Result<()> {
        let family = if pods.iter().any(SocketAddr::is_ipv6) { "IPv6" } else { "IPv4" };
        let endpoints: Vec<_> =
            pods.iter().map(|pod| json!({"addresses": [pod.ip()], "conditions": conditions})).collect();
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": service}},
            "addressType": family,
            "ports": [{"name": "http", "port": pods.first().map_or(80, SocketAddr::port)}],
            "endpoints": endpoints,
        });
        self.apply("EndpointSlice", &format!("{service}-{}", family.to_lowercase()), slice).await.map(drop)
    }

    async fn endpoints(&self, service: &str, pods: &[SocketAddr]) -> Result<()> {
        self.endpoints_in_state(service, pods, json!({"ready": true})).await
    }

    /// Applies a route, its Service and its endpoints.
    async fn routed(&self, name: &str, spec: Value, pods: &[SocketAddr]) -> Result<()> {
        self.service(name, None).await?;
        self.endpoints(name, pods).await?;
        self.route(name, spec).await.map(drop)
    }
}

/// Applies `patch` to `base` as a JSON merge patch (RFC 7386).
pub fn merged(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Some(changes)) = (base.as_object_mut(), patch.as_object()) else { return patch };
    for (name, change) in changes {
        let value = merged(fields.remove(name).unwrap_or_default(), change.clone());
        fields.extend((!value.is_null()).then(|| (name.clone(), value)));
    }
    base
}

pub(crate) fn host(namespace: &str, route: &str) -> String {
    format!("{route}.{namespace}.test")
}
