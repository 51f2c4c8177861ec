//! A sleeping app in a namespace of its own, reached by the manifests of `docs/ingress.md`.

use super::{
    ADMIN_NAMESPACE,
    client::{Client, SteadyLoad},
    namespace, pod_spec,
};
use crate::support::*;

/// The route answers this path by itself, so a test can see that it is in force without waking the app.
const PROBE_PATH: &str = "/is-routed";

#[derive(Clone, Copy)]
pub(super) enum Entrance {
    Ingress,
    Gateway,
}

pub(super) struct Shop {
    pub(super) tenant: Tenant,
    pub(super) client: Client,
    pub(super) host: String,
}

impl Shop {
    pub(super) async fn open(name: &str, entrance: Entrance) -> Result<Self> {
        Self::open_with(name, entrance, json!({})).await
    }

    /// Creates the app as the Deployment `web`, with `container` merged over its container.
    pub(super) async fn open_with(name: &str, entrance: Entrance, container: Value) -> Result<Self> {
        let tenant = namespace(&format!("{ADMIN_NAMESPACE}-{name}")).await?;
        let probe = json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
        let labels = json!({"app": "web"});
        let template =
            json!({"metadata": {"labels": labels}, "spec": pod_spec(&["app"], merged(probe, container))});
        let deployment = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
        tenant.apply("Deployment", "web", json!({ "spec": deployment })).await?;
        let service = json!({"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]});
        tenant.apply("Service", "web", json!({ "spec": service })).await?;

        let kinds: &[&str] = match entrance {
            Entrance::Ingress => &[IR, "Ingress"],
            Entrance::Gateway => &[IR, "HTTPRoute", "ReferenceGrant"],
        };
        for mut manifest in manual::manifests("ingress.md")? {
            if kinds.contains(&string(&manifest["kind"])) {
                if manifest["kind"] == "Ingress" {
                    // The class keeps any other ingress controller in the cluster from publishing this Ingress.
                    manifest["spec"]["ingressClassName"] = ADMIN_NAMESPACE.into();
                }
                let text = manifest.to_string().replace("shop", &tenant.namespace);
                let text = text.replace(r#""keda""#, &format!("{ADMIN_NAMESPACE:?}"));
                let text = text.replace(r#""gateways""#, r#""rouse-test-traefik""#);
                tenant.cluster.apply(&serde_json::from_str(&text)?).await?;
            }
        }
        let answer = json!({"rules": [{"paths": [{"value": PROBE_PATH}]}], "response": {"body": "yes"}, "responseMode": "Always"});
        tenant.patch(IR, "web", json!({"spec": {"staticRoutes": [answer]}})).await?;
        condition(&tenant, IR, "web", SCALABLE).await?;
        tenant.until("ScaledObject", "web", "/status/hpaName", json!("keda-hpa-web")).await?;

        let shop = Self {
            client: Client::start(&tenant).await?,
            host: format!("{}.example.com", tenant.namespace),
            tenant,
        };
        eventually("Traefik and the interceptors to have the route", async || {
            let replies = shop.client.get(&shop.host, PROBE_PATH, 12).await?;
            ensure!(replies.iter().all(|reply| reply["body"] == "yes"), "{replies:?}");
            Ok(())
        })
        .await?;
        Ok(shop)
    }

    pub(super) async fn load(&self) -> Result<SteadyLoad> {
        self.client.load(&self.host).await
    }

    /// Sends requests at once, and checks that each was held and then answered by the app.
    pub(super) async fn wakes(&self, requests: usize) -> Result<()> {
        let replies = self.client.get(&self.host, "/", requests).await?;
        ensure!(replies.len() == requests, "{replies:?}");
        for reply in replies {
            ensure!(reply["status"] == 200 && reply["coldStart"] == "true", "{reply}");
        }
        Ok(())
    }

    pub(super) async fn edit_route(&self, spec: Value) -> Result<()> {
        self.tenant.patch(IR, "web", json!({ "spec": spec })).await.map(drop)
    }

    /// Deletes the namespace, to free the node for other tests.
    pub(super) async fn close(self) -> Result<()> {
        self.tenant.kubectl(&["delete", "namespace", &self.tenant.namespace, "--wait=false"]).await.map(drop)
    }
}
