//! Tests the scaler as KEDA sees it, with real interceptors behind it.

use std::net::SocketAddr;

use futures::{FutureExt, future::try_join_all};
use rouse_proto::external_scaler::IsActiveResponse;
use rouse_testkit::peers::{
    grpc,
    http::get,
    nginx::Nginx,
    relay::{Mode, Relay},
};
use tonic::{Code, Status, Streaming};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::support::*;

/// Interceptors and a scaler that follows them.
struct Fleet {
    tenant: Tenant,
    proxies: Vec<Interceptor>,
    relays: Vec<Relay>,
    scaler: Scaler,
}

impl Fleet {
    /// Starts `size` interceptors and a scaler, with a route `web` that has no pods.
    async fn start(namespace: &str, size: usize, route: Value) -> Result<Self> {
        let tenant = Tenant::new(namespace).await?;
        tenant.routed("web", route, &[]).await?;
        let proxies = try_join_all(
            (0..size).map(|_| Interceptor::start(&tenant, &[("KEDA_HTTP_SHUTDOWN_DELAY", "0s")])),
        )
        .await?;
        let relays = try_join_all(proxies.iter().map(Interceptor::expose)).await?;
        tenant.endpoints("admin", &relays.iter().map(|relay| relay.address).collect::<Vec<_>>()).await?;
        Ok(Self { scaler: Scaler::start(&tenant, &[]).await?, tenant, proxies, relays })
    }

    async fn until_active(&self, expected: bool) -> Result<()> {
        until_equal("activity", expected, async || self.scaler.is_active(&self.scaler.trigger("web")).await)
            .await
    }

    async fn until_value(&self, metric: &str, expected: f64) -> Result<()> {
        until_equal(metric, expected, async || self.scaler.value("web", metric).await).await
    }

    /// Stops the scaler, and returns the number of pushes left on a stream. The stream must end with OK.
    async fn remaining(&mut self, mut pushes: Streaming<IsActiveResponse>) -> Result<usize> {
        self.scaler.process.signal(Signal::TERM)?;
        let mut count = 0;
        while let Some(push) = soon("the stream's end", pushes.message()).await?? {
            assert!(push.result, "false was pushed");
            count += 1;
        }
        assert!(soon("an exit", self.scaler.process.ended()).await??.success());
        Ok(count)
    }
}

async fn next_push(pushes: &mut Streaming<IsActiveResponse>) -> Result<()> {
    assert_eq!(soon("a push", pushes.message()).await??, Some(IsActiveResponse { result: true }));
    Ok(())
}

fn code<T>(result: Result<T>) -> Option<Code> {
    result.err()?.downcast_ref::<Status>().map(Status::code)
}

/// Returns a rate metric whose window is also its granularity, so that the rate does not depend on the route's age.
fn both_metrics() -> Value {
    json!({"scalingMetric": {"requestRate": {"targetValue": 3, "window": "1000s", "granularity": "1000s"}}})
}

#[tokio::test]
async fn concurrency_and_rate_are_summed_over_interceptors_under_the_add_ons_names() -> Result<()> {
    let fleet = Fleet::start("summed", 2, both_metrics()).await?;
    let Fleet { tenant, scaler, .. } = &fleet;
    tenant.scaled_route("web", json!({"targetPendingRequests": 7})).await?;
    let held: Vec<_> =
        fleet.proxies.iter().cycle().take(5).map(|proxy| proxy.begin("GET", "web", "/", "")).collect();
    fleet.until_value("concurrency", 5.0).await?;
    fleet.until_value("rate", 0.005).await?;

    let old = grpc::trigger("summed", &[("httpScaledObject", "web")]);
    let own = grpc::trigger("summed", &[("interceptorTargetPendingRequests", "200")]);
    let mut seen = Vec::new();
    for trigger in [scaler.trigger("web"), old, own] {
        let specs = scaler.client.clone().get_metric_spec(trigger.clone()).await?.into_inner().metric_specs;
        for (spec, value) in specs.into_iter().zip(scaler.values(&trigger, "").await?) {
            assert_eq!(
                (&spec.metric_name, spec.target_size_float),
                (&value.metric_name, spec.target_size as f64)
            );
            seen.push(format!("{} {}/{}", spec.metric_name, value.metric_value, spec.target_size));
        }
    }
    let expected = [
        "http_web_concurrency 5/10",
        "http_web_rate 1/3",
        "http-summed_002Fweb 5/7",
        "http-summed_002Fscaled 5/200",
    ];
    assert_eq!(seen, expected);
    assert_eq!(scaler.values(&scaler.trigger("web"), "other").await?, []);

    let _app = tenant.wake("web").await?;
    try_join_all(held).await?;
    fleet.until_value("concurrency", 0.0).await
}

