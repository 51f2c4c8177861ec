//! Bursts, in which the scaler raises a workload itself. With `KEDA_BIN_DIR`, the tests meet the real HPA controller.

use std::{fs, net::SocketAddr, time::Instant};

use rouse_proto::external_scaler::GetMetricsRequest;
use rouse_testkit::{cluster::logs, peers::grpc};

use crate::{operator::tenant, support::*};

/// Returns the spec of a route with bursts that asks for one replica for each open request.
fn route(workload: Value) -> Value {
    json!({"burst": true, "scalingMetric": {"concurrency": {"targetValue": 1}}, "workload": workload})
}

fn target(value: u32) -> Value {
    json!({"scalingMetric": {"concurrency": {"targetValue": value}}})
}

/// Returns the audit log's entries for the scalers' writes to the namespace's workload.
fn raises(tenant: &Tenant) -> Result<Vec<String>> {
    let log = fs::read_to_string(logs()?.join("audit.log"))?;
    let scale = format!("/namespaces/{}/deployments/web/scale", tenant.namespace);
    let entries = log.lines().filter(|line| line.contains(&scale) && line.contains("external-scaler"));
    Ok(entries.map(String::from).collect())
}

async fn metric(scaler: SocketAddr, tenant: &Tenant) -> Result<f64> {
    let scaled_object_ref = Some(grpc::trigger(&tenant.namespace, &[("interceptorRoute", "web")]));
    let request = GetMetricsRequest { scaled_object_ref, metric_name: String::new() };
    Ok(grpc::scaler(scaler)?.get_metrics(request).await?.into_inner().metric_values[0].metric_value_float)
}

