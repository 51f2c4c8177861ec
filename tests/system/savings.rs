//! `rouse savings`, and the same figures on the live page.

use std::net::SocketAddr;

use k8s_openapi::jiff::Timestamp;
use rouse_testkit::peers::{browser::Browser, http::send};

use crate::support::*;

/// Returns the report for one namespace, from the records in `admin`.
async fn report(tenant: &Tenant, admin: &str) -> Result<Value> {
    let (code, printed) =
        rouse(&["savings", "-n", &tenant.namespace, "--rouse-namespace", admin, "-o", "json"]).await?;
    ensure!(code == 0, "{printed}");
    Ok(serde_json::from_str(&printed)?)
}

fn figure(line: &Value, name: &str) -> f64 {
    line[name].as_f64().unwrap_or_default()
}

async fn request_resources(tenant: &Tenant, name: &str) -> Result<()> {
    let resources = ["--requests=cpu=1500m,memory=4Gi", "--limits=nvidia.com/gpu=1"];
    tenant.kubectl(&[&["set", "resources", "deployment", name], &resources[..]].concat()).await.map(drop)
}

#[tokio::test]
async fn sleep_wakes_and_waits_are_counted_for_each_app_and_outlast_it() -> Result<()> {
    let proxy = Installation::get().await?.interceptors[0];
    let tenant = Tenant::new("saving").await?;
    tenant.sleeping_app("web", json!({"workload": {"cooldownPeriod": 3_600}})).await?;
    request_resources(&tenant, "web").await?;
    tenant.sleeping_app("fixed", json!({"workload": {"minReplicas": 1}})).await?;
    let until = async |what: &str, holds: fn(&Value) -> bool| {
        eventually(what, async || {
            let report = report(&tenant, "rouse").await?;
            ensure!(holds(&report), "{report}");
            Ok(report)
        })
        .await
    };
    until("some sleep", |report| figure(&report["apps"][0], "gpuHours") > 0.0).await?;
    tenant.wakes_through(proxy, "web").await?;
    until("the wait", |report| figure(&report["apps"][0], "meanWaitSeconds") > 0.0).await?;
    tenant.delete(IR, "web").await?;
    tenant.until_gone("ScaledObject", "web").await?;

    let report = report(&tenant, "rouse").await?;
    let web = &report["apps"][0];
    assert_eq!([&web["name"], &web["wakes"], &web["keptAwakeBy"]], [&json!("web"), &json!(1), &Value::Null]);
    let hours = figure(web, "gpuHours");
    for (name, factor) in [("cpuCoreHours", 1.5), ("memoryGibHours", 4.0), ("money", 3_600.75)] {
        assert!((figure(web, name) / hours / factor - 1.0).abs() < 0.2, "{name} in {web}");
    }
    assert!(
        hours <= figure(web, "asleepHours") && figure(web, "asleepHours") < figure(web, "observedHours"),
        "{web}"
    );
    assert_eq!(report["namespaces"][0]["gpuHours"], web["gpuHours"]);

    // A tenant's look-alike does not keep the command from finding Rouse's own records.
    tenant
        .apply("ConfigMap", "forged", json!({"metadata": {"labels": {"http.keda.sh/savings": "true"}}}))
        .await?;
    let savings = ["savings", "-n", "saving"];
    until_printed(&savings, 0, &["APP ASLEEP CORE-HOURS", "saving/web", "<b>", "An app is asleep while"])
        .await?;
    let csv = [&savings[..], &["--since=0d", "--prices=gpu=0", "-o", "csv"]].concat();
    until_printed(&csv, 0, &["namespace,name,observedHours", "saving,fixed,"]).await?;
    until_printed(&["savings", "--since=1y"], 2, &["like 30d"]).await
}

