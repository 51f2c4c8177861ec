//! Timeouts, and what a route can answer in a pod's place.

use rouse_testkit::peers::http::read_to_close;
use tokio::io::AsyncWriteExt;

use super::gateway::Wire;
use crate::fixture::*;

#[tokio::test]
async fn each_timeout_ends_in_a_504_that_is_logged_with_its_route_and_cause() -> Result<()> {
    let tenant = Tenant::new("timeouts");
    let app = start_app("web").await?;
    tenant.routed("readiness", json!({"timeouts": {"readiness": "50ms"}}), &[]).await?;
    tenant.routed("inherited", json!({}), &[]).await?;
    tenant.routed("request", json!({"timeouts": {"request": "50ms", "readiness": "0s"}}), &[]).await?;
    tenant.routed("header", json!({"timeouts": {"responseHeader": "50ms"}}), &[app.address]).await?;
    let proxy = Interceptor::start(
        &tenant,
        &[("KEDA_HTTP_READINESS_TIMEOUT", "1h"), ("KEDA_CONDITION_WAIT_TIMEOUT", "1ms")],
    )
    .await?;
    for (route, cause) in [
        ("readiness", "no pod could take the request within 50ms"),
        ("inherited", "within 1ms"),
        ("request", "the request timeout passed"),
        ("header", "sent no response headers within 50ms"),
    ] {
        let reply = proxy.get(route, "/gate").await?;
        assert_eq!(
            (reply.status, reply.text(), reply.header("x-keda-http-cold-start")),
            (504, "Gateway Timeout\n", None)
        );
        assert!(proxy.logged(&format!("route=timeouts/{route} status=504")).await?.contains(cause));
        proxy.until_concurrency(route, 0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_header_timeout_runs_from_the_end_of_the_upload() -> Result<()> {
    let wire = Wire::new("long-upload", json!({"timeouts": {"responseHeader": "100ms"}}), &[]).await?;
    let (mut uploader, mut pod, _) =
        wire.open("POST / HTTP/1.1\r\nHost: $HOST\r\nContent-Length: 2\r\n\r\na").await?;
    // A later request runs into the timeout, so the first has been open for longer than that.
    assert_eq!(wire.proxy.get("web", "/").await?.status, 504);
    uploader.write_all(b"b").await?;
    assert_eq!(read_to_close(&mut pod).await?, "ab");
    assert!(read_until(&mut uploader, "\r\n").await?.starts_with("HTTP/1.1 504 "));
    Ok(())
}

#[tokio::test]
async fn the_request_timeout_cuts_a_stream_and_a_tunnel() -> Result<()> {
    let wire = Wire::new("cut-streams", json!({"timeouts": {"request": "3s"}}), &[]).await?;
    let mut open = Vec::new();
    for (headers, response) in [
        ("", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"),
        (
            "Connection: Upgrade\r\nUpgrade: x\r\n",
            "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n",
        ),
    ] {
        let (mut client, mut pod, _) =
            wire.open(&format!("GET / HTTP/1.1\r\nHost: $HOST\r\n{headers}\r\n")).await?;
        pod.write_all(response.as_bytes()).await?;
        assert_eq!(read_until(&mut client, "\r\n\r\n").await?[..12], response[..12]);
        open.push((client, pod));
    }
    // The stream lacks its last chunk. A tunnel has no such mark, so only a reset shows that it was cut.
    assert_eq!(read_to_close(&mut open[0].0).await?, "");
    let end = read_to_close(&mut open[1].0).await.err().context("the tunnel ended cleanly")?;
    assert_eq!(end.downcast::<std::io::Error>()?.kind(), std::io::ErrorKind::ConnectionReset);
    Ok(())
}

#[tokio::test]
async fn a_fallback_takes_over_in_its_own_protocol_and_a_bad_one_spares_the_primary() -> Result<()> {
    let tenant = Tenant::new("fallback");
    let spare = start_app("spare").await?;
    tenant.service("spare", Some("kubernetes.io/h2c")).await?;
    tenant.endpoints("spare", &[spare.address]).await?;
    let falls_to = |port| json!({"timeouts": {"readiness": "50ms"}, "coldStart": {"fallback": {"service": {"name": "spare", "portName": port}}}});
    tenant.routed("web", falls_to("http"), &[]).await?;
    tenant.routed("bad-asleep", falls_to("absent"), &[]).await?;
    tenant.routed("bad-awake", falls_to("absent"), &[spare.address]).await?;
    tenant.service("old", None).await?;
    tenant
        .scaled_route(
            "old",
            json!({"coldStartTimeoutFailoverRef": {"service": "spare", "port": 80, "timeoutSeconds": 1}}),
        )
        .await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    for route in ["web", "old"] {
        let reply = proxy.begin("POST", route, "/", "kept").await??;
        let seen = reply.json()?;
        assert_eq!([&seen["app"], &seen["version"], &seen["body"]], ["spare", "HTTP/2.0", "kept"]);
        assert_eq!(reply.header("x-keda-http-cold-start"), None);
    }
    assert_eq!(
        [proxy.get("bad-asleep", "/").await?.status, proxy.get("bad-awake", "/").await?.status],
        [500, 200]
    );
    Ok(())
}

#[tokio::test]
async fn a_request_whose_fallback_has_no_pod_goes_to_whichever_service_gets_one_first() -> Result<()> {
    for woken in ["web", "spare"] {
        let falls_to = |name| json!({"timeouts": {"readiness": "50ms"}, "coldStart": {"fallback": {"service": {"name": name, "port": 80}}}});
        let tenant = Tenant::new("no-spare");
        tenant.routed("web", falls_to("spare"), &[]).await?;
        tenant.routed("clock", json!({"timeouts": {"readiness": "100ms"}}), &[]).await?;
        let proxy = Interceptor::start(&tenant, &[]).await?;
        let held = proxy.begin("GET", "web", "/", "");
        proxy.until_concurrency("web", 1).await?;
        // This request begins later and waits longer, so the first is past its timeout by the time that it ends.
        assert_eq!(proxy.get("clock", "/").await?.status, 504);

        tenant.service(woken, None).await?;
        let _app = tenant.wake(woken).await?;
        assert_eq!(soon("the answer", held).await???.json()?["app"], woken);
    }
    Ok(())
}

#[tokio::test]
async fn a_placeholder_answers_until_a_pod_is_ready() -> Result<()> {
    let response = json!({"headers": {"Refresh": "2"}, "body": "<!DOCTYPE html><p>Starting"});
    let cold_start = json!({"placeholder": {"response": response}, "fallback": {"service": {"name": "unused", "port": 80}}});
    let (tenant, proxy) = cold("placeholder", json!({"coldStart": cold_start}), &[]).await?;
    let reply = proxy.get("web", "/").await?;
    assert_eq!((reply.status, reply.text()), (503, "<!DOCTYPE html><p>Starting"));
    assert_eq!(
        [reply.header("refresh"), reply.header("content-type")],
        [Some("2"), Some("text/html; charset=utf-8")]
    );
    let _app = tenant.wake("web").await?;
    proxy.until_status("web", "/", 200).await
}

#[tokio::test]
async fn an_overflow_placeholder_is_served_only_past_the_cap() -> Result<()> {
    let cold_start = json!({"placeholder": {"response": {"statusCode": 202}}, "maxPendingRequests": 1, "overflow": "Placeholder"});
    let (tenant, proxy) = cold("overflow", json!({"coldStart": cold_start}), &[]).await?;
    let held = proxy.begin("GET", "web", "/", "");
    proxy.until_concurrency("web", 1).await?;
    assert_eq!(proxy.get("web", "/").await?.status, 202);
    let _app = tenant.wake("web").await?;
    assert_eq!(held.await??.status, 200);
    Ok(())
}

#[tokio::test]
async fn static_routes_answer_or_forward_and_are_never_counted() -> Result<()> {
    let rules = |path| json!([{"paths": [{"value": path}]}]);
    let statics = json!([
        {"rules": rules("/robots.txt"), "response": {"body": "none"}, "responseMode": "Always"},
        {"rules": rules("/health"), "response": {"body": "asleep"}},
        {"rules": rules("/health/deep"), "response": {"body": "never reached"}},
    ]);
    let (tenant, proxy) = cold("static", json!({"staticRoutes": statics}), &[]).await?;
    assert_eq!(proxy.get("web", "/health/deep").await?.text(), "asleep");
    let app = tenant.wake("web").await?;
    let forwarded =
        eventually("the pod's answer", async || proxy.get("web", "/health").await?.json()).await?;
    assert_eq!((&forwarded["app"], proxy.get("web", "/robots.txt").await?.text()), (&json!("web"), "none"));
    app.stop().await;
    assert_eq!(proxy.get("web", "/health").await?.text(), "asleep");
    assert_eq!(proxy.counts("web").await?, [0, 0]);
    Ok(())
}

#[tokio::test]
async fn the_global_request_timeout_frees_a_response_that_nobody_reads() -> Result<()> {
    let (tenant, _app, proxy) = warm("unread", json!({}), &[("KEDA_HTTP_REQUEST_TIMEOUT", "2s")]).await?;
    let stream = tokio::net::TcpStream::connect(proxy.address).await?;
    let (client, connection) =
        h2::client::Builder::new().initial_window_size(0).handshake::<_, bytes::Bytes>(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(format!("http://{}/gate-body", tenant.host("web"))).body(())?;
    let _unread = client.ready().await?.send_request(request, true)?.0.await?;
    until_equal("the counts", [0, 1], async || proxy.counts("web").await).await
}

#[tokio::test]
async fn global_limits_apply_to_routes_that_set_none() -> Result<()> {
    let settings = [
        ("KEDA_HTTP_RESPONSE_HEADER_TIMEOUT", "1h"),
        ("KEDA_RESPONSE_HEADER_TIMEOUT", "50ms"),
        ("KEDA_HTTP_COLD_START_MAX_PENDING_REQUESTS", "1"),
    ];
    let (tenant, proxy) = cold("global-limits", json!({}), &settings).await?;
    let held = proxy.begin("GET", "web", "/gate", "");
    proxy.until_concurrency("web", 1).await?;
    assert_eq!(proxy.get("web", "/").await?.status, 503);
    let _app = tenant.wake("web").await?;
    assert_eq!(held.await??.status, 504);
    Ok(())
}
