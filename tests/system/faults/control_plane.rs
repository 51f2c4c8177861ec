//! Rouse's own components and the API server fail while apps are under load.

use std::net::SocketAddr;

use rouse_testkit::cluster::faults::{kill_api_server, set_link, signal_pod};

use super::{pods_of, traffic_port};
use crate::support::*;

/// This many requests take at least 8 s, which is more than the HPA's window for scaling down plus one sync.
const SETTLING_REQUESTS: usize = 500;

/// A warm app under load, and a busy app that three open requests keep at three replicas. The open requests go through
/// the `exposed` interceptor, which faults may hit, and the load goes through the `healthy` one.
struct Fixture {
    release: Release,
    shop: Tenant,
    healthy: SocketAddr,
    exposed: Value,
    load: Load,
    generation: Value,
    _open: Vec<tokio::net::TcpStream>,
}

impl Fixture {
    async fn start(sleepers: &[&str]) -> Result<Self> {
        let release = Release::install("rouse", "rouse", json!({})).await?;
        let shop = Tenant::new("shop").await?;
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

    /// Checks that `sleeper` wakes, and that the busy app has not been scaled, which would change its generation.
    async fn still_wakes(&self, sleeper: &str) -> Result<()> {
        self.shop.wakes_through(self.healthy, sleeper).await?;
        self.load.goes_on(SETTLING_REQUESTS).await?;
        let busy = self.shop.get("Deployment", "busy").await?;
        ensure!(
            busy["metadata"]["generation"] == self.generation,
            "replicas dipped at {sleeper}: {}",
            busy["spec"]["replicas"]
        );
        Ok(())
    }

    async fn only_pod(&self, component: &str) -> Result<Value> {
        self.release.settled().await?;
        pods_of(&self.release, component).await?.pop().context("no pod")
    }

    async fn finish(self) -> Result<()> {
        println!("{} requests, all answered", self.load.finish().await?);
        Ok(())
    }
}

#[tokio::test]
async fn a_scaler_that_is_killed_rolled_or_frozen_costs_no_request_no_replica_and_no_wake() -> Result<()> {
    in_own_cluster(async || {
        let fixture = Fixture::start(&["killed", "rolled", "frozen"]).await?;
        signal_pod(&fixture.only_pod("scaler").await?, Signal::KILL).await?;
        fixture.still_wakes("killed").await?;
        fixture
            .release
            .admin
            .kubectl(&["rollout", "restart", "deployment", &fixture.release.named("external-scaler")])
            .await?;
        fixture.still_wakes("rolled").await?;
        // The test never resumes the scaler, so the chart's liveness probe has to restart it.
        signal_pod(&fixture.only_pod("scaler").await?, Signal::STOP).await?;
        fixture.still_wakes("frozen").await?;
        fixture.finish().await
    })
    .await
}

#[tokio::test]
async fn nor_does_a_killed_operator_a_silent_interceptor_or_an_absent_api_server() -> Result<()> {
    in_own_cluster(async || {
        let fixture = Fixture::start(&["unoperated", "frozen", "cut-off", "asked-meanwhile"]).await?;
        signal_pod(&fixture.only_pod("operator").await?, Signal::KILL).await?;
        fixture.still_wakes("unoperated").await?;

        signal_pod(&fixture.exposed, Signal::STOP).await?;
        fixture.still_wakes("frozen").await?;
        signal_pod(&fixture.exposed, Signal::CONT).await?;
        fixture.release.settled().await?;
        fixture.load.goes_on(SETTLING_REQUESTS / 4).await?;
        set_link(&fixture.exposed, false).await?;
        fixture.still_wakes("cut-off").await?;
        set_link(&fixture.exposed, true).await?;

        let start_again = kill_api_server().await?;
        let proxy = fixture.healthy;
        let host = fixture.shop.host("asked-meanwhile");
        let held = tokio::spawn(async move { rouse_testkit::peers::http::get(proxy, &host, "/").await });
        fixture.load.goes_on(SETTLING_REQUESTS).await?;
        let _api_server = start_again()?;
        assert_eq!(held.await??.status, 200);
        // The operator and every watch are back at work too.
        fixture.shop.sleeping_app("afterwards", json!({})).await?;
        fixture.still_wakes("afterwards").await?;
        fixture.finish().await
    })
    .await
}
