//! Services that are declined, and attached once the fix that they were given has been made.

use super::*;

/// Returns the JSON that a condition's message ends with.
fn to_paste(message: &str) -> Result<Value> {
    Ok(serde_json::from_str(&message[message.find('{').context("there is nothing to paste")?..])?)
}

#[tokio::test]
async fn a_workload_with_its_own_scaled_object_gets_no_second_one_and_attaches_with_the_trigger() -> Result<()>
{
    Installation::get().await?;
    let tenant = Tenant::new("attach-autoscaler").await?;
    tenant.running_app("web", 1).await?;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    tenant
        .apply(
            "HorizontalPodAutoscaler",
            "own",
            json!({"spec": {"scaleTargetRef": target, "maxReplicas": 2}}),
        )
        .await?;
    tenant.label("web", Some("true")).await?;
    let message = condition(&tenant, IR, "web", ["Attached", "False", "OwnAutoscaler"]).await?;
    until_printed(&["status", "-n", "attach-autoscaler"], 0, &["web awake 1/1", "OwnAutoscaler"]).await?;
    until_printed(
        &["explain", "web.attach-autoscaler"],
        1,
        &["BROKEN Attached", "HorizontalPodAutoscaler own scales"],
    )
    .await?;

    let spec = json!({"scaleTargetRef": target, "minReplicaCount": 1, "triggers": [to_paste(&message)?]});
    tenant.apply("ScaledObject", "own", json!({ "spec": spec })).await?;
    tenant.delete("HorizontalPodAutoscaler", "own").await?;
    condition(&tenant, IR, "web", ATTACHED).await?;
    assert!(condition(&tenant, IR, "web", SCALABLE).await?.contains("ScaledObject own scales"));
    assert_eq!(tenant.list("scaledobjects", &[]).await?.len(), 1);

    // Once the Service is given back, only the trigger keeps that ScaledObject from putting the app to sleep for good.
    tenant
        .patch(
            "ScaledObject",
            "own",
            json!({"spec": {"minReplicaCount": 0, "cooldownPeriod": 1, "pollingInterval": 1}}),
        )
        .await?;
    tenant.until_asleep("Deployment", "web").await?;
    tenant.kubectl(&["annotate", "service/web", &format!("{SLEEP_AFTER}=soon")]).await?;
    condition(&tenant, IR, "web", ["Attached", "False", "InvalidSetting"]).await?;
    tenant.until_gone("Service", "web-rouse").await?;
    assert_eq!(tenant.get("Deployment", "web").await?["status"]["readyReplicas"], 1);
    Ok(())
}

#[tokio::test]
async fn network_policies_are_carried_over_and_a_new_limit_on_egress_has_the_service_given_back() -> Result<()>
{
    let admin = Installation::admin().await?;
    let tenant = Tenant::new("attach-policies").await?;
    let web = tenant.running_app("web", 1).await?;
    let front = json!({"podSelector": {"matchLabels": {"app": "front"}}});
    tenant
        .apply("NetworkPolicy", "in", json!({"spec": {"podSelector": {}, "ingress": [{"from": [front]}]}}))
        .await?;
    tenant.label("web", Some("true")).await?;
    condition(&tenant, IR, "web", ATTACHED).await?;
    let port = &tenant.get(IR, "web").await?["status"]["attachedPorts"][0]["interceptorPort"];
    let caller = merged(
        front,
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "attach-policies"}}}),
    );
    let rules = json!([{"from": [caller], "ports": [{"port": port, "protocol": "TCP"}]}]);
    admin.until("NetworkPolicy", "attached.attach-policies.web", "/spec/ingress", rules).await?;
    tenant
        .until(
            "NetworkPolicy",
            "web-rouse",
            "/spec/ingress/0/ports",
            json!([{"port": 8080, "protocol": "TCP"}]),
        )
        .await?;

    let load = Load::start(web, "web").await?;
    let egress = |rules| json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": rules}});
    tenant.apply("NetworkPolicy", "out", egress(json!([]))).await?;
    let message = condition(&tenant, IR, "web", ["Attached", "False", "NetworkPolicy"]).await?;
    admin.until_gone("NetworkPolicy", "attached.attach-policies.web").await?;
    assert_eq!(tenant.get("Service", "web").await?["spec"]["selector"], json!({"app": "web"}));
    tenant.apply("NetworkPolicy", "out", egress(json!([to_paste(&message)?]))).await?;
    condition(&tenant, IR, "web", ATTACHED).await?;
    load.finish().await.map(drop)
}

#[tokio::test]
async fn replicas_that_argo_cd_writes_back_are_reported_with_the_entry_to_add() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-argo").await?;
    tenant.running_app("web", 1).await?;
    tenant.let_sleep().await?;
    tenant.until_asleep("Deployment", "web").await?;
    let message = eventually("the report", async || {
        let patch = r#"{"spec": {"replicas": 1}}"#;
        tenant
            .kubectl(&[
                "patch",
                "deployment/web",
                "--type=merge",
                "--patch",
                patch,
                "--field-manager=argocd-controller",
            ])
            .await?;
        let conditions = tenant.get(IR, "web").await?["status"]["conditions"].to_string();
        ensure!(conditions.contains("ReplicasReverted"), "{conditions}");
        Ok(conditions)
    });
    assert!(message.await?.contains("{group: apps, kind: Deployment, jsonPointers: [/spec/replicas]}"));
    Ok(())
}

#[tokio::test]
async fn a_private_service_whose_name_is_taken_is_reported_on_the_route() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-taken").await?;
    tenant.running_app("web", 1).await?;
    tenant.apply("Service", "web-rouse", json!({"spec": {"ports": [{"port": 80}]}})).await?;
    tenant.label("web", Some("true")).await?;
    assert!(
        condition(&tenant, IR, "web", ["Attached", "False", "NameConflict"]).await?.contains("web-rouse")
    );
    assert_eq!(tenant.get("Service", "web").await?["spec"]["selector"], json!({"app": "web"}));
    tenant.delete("Service", "web-rouse").await?;
    condition(&tenant, IR, "web", ATTACHED).await.map(drop)
}
