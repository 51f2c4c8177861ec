//! The label, the annotations and `spec.attach`, as a user meets them.

use rouse_testkit::peers::http::get;

use super::*;

#[tokio::test]
async fn a_labelled_namespace_sleeps_wakes_by_its_services_and_is_given_back_as_it_was() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-label").await?;
    let (web, _) = tokio::try_join!(tenant.running_app("web", 2), tenant.running_app("exempt", 1))?;
    tenant.label("exempt", Some("false")).await?;
    // This second Service's port has no name, and so is relayed as TCP.
    tenant
        .apply(
            "Service",
            "raw",
            json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 9, "targetPort": 8080}]}}),
        )
        .await?;
    let raw = tenant.address_of("raw").await?;
    let before = tenant.as_written("web").await?;

    tenant.let_sleep().await?;
    assert!(condition(&tenant, IR, "web", ATTACHED).await?.contains("port 80 as HTTP"));
    assert!(condition(&tenant, IR, "raw", ATTACHED).await?.contains("port 9 as TCP"));
    tenant.until_asleep("Deployment", "web").await?;
    let [scaled_object] = &tenant.list("scaledobjects", &[]).await?[..] else {
        anyhow::bail!("there is not one ScaledObject")
    };
    assert_eq!(
        (
            scaled_object["spec"]["triggers"].as_array().map(Vec::len),
            &scaled_object["spec"]["maxReplicaCount"]
        ),
        (Some(2), &json!(2))
    );
    assert_eq!(tenant.get(IR, "web").await?["status"]["attachedPorts"][0]["port"], 80);
    until_printed(&["status", "-n", "attach-label"], 0, &["raw asleep 0/0", "web asleep 0/0"]).await?;
    until_printed(
        &["explain", "svc/web", "-n", "attach-label"],
        0,
        &["it attaches Service attach-label/web", "ok Attached"],
    )
    .await?;
    assert_eq!(get(web, "web", "/healthz").await?.text(), "asleep\n");

    assert_eq!(get(raw, "raw", "/").await?.json()?["app"], "attach-label/web");
    tenant.until(IR, "raw", "/status/recentWakes/0/method", json!("TCP")).await?;
    let load = Load::start(web, "web").await?;
    tenant.kubectl(&["label", "namespace", "attach-label", &format!("{SLEEP}-")]).await?;
    tenant.until_nothing_is_left().await?;
    load.finish().await?;
    assert_eq!(tenant.as_written("web").await?, before);
    assert_eq!(tenant.get("Deployment", "web").await?["spec"]["replicas"], 2);
    assert_eq!(tenant.get("Deployment", "exempt").await?["spec"]["replicas"], 1);
    Ok(())
}

#[tokio::test]
async fn a_route_with_attach_follows_its_services_edits_and_deleting_it_wakes_the_workload() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = Tenant::new("attach-route").await?;
    let (web, _) = tokio::try_join!(tenant.running_app("web", 1), tenant.running_app("green", 1))?;
    tenant.delete("Service", "green").await?;
    let before = tenant.as_written("web").await?;
    let route = |name: &str| json!({"attach": {}, "target": {"service": "web", "port": null}, "workload": {"name": name, "initialCooldownPeriod": 1, "cooldownPeriod": 1}});
    tenant.route("front", route("web")).await?;
    condition(&tenant, IR, "front", ATTACHED).await?;
    tenant.until_asleep("Deployment", "web").await?;
    assert_eq!(get(web, "anything", "/").await?.header("x-keda-http-cold-start"), Some("true"));
    rouse.until_answer(&tenant.host("front"), "/status/204", "").await?;

    let select = async |app: &str| {
        tenant
            .apply("Service", "web", json!({"spec": {"selector": {"app": app}, "ports": before[0]["ports"]}}))
            .await
    };
    assert_eq!(select("green").await?["spec"]["selector"], json!({"app": "green", KEY: "true"}));
    tenant.route("front", route("green")).await?;
    until_equal("the app that answers", json!("attach-route/green"), async || {
        Ok(get(web, "web", "/").await?.json()?["app"].take())
    })
    .await?;
    tenant.until("ScaledObject", "front", "/spec/scaleTargetRef/name", json!("green")).await?;

    let copy =
        merged(tenant.get("Service", "web").await?, json!({"spec": {"clusterIP": null, "clusterIPs": null}}));
    let copy = merged(copy, json!({"metadata": {"name": "copy", "uid": null, "resourceVersion": null}}));
    assert_eq!(tenant.cluster.create(&copy).await?["spec"]["selector"], json!({"app": "green"}));
    tenant.delete("Service", "copy").await?;

    tenant.delete(IR, "front").await?;
    tenant.until_nothing_is_left().await?;
    assert_eq!(tenant.get("Service", "web").await?["spec"]["selector"], json!({"app": "green"}));
    for name in ["web", "green"] {
        tenant.until_rolled_out(name, 1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn kubectl_and_helm_upgrade_an_attached_service_without_a_conflict_or_drift() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-tools").await?;
    tenant.running_app("web", 1).await?;
    tools::upgrade_with_each(&tenant, &["helm"]).await
}

#[tokio::test]
async fn the_live_page_shows_an_attached_service_by_its_own_pods_and_not_by_the_interceptors() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-page").await?;
    let shop = tenant.running_app("shop", 1).await?;
    let route = json!({"attach": {}, "target": {"service": "shop", "port": null}, "workload": {"name": "shop", "initialCooldownPeriod": 1, "cooldownPeriod": 1}});
    tenant.route("front", route).await?;
    let page = SocketAddr::from(([127, 0, 0, 1], unused_port()));
    let _scaler = Scaler::start(&tenant, &[("KEDA_HTTP_SCALER_PAGE_ADDRESS", &page.to_string())]).await?;
    let until_shown = async |parts: [&str; 3]| {
        eventually("the row", async || {
            let html = get(page, "localhost", "/?find=shop").await?.text().to_owned();
            ensure!(parts.iter().all(|part| html.contains(part)), "{html}");
            Ok(())
        })
        .await
    };
    condition(&tenant, IR, "front", ATTACHED).await?;
    until_shown(["Service shop", r#"class="state asleep""#, "0/0"]).await?;
    let load = Load::start(shop, "shop").await?;
    until_shown(["Service shop", r#"class="state awake""#, "1/1"]).await?;
    load.finish().await.map(drop)
}
