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

#[tokio::test]
async fn a_service_whose_network_policy_is_refused_is_given_back_until_that_can_be_written() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-refused").await?;
    let web = tenant.running_app("web", 1).await?;
    let quota = json!({"spec": {"hard": {"count/networkpolicies.networking.k8s.io": "1"}}});
    tenant.apply("ResourceQuota", "small", quota).await?;
    tenant.label("web", Some("true")).await?;
    condition(&tenant, IR, "web", ATTACHED).await?;
    let load = Load::start(web, "web").await?;
    let policy = json!({"spec": {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}});
    eventually("the policy", async || tenant.apply("NetworkPolicy", "in", policy.clone()).await).await?;
    let message = condition(&tenant, IR, "web", ["Attached", "False", "CreateError"]).await?;
    assert!(message.contains("quota"), "{message}");
    tenant.until("Service", "web", "/spec/selector", json!({"app": "web"})).await?;
    tenant.until_gone("EndpointSlice", "web-rouse-ipv4").await?;
    tenant.delete("ResourceQuota", "small").await?;
    condition(&tenant, IR, "web", ATTACHED).await?;
    load.finish().await.map(drop)
}

#[tokio::test]
async fn a_stateful_set_that_is_scaled_up_by_hand_keeps_its_replicas_and_is_given_back() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-replicated").await?;
    let labels = json!({"app": "db"});
    let container = json!({"name": "app", "image": "rouse-testkit", "args": ["app"]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    tenant.apply("StatefulSet", "db", json!({ "spec": spec })).await?;
    let ports = json!([{"port": 5432, "targetPort": 8080}]);
    tenant.apply("Service", "db", json!({"spec": {"selector": labels, "ports": ports}})).await?;
    tenant.kubectl(&["label", "namespace", &tenant.namespace, &format!("{SLEEP}=true")]).await?;
    tenant.until("ScaledObject", "db", "/status/originalReplicaCount", json!(1)).await?;
    tenant.patch("StatefulSet", "db", json!({"spec": {"replicas": 3}})).await?;
    tenant.until_gone("Service", "db-rouse").await?;
    condition(&tenant, IR, "db", ["Attached", "False", "ReplicatedStatefulSet"]).await?;
    assert_eq!(tenant.get("StatefulSet", "db").await?["spec"]["replicas"], 3);
    Ok(())
}

#[tokio::test]
async fn a_service_is_declined_beside_a_policy_of_cilium_until_an_annotation_vouches_for_it() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-cilium").await?;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "cilium.io",
        "scope": "Namespaced",
        "names": {"kind": "CiliumNetworkPolicy", "plural": "ciliumnetworkpolicies"},
        "versions": [{"name": "v2", "served": true, "storage": true, "schema": schema}],
    });
    let metadata = json!({"name": "ciliumnetworkpolicies.cilium.io"});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    tenant.cluster.install_crds(vec![definition]).await?;
    let metadata = json!({"namespace": tenant.namespace, "name": "front-only"});
    tenant
        .cluster
        .apply(&json!({"apiVersion": "cilium.io/v2", "kind": "CiliumNetworkPolicy", "metadata": metadata}))
        .await?;
    tenant.running_app("web", 1).await?;
    tenant.label("web", Some("true")).await?;
    let message = condition(&tenant, IR, "web", ["Attached", "False", "NetworkPolicy"]).await?;
    assert!(message.starts_with("CiliumNetworkPolicy.cilium.io front-only may apply"), "{message}");
    tenant
        .kubectl(&["annotate", "namespace", &tenant.namespace, "http.keda.sh/ignore-other-policies=true"])
        .await?;
    condition(&tenant, IR, "web", ATTACHED).await.map(drop)
}
