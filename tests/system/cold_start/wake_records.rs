//! What interceptors and a route's status record about wakes, and who may read it.

use std::{net::SocketAddr, time::Duration};

use rouse_proto::demand::{WatchRequest, demand_client::DemandClient};
use rouse_testkit::peers::http::{get, send};

use crate::{operator::tenant, support::*};

/// A scaler dates a request by its age when the report arrives, so a delayed report makes it look later.
/// The gap is as long as a scaler waits for late reports. Closer requests have no promised order.
const BETWEEN_REQUESTS: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_wake_that_two_interceptors_see_is_recorded_once_with_its_first_request() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("recorded").await?;
    tenant.routed("slow", json!({}), &[]).await?;
    let mut held = Vec::new();
    for (&pod, agent) in rouse.interceptors.iter().zip(["first\tcrawler \u{202e}", "second"]) {
        let request = Request::post("/feed?token=secret")
            .header("host", tenant.host("slow"))
            .header("user-agent", agent.as_bytes());
        let holding = async || {
            Ok(get((pod.ip(), 9090).into(), "admin", "/queue").await?.json()?["recorded/slow"]["Concurrency"]
                .take())
        };
        until_equal("the route", 0, holding).await?;
        if !held.is_empty() {
            tokio::time::sleep(BETWEEN_REQUESTS).await;
        }
        held.push(tokio::spawn(send(
            pod,
            request.header("x-forwarded-for", "192.0.2.7, 10.0.0.1").body(full(""))?,
        )));
        until_equal("a held request", 1, holding).await?;
    }
    let _app = tenant.wake("slow").await?;
    futures::future::try_join_all(held).await?;

    let events = eventually("an Event", async || {
        Some(tenant.events("Woken").await?).filter(|all| !all.is_empty()).context("none")
    })
    .await?;
    let expected =
        r#"Normal: Woken by POST "/feed" from 192.0.2.7 ("first?crawler ???"). A pod was ready after "#;
    assert!(events.len() == 1 && events[0].starts_with(expected), "{events:?}");
    let status = &tenant.get(IR, "slow").await?["status"];
    let [wake] = &status["recentWakes"].as_array().context("no wakes")?[..] else { panic!("{status}") };
    assert!(
        wake["path"] == "/feed" && wake["time"].is_string() && wake["startMilliseconds"].as_u64() > Some(0),
        "{wake}"
    );
    condition(&tenant, IR, "slow", READY).await.map(drop)
}

#[tokio::test]
async fn the_event_explain_and_the_page_say_where_a_wakes_time_went() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("wake-parts").await?;
    tenant.sleeping_app("web", json!({})).await?;
    let mut containers =
        tenant.get("Deployment", "web").await?["spec"]["template"]["spec"]["containers"].take();
    containers[0]["env"].as_array_mut().context("no env")?.push(json!({"name": "APP_DELAY", "value": "12"}));
    tenant
        .patch("Deployment", "web", json!({"spec": {"template": {"spec": {"containers": containers}}}}))
        .await?;
    tenant.wakes_through(rouse.interceptors[0], "web").await?;

    let event = tenant.until_event("web", "Woken").await?;
    let (_, described) = event.split_once(" Of that: ").context(event.clone())?;
    assert!(
        described.starts_with("KEDA ") && described.ends_with("Make the app itself start faster."),
        "{event}"
    );
    let wake = tenant.get(IR, "web").await?["status"]["recentWakes"][0].take();
    let parts = wake["parts"].as_object().context("no parts")?;
    assert_eq!(wake["startMilliseconds"], parts.values().filter_map(Value::as_i64).sum::<i64>());
    assert!(parts["readinessMilliseconds"].as_i64() >= Some(11_000), "{wake}");

    until_printed(&["explain", &tenant.host("web"), "-n", "wake-parts"], 0, &[described]).await?;
    let page = SocketAddr::from(([127, 0, 0, 1], unused_port()));
    let _scaler = Scaler::start(&tenant, &[("KEDA_HTTP_SCALER_PAGE_ADDRESS", &page.to_string())]).await?;
    until_equal("the page", true, async || Ok(get(page, "localhost", "/").await?.text().contains(described)))
        .await
}

#[tokio::test]
async fn only_the_admin_namespaces_pods_learn_who_called_a_route() -> Result<()> {
    let admin = Tenant::new("discreet-admin").await?;
    let (_tenant, proxy) =
        cold("discreet", json!({}), &[("KEDA_HTTP_ADMIN_NAMESPACE", "discreet-admin")]).await?;
    let _held = proxy.begin("GET", "web", "/private", "");
    // A connection to an address of this machine also comes from that address.
    let from_a_pod = SocketAddr::new(unused_ip(), proxy.admin.port());
    let subscribe = async |address| {
        let mut client = DemandClient::connect(format!("http://{address}")).await?;
        let mut reports = client.watch(WatchRequest::default()).await?.into_inner();
        let snapshot = reports.message().await?.context("no snapshot")?;
        anyhow::Ok((format!("{snapshot:?}"), reports))
    };
    eventually("the caller, over a port-forward", async || {
        ensure!(subscribe(proxy.admin).await?.0.contains("/private"));
        Ok(())
    })
    .await?;

    let (snapshot, mut reports) = subscribe(from_a_pod).await?;
    assert!(snapshot.contains("concurrency: 1") && !snapshot.contains("/private"), "{snapshot}");
    assert_eq!(get(from_a_pod, "admin", "/wakes").await?.status, 403);

    admin.endpoints_in_state("scaler", &[from_a_pod], json!({"ready": false})).await?;
    // A scaler that came before its endpoint catches up on the stream that it has.
    let next_snapshot = async {
        loop {
            let report = reports.message().await?.context("the stream ended")?;
            if report.snapshot {
                return anyhow::Ok(format!("{report:?}"));
            }
        }
    };
    assert!(soon("a snapshot", next_snapshot).await??.contains("/private"));
    assert!(get(from_a_pod, "admin", "/wakes").await?.text().contains("/private"));
    Ok(())
}

