//! ScaleAdapters, and the limits that a ScalableKind sets them.

use rouse_testkit::peers::http::get;

use super::*;

async fn adapt(tenant: &Tenant, name: &str, kind: &str, spec: Value) -> Result<Value> {
    let target =
        json!({"apiVersion": tenant.object(kind, "", json!({}))["apiVersion"], "kind": kind, "name": "web"});
    tenant.apply(ADAPTER, name, json!({"spec": merged(json!({ "targetRef": target }), spec)})).await
}

async fn refused(tenant: &Tenant, name: &str, reason: &str, cause: &str) -> Result<()> {
    let message = condition(tenant, ADAPTER, name, ["Ready", "False", reason]).await?;
    ensure!(message.contains(cause), "{message}");
    Ok(())
}

#[tokio::test]
async fn kubectl_scales_an_object_through_its_adapter() -> Result<()> {
    const KIND: &str = "AdaptedWidget";
    let tenant = tenant("adapted").await?;
    define(&tenant, KIND, Value::Null).await?;
    let fields = json!({"replicasPath": ".spec.size", "zero": {"path": ".spec.mode", "value": "off", "otherwise": "on"}});
    tenant.cluster.apply(&listing(KIND, json!({ "adapter": fields }))).await?;
    adapt(&tenant, "web", KIND, json!({})).await?;
    refused(&tenant, "web", "TargetNotFound", "AdaptedWidget web").await?;
    tenant.apply(KIND, "web", json!({"spec": {"size": 2}})).await?;
    condition(&tenant, ADAPTER, "web", MIRRORED).await?;
    let scale =
        tenant.cluster.raw("/apis/duck.keda.sh/v1alpha1/namespaces/adapted/scaleadapters/web/scale").await?;
    let scale: Value = serde_json::from_str(&scale)?;
    assert_eq!([&scale["spec"]["replicas"], &scale["status"]["replicas"]], [2, 2]);
    assert!(string(&scale["status"]["selector"]).starts_with("duck.keda.sh/adapter="), "{scale}");

    let scale_to = async |count: i32| {
        tenant.kubectl(&["scale", "scaleadapter/web", &format!("--replicas={count}")]).await
    };
    for (count, spec) in [(0, json!({"size": 2, "mode": "off"})), (4, json!({"size": 4, "mode": "on"}))] {
        scale_to(count).await?;
        tenant.until(KIND, "web", "/spec", spec).await?;
        tenant.until(ADAPTER, "web", "/status/replicas", json!(count)).await?;
    }
    tenant.patch(KIND, "web", json!({"spec": {"size": 1, "mode": "paused"}})).await?;
    tenant.until(KIND, "web", "/spec", json!({"size": 4, "mode": "paused"})).await?;
    refused(&tenant, "web", "Held", "paused").await?;
    scale_to(6).await?;
    refused(&tenant, "web", "Refused", "less than or equal to 5").await?;

    adapt(&tenant, "web-2", KIND, json!({"replicas": 1})).await?;
    refused(&tenant, "web-2", "AdapterConflict", "ScaleAdapter web").await?;
    tenant.delete(ADAPTER, "web").await?;
    tenant.until(KIND, "web", "/spec/size", json!(1)).await
}

#[tokio::test]
async fn a_route_wakes_an_object_through_its_adapter_and_sees_what_is_wrong_behind_it() -> Result<()> {
    const KIND: &str = "RoutedWidget";
    let proxy = Installation::get().await?.interceptors[0];
    let tenant = tenant("routed-adapter").await?;
    let unscalable = async |reason, cause| {
        eventually(cause, async || {
            let message = condition(&tenant, IR, "web", ["Scalable", "False", reason]).await?;
            ensure!(message.contains(cause), "{message}");
            Ok(())
        })
        .await
    };
    define(&tenant, KIND, usual_scale()).await?;
    let fields = json!({"replicasPath": ".spec.replicas", "selector": "app={name}"});
    let listing = tenant.cluster.apply(&listing(KIND, json!({ "adapter": fields }))).await?;
    // This adapter names a field that it may not write, so it does not conflict with the next adapter.
    adapt(&tenant, "a-refused", KIND, json!({"fields": {"replicasPath": ".spec.size"}})).await?;
    adapt(&tenant, "web", KIND, json!({"replicas": 0})).await?;
    let workload = json!({"apiVersion": "duck.keda.sh/v1alpha1", "kind": ADAPTER, "name": "web"});
    tenant.route("web", json!({ "workload": workload })).await?;
    unscalable("AdapterNotReady", "RoutedWidget web does not exist").await?;
    tenant.apply(KIND, "web", json!({"spec": {"replicas": 0}})).await?;
    let _operator = operate(&tenant, KIND, "web");
    condition(&tenant, IR, "web", SCALABLE).await?;
    assert_eq!(tenant.get(ADAPTER, "web").await?["status"]["selector"], "app=web");
    assert_eq!(get(proxy, &tenant.host("web"), "/").await?.json()?["app"], "routed-adapter/web");

    let itself = json!({"apiVersion": "example.com/v1", "kind": KIND, "name": "web"});
    tenant
        .apply(
            "HorizontalPodAutoscaler",
            "direct",
            json!({"spec": {"scaleTargetRef": itself, "maxReplicas": 2}}),
        )
        .await?;
    unscalable("AutoscalerConflict", "HorizontalPodAutoscaler direct").await?;
    tenant.delete("HorizontalPodAutoscaler", "direct").await?;
    tenant.route("web", json!({ "workload": itself })).await?;
    unscalable("AutoscalerConflict", "ScaleAdapter web").await?;
    tenant.delete(ADAPTER, "web").await?;
    condition(&tenant, IR, "web", SCALABLE).await?;

    until_listing_is(&tenant, &listing, "Watching").await?;
    tenant.kubectl(&["delete", "crd", "routedwidgets.example.com", "--wait=false"]).await?;
    until_listing_is(&tenant, &listing, "KindNotFound").await.map(drop)
}

