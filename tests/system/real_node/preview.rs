//! A namespace of running apps whose manifests know nothing of Rouse.

use super::{
    ADMIN_NAMESPACE,
    client::{Client, SteadyLoad},
    namespace, pod_spec,
};
use crate::support::*;

pub(super) struct Preview {
    pub(super) tenant: Tenant,
    pub(super) client: Client,
    pub(super) host: String,
}

impl Preview {
    pub(super) async fn new(name: &str) -> Result<Self> {
        let tenant = namespace(&format!("{ADMIN_NAMESPACE}-{name}")).await?;
        Ok(Self {
            client: Client::start(&tenant).await?,
            host: format!("{}.example.com", tenant.namespace),
            tenant,
        })
    }

    /// Creates the running app `web` behind an Ingress.
    pub(super) async fn with_web(name: &str) -> Result<Self> {
        let preview = Self::new(name).await?;
        preview.app("web", json!({})).await?;
        let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
        let rule = json!({"host": preview.host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
        preview
            .tenant
            .apply("Ingress", "web", json!({"spec": {"ingressClassName": ADMIN_NAMESPACE, "rules": [rule]}}))
            .await?;
        until_equal("Traefik's answer", json!(200), async || {
            Ok(preview.client.get(&preview.host, "/", 1).await?[0]["status"].take())
        })
        .await?;
        Ok(preview)
    }

    /// Runs the test app, with `container` merged over its container.
    pub(super) async fn app(&self, name: &str, container: Value) -> Result<()> {
        let port = json!({"name": "http", "port": 80, "targetPort": 8080});
        self.workload("Deployment", name, port, pod_spec(&["app"], container)).await
    }

    /// Runs one replica behind a Service of the same name, and waits until it is ready.
    pub(super) async fn workload(&self, kind: &str, name: &str, port: Value, mut pod: Value) -> Result<()> {
        pod["containers"][0]["readinessProbe"] =
            json!({"tcpSocket": {"port": port["targetPort"]}, "periodSeconds": 1});
        let labels = json!({ "app": name });
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        self.tenant
            .apply(kind, name, json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
            .await?;
        self.tenant.apply("Service", name, json!({"spec": {"selector": labels, "ports": [port]}})).await?;
        self.tenant.until(kind, name, "/status/readyReplicas", json!(1)).await
    }

    /// Starts steady load on `web` by its cluster IP and through Traefik, each on new and on kept connections.
    pub(super) async fn loads(&self) -> Result<[SteadyLoad; 2]> {
        Ok(tokio::try_join!(self.client.load_at("web:80", "web"), self.client.load(&self.host))?.into())
    }

    /// Deletes the namespace, to free the node for other tests. Its Services must be gone before the next uninstall,
    /// which would wait for their pods.
    pub(super) async fn close(self) -> Result<()> {
        self.tenant.kubectl(&["delete", "namespace", &self.tenant.namespace, "--wait=false"]).await?;
        until_equal("the Services", 0, async || Ok(self.tenant.items("api/v1", "services").await?.len()))
            .await
    }
}
