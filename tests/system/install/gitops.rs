//! The chart as Argo CD uses it, through `helm template` and server-side apply.

use std::fs;

use rouse_testkit::cluster::{in_checkout, logs};

use super::rendering::render;
use crate::support::*;

#[tokio::test]
async fn the_chart_renders_the_same_twice() -> Result<()> {
    let everything = json!({
        "mtls": {"enabled": true},
        "serviceMonitor": {"enabled": true},
        "metricsApi": {"custom": {"enabled": true}, "triggers": {"enabled": true}},
    });
    for values in [json!({}), everything] {
        assert!(render(values.clone()).await? == render(values).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_rendering_that_is_applied_gets_certificates_and_keeps_them_when_it_is_applied_again() -> Result<()>
{
    in_own_cluster(async || {
        let admin = Tenant::new("rouse").await?;
        let release = Release::new(admin.clone(), "rouse", PREFIX);
        let chart = in_checkout("helm/rouse").display().to_string();
        let values = "--set=interceptor.replicas.min=2,scaler.replicas=1,operator.replicas=1,relay.replicas=1,\
                      mtls.enabled=true,metricsApi.custom.enabled=true,metricsApi.replicas=1";
        let file = logs()?.join("rendered.yaml");
        fs::write(&file, release.helm(&["template", "rouse", &chart, values]).await?)?;
        let kubectl = async |verb| output_of(Command::new("kubectl").args([verb, "--server-side", "-f"]).arg(&file)).await;
        // KEDA meets this ScaledObject, and the interceptors' own, before its certificate has been issued.
        let shop = Tenant::new("shop").await?;
        shop.deployment("early").await?;
        let trigger = json!({
            "type": "external-push",
            "metadata": {"scalerAddress": Installation::SCALER_ADDRESS, "interceptorRoute": "early", "enableTLS": "true"},
            "authenticationRef": {"kind": "ClusterTriggerAuthentication", "name": release.named("mtls")},
        });
        let spec = json!({"scaleTargetRef": {"name": "early"}, "initialCooldownPeriod": 1, "triggers": [trigger]});
        let early = shop.apply("ScaledObject", "early", json!({ "spec": spec })).await?;
        // This ScaledObject has a leftover field, as if an operator had been stopped between its two writes.
        shop.deployment("interrupted").await?;
        let spec = json!({"scaleTargetRef": {"name": "interrupted"}, "triggers": [trigger]});
        let interrupted = shop.apply("ScaledObject", "interrupted", json!({ "spec": spec })).await?;
        let patch = r#"--patch={"spec": {"initialCooldownPeriod": 0}}"#;
        shop.kubectl(&["patch", "scaledobject/interrupted", "--type=merge", "--field-manager=rouse-operator", patch])
            .await?;
        kubectl("apply").await?;
        eventually("the routes' CRD", async || shop.route("early", json!({})).await).await?;
        release.settled().await?;
        shop.until("ScaledObject", "early", "/status/conditions/0/status", json!("True")).await?;
        shop.until("ScaledObject", "early", "/spec", early["spec"].clone()).await?;
        shop.until("ScaledObject", "interrupted", "/spec", interrupted["spec"].clone()).await?;

        shop.sleeping_app("web", json!({})).await?;
        shop.wakes_through(release.proxy().await?, "web").await?;
        eventually("the API server to trust the metrics API", async || {
            admin.cluster.raw_once("/apis/custom.metrics.k8s.io/v1beta2").await
        })
        .await?;

        let name = release.named("mtls-scaler");
        let before = admin.get("Secret", &name).await?["data"].take();
        kubectl("apply").await?;
        assert_eq!(kubectl("diff").await?, "");
        assert!(admin.get("Secret", &name).await?["data"] == before, "the certificates changed");

        // A certificate that is lost comes back from the same authority, so no other holder is disturbed.
        admin.patch("Secret", &name, json!({"data": null})).await?;
        admin.until("Secret", &name, "/data/ca.crt", before["ca.crt"].clone()).await
    })
    .await
}

#[tokio::test]
async fn without_an_operator_helm_fills_the_secrets() -> Result<()> {
    let objects = render(json!({"mtls": {"enabled": true}, "operator": {"replicas": 0}})).await?;
    let secrets = objects.iter().filter(|object| object["kind"] == "Secret");
    assert_eq!(Vec::from_iter(secrets.map(|secret| secret["data"]["tls.key"].is_string())), [true; 4]);
    Ok(())
}
