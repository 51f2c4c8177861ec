//! Holding requests, choosing pods, and trying again.

use futures::future::try_join_all;
use rouse_testkit::peers::nginx::Nginx;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};

use crate::fixture::*;

#[tokio::test]
async fn a_request_is_held_until_a_pod_is_ready_and_later_ones_reuse_its_connection() -> Result<()> {
    let (tenant, proxy) = cold("held", json!({}), &[]).await?;
    let app = start_app("web").await?;
    tenant.endpoints_in_state("web", &[app.address], json!({"ready": false})).await?;
    let held = proxy.begin("POST", "web", "/", "order");
    proxy.until_concurrency("web", 1).await?;
    assert_eq!(app.requests(), 0);
    tenant.endpoints("web", &[app.address]).await?;
    let reply = held.await??;
    assert_eq!(
        (&reply.json()?["body"], reply.header("x-keda-http-cold-start")),
        (&json!("order"), Some("true"))
    );

    for _ in 0..20 {
        let reply = proxy.get("web", "/").await?;
        assert_eq!(reply.header("x-keda-http-cold-start"), Some("false"));
        // A request can overtake the return of the last one's connection, but not again and again.
        assert!(reply.json()?["connection"].as_u64() < Some(4), "{reply:?}");
    }
    proxy.until_concurrency("web", 0).await
}

