//! The scaler wakes and grows apps itself when KEDA cannot hear it.

use rouse_testkit::peers::relay::{Mode, Relay};

use crate::support::*;

#[tokio::test]
async fn apps_wake_and_grow_while_kedas_connection_to_the_scaler_hangs_unless_they_are_paused() -> Result<()>
{
    in_own_cluster(async || {
        let release = Release::install("rouse", "rouse", json!({})).await?;
        let shop = Tenant::new("shop").await?;
        let scaler = super::pods_of(&release, "scaler").await?[0]["status"]["podIP"].take();
        let link =
            Relay::start((unused_ip(), 9090).into(), format!("{}:9090", string(&scaler)).parse()?).await?;
        for name in ["paused", "web"] {
            shop.deployment(name).await?;
            shop.route(name, json!({})).await?;
            shop.scale_by_hand(name, &link.address.to_string()).await?;
            let spec = json!({"maxReplicaCount": 3, "pollingInterval": 1});
            shop.patch("ScaledObject", name, json!({ "spec": spec })).await?;
            shop.until("ScaledObject", name, "/status/hpaName", json!(format!("keda-hpa-{name}"))).await?;
        }
        let pause = json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "true"}}});
        shop.patch("ScaledObject", "paused", pause).await?;
        // The connection goes silent without a reset, as when a node loses power.
        link.set(Mode::Mute);

        let proxy = super::traffic_port(&super::pods_of(&release, "interceptor").await?[0])?;
        let _held = shop.open_requests(proxy, "paused", 1).await?;
        shop.wakes_through(proxy, "web").await?;
        assert!(shop.until_event("web", "DirectWake").await?.contains("KEDA had not started Deployment web"));

        // Forty requests at ten for each pod call for more than the maximum.
        let _in_flight = shop.open_requests(proxy, "web", 40).await?;
        shop.until("Deployment", "web", "/spec/replicas", json!(3)).await?;
        assert!(shop.until_event("web", "DirectScale").await?.contains("from 1 to 3 replicas"));
        assert_eq!(shop.get("Deployment", "paused").await?["spec"]["replicas"], 0);
        Ok(())
    })
    .await
}
