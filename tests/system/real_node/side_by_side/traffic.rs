//! Requests through Traefik, while apps wake, sleep and are rolled out.

use std::collections::BTreeSet;

use crate::{
    real_node::{
        app::{Entrance, Shop},
        chart::Chart,
    },
    support::*,
};

async fn wake_and_sleep(name: &str, entrance: Entrance) -> Result<()> {
    Chart::shared().await?;
    let shop = Shop::open(name, entrance).await?;
    shop.edit_route(json!({"workload": {"cooldownPeriod": 1}})).await?;
    ensure!(shop.tenant.get("Deployment", "web").await?["spec"]["replicas"] == 0, "the app is not asleep");
    shop.load().await?.finish().await?;

    // The next load begins while KEDA's scaling to zero is still stopping the pod.
    shop.tenant.until("Deployment", "web", "/spec/replicas", json!(0)).await?;
    let load = shop.load().await?;

    // KEDA never puts a busy app to sleep, but a user can.
    let before = shop.tenant.list("pods", &["--selector=app=web"]).await?;
    shop.tenant.kubectl(&["scale", "deployment/web", "--replicas=0"]).await?;
    for pod in &before {
        shop.tenant.until_gone("Pod", string(&pod["metadata"]["name"])).await?;
    }
    load.finish().await?;
    shop.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn an_app_wakes_and_sleeps_behind_an_ingress_and_no_request_fails() -> Result<()> {
    wake_and_sleep("ingress", Entrance::Ingress).await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn an_app_wakes_and_sleeps_behind_a_gateway_and_no_request_fails() -> Result<()> {
    wake_and_sleep("gateway", Entrance::Gateway).await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn an_app_is_rolled_out_and_no_request_fails() -> Result<()> {
    Chart::shared().await?;
    let shop = Shop::open("rolled", Entrance::Ingress).await?;
    let load = shop.load().await?;
    // The second rollout leaves the app without a pod for a while.
    for strategy in [json!({"type": "RollingUpdate"}), json!({"type": "Recreate", "rollingUpdate": null})] {
        let template = json!({"metadata": {"annotations": {"rolled-by": strategy["type"]}}});
        shop.tenant
            .patch("Deployment", "web", json!({"spec": {"strategy": strategy, "template": template}}))
            .await?;
        shop.tenant.until_rolled_out("web", 1).await?;
    }
    load.finish().await?;
    shop.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_client_keeps_its_pod_once_the_service_has_session_affinity() -> Result<()> {
    Chart::shared().await?;
    let shop = Shop::open("sticky", Entrance::Ingress).await?;
    shop.edit_route(json!({"workload": {"minReplicas": 3}})).await?;
    let pods = async || {
        let replies = shop.client.get(&shop.host, "/", 30).await?;
        ensure!(replies.iter().all(|reply| reply["status"] == 200), "{replies:?}");
        Ok(BTreeSet::from_iter(replies.iter().map(|reply| string(&reply["body"]["app"]).to_owned())).len())
    };
    until_equal("the pods that answer", 3, pods).await?;
    shop.tenant.patch("Service", "web", json!({"spec": {"sessionAffinity": "ClientIP"}})).await?;
    until_equal("the pods that answer", 1, pods).await?;
    shop.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn an_app_whose_service_keeps_traffic_near_is_woken_and_rolled_out_and_no_request_fails() -> Result<()>
{
    Chart::shared().await?;
    let shop = Shop::open("near", Entrance::Ingress).await?;
    shop.tenant
        .patch(
            "Service",
            "web",
            json!({"metadata": {"annotations": {"service.kubernetes.io/topology-mode": "Auto"}}}),
        )
        .await?;
    shop.wakes(10).await?;
    let load = shop.load().await?;
    shop.tenant.kubectl(&["rollout", "restart", "deployment/web"]).await?;
    shop.tenant.until_rolled_out("web", 1).await?;
    load.finish().await?;
    shop.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn kedas_webhook_takes_the_longest_name_and_a_registered_type() -> Result<()> {
    Chart::shared().await?;
    let shop = Shop::open("admitted", Entrance::Ingress).await?;
    let tenant = &shop.tenant;
    shop.edit_route(json!({"workload": null})).await?;
    tenant.until_gone("ScaledObject", "web").await?;
    // The garbage collector deletes an HPA later, and KEDA refuses another ScaledObject until then.
    let until_no_hpa =
        async || until_equal("the HPAs", json!([]), async || Ok(json!(tenant.list("hpa", &[]).await?))).await;
    until_no_hpa().await?;

    // A refusal first proves that the webhook is running, since everything is admitted while it is down.
    let name = "a".repeat(63);
    let by_hand = json!({"spec": {
        "scaleTargetRef": {"name": "web"},
        "triggers": [{"type": "keda-http", "metadata": {"interceptorRoute": "web"}}],
    }});
    let refused = tenant.apply("ScaledObject", &name, by_hand.clone()).await;
    ensure!(format!("{refused:?}").contains("no more than 63"), "{refused:?}");

    tenant.route(&name, json!({"target": {"service": "web"}, "workload": {"name": "web"}})).await?;
    condition(tenant, IR, &name, SCALABLE).await?;
    tenant.until("ScaledObject", &name, "/status/conditions/0/status", json!("True")).await?;
    tenant.delete(IR, &name).await?;
    tenant.until_gone("ScaledObject", &name).await?;
    until_no_hpa().await?;

    tenant.apply("ScaledObject", "web", by_hand).await?;
    shop.wakes(1).await?;
    shop.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_pod_that_passes_its_probe_answers_before_the_kubelet_has_called_it_ready() -> Result<()> {
    Chart::shared().await?;
    let env = json!([{"name": "APP_NAME", "value": "web"}, {"name": "APP_DELAY", "value": "5"}]);
    let container = json!({"env": env, "readinessProbe": {"periodSeconds": 300}});
    let shop = Shop::open_with("early", Entrance::Ingress, container).await?;
    shop.wakes(3).await?;
    assert_eq!(
        shop.tenant.list("pods", &["-l", "app=web"]).await?[0]["status"]["containerStatuses"][0]["ready"],
        false
    );
    shop.close().await
}
