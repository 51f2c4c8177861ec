//! Any kind with a /scale, and each way in which one fails to scale.

use futures::future::try_join_all;
use rouse_testkit::peers::http::get;

use super::*;

async fn route_to(tenant: &Tenant, kind: &str, name: &str, more: Value) -> Result<Value> {
    let workload =
        json!({"apiVersion": tenant.object(kind, name, json!({}))["apiVersion"], "kind": kind, "name": name});
    tenant.route(name, json!({"workload": merged(workload, more)})).await
}

/// Waits for the `Scalable` condition and its Event, both of which must contain all of `phrases`.
async fn diagnosed(tenant: &Tenant, reason: &str, phrases: &[&str]) -> Result<()> {
    let complete = |message: &String| phrases.iter().all(|phrase| message.contains(phrase));
    eventually(reason, async || {
        let message = condition(tenant, IR, "web", ["Scalable", "False", reason]).await?;
        ensure!(complete(&message) && tenant.events(reason).await?.iter().any(complete), "{message}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_request_wakes_a_stateful_set_a_rollout_and_strimzis_other_kinds() -> Result<()> {
    let proxy = Installation::get().await?.interceptors[0];
    let tenant = tenant("any-scale").await?;
    let spec = tenant.get("Deployment", "web").await?["spec"].take();
    let spec = json!({"replicas": 0, "selector": spec["selector"], "template": spec["template"], "serviceName": "web"});
    tenant.apply("StatefulSet", "web", json!({ "spec": spec })).await?;
    let kinds = [
        ("StatefulSet", "web"),
        ("Rollout", "canary"),
        ("KafkaConnect", "connect"),
        ("KafkaMirrorMaker2", "mirror"),
    ];
    let wakes = kinds.map(async |(kind, name)| {
        let mut _operator = None;
        if kind != "StatefulSet" {
            let rollout =
                json!({"statusReplicasPath": ".status.HPAReplicas", "labelSelectorPath": ".status.selector"});
            define(&tenant, kind, merged(usual_scale(), if kind == "Rollout" { rollout } else { json!({}) }))
                .await?;
            tenant.deployment(name).await?;
            tenant.apply(kind, name, json!({"spec": {"replicas": 0}})).await?;
            _operator = Some(operate(&tenant, kind, name));
        }
        route_to(&tenant, kind, name, json!({})).await?;
        condition(&tenant, IR, name, SCALABLE).await?;
        ensure!(get(proxy, &tenant.host(name), "/").await?.json()?["app"] == format!("any-scale/{name}"));
        ensure!(tenant.get(kind, name).await?["spec"]["replicas"] == 1, "{kind}");
        Ok(())
    });
    try_join_all(wakes).await.map(drop)
}

#[tokio::test]
async fn each_fault_of_a_kind_that_comes_late_is_named_until_it_wakes() -> Result<()> {
    const KIND: &str = "LateWidget";
    let proxy = Installation::get().await?.interceptors[0];
    let tenant = tenant("late-kind").await?;
    let redefine = async |minimum: i32, scale| {
        let properties = json!({"replicas": {"type": "integer", "minimum": minimum}});
        tenant.cluster.install_crds(vec![definition(&tenant, KIND, properties, scale)]).await
    };
    let selecting = |path: Value| merged(usual_scale(), json!({ "labelSelectorPath": path }));
    route_to(&tenant, KIND, "web", json!({})).await?;
    diagnosed(
        &tenant,
        "KindNotFound",
        &["example.com/v1 has no namespaced kind LateWidget", "install its CRD"],
    )
    .await?;
    redefine(0, Value::Null).await?;
    diagnosed(&tenant, "NoScaleSubresource", &["LateWidget has no /scale", "ScaleAdapter"]).await?;
    redefine(0, selecting(Value::Null)).await?;
    diagnosed(&tenant, "TargetNotFound", &["LateWidget web does not exist"]).await?;
    tenant.apply(KIND, "web", json!({"spec": {}})).await?;
    diagnosed(&tenant, "ReplicasUnset", &["does not set .spec.replicas"]).await?;
    tenant.apply(KIND, "web", json!({"spec": {"replicas": 1}})).await?;
    diagnosed(&tenant, "SelectorMissing", &["has no labelSelectorPath"]).await?;
    redefine(1, usual_scale()).await?;
    diagnosed(&tenant, "SchemaMinimum", &["at 1 or more", "cannot go to 0"]).await?;

    let _operator = operate(&tenant, KIND, "web");
    redefine(0, selecting(".status.podSelector".into())).await?;
    diagnosed(&tenant, "SelectorMissing", &["the HPA never grows it", "is .status.podSelector"]).await?;
    redefine(0, usual_scale()).await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    tenant.until("Deployment", "web", "/spec/replicas", json!(0)).await?;
    assert_eq!(get(proxy, &tenant.host("web"), "/").await?.json()?["app"], "late-kind/web");
    Ok(())
}

#[tokio::test]
async fn a_kind_whose_count_keda_would_read_from_the_wrong_field_is_named() -> Result<()> {
    const KIND: &str = "MisreadWidget";
    let tenant = tenant("misread").await?;
    let properties = json!({"replicas": {"type": "integer", "default": 3}, "size": {"type": "integer"}});
    let scale = merged(usual_scale(), json!({"specReplicasPath": ".spec.size"}));
    tenant.cluster.install_crds(vec![definition(&tenant, KIND, properties, scale)]).await?;
    tenant.apply(KIND, "web", json!({"spec": {"size": 0}})).await?;
    route_to(&tenant, KIND, "web", json!({"maxReplicas": 1})).await?;
    diagnosed(&tenant, "ReplicasMisread", &["reads .spec.replicas", "writes .spec.size", "ScaleAdapter"])
        .await
}

#[tokio::test]
async fn a_workload_that_comes_after_its_route_is_taken_up() -> Result<()> {
    let tenant = tenant("given-up").await?;
    tenant.route("web", json!({"workload": {"name": "later"}})).await?;
    diagnosed(&tenant, "TargetNotFound", &["Deployment later does not exist"]).await?;
    tenant.deployment("later").await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    tenant.until("ScaledObject", "web", "/status/hpaName", json!("keda-hpa-web")).await
}

#[tokio::test]
async fn a_scaled_object_that_is_paused_or_written_by_hand_is_diagnosed_and_never_replaced() -> Result<()> {
    let tenant = tenant("kept").await?;
    tenant.route("by-hand", json!({})).await?;
    tenant.scale_by_hand("by-hand", Installation::SCALER_ADDRESS).await?;
    tenant.route("web", json!({"workload": {"name": "later"}})).await?;
    for name in ["by-hand", "web"] {
        condition(&tenant, IR, name, ["Scalable", "False", "TargetNotFound"]).await?;
    }
    tenant
        .patch(
            "ScaledObject",
            "web",
            json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "true"}}}),
        )
        .await?;
    let uids = async || {
        let stored = tenant.list("scaledobjects", &[]).await?;
        anyhow::Ok(Vec::from_iter(stored.iter().map(|it| it["metadata"]["uid"].clone())))
    };
    let before = uids().await?;
    tenant.deployment("later").await?;
    tenant.deployment("by-hand").await?;
    condition(&tenant, IR, "by-hand", SCALABLE).await?;
    condition(&tenant, IR, "web", ["Scalable", "False", "Paused"]).await?;
    tenant
        .patch(
            "ScaledObject",
            "web",
            json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "false"}}}),
        )
        .await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    assert_eq!(uids().await?, before);
    Ok(())
}

