//! The page that browsers get while an app starts.

use rouse_testkit::peers::browser::Browser;

use crate::support::*;

const MARKUP: &str = "</title><script>document.title = 'run'</script> &amp; <b>\"bold\"</b>";

fn page(fields: Value) -> Value {
    json!({"coldStart": {"waitingPage": merged(json!({"after": "100ms"}), fields)}})
}

async fn navigate(proxy: &Interceptor) -> Result<Reply> {
    proxy.send(proxy.request("GET", "web", "/").header("sec-fetch-mode", "navigate")).await
}

#[tokio::test]
async fn a_browser_shows_the_page_and_then_the_app_while_an_api_call_stays_held() -> Result<()> {
    let (tenant, proxy) = cold("browsed", page(json!({"title": MARKUP, "message": MARKUP})), &[]).await?;
    let browser = Browser::start().await?;
    let call = proxy.begin("GET", "web", "/api", "");
    browser
        .open(&format!("http://{}:{}/cart?item=7#total", tenant.host("web"), proxy.address.port()))
        .await?;
    let shown = "[document.title, ...['h1', 'p'].map(tag => document.querySelector(tag).textContent), \
                 document.querySelectorAll('main script, b').length, getComputedStyle(document.body).display]";
    until_equal("the page", json!([MARKUP, MARKUP, MARKUP, 0, "grid"]), async || {
        browser.evaluate(shown).await
    })
    .await?;
    until_equal("reloads", true, async || Ok(proxy.counts("web").await?[1] >= 4)).await?;
    assert!(!call.is_finished());

    let _app = tenant.wake("web").await?;
    let arrived = "[JSON.parse(document.querySelector('pre').textContent).target, location.hash]";
    until_equal("the app", json!(["/cart?item=7", "#total"]), async || browser.evaluate(arrived).await)
        .await?;
    assert_eq!(
        browser.evaluate("document.querySelector('pre').textContent.includes('referer')").await?,
        false
    );
    assert_eq!(call.await??.status, 200);
    browser.close().await
}

#[tokio::test]
async fn without_scripts_a_link_with_a_fragment_opens_too_and_a_blank_title_is_the_default() -> Result<()> {
    let (tenant, proxy) = cold("scriptless", page(json!({"title": " "})), &[]).await?;
    let browser = Browser::without_scripts().await?;
    browser
        .open(&format!("http://{}:{}/cart?item=7#total", tenant.host("web"), proxy.address.port()))
        .await?;
    until_equal("the page", "Waking up", async || browser.evaluate("document.title").await).await?;
    let _app = tenant.wake("web").await?;
    let target = "JSON.parse(document.querySelector('pre').textContent).target";
    until_equal("the app", "/cart?item=7", async || browser.evaluate(target).await).await?;
    browser.close().await
}

#[tokio::test]
async fn only_a_navigation_that_is_safe_to_repeat_gets_the_page_and_it_is_never_cached() -> Result<()> {
    let spec = merged(page(json!({})), json!({"timeouts": {"readiness": "300ms"}}));
    let (_tenant, proxy) = cold("navigated", spec, &[]).await?;
    let html = ("accept", "text/html,application/xhtml+xml,*/*;q=0.8");
    for (method, headers, expected) in [
        ("GET", &[html][..], 503),
        ("GET", &[html, ("sec-fetch-mode", "cors")], 504),
        ("GET", &[("accept", "*/*")], 504),
        ("GET", &[("accept", "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2")], 504),
        ("POST", &[html, ("sec-fetch-mode", "navigate")], 504),
    ] {
        let request = headers
            .iter()
            .fold(proxy.request(method, "web", "/"), |request, &(name, value)| request.header(name, value));
        assert_eq!(proxy.send(request).await?.status, expected, "{method} {headers:?}");
    }
    let reply = navigate(&proxy).await?;
    assert_eq!([reply.header("cache-control"), reply.header("retry-after")], [Some("no-store"), Some("5")]);
    assert!(!reply.text().contains("navigated") && !reply.text().contains("usually"), "{}", reply.text());
    Ok(())
}

