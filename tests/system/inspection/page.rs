//! The live page, in a real browser.

use std::fs;

use rouse_testkit::peers::{
    browser::Browser,
    http::{get, send},
};

use crate::support::*;

const MARKUP: &str = "\"><img src=x onerror=document.title=1>&amp;";

#[tokio::test]
async fn the_page_follows_a_wake_among_a_thousand_routes_and_others_text_stays_text() -> Result<()> {
    let directory = tempfile::TempDir::new()?;
    let route = |number| {
        let spec = json!({"hosts": [format!("app-{number}.test"), MARKUP.replace(' ', "")], "pathPrefixes": [format!("/{number}")], "scaleTargetRef": {"service": "absent", "port": 80}});
        format!(
            "---\n{}\n",
            json!({"apiVersion": "http.keda.sh/v1alpha1", "kind": HSO, "metadata": {"name": format!("other-{number}")}, "spec": spec})
        )
    };
    let hello = include_str!("../../../examples/hello.yaml").replace("Period: 5", "Period: 600");
    fs::write(directory.path().join("app.yaml"), hello + &(1..1_000).map(route).collect::<String>())?;
    let [proxy, page] = [(); 2].map(|()| std::net::SocketAddr::from(([127, 0, 0, 1], unused_port())));
    let mut run = command(&["run", "-f", ".", &format!("--listen={proxy}"), &format!("--page={page}")])?;
    let mut process = Process::spawn(run.current_dir(&directory), directory.path().join("output"))?;
    process.line_with(&format!("http://{page}/")).await?;
    let browser = Browser::start().await?;
    let until = async |expression: &str, expected: Value| {
        until_equal(expression, expected, async || browser.evaluate(expression).await).await
    };
    let texts =
        |selector: &str| format!("[...document.querySelectorAll('{selector}')].map(it => it.textContent)");

    browser.open(&format!("http://{page}/")).await?;
    until(&texts("main > nav a"), json!(["1000 in all", "0 awake", "0 waking", "1000 asleep"])).await?;
    until(&texts("footer span"), json!(["Page 1 of 10"])).await?;
    // A selection and the keyboard's focus must neither stop the updates nor be lost to them.
    browser
        .evaluate("(window.tab = document.querySelector('main > nav a')).focus({focusVisible: true})")
        .await?;
    browser
        .evaluate("getSelection().selectAllChildren(document.querySelector('tbody tr:nth-child(2) th span'))")
        .await?;
    send(
        proxy,
        Request::get("/cart").header("host", "shop.test").header("user-agent", MARKUP).body(full(""))?,
    )
    .await?;
    until(&texts("tbody tr:first-child .state"), json!(["awake"])).await?;
    until("[getSelection().toString(), tab.isConnected]", json!(["default/", true])).await?;
    let cause = format!("GET /cart from 127.0.0.1 ({MARKUP})");
    until("document.querySelector('td small').textContent", json!(cause)).await?;
    until("document.querySelector('tbody path').getAttribute('d').includes('v-24')", json!(true)).await?;
    until(&texts("tbody tr:nth-child(2) .share"), json!(["100%"])).await?;
    let outside =
        "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length";
    until(&format!("[document.title, document.images.length, {outside}]"), json!(["Rouse", 0, 0])).await?;

    browser
        .evaluate(&format!(
            "(it => {{ it.value = {}; it.form.submit() }})(document.querySelector('input'))",
            json!(MARKUP)
        ))
        .await?;
    until(&texts(".empty"), json!(["No routes to show."])).await?;
    until("[document.querySelector('input').value, document.images.length]", json!([MARKUP, 0])).await?;
    browser.open(&format!("http://{page}/?find=APP-77.test&state=asleep")).await?;
    until("document.querySelectorAll('tbody tr').length", json!(1)).await?;

    assert_eq!(get(page, "rebound.test", "/").await?.status, 403);
    assert_eq!(send(page, Request::post("/").header("host", "localhost").body(full(""))?).await?.status, 405);
    process.stop().await?;
    until("document.getElementById('lost').hidden", json!(false)).await?;
    browser.close().await
}