#[tokio::test]
async fn another_autoscaler_on_the_workload_is_named() -> Result<()> {
    let tenant = tenant("rivals").await?;
    tenant.route("web", json!({"workload": {"name": "web"}})).await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 2});
    tenant.apply("HorizontalPodAutoscaler", "older", json!({ "spec": spec })).await?;
    diagnosed(&tenant, "AutoscalerConflict", &["HorizontalPodAutoscaler older", "Keep only one"]).await?;
    tenant.delete("HorizontalPodAutoscaler", "older").await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    tenant.route("twin", json!({"workload": {"name": "web"}})).await?;
    diagnosed(&tenant, "AutoscalerConflict", &["ScaledObject twin"]).await
}

#[tokio::test]
async fn a_right_that_keda_lacks_is_named() -> Result<()> {
    let tenant = tenant("no-rights").await?;
    let grant = async |verbs: &[&str]| {
        let rules = [
            json!({"apiGroups": ["keda.sh"], "resources": ["*"], "verbs": ["*"]}),
            json!({"apiGroups": ["apps"], "resources": ["deployments", "deployments/scale"], "verbs": verbs}),
        ];
        tenant.apply("Role", "keda", json!({ "rules": rules })).await
    };
    grant(&["get"]).await?;
    tenant
        .kubectl(&["create", "rolebinding", "keda", "--role=keda", "--serviceaccount=keda:keda-operator"])
        .await?;
    tenant.route("web", json!({"workload": {"name": "web"}})).await?;
    diagnosed(&tenant, "Forbidden", &["keda/keda-operator may not update deployments/scale"]).await?;
    grant(&["get", "update"]).await?;
    condition(&tenant, IR, "web", SCALABLE).await.map(drop)
}
