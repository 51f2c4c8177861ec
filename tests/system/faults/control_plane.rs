use std::net::SocketAddr;

use rouse_testkit::cluster::faults::{kill_api_server, set_link, signal_pod};

use super::{pods_of, traffic_port};
use crate::support::*;

/// At least 8 s of load: more than the HPA's window for scaling down and one sync.
const A_WHILE: usize = 500;

/// A warm app under load, and one that three open requests keep at three replicas. Those go through
/// the interceptor that faults may hit, and the load through the other.
struct Scene {
    release: Release,
    shop: Tenant,
    healthy: SocketAddr,
    exposed: Value,
    load: Load,
    generation: Value,
    _open: Vec<tokio::net::TcpStream>,
}

impl Scene {
    async fn set(sleepers: &[&str]) -> Result<Self> {
        let (release, shop) =
            (Release::install("rouse", "rouse", json!({})).await?, Tenant::new("shop").await?);
        for name in sleepers.iter().chain(&["web"]) {
            shop.sleeping_app(name, json!({})).await?;
        }
        let workload = json!({"maxReplicas": 3, "cooldownPeriod": 1});
        shop.sleeping_app(
            "busy",
            json!({"workload": workload, "scalingMetric": {"concurrency": {"targetValue": 1}}}),
        )
        .await?;
        let [exposed, healthy] = &pods_of(&release, "interceptor").await?[..] else { unreachable!() };
        let healthy = traffic_port(healthy)?;
        let open = shop.open_requests(traffic_port(exposed)?, "busy", 3).await?;
        shop.until_rolled_out("busy", 3).await?;
        let generation = shop.get("Deployment", "busy").await?["metadata"]["generation"].take();
        let load = Load::start(healthy, &shop.host("web")).await?;
        Ok(Self { release, shop, healthy, exposed: exposed.clone(), load, generation, _open: open })
    }

    /// A Deployment's generation counts the times that it has been scaled.
    async fn still_wakes(&self, sleeper: &str) -> Result<()> {
        self.shop.wakes_through(self.healthy, sleeper).await?;
        self.load.goes_on(A_WHILE).await?;
        let busy = self.shop.get("Deployment", "busy").await?;
        ensure!(
            busy["metadata"]["generation"] == self.generation,
            "replicas dipped at {sleeper}: {}",
            busy["spec"]["replicas"]
        );
        Ok(())
    }

    async fn only(&self, component: &str) -> Result<Value> {
        self.release.settled().await?;
        pods_of(&self.release, component).await?.pop().context("no pod")
    }

    async fn end(self) -> Result<()> {
        println!("{} requests, all answered", self.load.finish().await?);
        Ok(())
    }
}

#[tokio::test]
async fn a_scaler_that_is_killed_rolled_or_frozen_costs_no_request_no_replica_and_no_wake() -> Result<()> {
    in_own_cluster(async || {
        let scene = Scene::set(&["killed", "rolled", "frozen"]).await?;
        signal_pod(&scene.only("scaler").await?, Signal::KILL).await?;
        scene.still_wakes("killed").await?;
        scene
            .release
            .admin
            .kubectl(&["rollout", "restart", "deployment", &scene.release.named("external-scaler")])
            .await?;
        scene.still_wakes("rolled").await?;
        // Nothing thaws it. The chart's liveness probe has to.
        signal_pod(&scene.only("scaler").await?, Signal::STOP).await?;
        scene.still_wakes("frozen").await?;
        scene.end().await
    })
    .await
}

#[tokio::test]
async fn nor_does_a_killed_operator_a_silent_interceptor_or_an_absent_api_server() -> Result<()> {
    in_own_cluster(async || {
        let scene = Scene::set(&["unoperated", "frozen", "cut-off", "asked-meanwhile"]).await?;
        signal_pod(&scene.only("operator").await?, Signal::KILL).await?;
        scene.still_wakes("unoperated").await?;

        signal_pod(&scene.exposed, Signal::STOP).await?;
        scene.still_wakes("frozen").await?;
        signal_pod(&scene.exposed, Signal::CONT).await?;
        scene.release.settled().await?;
        scene.load.goes_on(A_WHILE / 4).await?;
        set_link(&scene.exposed, false).await?;
        scene.still_wakes("cut-off").await?;
        set_link(&scene.exposed, true).await?;

        let start_again = kill_api_server().await?;
        let (proxy, host) = (scene.healthy, scene.shop.host("asked-meanwhile"));
        let held = tokio::spawn(async move { rouse_testkit::peers::http::get(proxy, &host, "/").await });
        scene.load.goes_on(A_WHILE).await?;
        let _api_server = start_again()?;
        assert_eq!(held.await??.status, 200);
        // The operator and every watch are back at work too.
        scene.shop.sleeping_app("afterwards", json!({})).await?;
        scene.still_wakes("afterwards").await?;
        scene.end().await
    })
    .await
}