/// Waits until every scaler has counted the open requests, so that lowering the target raises the demand in one step.
/// If demand rose request by request, a burst could serve the first part of it and the HPA the rest.
async fn until_counted(admin: &Tenant, scalers: &str, tenant: &Tenant, requests: f64) -> Result<()> {
    for pod in admin.pods_behind(scalers).await? {
        until_equal("the demand", requests, async || metric((pod.ip(), 9090).into(), tenant).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_scaler_raises_the_workload_and_the_hpa_leaves_it_there_after_the_demand_has_gone() -> Result<()>
{
    in_own_cluster(async || {
        let release = Release::install("rouse", "rouse", json!({})).await?;
        let admin = &release.admin;
        let scalers = release.named("external-scaler");
        let shop = Tenant::new("shop").await?;
        admin.patch("Deployment", &scalers, json!({"spec": {"replicas": 2}})).await?;
        shop.sleeping_app("web", merged(route(json!({"minReplicas": 1, "maxReplicas": 10})), target(100)))
            .await?;
        shop.until_rolled_out("web", 1).await?;
        admin.until_rolled_out(&scalers, 2).await?;

        let proxy = release.proxy().await?;
        let open = shop.open_requests(proxy, "web", 14).await?;
        until_counted(admin, &scalers, &shop, 14.0).await?;
        let asked = Instant::now();
        shop.patch(IR, "web", json!({ "spec": target(1) })).await?;
        // By itself, the HPA would go no further than five in its first 15 s.
        shop.until("Deployment", "web", "/spec/replicas", json!(10)).await?;
        println!("from 1 to 10 replicas in {:.2?}", asked.elapsed());
        drop(open);
        assert!(!raises(&shop)?.is_empty());
        let raised = shop.get("Deployment", "web").await?["metadata"]["generation"].take();

        // A scaler replica that starts now has seen none of the demand.
        admin.patch("Deployment", &scalers, json!({"spec": {"replicas": 3}})).await?;
        admin.until_rolled_out(&scalers, 3).await?;
        // The load lasts at least 15 s, which is several syncs of the HPA and three times its window for scaling down.
        let load = Load::start(proxy, &shop.host("web")).await?;
        load.goes_on(930).await?;
        load.finish().await?;
        for pod in admin.pods_behind(&scalers).await? {
            assert_eq!(metric((pod.ip(), 9090).into(), &shop).await?, 10.0);
        }
        assert_eq!(shop.get("Deployment", "web").await?["metadata"]["generation"], raised);
        assert!(shop.events("Burst").await?.iter().any(|event| event.ends_with(" to 10 replicas.")));
        let mut writers = 0;
        for pod in admin.list("pods", &["--selector=app.kubernetes.io/component=scaler"]).await? {
            let log = fs::read_to_string(
                logs()?.join(format!("pod.rouse.{}.log", string(&pod["metadata"]["name"]))),
            )?;
            writers += usize::from(log.contains("raised the workload"));
        }
        assert_eq!(writers, 1);

        // Once the burst's minute is over, the HPA scales the workload down again.
        shop.until("Deployment", "web", "/spec/replicas", json!(1)).await
    })
    .await
}

#[tokio::test]
async fn nothing_is_raised_from_zero_while_paused_under_a_policy_or_without_asking() -> Result<()> {
    let proxy = Installation::get().await?.interceptors[0];
    let paused = json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "true"}}});
    let policy = json!({"spec": {"advanced": {"horizontalPodAutoscalerConfig": {"behavior": {"scaleUp": {"selectPolicy": "Disabled"}}}}}});
    // With this trigger KEDA gets no push and does not poll again, and so leaves the workload at zero.
    let never_polled = json!({"spec": {"triggers": [{"type": "external", "metadata": {"scalerAddress": Installation::SCALER_ADDRESS, "interceptorRoute": "web"}}], "pollingInterval": 3_600}});
    let cases = [
        ("burst-paused", true, 1, paused),
        ("burst-policy", true, 1, policy),
        ("burst-zero", true, 0, never_polled),
        ("burst-unasked", false, 1, json!({})),
    ];
    let mut tenants = Vec::new();
    for (namespace, burst, min, patch) in cases {
        let tenant = tenant(namespace).await?;
        tenant.route("web", merged(route(Value::Null), json!({ "burst": burst }))).await?;
        let trigger = json!({"type": "external-push", "metadata": {"scalerAddress": Installation::SCALER_ADDRESS, "interceptorRoute": "web"}});
        let spec = json!({"scaleTargetRef": {"name": "web"}, "minReplicaCount": min, "maxReplicaCount": 6, "triggers": [trigger]});
        let (first, later) = if min == 0 { (patch, json!({})) } else { (json!({}), patch) };
        tenant.apply("ScaledObject", "web", merged(json!({ "spec": spec }), first)).await?;
        tenant.until("ScaledObject", "web", "/status/hpaName", json!("keda-hpa-web")).await?;
        tenant.until("ScaledObject", "web", "/status/conditions/0/status", json!("True")).await?;
        tenant.until("Deployment", "web", "/spec/replicas", json!(min)).await?;
        tenant.patch("ScaledObject", "web", later).await?;
        tenants.push(tenant);
    }
    condition(&tenants[0], IR, "web", ["Scalable", "False", "Paused"]).await?;
    let warned = async || {
        Ok(condition(&tenants[1], IR, "web", SCALABLE)
            .await?
            .contains("no bursts, because it has a scale-up policy"))
    };
    until_equal("a warning", true, warned).await?;
    let mut open = Vec::new();
    for tenant in &tenants {
        open.push(tenant.open_requests(proxy, "web", 6).await?);
    }

    // The control's demand comes last. Once the scaler has acted on it, it has considered the other tenants' too.
    let control = tenant("burst-control").await?;
    control
        .sleeping_app("web", merged(route(json!({"minReplicas": 1, "maxReplicas": 6})), target(100)))
        .await?;
    control.until_rolled_out("web", 1).await?;
    open.push(control.open_requests(proxy, "web", 6).await?);
    until_counted(&Installation::admin().await?, &format!("{PREFIX}-external-scaler"), &control, 6.0).await?;
    control.patch(IR, "web", json!({ "spec": target(1) })).await?;
    // In its first 15 s the HPA stops at five replicas, so the sixth comes from a burst.
    control.until(IR, "web", "/status/lastBurst/replicas", json!(6)).await?;
    control.until("Deployment", "web", "/spec/replicas", json!(6)).await?;
    for tenant in &tenants {
        assert_eq!(raises(tenant)?, [""; 0], "{}", tenant.namespace);
        assert_eq!(tenant.get(IR, "web").await?["status"]["lastBurst"], Value::Null, "{}", tenant.namespace);
    }
    Ok(())
}