#[tokio::test]
async fn a_pod_that_is_ready_before_it_listens_gets_the_body_once_and_whole() -> Result<()> {
    let tenant = Tenant::new("slow-listener");
    let address = unused_address();
    // The pod is ready, so the readiness timeout must not end the wait.
    tenant.routed("web", json!({"timeouts": {"readiness": "1ms"}}), &[address]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let bodies = ["small".to_owned(), "large ".repeat(200_000)];
    let held = bodies.each_ref().map(|body| proxy.begin("POST", "web", "/", body));
    proxy.until_concurrency("web", 2).await?;
    let app = App::start_at("web", address, None).await?;
    for (reply, body) in try_join_all(held).await?.into_iter().zip(bodies) {
        assert!(reply?.json()?["body"] == body);
    }
    assert_eq!(app.requests(), 2);
    Ok(())
}

#[tokio::test]
async fn a_pod_with_a_closed_port_costs_no_request_and_is_used_again_once_it_opens() -> Result<()> {
    let tenant = Tenant::new("one-bad-pod");
    let good = start_app("good").await?;
    let closed = unused_address();
    tenant.routed("web", json!({}), &[closed, good.address]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    for method in ["GET", "POST"].repeat(20) {
        let reply = proxy.begin(method, "web", "/", "body").await??;
        assert_eq!((reply.status, &reply.json()?["body"]), (200, &json!("body")));
    }
    assert_eq!(good.requests(), 40);
    let _mended = App::start_at("mended", closed, None).await?;
    until_equal("the mended pod", json!("mended"), async || {
        Ok(proxy.get("web", "/").await?.json()?["app"].take())
    })
    .await
}

#[tokio::test]
async fn a_request_that_finds_the_last_pod_gone_is_held_for_the_next() -> Result<()> {
    let (tenant, old, proxy) = warm("replaced-pod", json!({}), &[]).await?;
    assert_eq!(proxy.get("web", "/").await?.status, 200);
    proxy.until_concurrency("web", 0).await?;
    old.stop().await;
    let held = proxy.begin("GET", "web", "/", "");
    proxy.until_concurrency("web", 1).await?;
    tenant.endpoints("web", &[]).await?;
    let new = tenant.wake("web").await?;
    assert_eq!((held.await??.status, new.requests()), (200, 1));
    Ok(())
}

#[tokio::test]
async fn only_an_idempotent_request_is_repeated_when_a_reused_connection_closes() -> Result<()> {
    let tenant = Tenant::new("idle-close");
    let pod = TcpListener::bind(unused_address()).await?;
    tenant.routed("web", json!({}), &[pod.local_addr()?]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let (log, mut seen) = tokio::sync::mpsc::unbounded_channel();
    // Answers a connection's first request, and closes on reading its second.
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = pod.accept().await {
            let log = log.clone();
            tokio::spawn(async move {
                read_until(&mut stream, "\r\n\r\n").await?;
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
                anyhow::Ok(log.send(read_until(&mut stream, "\r\n\r\n").await?)?)
            });
        }
    });
    for (method, expected) in [("GET", 204), ("POST", 502)] {
        let status = eventually("a request on a reused connection", async || {
            let status = proxy.begin(method, "web", "/", "").await??.status;
            ensure!(seen.try_recv()?.starts_with(method));
            Ok(status)
        });
        assert_eq!(status.await?, expected, "{method}");
    }
    Ok(())
}

#[tokio::test]
async fn a_backend_that_closes_idle_connections_causes_no_failure() -> Result<()> {
    let tenant = Tenant::new("short-keepalive");
    let address = unused_address();
    let server = format!("keepalive_timeout 1s; server {{ listen {address}; return 200; }}");
    let _nginx = Nginx::start(Command::new("nginx"), address, 256, &server).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    // Each route has a pool of its own, and a pause that lands at another point around the close.
    let rounds = (0..20).map(async |number: u64| {
        let name = format!("web-{number}");
        tenant.routed(&name, json!({}), &[address]).await?;
        proxy.until_status(&name, "/", 200).await?;
        for method in ["POST", "GET", "POST", "GET"] {
            tokio::time::sleep(std::time::Duration::from_micros(995_000 + number * 400)).await;
            ensure!(proxy.begin(method, &name, "/", "").await??.status == 200, "{method} failed");
        }
        Ok(())
    });
    try_join_all(rounds).await.map(drop)
}

#[tokio::test]
async fn clients_that_hang_up_while_held_are_uncounted_and_never_forwarded() -> Result<()> {
    let (tenant, proxy) = cold("hang-up", json!({}), &[]).await?;
    let head = format!("POST / HTTP/1.1\r\nHost: {}\r\n", tenant.host("web"));
    let mut clients = Vec::new();
    for rest in [
        "\r\n".to_owned(),
        format!("Content-Length: 100000\r\n\r\n{}", "x".repeat(100_000)),
        "Content-Length: 9\r\n\r\nhalf".to_owned(),
        "Content-Length: 9\r\nExpect: 100-continue\r\n\r\n".to_owned(),
        "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n".to_owned(),
    ] {
        clients.push(TcpStream::connect(proxy.address).await?);
        clients.last_mut().context("just added")?.write_all(format!("{head}{rest}").as_bytes()).await?;
    }
    proxy.until_concurrency("web", 5).await?;
    drop(clients);
    proxy.until_concurrency("web", 0).await?;
    proxy.until_metric(r#"interceptor_request_count_total{code="499",method="POST",route_name="web",route_namespace="$NS"} 5"#).await?;
    let app = tenant.wake("web").await?;
    assert_eq!((proxy.get("web", "/").await?.status, app.requests()), (200, 1));
    Ok(())
}

#[tokio::test]
async fn a_full_hold_refuses_the_rest_and_leaves_other_routes_alone() -> Result<()> {
    let (tenant, _app, proxy) = warm("capped", json!({}), &[]).await?;
    tenant.routed("capped", json!({"coldStart": {"maxPendingRequests": 100}}), &[]).await?;
    proxy.until_concurrency("capped", 0).await?;
    let mut callers: futures::stream::FuturesUnordered<_> =
        (0..500).map(|_| proxy.begin("GET", "capped", "/", "")).collect();
    for _ in 0..400 {
        let reply = futures::StreamExt::next(&mut callers).await.context("a reply")???;
        assert_eq!(
            (reply.status, reply.text(), reply.header("retry-after")),
            (503, "too many pending requests\n", Some("5"))
        );
    }
    until_equal("the counts", [100, 500], async || proxy.counts("capped").await).await?;
    proxy
        .until_metric(
            r#"interceptor_cold_start_rejections_total{route_name="capped",route_namespace="$NS"} 400"#,
        )
        .await?;
    assert_eq!(proxy.get("web", "/").await?.status, 200);
    let _woken = tenant.wake("capped").await?;
    assert!(
        try_join_all(callers).await?.into_iter().all(|reply| reply.is_ok_and(|reply| reply.status == 200))
    );
    Ok(())
}

#[tokio::test]
async fn the_process_budget_counts_bodies_and_is_refunded() -> Result<()> {
    let (_, proxy) = cold("budgeted", json!({}), &[("KEDA_HTTP_HOLD_BUDGET_BYTES", "400000")]).await?;
    let body = "x".repeat(200_000);
    for _ in 0..2 {
        let held = proxy.begin("POST", "web", "/", &body);
        proxy.until_concurrency("web", 1).await?;
        assert_eq!(proxy.begin("POST", "web", "/", &body).await??.status, 503);
        held.abort();
        proxy.until_concurrency("web", 0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cap_per_pod_keeps_the_rest_waiting_and_counted_for_later_pods() -> Result<()> {
    let (tenant, proxy) = cold("per-pod", json!({"target": {"maxRequestsPerPod": 40}}), &[]).await?;
    let held: Vec<_> = (0..150).map(|_| proxy.begin("GET", "web", "/gate", "")).collect();
    proxy.until_concurrency("web", 150).await?;
    let mut pods = Vec::new();
    for share in [40, 40, 40, 30] {
        pods.push(start_app("web").await?);
        tenant.endpoints("web", &pods.iter().map(|pod| pod.address).collect::<Vec<_>>()).await?;
        pods[pods.len() - 1].has_had(share).await?;
        assert_eq!(proxy.counts("web").await?[0], 150);
    }
    pods.iter().for_each(App::open_gate);
    assert!(try_join_all(held).await?.into_iter().all(|reply| reply.is_ok_and(|reply| reply.status == 200)));
    assert_eq!(pods.iter().map(App::requests).collect::<Vec<_>>(), [40, 40, 40, 30]);
    Ok(())
}

#[tokio::test]
async fn held_uploads_do_not_starve_their_http2_connection() -> Result<()> {
    let (tenant, _app, proxy) = warm("h2-uploads", json!({}), &[]).await?;
    tenant.routed("asleep", json!({}), &[]).await?;
    proxy.until_concurrency("asleep", 0).await?;
    let mut connection = Connection::open(proxy.address, true).await?;
    let body = "x".repeat(200_000);
    let mut uploads = Vec::new();
    for _ in 0..50 {
        let mut stream = connection.share()?;
        let request = proxy.request("POST", "asleep", "/echo").body(full(body.clone()))?;
        uploads.push(tokio::spawn(async move { stream.send(request).await }));
    }
    proxy.until_concurrency("asleep", 50).await?;
    assert!(
        connection.send(proxy.request("POST", "web", "/echo").body(full(body.clone()))?).await?.body == body
    );
    let _woken = tenant.wake("asleep").await?;
    assert!(
        try_join_all(uploads).await?.into_iter().all(|reply| reply.is_ok_and(|reply| reply.body == body))
    );
    Ok(())
}

#[tokio::test]
async fn a_held_request_follows_an_edit_of_its_route_and_ends_with_its_deletion() -> Result<()> {
    let (tenant, _app, proxy) = warm("edited", json!({}), &[]).await?;
    for name in ["typo", "doomed"] {
        tenant.route(name, json!({})).await?;
        proxy.until_concurrency(name, 0).await?;
    }
    let typo = proxy.begin("POST", "typo", "/", "kept");
    let doomed = proxy.begin("GET", "doomed", "/", "");
    tokio::try_join!(proxy.until_concurrency("typo", 1), proxy.until_concurrency("doomed", 1))?;
    tenant.route("typo", json!({"target": {"service": "web"}})).await?;
    tenant.delete("InterceptorRoute", "doomed").await?;
    assert_eq!((&typo.await??.json()?["body"], doomed.await??.status), (&json!("kept"), 404));
    until_equal("the counts", [0, 1], async || proxy.counts("typo").await).await
}

#[tokio::test]
async fn either_limit_on_idle_connections_closes_the_excess() -> Result<()> {
    for setting in ["KEDA_HTTP_MAX_IDLE_CONNS", "KEDA_HTTP_MAX_IDLE_CONNS_PER_HOST"] {
        let (_, app, proxy) = warm("idle-limits", json!({}), &[(setting, "1")]).await?;
        let burst =
            |path| try_join_all((0..5).map(|_| proxy.begin("GET", "web", path, "")).collect::<Vec<_>>());
        let first = burst("/gate");
        app.has_had(5).await?;
        app.open_gate();
        first.await?;
        proxy.until_concurrency("web", 0).await?;
        let connections =
            burst("/slow").await?.into_iter().map(|reply| Ok(reply?.json()?["connection"].as_u64()));
        let mut reused = connections.collect::<Result<std::collections::HashSet<_>>>()?;
        reused.retain(|connection| *connection < Some(5));
        assert!(reused.len() <= 1, "{setting}: {reused:?}");
    }
    Ok(())
}