#[tokio::test]
async fn an_interceptor_remembers_five_wakes_in_bounded_text_and_who_keeps_the_route_awake() -> Result<()> {
    let (tenant, proxy) =
        cold("remembered", json!({}), &[("KEDA_HTTP_TRUSTED_PROXIES", "192.0.2.0/24")]).await?;
    let log =
        async || anyhow::Ok(get(proxy.admin, "admin", "/wakes").await?.json()?["remembered/web"].take());
    let mut app = None;
    for number in 0..7 {
        tenant.endpoints("web", &[]).await?;
        // The marker's later change comes on the same watch, so it shows that the interceptor has seen `web` emptied.
        tenant.routed("marker", json!({}), &[]).await?;
        let marker = App::start(&number.to_string()).await?;
        tenant.endpoints("marker", &[marker.address]).await?;
        until_equal("the marker", number.to_string(), async || {
            Ok(proxy.get("marker", "/").await?.json()?["app"].take())
        })
        .await?;

        let request = proxy
            .request("GET", "web", &format!("/{number}{}", "p".repeat(5_000)))
            .header("x-forwarded-for", "192.0.2.7");
        let wake = async {
            until_equal("a wake", true, async || Ok(log().await?["waking"].is_object())).await?;
            tenant.wake("web").await
        };
        app = Some(tokio::try_join!(proxy.send(request), wake)?.1);
        until_equal("its end", Value::Null, async || Ok(log().await?["waking"].take())).await?;
    }
    let remembered: Value = log().await?;
    let paths = remembered["recentWakes"].as_array().into_iter().flatten().map(|wake| string(&wake["path"]));
    assert_eq!(
        Vec::from_iter(paths.map(|path| (&path[..2], path.len()))),
        ["/6", "/5", "/4", "/3", "/2"].map(|start| (start, 160))
    );
    assert_eq!(remembered["recentWakes"][0]["source"], "127.0.0.1");

    until_equal("the last request", "uptime-check", async || {
        proxy.send(proxy.request("GET", "web", "/").header("user-agent", "uptime-check")).await?;
        Ok(log().await?["lastRequest"]["userAgent"].take())
    })
    .await?;
    drop(app);
    Ok(())
}

async fn log_of(proxy: &Interceptor, tenant: &Tenant) -> Result<Value> {
    Ok(get(proxy.admin, "admin", "/wakes").await?.json()?[format!("{}/web", tenant.namespace)].take())
}

#[tokio::test]
async fn a_wake_ends_with_its_attempt_and_only_a_clean_start_is_regular() -> Result<()> {
    let (tenant, proxy) = cold("attempts", json!({}), &[]).await?;
    let list_starting = async || {
        tenant.endpoints_in_state("web", &[(unused_ip(), 8080).into()], json!({"ready": false})).await?;
        // The interceptor samples a wake five times a second, and must get to see this pod.
        tokio::time::sleep(BETWEEN_REQUESTS).await;
        anyhow::Ok(())
    };
    let latest = async || anyhow::Ok(log_of(&proxy, &tenant).await?["recentWakes"][0].clone());
    let bot = tenant.open_requests(proxy.address, "web", 1).await?;
    proxy.until_concurrency("web", 1).await?;
    drop(bot);
    list_starting().await?;
    tenant.endpoints("web", &[]).await?;
    until_equal("the bot's wake", "NotReady", async || Ok(latest().await?["failure"].take())).await?;

    let person = proxy.begin("GET", "web", "/person", "");
    proxy.until_concurrency("web", 1).await?;
    list_starting().await?;
    list_starting().await?;
    let _app = tenant.wake("web").await?;
    person.await??;
    until_equal("the person's wake", "/person", async || Ok(latest().await?["path"].take())).await?;
    assert_eq!(latest().await?["irregular"], true);
    Ok(())
}

#[tokio::test]
async fn a_wake_whose_pod_takes_no_connection_has_failed_until_one_does() -> Result<()> {
    let (tenant, proxy) = cold("refused-wake", json!({}), &[]).await?;
    let latest = async || anyhow::Ok(log_of(&proxy, &tenant).await?["recentWakes"][0].clone());
    // No request is waiting when the pod turns ready, so only a later request can find that the pod refuses.
    let client = tenant.open_requests(proxy.address, "web", 1).await?;
    proxy.until_concurrency("web", 1).await?;
    drop(client);
    proxy.until_concurrency("web", 0).await?;
    tenant.endpoints("web", &[(unused_ip(), 3000).into()]).await?;
    assert_eq!(proxy.get("web", "/").await?.status, 504);
    let wake = eventually("a record", async || {
        Some(latest().await?).filter(|wake| wake["failure"].is_string()).context("none")
    })
    .await?;
    assert!(wake["failure"] == "Refused" && wake["startMilliseconds"].is_null(), "{wake}");

    // Another interceptor knows of the failure only from the route's status.
    tenant.cluster.patch_status(&tenant.object(IR, "web", json!({})), json!({"recentWakes": [wake]})).await?;
    let successor = Interceptor::start(&tenant, &[]).await?;
    let _app = tenant.wake("web").await?;
    for proxy in [&proxy, &successor] {
        assert_eq!(proxy.get("web", "/").await?.status, 200);
        let took =
            async || Ok(log_of(proxy, &tenant).await?["recentWakes"][0]["startMilliseconds"].is_number());
        until_equal("a success", true, took).await?;
    }
    Ok(())
}
