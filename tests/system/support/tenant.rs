//! A namespace, and shorthand for the objects in it.

use std::net::SocketAddr;

use super::*;

#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) cluster: Cluster,
    pub(crate) namespace: String,
}

impl Tenant {
    pub(crate) async fn new(namespace: &str) -> Result<Self> {
        Self::on(Cluster::shared().await?, namespace).await
    }

    pub(crate) async fn on(cluster: Cluster, namespace: &str) -> Result<Self> {
        cluster
            .apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
            .await?;
        Ok(Self { cluster, namespace: namespace.into() })
    }

    /// The host that the route `name` gets unless its test says otherwise.
    pub(crate) fn host(&self, name: &str) -> String {
        format!("{name}.{}.test", self.namespace)
    }

    pub(crate) fn object(&self, kind: &str, name: &str, fields: Value) -> Value {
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
            "NetworkPolicy" => "networking.k8s.io/v1",
            "Lease" => "coordination.k8s.io/v1",
            "Role" | "RoleBinding" => "rbac.authorization.k8s.io/v1",
            _ => "v1",
        };
        merged(
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": self.namespace}}),
            fields,
        )
    }

    pub(crate) async fn apply(&self, kind: &str, name: &str, fields: Value) -> Result<Value> {
        self.cluster.apply(&self.object(kind, name, fields)).await
    }

    pub(crate) async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.cluster.get(&self.object(kind, name, json!({}))).await
    }

    pub(crate) async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        self.cluster.patch(&self.object(kind, name, json!({})), patch).await
    }

    pub(crate) async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.cluster.delete(&self.object(kind, name, json!({}))).await
    }

    pub(crate) async fn until_gone(&self, kind: &str, name: &str) -> Result<()> {
        let object = self.object(kind, name, json!({}));
        until_equal(&format!("{kind} {name} to exist or not"), false, async || {
            self.cluster.exists(&object).await
        })
        .await
    }

    /// Waits for the field at a JSON pointer to have a value.
    pub(crate) async fn until(&self, kind: &str, name: &str, pointer: &str, expected: Value) -> Result<()> {
        let read = async || Ok(self.get(kind, name).await?.pointer(pointer).cloned().unwrap_or_default());
        until_equal(&format!("{pointer} of {kind} {name}"), expected, read).await
    }

    /// An InterceptorRoute to port 80 of the Service of its name. `spec` is merged over that.
    pub(crate) async fn route(&self, name: &str, spec: Value) -> Result<Value> {
        let base = json!({
            "target": {"service": name, "port": 80},
            "rules": [{"hosts": [self.host(name)]}],
            "scalingMetric": {"concurrency": {"targetValue": 10}},
        });
        self.apply("InterceptorRoute", name, json!({"spec": merged(base, spec)})).await
    }

    /// The same for an HTTPScaledObject, which also scales the Deployment of its name.
    pub(crate) async fn scaled_route(&self, name: &str, spec: Value) -> Result<Value> {
        let base = json!({"scaleTargetRef": {"name": name, "service": name, "port": 80}, "hosts": [self.host(name)]});
        self.apply("HTTPScaledObject", name, json!({"spec": merged(base, spec)})).await
    }

    /// A route that answers by itself with the name of its namespace. `spec` is merged over it.
    pub(crate) async fn answering_route(&self, name: &str, rules: Value, spec: Value) -> Result<Value> {
        let answer = json!([{"rules": [{}], "response": {"body": self.namespace}}]);
        self.route(name, merged(json!({"rules": rules, "staticRoutes": answer}), spec)).await
    }

    /// A Service without a selector, whose endpoints the test writes.
    pub(crate) async fn service(&self, name: &str, app_protocol: Option<&str>) -> Result<Value> {
        let port = merged(json!({"name": "http", "port": 80}), json!({"appProtocol": app_protocol}));
        self.apply("Service", name, json!({"spec": {"ports": [port]}})).await
    }

    /// All pods must have the same port and address family.
    pub(crate) async fn endpoints_in_state(
        &self,
        service: &str,
        pods: &[SocketAddr],
        conditions: Value,
    ) -> Result<()> {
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

    pub(crate) async fn endpoints(&self, service: &str, pods: &[SocketAddr]) -> Result<()> {
        self.endpoints_in_state(service, pods, json!({"ready": true})).await
    }

    /// A route, its Service and its endpoints.
    pub(crate) async fn routed(&self, name: &str, spec: Value, pods: &[SocketAddr]) -> Result<()> {
        self.service(name, None).await?;
        self.endpoints(name, pods).await?;
        self.route(name, spec).await.map(drop)
    }

    /// Starts an app and lists it as the Service's one pod.
    pub(crate) async fn wake(&self, service: &str) -> Result<App> {
        let app = App::start(service).await?;
        self.endpoints(service, &[app.address]).await?;
        Ok(app)
    }

    /// A sleeping app, and an InterceptorRoute that has the operator scale it. Returns once KEDA is watching.
    pub(crate) async fn sleeping_app(&self, name: &str, spec: Value) -> Result<()> {
        self.deployment(name).await?;
        self.route(name, merged(json!({"workload": {"name": name, "maxReplicas": 1}}), spec)).await?;
        self.until("ScaledObject", name, "/status/hpaName", json!(format!("keda-hpa-{name}"))).await
    }

    /// A ScaledObject for the InterceptorRoute and the Deployment of its name.
    pub(crate) async fn scale_by_hand(&self, name: &str, scaler_address: &str) -> Result<Value> {
        let trigger = json!({"type": "external-push", "metadata": {"scalerAddress": scaler_address, "interceptorRoute": name}});
        let spec = json!({"scaleTargetRef": {"name": name}, "maxReplicaCount": 1, "triggers": [trigger]});
        self.apply("ScaledObject", name, json!({ "spec": spec })).await
    }

    /// A Deployment of the test app at zero replicas, with its Service.
    pub(crate) async fn deployment(&self, name: &str) -> Result<()> {
        let container = json!({
            "name": "app",
            "image": "rouse-testkit",
            "args": ["app"],
            "env": [{"name": "APP_NAME", "value": format!("{}/{name}", self.namespace)}],
            "readinessProbe": {"tcpSocket": {"port": 8080}},
        });
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template});
        self.apply("Deployment", name, json!({ "spec": spec })).await?;
        let spec = json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]});
        self.apply("Service", name, json!({ "spec": spec })).await.map(drop)
    }
}

/// Waits for a route's condition to have this status and reason for its present spec, and returns its message.
pub(crate) async fn condition(
    tenant: &Tenant,
    kind: &str,
    name: &str,
    expected: [&str; 3],
) -> Result<String> {
    eventually(&format!("{expected:?} on {kind} {name}"), async || {
        let object = tenant.get(kind, name).await?;
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let found = conditions.find(|found| found["type"] == expected[0]).context("no such condition")?;
        ensure!(found["status"] == expected[1] && found["reason"] == expected[2], "{found}");
        ensure!(found["observedGeneration"] == object["metadata"]["generation"], "{found}");
        Ok(found["message"].as_str().unwrap_or_default().to_owned())
    })
    .await
}

/// As a JSON merge patch does it.
pub(crate) fn merged(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Some(changes)) = (base.as_object_mut(), patch.as_object()) else { return patch };
    for (name, change) in changes {
        let value = merged(fields.remove(name).unwrap_or_default(), change.clone());
        fields.extend((!value.is_null()).then(|| (name.clone(), value)));
    }
    base
}