#[tokio::test]
async fn a_push_is_repeated_four_times_while_there_is_no_pod_at_all() -> Result<()> {
    let mut fleet = Fleet::start("repeated", 1, json!({})).await?;
    let mut pushes = fleet.scaler.pushes(&fleet.scaler.trigger("web")).await?;
    assert!(!fleet.scaler.is_active(&fleet.scaler.trigger("web")).await?);
    assert!(pushes.message().now_or_never().is_none(), "an idle route was pushed");
    let _held = fleet.proxies[0].begin("GET", "web", "/", "");
    for _ in 0..5 {
        next_push(&mut pushes).await?;
    }
    // A stream that opens on an active route is told at once.
    next_push(&mut fleet.scaler.pushes(&fleet.scaler.trigger("web")).await?).await?;
    fleet.remaining(pushes).await.map(|left| assert!(left <= 1, "{left} more pushes"))
}

#[tokio::test]
async fn steady_traffic_to_a_warm_app_is_pushed_once_and_a_short_request_lingers() -> Result<()> {
    let mut fleet = Fleet::start("steady", 1, json!({})).await?;
    let app = fleet.tenant.wake("web").await?;
    fleet.tenant.routed("marker", json!({}), &[app.address]).await?;
    fleet.proxies[0].until_status("marker", "/", 200).await?;
    let lingering = grpc::trigger("steady", &[("interceptorRoute", "web")]);
    let mut pushes = fleet.scaler.pushes(&lingering).await?;
    for _ in 0..6 {
        assert_eq!(fleet.proxies[0].get("web", "/slow").await?.status, 200);
    }
    next_push(&mut pushes).await?;
    fleet.until_active(false).await?;
    assert!(fleet.scaler.is_active(&lingering).await?, "the default linger time is longer than one second");
    assert_eq!(fleet.remaining(pushes).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_placeholder_is_demand_and_a_static_route_is_not() -> Result<()> {
    let route = json!({
        "coldStart": {"placeholder": {"response": {}}},
        "staticRoutes": [{"rules": [{"paths": [{"value": "/health"}]}], "response": {}}],
    });
    let fleet = Fleet::start("placeheld", 1, route).await?;
    let mut pushes = fleet.scaler.pushes(&fleet.scaler.trigger("web")).await?;
    assert_eq!(fleet.proxies[0].get("web", "/health").await?.status, 200);
    assert_eq!(fleet.proxies[0].counts("web").await?, [0, 0]);
    assert_eq!(fleet.proxies[0].get("web", "/").await?.status, 503);
    next_push(&mut pushes).await
}

#[tokio::test]
async fn a_long_download_keeps_a_rate_route_active_and_one_request_an_hour_long_window() -> Result<()> {
    let rate = |window| json!({"scalingMetric": {"concurrency": null, "requestRate": {"targetValue": 1, "window": window}}});
    let fleet = Fleet::start("downloading", 1, rate("1s")).await?;
    let app = fleet.tenant.wake("web").await?;
    let download = fleet.proxies[0].begin("GET", "web", "/gate-body", "");
    fleet.until_active(true).await?;
    fleet.until_value("rate", 0.0).await?;
    assert!(fleet.scaler.is_active(&fleet.scaler.trigger("web")).await?);
    app.open_gate();
    assert_eq!(download.await??.text(), "firstlast");
    fleet.until_active(false).await?;

    fleet.tenant.routed("hourly", rate("1h"), &[app.address]).await?;
    fleet.proxies[0].until_status("hourly", "/", 200).await?;
    let no_linger = grpc::trigger("downloading", &[("interceptorRoute", "hourly"), ("linger", "0s")]);
    until_equal("a rate", true, async || Ok(fleet.scaler.value("hourly", "rate").await? > 0.0)).await?;
    assert!(fleet.scaler.is_active(&no_linger).await?);
    Ok(())
}

#[tokio::test]
async fn neither_a_new_scaler_nor_a_departed_interceptor_shows_a_dip() -> Result<()> {
    let mut fleet = Fleet::start("restarted", 2, both_metrics()).await?;
    let _held: Vec<_> =
        fleet.proxies.iter().cycle().take(4).map(|proxy| proxy.begin("GET", "web", "/", "")).collect();
    fleet.until_value("concurrency", 4.0).await?;
    fleet.scaler = Scaler::start(&fleet.tenant, &[]).await?;
    assert_eq!(
        [fleet.scaler.value("web", "concurrency").await?, fleet.scaler.value("web", "rate").await?],
        [4.0, 0.004]
    );

    fleet.tenant.endpoints("admin", &[fleet.relays[0].address]).await?;
    fleet.until_value("concurrency", 2.0).await?;
    assert_eq!(fleet.scaler.value("web", "rate").await?, 0.004);
    Ok(())
}

#[tokio::test]
async fn a_silent_interceptor_keeps_its_counts_and_delays_no_wake() -> Result<()> {
    let fleet = Fleet::start("silent", 2, json!({})).await?;
    fleet.tenant.routed("other", json!({}), &[]).await?;
    let _stuck = fleet.proxies[0].begin("GET", "web", "/", "");
    fleet.until_value("concurrency", 1.0).await?;
    fleet.relays[0].set(Mode::Mute);
    let unreachable = async || {
        Ok(get(fleet.scaler.metrics, "metrics", "/metrics").await?.text().contains("unreachable_pods 1\n"))
    };
    until_equal("the silence to be noticed", true, unreachable).await?;
    assert_eq!(fleet.scaler.value("web", "concurrency").await?, 1.0);

    let mut pushes = fleet.scaler.pushes(&fleet.scaler.trigger("other")).await?;
    let _held = fleet.proxies[1].begin("GET", "other", "/", "");
    next_push(&mut pushes).await
}

#[tokio::test]
async fn a_draining_interceptor_still_reports_what_it_holds() -> Result<()> {
    let mut fleet = Fleet::start("draining-demand", 1, json!({})).await?;
    let held = fleet.proxies[0].begin("GET", "web", "/", "");
    fleet.proxies[0].until_concurrency("web", 1).await?;
    fleet.proxies[0].process.signal(Signal::TERM)?;
    let terminating = json!({"ready": false, "terminating": true});
    fleet.tenant.endpoints_in_state("admin", &[fleet.relays[0].address], terminating).await?;
    fleet.scaler = Scaler::start(&fleet.tenant, &[]).await?;
    next_push(&mut fleet.scaler.pushes(&fleet.scaler.trigger("web")).await?).await?;
    let _app = fleet.tenant.wake("web").await?;
    assert_eq!(held.await??.status, 200);
    Ok(())
}

#[tokio::test]
async fn without_any_interceptor_demand_is_unknown_and_not_zero() -> Result<()> {
    let Fleet { scaler, .. } = Fleet::start("unknown", 0, json!({})).await?;
    assert_eq!(code(scaler.is_active(&scaler.trigger("web")).await), Some(Code::Unavailable));
    assert_eq!(code(scaler.value("web", "concurrency").await), Some(Code::Unavailable));
    assert_eq!(
        scaler.client.clone().get_metric_spec(scaler.trigger("web")).await?.into_inner().metric_specs.len(),
        1
    );
    assert!(scaler.is_active(&grpc::trigger("unknown", &[("interceptorTargetPendingRequests", "5")])).await?);
    let own = grpc::trigger("unknown", &[("interceptorTargetPendingRequests", "5")]);
    assert_eq!(code(scaler.values(&own, "").await), Some(Code::Unavailable));
    assert!(grpc::is_serving(scaler.address, "liveness").await?);

    for metadata in [
        &[("hosts", "a.test")][..],
        &[("httpScaledObject", "web")],
        &[("interceptorRoute", "web"), ("linger", "soon")],
    ] {
        let result = scaler.client.clone().get_metric_spec(grpc::trigger("unknown", metadata)).await;
        assert_eq!(code(result.map_err(Into::into)), Some(Code::Unknown), "{metadata:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_demand_of_a_fleet_that_has_gone_silent_is_unknown_although_others_are_heard() -> Result<()> {
    let Fleet { tenant, scaler, proxies: _own, relays: _links } =
        Fleet::start("silent-fleet", 1, json!({})).await?;
    let peer = Interceptor::start(&tenant, &[]).await?;
    let link = peer.expose().await?;
    tenant.endpoints("peer", &[link.address]).await?;
    tenant
        .patch(
            "EndpointSlice",
            "peer-ipv4",
            json!({"metadata": {"labels": {"http.keda.sh/peer-of": "admin"}}}),
        )
        .await?;
    let _held = peer.begin("GET", "web", "/", "");
    until_equal("the held request", 1.0, async || scaler.value("web", "concurrency").await).await?;
    link.set(Mode::Mute);
    let changed = async || {
        Some(scaler.value("web", "concurrency").await).filter(|it| !matches!(it, Ok(1.0))).context("1")
    };
    assert_eq!(code(eventually("the count to lapse", changed).await?), Some(Code::Unavailable));
    assert_eq!(code(scaler.is_active(&scaler.trigger("web")).await), Some(Code::Unavailable));
    Ok(())
}

#[tokio::test]
async fn a_slow_start_stays_active_after_its_client_has_left_until_the_readiness_timeout() -> Result<()> {
    let fleet = Fleet::start("slow-start", 1, json!({"timeouts": {"readiness": "1h"}})).await?;
    fleet.tenant.routed("quick", json!({"timeouts": {"readiness": "15s"}}), &[]).await?;
    let proxy = &fleet.proxies[0];
    for name in ["web", "quick"] {
        proxy.until_concurrency(name, 0).await?;
        let client = fleet.tenant.open_requests(proxy.address, name, 1).await?;
        proxy.until_concurrency(name, 1).await?;
        drop(client);
    }
    let is_active = async |name| fleet.scaler.is_active(&fleet.scaler.trigger(name)).await;
    until_equal("the start", true, async || is_active("quick").await).await?;
    until_equal("the timeout", false, async || is_active("quick").await).await?;
    assert!(is_active("web").await?);
    let _app = fleet.tenant.wake("web").await?;
    fleet.until_active(false).await
}

#[tokio::test]
async fn streams_wait_for_a_missing_route_and_a_thousand_idle_ones_block_no_call() -> Result<()> {
    let fleet = Fleet::start("late-route", 1, json!({})).await?;
    let scaler = &fleet.scaler;
    let trigger = fleet.scaler.trigger("late");
    let _idle = try_join_all(
        (0..1_000).map(async |number| scaler.pushes(&scaler.trigger(&format!("idle-{number}"))).await),
    )
    .await?;
    let mut pushes = scaler.pushes(&trigger).await?;
    let mut specs = scaler.client.clone().stream_metric_spec(trigger.clone()).await?.into_inner();
    for target in [5, 6] {
        fleet
            .tenant
            .route("late", json!({"scalingMetric": {"concurrency": {"targetValue": target}}}))
            .await?;
        let streamed = soon("a spec", specs.message()).await??.context("the stream ended")?;
        assert_eq!(streamed.metric_specs[0].target_size, target);
        assert_eq!(scaler.client.clone().get_metric_spec(trigger.clone()).await?.into_inner(), streamed);
    }
    fleet.proxies[0].until_concurrency("late", 0).await?;
    let _held = fleet.proxies[0].begin("GET", "late", "/", "");
    next_push(&mut pushes).await
}

#[tokio::test]
async fn an_interceptor_without_the_stream_is_read_through_its_queue() -> Result<()> {
    let tenant = Tenant::new("polled").await?;
    tenant.routed("web", both_metrics(), &[]).await?;
    let address = SocketAddr::new(unused_ip(), 9090);
    let add_on =
        Nginx::start(Command::new("nginx"), address, 64, &format!("server {{ listen {address}; }}")).await?;
    let serve = |concurrency: u32, total: u32| {
        let counts = json!({"polled/web": {"Concurrency": concurrency, "RequestCount": total}});
        std::fs::write(add_on.root().join("next"), counts.to_string())?;
        std::fs::rename(add_on.root().join("next"), add_on.root().join("queue"))
    };
    serve(0, 900)?;
    tenant.endpoints("admin", &[address]).await?;
    let scaler = Scaler::start(&tenant, &[]).await?;
    until_equal("the first poll", false, async || scaler.is_active(&scaler.trigger("web")).await).await?;
    let mut pushes = scaler.pushes(&scaler.trigger("web")).await?;
    serve(3, 912)?;
    next_push(&mut pushes).await?;
    assert_eq!([scaler.value("web", "concurrency").await?, scaler.value("web", "rate").await?], [3.0, 0.012]);
    Ok(())
}

#[tokio::test]
async fn rates_pass_to_and_from_an_add_on_that_is_too_old_to_know_totals() -> Result<()> {
    let (tenant, _app, proxy) = warm("old-rates", both_metrics(), &[]).await?;
    proxy.get("web", "/").await?;
    until_equal("our rate", json!(0.001), async || Ok(proxy.queue().await?["old-rates/web"]["RPS"].take()))
        .await?;

    let address = SocketAddr::new(unused_ip(), 9090);
    let add_on =
        Nginx::start(Command::new("nginx"), address, 64, &format!("server {{ listen {address}; }}")).await?;
    std::fs::write(add_on.root().join("queue"), r#"{"old-rates/web": {"Concurrency": 0, "RPS": 2.5}}"#)?;
    // The route is younger than this window, which must not inflate a rate that is given.
    tenant
        .route("web", json!({"scalingMetric": {"requestRate": {"targetValue": 3, "window": "1000s"}}}))
        .await?;
    tenant.endpoints("admin", &[address]).await?;
    let page = SocketAddr::from(([127, 0, 0, 1], unused_port()));
    let scaler = Scaler::start(&tenant, &[("--scaler-page-address", &page.to_string())]).await?;
    until_equal("their rate", 2.5, async || scaler.value("web", "rate").await).await?;
    let traffic = get(page, "localhost", "/traffic").await?.json()?;
    assert_eq!(traffic["old-rates/web"]["requestsPerSecond"], 2.5, "{traffic}");
    assert!(scaler.is_active(&scaler.trigger("web")).await?);
    Ok(())
}

#[tokio::test]
async fn reflection_describes_the_protocol() -> Result<()> {
    let Fleet { scaler, .. } = Fleet::start("reflected", 0, json!({})).await?;
    let message_request =
        Some(MessageRequest::FileContainingSymbol("externalscaler.ExternalScaler.StreamMetricSpec".into()));
    let requests = futures::stream::iter([ServerReflectionRequest { message_request, ..Default::default() }]);
    let mut replies = ServerReflectionClient::new(grpc::channel(scaler.address)?)
        .server_reflection_info(requests)
        .await?
        .into_inner();
    let reply = format!("{:?}", replies.message().await?);
    assert!(reply.contains("FileDescriptorResponse"), "{reply}");
    Ok(())
}
