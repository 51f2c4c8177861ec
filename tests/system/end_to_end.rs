//! The main job, with every part in the loop: pods, controllers, KEDA or its stand-in, and Rouse.

use futures::future::try_join_all;
use rouse_testkit::peers::http::get;

use crate::support::*;

/// Returns the Deployment's generation, which counts the times that it has been scaled.
async fn generation(tenant: &Tenant) -> Result<Value> {
    Ok(tenant.get("Deployment", "web").await?["metadata"]["generation"].take())
}

async fn until_keda_is_watching(tenant: &Tenant) -> Result<()> {
    eventually("KEDA's HPA", async || tenant.get("HorizontalPodAutoscaler", "keda-hpa-web").await.map(drop))
        .await
}

/// Creates an app behind an InterceptorRoute, with a ScaledObject that the operator does not manage.
async fn by_hand(namespace: &str, route: Value, polling_interval: u32) -> Result<Tenant> {
    let tenant = Tenant::new(namespace).await?;
    tenant.deployment("web").await?;
    tenant.route("web", route).await?;
    let metadata =
        json!({"scalerAddress": Installation::SCALER_ADDRESS, "interceptorRoute": "web", "linger": "2s"});
    let spec = json!({
        "scaleTargetRef": {"name": "web"},
        "maxReplicaCount": 3,
        "pollingInterval": polling_interval,
        "cooldownPeriod": 2,
        "triggers": [{"type": "external-push", "metadata": metadata}],
    });
    tenant.apply("ScaledObject", "web", json!({ "spec": spec })).await?;
    until_keda_is_watching(&tenant).await?;
    Ok(tenant)
}

#[tokio::test]
async fn a_request_wakes_one_of_three_sleeping_apps_and_it_goes_back_to_sleep() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenants = try_join_all(["shop", "blog", "wiki"].map(async |namespace| {
        let tenant = Tenant::new(namespace).await?;
        tenant.deployment("web").await?;
        tenant.scaled_route("web", json!({"replicas": {"min": 0, "max": 2}, "scaledownPeriod": 2})).await?;
        condition(&tenant, "HTTPScaledObject", "web", ["Ready", "True", "Reconciled"]).await?;
        until_keda_is_watching(&tenant).await?;
        anyhow::Ok(tenant)
    }))
    .await?;
    let [shop, blog, wiki] = &tenants[..] else { unreachable!() };
    let [first, second] = rouse.interceptors[..] else { panic!("{:?}", rouse.interceptors) };

    let reply = get(first, &shop.host("web"), "/cart?item=1").await?;
    assert_eq!((reply.status, reply.header("x-keda-http-cold-start")), (200, Some("true")));
    assert_eq!([&reply.json()?["app"], &reply.json()?["target"]], ["shop/web", "/cart?item=1"]);
    assert_eq!(shop.get("Deployment", "web").await?["spec"]["replicas"], 1);
    assert_eq!(get(second, &shop.host("web"), "/").await?.json()?["app"], "shop/web");

    shop.until("Deployment", "web", "/spec/replicas", json!(0)).await?;
    assert_eq!([generation(shop).await?, generation(blog).await?, generation(wiki).await?], [3, 1, 1]);

    // The other interceptor wakes apps too.
    assert_eq!(get(second, &blog.host("web"), "/").await?.json()?["app"], "blog/web");
    assert_eq!(generation(wiki).await?, 1);
    Ok(())
}

#[tokio::test]
async fn load_on_both_interceptors_grows_an_app_through_the_hpa_and_no_request_fails() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = by_hand("growing", json!({"scalingMetric": {"concurrency": {"targetValue": 4}}}), 1).await?;
    let host = tenant.host("web");
    let grown = tokio_util::sync::CancellationToken::new();
    // Each interceptor gets six requests, which alone would ask for only two replicas.
    let clients = rouse.interceptors.iter().cycle().take(12).map(async |&interceptor| {
        while !grown.is_cancelled() {
            let reply = get(interceptor, &host, "/slow").await?;
            ensure!(reply.status == 200, "{reply:?}");
        }
        Ok(())
    });
    let watch = async {
        let _done = grown.drop_guard_ref();
        tenant.until("Deployment", "web", "/status/readyReplicas", json!(3)).await
    };
    tokio::try_join!(try_join_all(clients), watch)?;
    tenant.until("Deployment", "web", "/spec/replicas", json!(0)).await
}

#[tokio::test]
async fn one_placeholder_answer_wakes_an_app_without_waiting_for_a_poll() -> Result<()> {
    let rouse = Installation::get().await?;
    // The rate keeps the route active for a stream that opens late.
    let placeholder = json!({
        "coldStart": {"placeholder": {"response": {"body": "wait"}}},
        "scalingMetric": {"requestRate": {"targetValue": 100}},
    });
    let tenant = by_hand("pushed", placeholder, 3_600).await?;
    assert_eq!(get(rouse.interceptors[0], &tenant.host("web"), "/").await?.text(), "wait");
    tenant.until("Deployment", "web", "/status/readyReplicas", json!(1)).await
}

#[tokio::test]
async fn a_target_that_changes_on_the_route_alone_reaches_the_hpa() -> Result<()> {
    Installation::get().await?;
    let target = |value| json!({"scalingMetric": {"concurrency": {"targetValue": value}}});
    let tenant = by_hand("retargeted", target(5), 3_600).await?;
    let hpa = async |value| {
        tenant
            .until(
                "HorizontalPodAutoscaler",
                "keda-hpa-web",
                "/spec/metrics/0/external/target/averageValue",
                value,
            )
            .await
    };
    hpa(json!("5")).await?;
    tenant.until("ScaledObject", "web", "/status/hpaName", json!("keda-hpa-web")).await?;
    condition(&tenant, "InterceptorRoute", "web", ["Scalable", "True", "Reconciled"]).await?;
    tenant.route("web", target(6)).await?;
    hpa(json!("6")).await?;
    tenant.delete("InterceptorRoute", "web").await?;
    tenant.route("web", target(7)).await?;
    hpa(json!("7")).await
}
