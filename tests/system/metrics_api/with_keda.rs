//! Tests the three ways in which the metrics API can share a cluster with KEDA.

use std::fs;

use rouse_testkit::cluster::{documents, has_real_keda, keda_api_service};

use super::*;

#[tokio::test]
async fn a_collector_wakes_grows_and_rests_a_scaled_objects_workload() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("collected").await?;
    let queue = running_app(&tenant, "queue").await?;
    store(queue, json!({"waiting": 0})).await?;
    tenant.deployment("orders").await?;
    let object = documented(&tenant, "orders")?.to_string().replace(".keda.svc", ".rouse.svc");
    let quick = json!({"spec": {"pollingInterval": 1, "cooldownPeriod": 1}});
    tenant.cluster.apply(&merged(serde_json::from_str(&object)?, quick)).await?;
    tenant.until("ScaledObject", "orders", "/status/hpaName", json!("keda-hpa-orders")).await?;
    for (waiting, replicas) in [(15, 2), (0, 0)] {
        store(queue, json!({"waiting": waiting})).await?;
        until_replicas(&tenant, "orders", replicas).await?;
    }
    Ok(())
}

#[tokio::test]
async fn kedas_api_is_never_taken_and_can_be_handed_over_shared_and_handed_back() -> Result<()> {
    in_own_cluster_with(Keda::RealOrEcho, async || {
        let monitoring = Monitoring::start().await?;
        let tenant = Tenant::new("shop").await?;
        let base = json!({
            "interceptor": {"scaledObject": {"enabled": false}},
            "registrations": {"enabled": false},
            "metricsApi": {"prometheus": {"url": monitoring.url()}},
        });
        let sharing = merged(base.clone(), manual::captioned(PAGE, "Values for sharing with KEDA")?);
        let custom = merged(base, json!({"metricsApi": {"custom": {"enabled": true}}}));
        let refused = async |values: &Value, cause: &str| {
            let error = Release::install("keda", "rouse", values.clone()).await.err().context("it was installed")?;
            ensure!(format!("{error:#}").contains(cause), "{error:#}");
            Ok(())
        };
        refused(&sharing, "belongs to Service keda/keda-operator-metrics-apiserver").await?;
        let older = json!({"metadata": {"name": "v1beta1.custom.metrics.k8s.io"}, "spec": {"group": "custom.metrics.k8s.io"}});
        let older = tenant.cluster.apply(&merged(keda_api_service(), older)).await?;
        refused(&custom, "APIService v1beta1.custom.metrics.k8s.io belongs to").await?;
        tenant.cluster.delete(&older).await?;

        let release = Release::install("keda", "rouse", custom.clone()).await?;
        collect(&tenant, "early", "prometheus", &[("query", "1")]).await?;
        assert!(tenant.until_event("early", "InvalidMetricConfig").await?.contains("metricsApi.external.enabled"));
        beside_keda(&tenant).await?;

        assert_eq!(without_api_service().await?, ["Namespace"]);
        tenant.cluster.delete(&keda_api_service()).await?;
        release.upgrade(sharing).await?;
        tokio::try_join!(monitoring.scales_the_documented_hpa(&tenant), through_us(&tenant))?;

        release.upgrade(custom).await?;
        tenant.cluster.create(&keda_api_service()).await?;
        // Rouse would answer this query itself, whereas real KEDA refuses it with a message of its own.
        let path = format!("{EXTERNAL}/namespaces/shop/early");
        eventually("KEDA's adapter", async || {
            let answer = tenant.cluster.raw_once(&path).await.unwrap_or_else(|error| format!("{error:#}"));
            ensure!(answer.contains("x-remote-user") || answer.contains("scaledObject name is not specified"), "{answer}");
            Ok(())
        }).await
    })
    .await
}

async fn beside_keda(tenant: &Tenant) -> Result<()> {
    running_app(tenant, "beside").await?;
    let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "beside"});
    let target = json!({"type": "Value", "value": "1"});
    let metric = json!({"type": "Object", "object": {"describedObject": workload, "metric": {"name": "orders"}, "target": target}});
    let metadata = json!({"annotations": {"metric-config.object.orders.prometheus/query": "http_requests_total - 1", "metric-config.object.orders.prometheus/per-replica": "true"}});
    let spec = json!({"scaleTargetRef": workload, "maxReplicas": 3, "metrics": [metric]});
    tenant.apply(HPA, "beside", json!({"metadata": metadata, "spec": spec})).await?;
    until_replicas(tenant, "beside", 2).await?;
    until_value(tenant, CUSTOM, "deployments.apps/beside/orders", "1").await
}

/// Returns the kinds that remain when the manual's kustomization is applied to a Namespace and KEDA's APIService.
async fn without_api_service() -> Result<Vec<Value>> {
    let directory = tempfile::TempDir::new()?;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "keda"}});
    fs::write(directory.path().join("keda.yaml"), format!("{namespace}\n---\n{}", keda_api_service()))?;
    fs::write(
        directory.path().join("kustomization.yaml"),
        manual::captioned(PAGE, "kustomization.yaml")?.to_string(),
    )?;
    let left = documents(&output_of(Command::new("kubectl").arg("kustomize").arg(directory.path())).await?)?;
    Ok(left.iter().map(|object| object["kind"].clone()).collect())
}

async fn through_us(tenant: &Tenant) -> Result<()> {
    if has_real_keda() {
        running_app(tenant, "kedas").await?;
        let trigger =
            json!({"type": "kubernetes-workload", "metadata": {"podSelector": "app=kedas", "value": "0.5"}});
        let spec = json!({"scaleTargetRef": {"name": "kedas"}, "minReplicaCount": 1, "maxReplicaCount": 2, "triggers": [trigger]});
        tenant.apply("ScaledObject", "kedas", json!({ "spec": spec })).await?;
        return until_replicas(tenant, "kedas", 2).await;
    }
    let path = format!("{EXTERNAL}/namespaces/shop/s0-jobs?labelSelector=scaledobject.keda.sh%2Fname%3Djobs");
    let echo: Value = serde_json::from_str(
        &eventually("the adapter's answer", async || {
            Some(tenant.cluster.raw(&path).await?)
                .filter(|echo| !echo.contains("x-remote-user"))
                .context("it was asked directly")
        })
        .await?,
    )?;
    assert_eq!([&echo["app"], &echo["target"]], ["adapter", &path]);
    let token = string(&echo["headers"]["authorization"]).trim_start_matches("Bearer ");
    tenant.kubectl(&["get", "--token", token, "--raw", &path]).await.map(drop)
}
