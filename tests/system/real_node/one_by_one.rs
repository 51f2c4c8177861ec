//! Tests that install, change or remove the release while requests are counted.

use std::fs;

use rouse_testkit::cluster::in_checkout;

use super::{
    ADMIN_NAMESPACE,
    app::{Entrance, Shop},
    chart::{Chart, INTERCEPTOR, RELEASE},
    client::SteadyLoad,
    preview::Preview,
};
use crate::{attach::ATTACHED, support::*};

/// The chart runs this many interceptors by default.
const INTERCEPTORS: usize = 3;
const HELD: usize = 12;

/// An app under steady load behind an Ingress, and another behind a Gateway.
struct Traffic([(Shop, SteadyLoad); 2]);

impl Traffic {
    async fn start(name: &str) -> Result<Self> {
        let start = async |suffix, entrance| {
            let shop = Shop::open(&format!("{name}-{suffix}"), entrance).await?;
            let load = shop.load().await?;
            anyhow::Ok((shop, load))
        };
        Ok(Self(
            tokio::try_join!(start("ingress", Entrance::Ingress), start("gateway", Entrance::Gateway))?
                .into(),
        ))
    }

    async fn finish(self) -> Result<()> {
        for (shop, load) in self.0 {
            load.finish().await?;
            shop.close().await?;
        }
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn interceptors_are_rolled_out_while_they_hold_requests_and_none_fails() -> Result<()> {
    const PAUSE: &str = "autoscaling.keda.sh/paused-replicas";
    let chart = Chart::current().await?;
    // Old pods keep their share of the node while they hold requests, and six of the usual size need more than two cores.
    chart.install(&["--set=interceptor.resources.requests.cpu=100m"]).await?;
    chart.until_interceptors(INTERCEPTORS).await?;
    let (traffic, paused) =
        tokio::try_join!(Traffic::start("restart"), Shop::open("held", Entrance::Ingress))?;
    let pause = async |value: Value| {
        paused.tenant.patch("ScaledObject", "web", json!({"metadata": {"annotations": {PAUSE: value}}})).await
    };
    pause("0".into()).await?;
    paused.tenant.until_gone("HorizontalPodAutoscaler", "keda-hpa-web").await?;

    let rollout = async {
        until_equal("the held requests", HELD, async || {
            let mut status = command(&["status", "--namespace", &paused.tenant.namespace, "--output=json"])?;
            Ok(serde_json::from_str::<Value>(&output_of(&mut status).await?)?["routes"][0]["traffic"]["held"]
                .take())
        })
        .await?;
        let deployment = format!("deployment/{INTERCEPTOR}");
        chart.admin.kubectl(&["rollout", "restart", &deployment]).await?;
        chart.admin.kubectl(&["rollout", "status", &deployment]).await?;
        // Now only the draining interceptors know that requests are waiting for the app.
        pause(Value::Null).await
    };
    tokio::try_join!(paused.wakes(HELD), rollout)?;
    chart.until_interceptors(INTERCEPTORS).await?;
    traffic.finish().await?;
    paused.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn interceptors_are_scaled_in_and_no_request_fails() -> Result<()> {
    let chart = Chart::current().await?;
    chart.install(&[]).await?;
    chart.until_interceptors(INTERCEPTORS).await?;
    let traffic = Traffic::start("scale-in").await?;
    chart.install(&["--set=interceptor.replicas.min=1,interceptor.replicas.max=1"]).await?;
    chart.until_interceptors(1).await?;
    traffic.finish().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn release_0_1_0_is_upgraded_and_no_request_fails() -> Result<()> {
    let old = Chart::last_release().await?;
    old.purge().await?;
    old.install(&[]).await?;
    old.until_interceptors(INTERCEPTORS).await?;
    let (traffic, asleep) =
        tokio::try_join!(Traffic::start("upgrade"), Shop::open("left-asleep", Entrance::Ingress))?;
    let certificate = async || {
        anyhow::Ok(old.admin.get("Secret", &format!("{PREFIX}-mtls-relay")).await?["data"]["tls.crt"].take())
    };
    let before = certificate().await?;

    let chart = Chart::current().await?;
    let printed = chart.install(&[]).await?;
    ensure!(!printed.contains("Warning"), "{printed}");
    chart.until_interceptors(INTERCEPTORS).await?;
    chart.admin.until_rolled_out(&format!("{PREFIX}-controller-manager"), 2).await?;
    asleep.wakes(1).await?;
    ensure!(before.is_string() && certificate().await? == before, "the upgrade replaced the certificates");
    traffic.finish().await?;
    asleep.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn the_manuals_way_of_uninstalling_fails_no_request() -> Result<()> {
    let chart = Chart::current().await?;
    chart.install(&[]).await?;
    let shop = Shop::open("leaving", Entrance::Ingress).await?;
    let load = shop.load().await?;

    let page = fs::read_to_string(in_checkout("docs/removing.md"))?;
    let (_, section) = page.split_once("\n### An app that is routed by host").context("no such section")?;
    let steps = section.split("```sh\n").skip(1).filter_map(|block| block.split("```").next());
    let [keep_awake, bypass, uninstall, release] = Vec::from_iter(steps)[..] else {
        anyhow::bail!("there are not four steps")
    };
    let follow = async |step: &str| {
        let step = step.replace("--namespace shop", &format!("--namespace {}", shop.tenant.namespace));
        let step =
            step.replace("rouse --namespace keda", &format!("{RELEASE} --namespace {ADMIN_NAMESPACE}"));
        output_of(Command::new("bash").args(["-euo", "pipefail", "-c", &step])).await
    };
    follow(keep_awake).await?;
    follow(bypass).await?;
    until_equal("replies without Rouse's header", Value::Null, async || {
        Ok(shop.client.get(&shop.host, "/", 1).await?[0]["coldStart"].take())
    })
    .await?;
    follow(uninstall).await?;
    until_equal("the release's pods", 0, async || Ok(chart.admin.list("pods", &[]).await?.len())).await?;
    follow(release).await?;
    shop.tenant.until_gone("ScaledObject", "web").await?;
    load.finish().await?;
    shop.tenant.until_rolled_out("web", 2).await?;
    shop.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_rendering_that_is_applied_server_side_works_and_stays_in_sync() -> Result<()> {
    let chart = Chart::current().await?;
    chart.purge().await?;
    let keda = chart.admin.cluster.get(&rouse_testkit::cluster::keda_api_service()).await?;
    let values =
        format!("--set=mtls.enabled=true,keda.namespace={}", string(&keda["spec"]["service"]["namespace"]));
    let file = tempfile::NamedTempFile::new()?;
    let sync = async |verb: &[&str]| {
        fs::write(&file, output_of(&mut chart.helm(&["template", &values])).await?)?;
        output_of(Command::new("kubectl").args(verb).arg("--filename").arg(file.path())).await
    };
    let test = async {
        sync(&["apply", "--server-side"]).await?;
        chart.until_interceptors(INTERCEPTORS).await?;
        let traffic = Traffic::start("rendered").await?;
        let differences = sync(&["diff", "--server-side"]).await?;
        ensure!(differences.is_empty(), "{differences}");
        sync(&["apply", "--server-side"]).await?;
        traffic.finish().await
    };
    // Helm would refuse to install over what is left, and so fail the tests that follow.
    test.await.and(sync(&["delete", "--ignore-not-found", "--cascade=foreground"]).await.map(drop))
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn an_attached_service_loses_no_request_to_a_rollout_of_the_interceptors_or_to_an_uninstall()
-> Result<()> {
    let chart = Chart::current().await?;
    chart.install(&["--set=interceptor.resources.requests.cpu=100m"]).await?;
    chart.until_interceptors(INTERCEPTORS).await?;
    let preview = Preview::with_web("attached").await?;
    let before = preview.tenant.as_written("web").await?;
    preview.tenant.let_sleep().await?;
    condition(&preview.tenant, IR, "web", ATTACHED).await?;
    preview.tenant.until_asleep("Deployment", "web").await?;
    let loads = preview.loads().await?;

    chart.admin.kubectl(&["rollout", "restart", &format!("deployment/{INTERCEPTOR}")]).await?;
    chart.until_interceptors(INTERCEPTORS).await?;
    chart.purge().await?;
    for load in loads {
        load.finish().await?;
    }
    assert_eq!(preview.tenant.as_written("web").await?, before);
    preview.close().await
}