#[tokio::test]
async fn an_adapter_touches_no_field_kind_or_namespace_that_is_not_listed() -> Result<()> {
    const KIND: &str = "GuardedWidget";
    let inside = tenant("guarded").await?;
    let outside = tenant("guarded-outside").await?;
    define(&inside, KIND, Value::Null).await?;
    let allowed = json!({"namespaces": ["guarded"], "writableFields": [".spec.size", ".spec.absent"]});
    inside.cluster.apply(&listing(KIND, allowed)).await?;
    let writing =
        |fields| json!({"replicas": 3, "fields": merged(json!({"replicasPath": ".spec.size"}), fields)});
    for tenant in [&inside, &outside] {
        tenant.apply(KIND, "web", json!({"spec": {"size": 1, "mode": "hush"}})).await?;
    }
    for (fields, reason, cause) in [
        (json!({"replicasPath": ".spec.replicas"}), "FieldNotAllowed", ".spec.replicas is not among"),
        (
            json!({"zero": {"path": ".spec.mode", "value": "mine"}}),
            "FieldNotAllowed",
            ".spec.mode is not among",
        ),
        (json!({"statusPath": ".spec.replicas"}), "FieldNotAllowed", "readableFields"),
        (json!({"zero": {"value": {"nested": 1}}}), "FieldNotAllowed", "strings, numbers or booleans"),
        (json!({"replicasPath": ".spec.absent"}), "Refused", "unknown field \"spec.absent\""),
    ] {
        adapt(&inside, "web", KIND, writing(fields)).await?;
        refused(&inside, "web", reason, cause).await?;
        assert!(!inside.get(ADAPTER, "web").await?.to_string().contains("hush"));
    }
    adapt(&outside, "web", KIND, writing(json!({}))).await?;
    refused(&outside, "web", "KindNotListed", "for this namespace").await?;
    adapt(&inside, "other", "Deployment", writing(json!({"replicasPath": ".spec.replicas"}))).await?;
    refused(&inside, "other", "KindNotListed", "Deployment").await?;
    for (tenant, kind) in [(&inside, KIND), (&outside, KIND), (&inside, "Deployment")] {
        assert_eq!(tenant.get(kind, "web").await?["metadata"]["generation"], 1);
    }
    adapt(&inside, "web", KIND, writing(json!({}))).await?;
    inside.until(KIND, "web", "/spec/size", json!(3)).await
}

#[tokio::test]
async fn the_chart_grants_rights_to_listed_kinds_only_and_a_listing_says_what_it_lacks() -> Result<()> {
    let tenant = tenant("ungranted").await?;
    let ungranted = tenant.cluster.apply(&listing("UngrantedWidget", json!({}))).await?;
    assert!(until_listing_is(&tenant, &ungranted, "KindNotFound").await?.contains("install its CRD"));
    define(&tenant, "UngrantedWidget", Value::Null).await?;
    assert!(until_listing_is(&tenant, &ungranted, "Forbidden").await?.contains("scalableKinds"));
    tenant.cluster.apply(&listing("UngrantedWidget", json!({"writableFields": [".status.size"]}))).await?;
    assert!(until_listing_is(&tenant, &ungranted, "InvalidSpec").await?.contains("under .spec"));

    define(&tenant, "ReadWidget", Value::Null).await?;
    tenant.cluster.apply(&listing("ReadWidget", json!({"adapter": {"replicasPath": ".spec.size"}}))).await?;
    tenant.apply("ReadWidget", "web", json!({"spec": {"size": 1}})).await?;
    adapt(&tenant, "web", "ReadWidget", json!({"replicas": 2})).await?;
    refused(&tenant, "web", "Forbidden", "the value `write`").await
}
