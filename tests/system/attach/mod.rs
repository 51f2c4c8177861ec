//! One label puts Rouse behind a Service, and every way out leaves the Service as it was.

mod chains;
mod crashes;
mod declining;
mod label;
pub(crate) mod tools;
mod ways_out;

use std::net::SocketAddr;

use crate::support::*;

pub(crate) const SLEEP: &str = "http.keda.sh/sleep";
pub(crate) const SLEEP_AFTER: &str = "http.keda.sh/sleep-after";
pub(crate) const KEY: &str = "http.keda.sh/attached";
pub(crate) const ATTACHED: [&str; 3] = ["Attached", "True", "Reconciled"];

impl Tenant {
    /// A running Deployment of the test app, with a Service whose port is HTTP. Returns the Service's address.
    pub(crate) async fn running_app(&self, name: &str, replicas: usize) -> Result<SocketAddr> {
        self.deployment(name).await?;
        let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
        self.apply("Service", name, json!({"spec": {"selector": {"app": name}, "ports": ports}})).await?;
        self.patch("Deployment", name, json!({"spec": {"replicas": replicas}})).await?;
        self.until_rolled_out(name, replicas).await?;
        self.address_of(name).await
    }

    pub(crate) async fn label(&self, service: &str, value: Option<&str>) -> Result<()> {
        self.patch("Service", service, json!({"metadata": {"labels": {SLEEP: value}}})).await.map(drop)
    }

    /// Labels the namespace, and has its apps sleep as soon as they can.
    pub(crate) async fn let_sleep(&self) -> Result<()> {
        self.kubectl(&["annotate", "namespace", &self.namespace, &format!("{SLEEP_AFTER}=1s")]).await?;
        self.kubectl(&["label", "namespace", &self.namespace, &format!("{SLEEP}=true")]).await.map(drop)
    }

    /// Waits until the workload has no replicas, and its last pod has gone.
    pub(crate) async fn until_asleep(&self, kind: &str, name: &str) -> Result<()> {
        self.until(kind, name, "/spec/replicas", json!(0)).await?;
        let query = format!("pods?labelSelector=app%3D{name}");
        until_equal("the pods", 0, async || Ok(self.items("api/v1", &query).await?.len())).await
    }

    /// Returns all of a Service that its user wrote, with the fields that each manager owns.
    pub(crate) async fn as_written(&self, service: &str) -> Result<Value> {
        let Value::Object(mut service) = self.get("Service", service).await? else {
            anyhow::bail!("not an object")
        };
        let metadata = service.remove("metadata").unwrap_or_default();
        let managers = metadata["managedFields"].as_array().into_iter().flatten();
        let managers = Vec::from_iter(managers.map(|entry| json!([entry["manager"], entry["fieldsV1"]])));
        Ok(json!([service["spec"], metadata["labels"], metadata["annotations"], managers]))
    }

    /// Waits until nothing that the operator wrote for an attached Service is left in the namespace.
    pub(crate) async fn until_nothing_is_left(&self) -> Result<()> {
        eventually("what the operator wrote to go", async || {
            let children = "labelSelector=http.keda.sh/attached-service";
            for (group, query) in [
                ("apis/discovery.k8s.io/v1", format!("endpointslices?{children}")),
                ("apis/http.keda.sh/v1beta1", format!("interceptorroutes?{children}")),
                ("apis/networking.k8s.io/v1", format!("networkpolicies?{children}")),
                ("apis/keda.sh/v1alpha1", "scaledobjects".into()),
                ("api/v1", "services?labelSelector=http.keda.sh/pods-of".into()),
            ] {
                ensure!(self.items(group, &query).await?.is_empty(), "there are still {query}");
            }
            Ok(())
        })
        .await
    }
}