#[tokio::test]
async fn the_estimate_is_learned_from_a_start_and_from_the_routes_status() -> Result<()> {
    let spec = merged(page(json!({})), json!({"coldStart": {"maxPendingRequests": 1}}));
    let (tenant, proxy) = cold("estimated", spec, &[]).await?;
    navigate(&proxy).await?;
    let app = tenant.wake("web").await?;
    until_equal("the app", 200, async || Ok(navigate(&proxy).await?.status)).await?;
    tenant.endpoints("web", &[]).await?;
    app.stop().await;
    let until_page = async |text: &str| {
        eventually(text, async || {
            Some(navigate(&proxy).await?).filter(|page| page.text().contains(text)).context("another page")
        })
        .await
    };
    until_page("usual").await?;

    let wake = json!({"time": "2026-01-01T00:00:00Z", "method": "GET", "path": "/", "userAgent": "", "source": "", "startMilliseconds": 300_000});
    tenant.cluster.patch_status(&tenant.object(IR, "web", json!({})), json!({"recentWakes": [wake]})).await?;
    let page = until_page("This usually takes about 5 minutes.").await?;
    let _held = proxy.begin("GET", "web", "/", "");
    proxy.until_concurrency("web", 1).await?;
    for reply in [page, proxy.get("web", "/").await?] {
        let seconds: u32 = reply.header("retry-after").context("no Retry-After")?.parse()?;
        assert!(reply.status == 503 && (180..=300).contains(&seconds), "{reply:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_browser_that_came_while_the_last_pod_was_still_listed_gets_the_page_once_it_is_not() -> Result<()>
{
    let (tenant, app, proxy) = warm("overtaken", page(json!({})), &[]).await?;
    app.stop().await;
    let unlist = async {
        proxy.until_concurrency("web", 1).await?;
        tenant.endpoints("web", &[]).await
    };
    let (reply, ()) = soon("the page", async { tokio::try_join!(navigate(&proxy), unlist) }).await??;
    assert!(reply.status == 503 && reply.text().contains("Waking up"), "{reply:?}");
    Ok(())
}

#[tokio::test]
async fn a_browser_gets_the_fallback_once_the_wake_has_taken_too_long() -> Result<()> {
    let fallback = json!({"coldStart": {"fallback": {"service": {"name": "spare", "port": 80}}}, "timeouts": {"readiness": "3s"}});
    let (tenant, proxy) = cold("outwaited", merged(page(json!({})), fallback), &[]).await?;
    tenant.service("spare", None).await?;
    let _spare = tenant.wake("spare").await?;
    assert_eq!(navigate(&proxy).await?.status, 503);
    until_equal("the fallback", "spare", async || Ok(navigate(&proxy).await?.json()?["app"].take())).await
}

#[tokio::test]
async fn the_page_gives_up_plainly_at_the_readiness_timeout_and_each_visitor_gets_a_full_wait() -> Result<()>
{
    let (tenant, proxy) =
        cold("outwaited-page", merged(page(json!({})), json!({"timeouts": {"readiness": "4s"}})), &[])
            .await?;
    // A pod that never turns ready keeps one wake going throughout.
    tenant.endpoints_in_state("web", &[(unused_ip(), 8080).into()], json!({"ready": false})).await?;
    let browser = Browser::start().await?;
    browser.open(&format!("http://{}:{}//cart?item=7", tenant.host("web"), proxy.address.port())).await?;
    let shown = "[document.title, document.querySelector('h1').textContent, document.body.innerText.includes('will open')]";
    let given_up = json!(["This site did not start", "This site did not start", false]);
    until_equal("the page", given_up, async || browser.evaluate(shown).await).await?;

    let newcomer = navigate(&proxy).await?;
    assert!(
        newcomer.text().contains("Waking up") && newcomer.text().contains("reload"),
        "{}",
        newcomer.text()
    );
    browser.evaluate("document.querySelector('a').click()").await?;
    until_equal("another wait", "Waking up", async || browser.evaluate("document.title").await).await?;
    let _app = tenant.wake("web").await?;
    let target = "JSON.parse(document.querySelector('pre').textContent).target";
    until_equal("the app", "//cart?item=7", async || browser.evaluate(target).await).await?;
    browser.close().await
}
