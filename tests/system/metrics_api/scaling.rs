//! Tests the manual's manifests with the real HPA controller.

use super::*;

#[tokio::test]
async fn without_keda_hpas_scale_up_and_down_on_a_route_a_query_and_json() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        let monitoring = Monitoring::start().await?;
        let release = install_without_keda(json!({"prometheus": {"url": monitoring.url()}})).await?;
        let tenant = Tenant::new("default").await?;
        tokio::try_join!(
            on_a_route(&tenant, release.interceptors().await?[0]),
            monitoring.scales_the_documented_hpa(&tenant),
            on_pods(&tenant),
            in_every_version(&tenant),
        )
        .map(drop)
    })
    .await
}

async fn on_a_route(tenant: &Tenant, proxy: SocketAddr) -> Result<()> {
    running_app(tenant, "shop").await?;
    tenant.route("shop", json!({})).await?;
    tenant.cluster.apply(&documented(tenant, "shop")?).await?;
    let requests = eventually("25 requests in flight", async || {
        ensure!(rouse_testkit::peers::http::get(proxy, &tenant.host("shop"), "/").await?.status == 200);
        tenant.open_requests(proxy, "shop", 25).await
    })
    .await?;
    until_replicas(tenant, "shop", 3).await?;

    let page = std::fs::read_to_string(rouse_testkit::cluster::in_checkout("docs").join(PAGE))?;
    let paths: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("$ kubectl get --raw ")).collect();
    assert_eq!(paths.len(), 2);
    for path in paths {
        until_equal(path, "25", async || {
            let list: Value =
                serde_json::from_str(&tenant.kubectl(&["get", "--raw", path.trim_matches('\'')]).await?)?;
            Ok(list["items"][0]["value"].clone())
        })
        .await?;
    }
    drop(requests);
    until_replicas(tenant, "shop", 1).await
}

async fn on_pods(tenant: &Tenant) -> Result<()> {
    running_app(tenant, "worker").await?;
    tenant.cluster.apply(&documented(tenant, "worker")?).await?;
    for (length, replicas) in [(30, 3), (1, 1)] {
        until_equal("the workers", replicas, async || {
            for pod in tenant.pods_behind("worker").await? {
                store(pod, json!({"queue": {"length": length}})).await?;
            }
            Ok(tenant.get("Deployment", "worker").await?["spec"]["replicas"].take())
        })
        .await?;
    }
    Ok(())
}

/// Covers each version of the HPA API that the cluster serves, since the other tests use only v2.
async fn in_every_version(tenant: &Tenant) -> Result<()> {
    let group: Value = serde_json::from_str(&tenant.cluster.raw("/apis/autoscaling").await?)?;
    let served: Vec<_> =
        group["versions"].as_array().into_iter().flatten().map(|it| string(&it["version"])).collect();
    assert_eq!(served, ["v2", "v1"]);

    let (queue, _) = tokio::try_join!(running_app(tenant, "queue"), running_app(tenant, "old"))?;
    let metrics =
        json!([{"type": "External", "external": {"metricName": "http", "targetAverageValue": "2"}}]);
    let annotations = json!({
        "autoscaling.alpha.kubernetes.io/metrics": metrics.to_string(),
        "metric-config.external.http.json-path/endpoint": "http://queue.default.svc/stats",
        "metric-config.external.http.json-path/json-key": "$.waiting",
        "metric-config.external.http.json-path/interval": "1s",
    });
    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "old"}, "maxReplicas": 3});
    let hpa = json!({"apiVersion": "autoscaling/v1", "metadata": {"annotations": annotations}, "spec": spec});
    tenant.cluster.create(&tenant.object(HPA, "old", hpa)).await?;
    for (waiting, replicas) in [(4, 2), (0, 1)] {
        store(queue, json!({"waiting": waiting})).await?;
        until_replicas(tenant, "old", replicas).await?;
    }
    Ok(())
}
