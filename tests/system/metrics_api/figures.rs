//! Tests routes' own metrics, which come from the interceptors' counts.

use rouse_testkit::peers::http::get;

use super::*;

#[tokio::test]
async fn routes_and_hosts_have_figures_in_their_own_namespace_and_none_without_interceptors() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        let release = Release::install(
            "rouse",
            "rouse",
            merged(
                manual::captioned(PAGE, "Values for a cluster without KEDA")?,
                json!({"mtls": {"enabled": true}}),
            ),
        )
        .await?;
        let shop = Tenant::new("shop").await?;
        let blog = Tenant::new("blog").await?;
        let proxy = release.interceptors().await?[0];
        let app = App::start("web").await?;
        let rate = json!({"requestRate": {"targetValue": 1, "window": "10s"}});
        shop.routed(
            "web",
            json!({"rules": [{"hosts": ["a.test", "b.test", "c.test"]}], "scalingMetric": rate}),
            &[app.address],
        )
        .await?;
        shop.service("asleep", None).await?;
        shop.scaled_route("asleep", json!({})).await?;
        condition(&shop, HSO, "asleep", READY).await?;
        until_equal("the route", 200, async || Ok(get(proxy, "c.test", "/").await?.status)).await?;

        let held = shop.open_requests(proxy, "asleep", 4).await?;
        until_value(&shop, CUSTOM, "httpscaledobjects.http.keda.sh/asleep/held-requests", "4").await?;
        until_value(&shop, EXTERNAL, "concurrency?labelSelector=httpScaledObject%3Dasleep", "4").await?;
        drop(held);
        until_value(&shop, EXTERNAL, "held-requests?labelSelector=httpScaledObject%3Dasleep", "0").await?;
        until_error(
            &blog,
            EXTERNAL,
            "concurrency?labelSelector=httpScaledObject%3Dasleep",
            "blog/asleep does not exist",
        )
        .await?;
        until_error(&shop, CUSTOM, "interceptorroutes.http.keda.sh/web/latency", "only concurrency").await?;

        // From here on, the route is older than its window.
        const WHOLE: &str = "interceptorroutes.http.keda.sh/web/requests-per-second";
        until_value(&shop, CUSTOM, WHOLE, "0").await?;
        collect(&shop, "first", "requests-per-second", &[("hostnames", "a.test")]).await?;
        collect(&shop, "half", "requests-per-second", &[("hostnames", "a.test,B.test"), ("weight", "50")])
            .await?;
        collect(&blog, "spy", "requests-per-second", &[("hostnames", "a.test")]).await?;
        until_error(&blog, EXTERNAL, "spy", "no route in namespace blog names the host a.test").await?;
        tokio::try_join!(
            until_value(&shop, EXTERNAL, "first", "0"),
            until_value(&shop, EXTERNAL, "half", "0")
        )?;
        for host in ["a.test"; 10].into_iter().chain(["b.test"; 30]).chain(["c.test"; 10]) {
            get(proxy, host, "/").await?;
        }
        tokio::try_join!(
            until_value(&shop, CUSTOM, WHOLE, "5"),
            until_value(&shop, EXTERNAL, "first", "1"),
            until_value(&shop, EXTERNAL, "half", "2"),
        )?;

        release
            .admin
            .patch("Deployment", &release.named("interceptor"), json!({"spec": {"replicas": 0}}))
            .await?;
        until_error(&shop, CUSTOM, WHOLE, "demand is unknown").await
    })
    .await
}
