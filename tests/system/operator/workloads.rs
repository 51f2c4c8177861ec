//! The operator writes a ScaledObject for an InterceptorRoute that names its workload.

use super::tenant;
use crate::support::*;

#[tokio::test]
async fn a_route_that_names_its_workload_wakes_it_until_the_block_is_removed() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("named").await?;
    let workload = json!({"kind": "Deployment", "minReplicas": 0, "maxReplicas": 4, "cooldownPeriod": 60});
    tenant.sleeping_app("web", json!({ "workload": workload })).await?;
    let spec = &tenant.get("ScaledObject", "web").await?["spec"];
    assert_eq!([&spec["minReplicaCount"], &spec["maxReplicaCount"], &spec["cooldownPeriod"]], [0, 4, 60]);
    assert_eq!(spec["triggers"][0]["metadata"]["interceptorRoute"], "web");
    condition(&tenant, IR, "web", SCALABLE).await?;
    tenant.wakes_through(rouse.interceptors[0], "web").await?;

    let upside_down = tenant.patch(IR, "web", json!({"spec": {"workload": {"minReplicas": 5}}})).await;
    assert!(format!("{upside_down:?}").contains("must not exceed"), "{upside_down:?}");
    tenant.route("web", json!({})).await?;
    tenant.until_gone("ScaledObject", "web").await
}

#[tokio::test]
async fn a_scaled_object_written_by_hand_is_left_as_it_is() -> Result<()> {
    let tenant = tenant("by-hand").await?;
    tenant.scale_by_hand("web", Installation::SCALER_ADDRESS).await?;
    tenant.route("web", json!({"workload": {"name": "web", "maxReplicas": 9}})).await?;
    eventually("the warning", async || {
        let message = condition(&tenant, IR, "web", SCALABLE).await?;
        ensure!(message.contains("does not belong to this route"), "{message}");
        Ok(())
    })
    .await?;
    tenant.route("web", json!({})).await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    let stored = tenant.get("ScaledObject", "web").await?;
    assert_eq!(
        [&stored["spec"]["maxReplicaCount"], &stored["metadata"]["ownerReferences"]],
        [&json!(1), &Value::Null]
    );
    Ok(())
}

#[tokio::test]
async fn a_scaled_object_passes_in_place_between_two_routes_of_one_name() -> Result<()> {
    let tenant = tenant("converted").await?;
    let until_owner = async |kind: &str| {
        until_equal("the owners", [kind], async || {
            let stored = tenant.get("ScaledObject", "web").await?;
            let owners = stored["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            Ok(owners.map(|owner| string(&owner["kind"]).to_owned()).collect::<Vec<_>>())
        })
        .await?;
        anyhow::Ok(tenant.get("ScaledObject", "web").await?["metadata"]["uid"].take())
    };
    tenant.scaled_route("web", json!({})).await?;
    let original = until_owner(HSO).await?;
    tenant.route("web", json!({"workload": {"name": "web"}})).await?;
    assert_eq!(until_owner(IR).await?, original);
    tenant.route("web", json!({})).await?;
    assert_eq!(until_owner(HSO).await?, original);
    Ok(())
}

#[tokio::test]
async fn a_missing_workload_and_a_pause_are_named_and_an_invalid_route_can_still_let_go() -> Result<()> {
    let tenant = tenant("unscalable").await?;
    tenant.route("web", json!({"workload": {"name": "wbe"}})).await?;
    assert!(condition(&tenant, IR, "web", ["Scalable", "False", "TargetNotFound"]).await?.contains("wbe"));
    tenant.route("web", json!({"workload": {"name": "web"}})).await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    let annotation = |name: &str, value: &str| json!({"metadata": {"annotations": {name: value}}});
    tenant.patch("ScaledObject", "web", annotation("autoscaling.keda.sh/paused-replicas", "0")).await?;
    condition(&tenant, IR, "web", ["Scalable", "False", "Paused"]).await?;

    tenant.patch(IR, "web", json!({"spec": {"timeouts": {"request": "1d"}}})).await?;
    tenant.patch(IR, "web", annotation("httpscaledobject.keda.sh/orphan-scaledobject", "true")).await?;
    tenant.until("ScaledObject", "web", "/metadata/ownerReferences/0", Value::Null).await
}
