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
        kubectl("apply").await?;
        release.settled().await?;

        let shop = Tenant::new("shop").await?;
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
