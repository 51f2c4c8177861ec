//! The operator never deletes or overwrites what someone else has since written.

use std::fs;

use super::tenant;
use crate::support::*;

/// Applies the objects as one file, so that kubectl writes them in this order and without a pause.
async fn kubectl_apply(tenant: &Tenant, objects: &[&Value]) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
    tenant.kubectl(&["apply", "-f", &file.path().to_string_lossy()]).await.map(drop)
}

fn route(tenant: &Tenant, extra: Value) -> Value {
    let spec = json!({
        "target": {"service": "web", "port": 80},
        "rules": [{"hosts": [tenant.host("web")]}],
        "scalingMetric": {"concurrency": {"targetValue": 10}},
    });
    tenant.object(IR, "web", json!({"spec": merged(spec, extra)}))
}

#[tokio::test]
async fn a_scaled_object_applied_over_the_generated_one_stays_whichever_comes_first_in_the_file() -> Result<()>
{
    for (namespace, comes_first) in [("own-object-first", true), ("own-object-last", false)] {
        let tenant = tenant(namespace).await?;
        kubectl_apply(&tenant, &[&route(&tenant, json!({"workload": {"name": "web"}}))]).await?;
        tenant.until("ScaledObject", "web", "/status/hpaName", json!("keda-hpa-web")).await?;
        let uid = tenant.get("ScaledObject", "web").await?["metadata"]["uid"].take();

        let metadata =
            json!({"scalerAddress": Installation::SCALER_ADDRESS, "interceptorRoute": "web", "linger": "9s"});
        let spec = json!({"scaleTargetRef": {"name": "web"}, "triggers": [{"type": "external-push", "metadata": metadata}]});
        let own = tenant.object("ScaledObject", "web", json!({ "spec": spec }));
        let plain = route(&tenant, json!({}));
        kubectl_apply(&tenant, &if comes_first { [&own, &plain] } else { [&plain, &own] }).await?;

        tenant.until("ScaledObject", "web", "/metadata/ownerReferences/0", Value::Null).await?;
        condition(&tenant, IR, "web", SCALABLE).await?;
        let stored = tenant.get("ScaledObject", "web").await?;
        assert_eq!([&stored["metadata"]["uid"], &stored["spec"]["triggers"]], [&uid, &spec["triggers"]]);
    }
    Ok(())
}

#[tokio::test]
async fn a_service_applied_over_an_ingress_service_stays_and_loses_the_interceptors() -> Result<()> {
    let tenant = tenant("own-service").await?;
    kubectl_apply(&tenant, &[&route(&tenant, json!({"ingressService": {"name": "front"}}))]).await?;
    condition(&tenant, IR, "web", ["Wired", "True", "Reconciled"]).await?;
    let uid = tenant.get("Service", "front").await?["metadata"]["uid"].take();
    let spec = json!({"selector": {"app": "web"}, "ports": [{"name": "proxy", "port": 8080}]});
    let own = tenant.object("Service", "front", json!({ "spec": spec }));
    kubectl_apply(&tenant, &[&own, &route(&tenant, json!({}))]).await?;

    until_equal("no endpoints", 0, async || Ok(tenant.pods_behind("front").await?.len())).await?;
    let stored = tenant.get("Service", "front").await?;
    assert_eq!([&stored["metadata"]["uid"], &stored["metadata"]["ownerReferences"][0]], [&uid, &Value::Null]);
    Ok(())
}

#[tokio::test]
async fn a_service_of_another_groups_route_is_not_ours() -> Result<()> {
    let tenant = tenant("other-group").await?;
    let owner = json!({"apiVersion": "absent.example.com/v1", "kind": IR, "name": "web", "uid": "1"});
    let metadata = json!({"labels": {"http.keda.sh/ingress-service": "true"}, "ownerReferences": [owner]});
    let fields = json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}});
    let theirs = tenant.cluster.create(&tenant.object("Service", "front", fields)).await?;
    tenant.route("web", json!({"ingressService": {"name": "front"}})).await?;
    condition(&tenant, IR, "web", ["Wired", "False", "NameConflict"]).await?;
    assert_eq!(tenant.get("Service", "front").await?, theirs);
    Ok(())
}