#[tokio::test]
async fn the_search_always_agrees_with_its_rows_and_nothing_is_cut_off_on_any_screen() -> Result<()> {
    const ESCAPE: &str = "\u{e00c}";
    let directory = tempfile::TempDir::new()?;
    let long = format!("{}-pr-1234", "checkout".repeat(6));
    let route = |name: &str, host: &str| {
        let spec = json!({"hosts": [host], "scaleTargetRef": {"service": "absent", "port": 80}});
        format!(
            "---\n{}\n",
            json!({"apiVersion": "http.keda.sh/v1alpha1", "kind": HSO, "metadata": {"name": name}, "spec": spec})
        )
    };
    let hello = include_str!("../../../examples/hello.yaml").replace("Period: 5", "Period: 600");
    let hello = hello.replace("  scaleTargetRef:", "  hosts: [shop.test]\n  scaleTargetRef:");
    let others =
        String::from_iter((0..40).map(|number| route(&format!("other-{number}"), &format!("{number}.test"))));
    fs::write(directory.path().join("app.yaml"), hello + &route(&long, "*.preview.test") + &others)?;
    let [proxy, page] = [(); 2].map(|()| std::net::SocketAddr::from(([127, 0, 0, 1], unused_port())));
    let mut run = command(&["run", "-f", ".", &format!("--listen={proxy}"), &format!("--page={page}")])?;
    let mut process = Process::spawn(run.current_dir(&directory), directory.path().join("output"))?;
    process.line_with(&format!("http://{page}/")).await?;
    let agent = format!("Mozilla/5.0 {}", "x".repeat(120));
    send(proxy, Request::get("/").header("host", "shop.test").header("user-agent", &agent).body(full(""))?)
        .await?;
    let browser = Browser::start().await?;
    let until = async |expression: &str, expected: Value| {
        until_equal(expression, expected, async || browser.evaluate(expression).await).await
    };
    let found = "[document.querySelector('input').value, [...document.querySelectorAll('tbody tr[id]')].map(it => it.id.slice(8))]";

    browser.open(&format!("http://{page}/?state=awake")).await?;
    until(found, json!(["", ["hello"]])).await?;
    browser.evaluate("document.querySelector('input').focus()").await?;
    browser.press("other").await?;
    until(found, json!(["other", []])).await?;
    browser.press(ESCAPE).await?;
    until(found, json!(["", ["hello"]])).await?;
    browser.evaluate("document.querySelector('main > nav a').click()").await?;
    until("document.querySelectorAll('tbody tr').length", json!(42)).await?;
    for (text, name) in
        [("https://Shop.test/cart?a=b", "hello"), ("shop.test:8443", "hello"), ("pr-7.preview.test", &long)]
    {
        browser.evaluate("document.querySelector('input').select()").await?;
        browser.press(text).await?;
        until(found, json!([text, [name]])).await?;
    }
    browser.evaluate("history.back()").await?;
    until(found, json!(["", ["hello"]])).await?;

    let is_cut = "[document.documentElement, ...document.querySelectorAll('.sheet, tbody :is(th, td, small), dd')].some(it => it.scrollWidth > it.clientWidth + 1)";
    for width in [360, 800, 1_280] {
        browser.resize(width, 600).await?;
        for view in ["route?name=default/hello", ""] {
            browser.open(&format!("http://{page}/{view}")).await?;
            until(&format!("[document.body.innerText.includes('{agent}'), {is_cut}]"), json!([true, false]))
                .await?;
        }
    }
    process.stop().await?;
    browser.evaluate("scrollTo(0, document.body.scrollHeight)").await?;
    let notice = "(box => scrollY > 600 && box.height > 0 && box.top >= 0)(document.getElementById('lost').getBoundingClientRect())";
    until(notice, json!(true)).await?;
    browser.close().await
}

#[tokio::test]
async fn an_app_that_cannot_start_is_shown_as_waking_with_its_caller_and_its_trouble() -> Result<()> {
    let (tenant, proxy) =
        cold("troubled", json!({"coldStart": {"placeholder": {"response": {"body": "soon"}}}}), &[]).await?;
    let admin = proxy.expose().await?;
    tenant.endpoints("admin", &[admin.address]).await?;
    let page = std::net::SocketAddr::from(([127, 0, 0, 1], unused_port()));
    let _scaler = Scaler::start(&tenant, &[("KEDA_HTTP_SCALER_PAGE_ADDRESS", &page.to_string())]).await?;
    let until_shown = async |parts: &[&str]| {
        eventually("the row", async || {
            let html = get(page, "localhost", "/").await?.text().to_owned();
            ensure!(parts.iter().all(|part| html.contains(part)), "{html}");
            Ok(())
        })
        .await
    };
    // The placeholder answers, so no request is held and no pod is listed, as between two crashes.
    proxy.get("web", "/cart").await?;
    let waking = [r#"class="state waking""#, "waking for ", "GET /cart from 127.0.0.1"];
    until_shown(&waking).await?;
    tenant.endpoints_in_state("web", &[(unused_ip(), 8080).into()], json!({"ready": false})).await?;
    until_shown(&["0/1"]).await?;
    proxy.get("web", "/again").await?;
    tenant.endpoints("web", &[]).await?;
    until_shown(&[&waking[..], &["a pod stopped before it was ready"]].concat()).await
}
