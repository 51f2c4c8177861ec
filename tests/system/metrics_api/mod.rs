//! Tests metrics for plain HPAs. An APIService applies to a whole cluster, so most of these tests have their own.

mod access;
mod collectors;
mod figures;
mod scaling;
mod with_keda;

use std::net::SocketAddr;

use rouse_testkit::{
    cluster::{Keda, in_own_cluster_with},
    peers::{http::send, prometheus::Prometheus},
};

use crate::support::*;

const PAGE: &str = "hpa-metrics.md";
const HPA: &str = "HorizontalPodAutoscaler";
const EXTERNAL: &str = "/apis/external.metrics.k8s.io/v1beta1";
const CUSTOM: &str = "/apis/custom.metrics.k8s.io/v1beta2";

async fn install_without_keda(metrics_api: Value) -> Result<Release> {
    let values = merged(
        manual::captioned(PAGE, "Values for a cluster without KEDA")?,
        json!({"metricsApi": metrics_api}),
    );
    let release = Release::install("rouse", "rouse", values).await?;
    for api in [EXTERNAL, CUSTOM] {
        eventually(api, async || release.admin.cluster.raw(api).await).await?;
    }
    Ok(release)
}

/// Returns the manual's manifest of this name, moved to the tenant's namespace.
fn documented(tenant: &Tenant, name: &str) -> Result<Value> {
    let found = manual::manifests(PAGE)?.into_iter().find(|object| object["metadata"]["name"] == name);
    Ok(merged(found.context("no such manifest")?, json!({"metadata": {"namespace": tenant.namespace}})))
}

/// Starts an app, and returns the address of its pod.
async fn running_app(tenant: &Tenant, name: &str) -> Result<SocketAddr> {
    tenant.deployment(name).await?;
    tenant.patch("Deployment", name, json!({"spec": {"replicas": 1}})).await?;
    tenant.until_rolled_out(name, 1).await?;
    eventually("its endpoint", async || tenant.pods_behind(name).await?.pop().context("there is none")).await
}

async fn store(app: SocketAddr, body: impl ToString) -> Result<()> {
    send(app, Request::put("/stats").header("host", "app").body(full(body.to_string()))?).await.map(drop)
}

async fn until_replicas(tenant: &Tenant, name: &str, replicas: u32) -> Result<()> {
    tenant.until("Deployment", name, "/spec/replicas", json!(replicas)).await
}

/// Returns the one value at a path below the tenant's namespace.
async fn read(tenant: &Tenant, api: &str, path: &str) -> Result<String> {
    let list: Value = serde_json::from_str(
        &tenant.cluster.raw_once(&format!("{api}/namespaces/{}/{path}", tenant.namespace)).await?,
    )?;
    ensure!(list["items"].as_array().map(Vec::len) == Some(1), "{list}");
    Ok(string(&list["items"][0]["value"]).into())
}

async fn until_value(tenant: &Tenant, api: &str, path: &str, expected: &str) -> Result<()> {
    until_equal(path, expected, async || read(tenant, api, path).await).await
}

async fn until_error(tenant: &Tenant, api: &str, path: &str, cause: &str) -> Result<()> {
    eventually(&format!("{cause:?} from {path}"), async || {
        let outcome = read(tenant, api, path).await.map_err(|error| format!("{error:#}"));
        ensure!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
        Ok(())
    })
    .await
}

/// Creates an HPA with an External metric, both called `name`. The HPA has no workload, so only the test asks for the
/// metric.
async fn collect(tenant: &Tenant, name: &str, collector: &str, keys: &[(&str, &str)]) -> Result<()> {
    let annotation = |(key, value): &(&str, &str)| {
        (format!("metric-config.external.{name}.{collector}/{key}"), json!(value))
    };
    let annotations = Value::Object([("interval", "1s")].iter().chain(keys).map(annotation).collect());
    let metric = json!({"name": name, "selector": {"matchLabels": {"type": collector}}});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "maxReplicas": 3,
        "metrics": [{"type": "External", "external": {"metric": metric, "target": {"type": "AverageValue", "averageValue": "1"}}}],
    });
    tenant.apply(HPA, name, json!({"metadata": {"annotations": annotations}, "spec": spec})).await.map(drop)
}

/// A Prometheus server, and the app that it scrapes.
struct Monitoring {
    app: App,
    prometheus: Prometheus,
}

impl Monitoring {
    async fn start() -> Result<Self> {
        let app = App::start("exporter").await?;
        let mut this = Self { prometheus: Prometheus::start(&[app.address], "/stats")?, app };
        this.export(3).await?;
        this.prometheus.finds("count(http_requests_total)").await?;
        Ok(this)
    }

    fn url(&self) -> String {
        format!("http://{}", self.prometheus.address)
    }

    async fn export(&self, requests: u32) -> Result<()> {
        // The documented query names no namespace, and must still read only that of its HPA.
        let series =
            [("another", 100), ("default", requests), ("shop", requests)].map(|(namespace, value)| {
                format!("http_requests_total{{namespace=\"{namespace}\",release=\"my-deploy\"}} {value}\n")
            });
        store(self.app.address, series.concat()).await
    }

    async fn scales_the_documented_hpa(&self, tenant: &Tenant) -> Result<()> {
        running_app(tenant, "my-deploy").await?;
        tenant.cluster.apply(&documented(tenant, "my-deploy")?).await?;
        until_replicas(tenant, "my-deploy", 3).await?;
        self.export(1).await?;
        until_replicas(tenant, "my-deploy", 1).await
    }
}