#[tokio::test]
async fn replicas_that_stop_and_die_count_nothing_twice_and_the_page_shows_the_same() -> Result<()> {
    let (tenant, _app, proxy) = warm("saving-twice", json!({}), &[]).await?;
    let admin = proxy.expose().await?;
    tenant.endpoints("admin", &[admin.address]).await?;
    // KEDA cannot reach the scaler that these name, and so leaves both workloads as they are.
    for name in ["idle", "polled"] {
        tenant.deployment(name).await?;
        tenant.route(name, json!({"target": {"service": "web"}})).await?;
    }
    request_resources(&tenant, "idle").await?;
    tenant.patch("Deployment", "polled", json!({"spec": {"replicas": 1}})).await?;
    for name in ["idle", "polled"] {
        tenant.scale_by_hand(name, "127.0.0.1:1").await?;
    }
    proxy.until_status("polled", "/", 200).await?;

    let started = Timestamp::now();
    // One app was awake all of yesterday, since a new one is not said never to sleep.
    let yesterday = started - std::time::Duration::from_hours(24);
    let record = json!({"date": yesterday.strftime("%F").to_string(), "countedUntil": yesterday, "apps": "saving-twice,polled,86400,0,0,0,0,0,0,0,0,0,\n"});
    let name = format!("savings-{}", yesterday.as_second() / 86_400 % 91);
    tenant
        .apply(
            "ConfigMap",
            &name,
            json!({"metadata": {"labels": {"http.keda.sh/savings": "true"}}, "data": record}),
        )
        .await?;
    let start = async || {
        let page = SocketAddr::from(([127, 0, 0, 1], unused_port()));
        let settings = [
            ("KEDA_HTTP_SCALER_SAVINGS_RECORDS", "savings"),
            ("KEDA_HTTP_SCALER_SAVINGS_INTERVAL", "1s"),
            ("KEDA_HTTP_SCALER_SAVINGS_PRICES", "gpu=3600,currency=<b>"),
            ("KEDA_HTTP_SCALER_PAGE_ADDRESS", &page.to_string()),
        ];
        anyhow::Ok((Scaler::start(&tenant, &settings).await?, page))
    };
    let mut seconds = 0.0;
    let mut until_more = async || {
        seconds = eventually("more sleep", async || {
            let found = figure(&report(&tenant, "saving-twice").await?["total"], "money");
            let elapsed = Timestamp::now().duration_since(started).as_secs_f64();
            assert!(found <= elapsed + 1.0, "{found} s of sleep were counted in {elapsed} s");
            ensure!(found >= seconds + 6.0, "{found} s");
            Ok(found)
        })
        .await?;
        anyhow::Ok(seconds)
    };
    let (mut first, _) = start().await?;
    until_more().await?;
    let (mut second, _) = start().await?;
    until_more().await?;
    first.process.stop().await?;
    until_more().await?;
    let (_third, page) = start().await?;
    second.process.signal(Signal::KILL)?;
    second.process.ended().await?;
    let seconds = until_more().await?;

    const AGENT: &str = "<img src=x>";
    let poll = Request::get("/ping").header("host", tenant.host("polled")).header("user-agent", AGENT);
    send(proxy.address, poll.body(full(""))?).await?;
    let cause = format!("requests, last GET /ping from 127.0.0.1 ({AGENT})");
    let savings = ["savings", "-n", "saving-twice", "--rouse-namespace=saving-twice"];
    until_printed(&savings, 0, &["NEVER-SLEEPS KEPT-AWAKE-BY", &format!("saving-twice/polled {cause}")])
        .await?;

    let browser = Browser::start().await?;
    browser.open(&format!("http://{page}/")).await?;
    browser.evaluate("document.querySelector('header a[href=savings]').click()").await?;
    let shown = format!(
        "(row => [row.cells[0].textContent, parseFloat(row.lastChild.textContent) >= {seconds}, row.lastChild.textContent.endsWith('<b>'), \
          document.querySelector('#awake dd').textContent, document.images.length])(document.querySelector('#apps tbody tr'))"
    );
    let expected = json!(["saving-twice/idle", true, true, format!("Kept awake by {cause}"), 0]);
    until_equal("the page", expected, async || browser.evaluate(&shown).await).await?;
    browser.close().await
}
