//! A namespace, and shorthand for the objects in it.

use std::{collections::BTreeMap, thread};

use tokio::sync::Mutex;

use super::*;

/// The test that made each namespace in this process's cluster.
static OWNERS: Mutex<BTreeMap<String, String>> = Mutex::const_new(BTreeMap::new());

#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) cluster: Cluster,
    pub(crate) namespace: String,
}

impl Manifests for Tenant {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    async fn store(&self, object: Value) -> Result<Value> {
        self.cluster.apply(&object).await
    }
}

impl Tenant {
    /// Refuses a namespace that another test has, because each would then fail at times on the other's objects.
    pub(crate) async fn new(namespace: &str) -> Result<Self> {
        let test = thread::current().name().unwrap_or_default().to_owned();
        let owner = OWNERS.lock().await.entry(namespace.into()).or_insert(test.clone()).clone();
        ensure!(owner == test, "the namespace {namespace} belongs to the test {owner}");
        Self::on(Cluster::shared().await?, namespace).await
    }

    pub(crate) async fn on(cluster: Cluster, namespace: &str) -> Result<Self> {
        cluster
            .apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
            .await?;
        Ok(Self { cluster, namespace: namespace.into() })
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

    /// A route that answers by itself with the name of its namespace. `spec` is merged over it.
    pub(crate) async fn answering_route(&self, name: &str, rules: Value, spec: Value) -> Result<Value> {
        let answer = json!([{"rules": [{}], "response": {"body": self.namespace}}]);
        self.route(name, merged(json!({"rules": rules, "staticRoutes": answer}), spec)).await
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
