use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use opentelemetry_proto::tonic::{
    collector::{metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest},
    metrics::v1::metric::Data,
    trace::v1::span::SpanKind,
};
use prost::Message;
use rouse_testkit::{
    peers::{http::get, prometheus::Prometheus},
    pki::{Authority, provider},
};
use rustls::{ServerConfig, server::WebPkiClientVerifier};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::support::*;

#[tokio::test]
async fn metrics_have_the_add_ons_names_and_prometheus_reads_them() -> Result<()> {
    let (tenant, proxy) = cold("measured", json!({}), &[]).await?;
    let held = proxy.begin("GET", "web", "/", "");
    proxy
        .until_metric(r#"interceptor_request_concurrency{route_name="web",route_namespace="$NS"} 1"#)
        .await?;
    let _app = tenant.wake("web").await?;
    held.await??;
    proxy.begin("BREW", "nobody", "/", "").await??;
    for line in [
        r#"interceptor_request_concurrency{route_name="web",route_namespace="$NS"} 0"#,
        r#"interceptor_request_count_total{code="200",method="GET",route_name="web",route_namespace="$NS"} 1"#,
        r#"interceptor_request_count_total{code="404",method="_OTHER",route_name="",route_namespace=""} 1"#,
        r#"interceptor_request_duration_seconds_bucket{code="404",method="_OTHER",route_name="",route_namespace="",le="7.5"} 1"#,
        r#"interceptor_cold_start_duration_seconds_count{outcome="ready",route_name="web",route_namespace="$NS"} 1"#,
    ] {
        proxy.until_metric(line).await?;
    }

    let admin = proxy.expose().await?;
    tenant.endpoints("admin", &[admin.address]).await?;
    let scaler = Scaler::start(&tenant, &[]).await?;
    let metrics = get(scaler.metrics, "metrics", "/metrics").await?;
    for series in
        ["endpoints 1", "unreachable_pods 0", "fetch_errors_total ", "fetch_duration_seconds_count "]
    {
        assert!(
            metrics.text().contains(&format!("\nscaler_pinger_{series}")),
            "{series}: {}",
            metrics.text()
        );
    }
    let query = "sum(interceptor_request_duration_seconds_count) == 2 and sum(scaler_pinger_endpoints) == 1";
    Prometheus::start(&[proxy.metrics, scaler.metrics], "/metrics")?.finds(query).await
}

#[tokio::test]
async fn series_are_bounded_by_live_routes_whatever_clients_send() -> Result<()> {
    let (tenant, app, proxy) = warm("cardinality", json!({}), &[]).await?;
    let mut connection = Connection::open(proxy.address, false).await?;
    let mut vary = async |numbers: std::ops::Range<u32>| {
        for number in numbers {
            for route in ["web".into(), format!("host-{number}")] {
                connection
                    .send(proxy.request(&format!("M{number}"), &route, &format!("/{number}")).body(full(""))?)
                    .await?;
            }
        }
        anyhow::Ok(())
    };
    let series = async || Ok(proxy.scrape().await?.lines().count());
    // Waiting for a route to appear makes this series too.
    proxy.get("nobody", "/").await?;
    vary(0..2).await?;
    let before = series().await?;
    vary(2..500).await?;
    for name in (0..20).map(|number| format!("passing-{number}")) {
        tenant.route(&name, json!({"target": {"service": "web"}})).await?;
        proxy.until_status(&name, "/", 200).await?;
        tenant.delete("InterceptorRoute", &name).await?;
    }
    until_equal("the number of series", before, series).await?;
    assert_eq!(app.requests(), 520);
    Ok(())
}

#[tokio::test]
async fn a_clients_text_stays_text_in_the_access_log() -> Result<()> {
    let (tenant, _app, proxy) = warm("logged", json!({}), &[("KEDA_HTTP_LOG_REQUESTS", "true")]).await?;
    let request = format!(
        "GET /a?b=c HTTP/1.0\r\nHost: {}\r\nUser-Agent: x\" \"y\t\\\u{9b}\r\n\r\n",
        tenant.host("web")
    );
    let length = raw(proxy.address, request).await?.split_once("\r\n\r\n").context("no body")?.1.len();
    let line = proxy.process.line_with("127.0.0.1 - - [").await?;
    assert!(
        line.ends_with(&format!(
            r#" +0000] "GET /a?b=c HTTP/1.0" 200 {length} "-" "x\x22 \x22y\x09\x5C\xC2\x9B""#
        )),
        "{line}"
    );
    Ok(())
}

#[tokio::test]
async fn failures_are_logged_as_json_at_a_limited_rate_for_each_route() -> Result<()> {
    let broken = json!({"target": {"port": null, "portName": "a\"\nb"}});
    let (tenant, proxy) = cold("rate-limited", broken, &[("--zap-devel", "false")]).await?;
    tenant.routed("quiet", json!({"timeouts": {"readiness": "1ms"}}), &[]).await?;
    let mut connection = Connection::open(proxy.address, false).await?;
    for _ in 0..500 {
        assert_eq!(connection.send(proxy.request("GET", "web", "/").body(full(""))?).await?.status, 500);
    }
    proxy.until_status("quiet", "/", 504).await?;
    proxy.process.line_with("rate-limited/quiet").await?;
    let lines: Vec<Value> =
        proxy.process.output().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let logged =
        lines.iter().filter(|line| line["route"] == "rate-limited/web" && line["status"] == 500).count();
    assert!((10..250).contains(&logged), "{logged} lines");
    Ok(())
}

#[tokio::test]
async fn a_clients_broken_connection_is_logged_only_above_level_1() -> Result<()> {
    for (level, is_logged) in [("1", false), ("2", true)] {
        let settings = [("--zap-log-level", level), ("KEDA_HTTP_SHUTDOWN_DELAY", "0s")];
        let (_, mut proxy) = cold(&format!("log-level-{level}"), json!({}), &settings).await?;
        raw(proxy.address, "not HTTP\0\r\n\r\n").await?;
        proxy.process.stop().await?;
        assert_eq!(proxy.process.output().contains("connection failed"), is_logged, "level {level}");
    }
    Ok(())
}

#[tokio::test]
async fn a_clients_odd_tls_handshake_is_logged_only_above_level_1() -> Result<()> {
    let files = tempfile::TempDir::new()?;
    Authority::new("odd")?.issue(&["odd.test"])?.write(files.path(), "tls")?;
    let [certificate, key] = ["tls.crt", "tls.key"].map(|name| files.path().join(name).display().to_string());
    for (level, is_logged) in [("1", false), ("2", true)] {
        let port = unused_port().to_string();
        let settings = [
            ("--zap-log-level", level),
            ("KEDA_HTTP_SHUTDOWN_DELAY", "0s"),
            ("KEDA_HTTP_PROXY_TLS_ENABLED", "true"),
            ("KEDA_HTTP_PROXY_TLS_PORT", &port),
            ("KEDA_HTTP_PROXY_TLS_CERT_PATH", &certificate),
            ("KEDA_HTTP_PROXY_TLS_KEY_PATH", &key),
        ];
        let (_, mut proxy) = cold(&format!("tls-log-{level}"), json!({}), &settings).await?;
        // TLS forbids an address as the server's name, which many clients send all the same.
        let address = format!("{}:{port}", proxy.address.ip());
        let arguments = ["s_client", "-connect", &address, "-servername", "192.0.2.1"];
        output_of(Command::new("openssl").args(arguments).stdin(std::process::Stdio::null())).await?;
        proxy.process.stop().await?;
        assert_eq!(proxy.process.output().contains("Illegal SNI"), is_logged, "level {level}");
    }
    Ok(())
}

#[tokio::test]
async fn a_clients_odd_http2_frame_is_logged_only_above_level_1() -> Result<()> {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    const PING_ACK: &[u8] = b"\0\0\x08\x06\x01\0\0\0\0no ping!";
    const GOAWAY: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
    for (level, is_logged) in [("1", false), ("2", true)] {
        let settings = [("--zap-log-level", level), ("KEDA_HTTP_SHUTDOWN_DELAY", "0s")];
        let (_, mut proxy) = cold(&format!("h2-log-{level}"), json!({}), &settings).await?;
        let mut client = TcpStream::connect(proxy.address).await?;
        client.write_all(&[PREFACE, SETTINGS, PING_ACK, GOAWAY].concat()).await?;
        soon("the connection's end", client.read_to_end(&mut Vec::new())).await??;
        proxy.process.stop().await?;
        assert_eq!(
            proxy.process.output().contains("PING ack that we never sent"),
            is_logged,
            "level {level}"
        );
    }
    Ok(())
}

/// Takes OTLP over HTTP and over gRPC, and passes on each request's head and message.
async fn collector(
    tls: Option<TlsAcceptor>,
) -> Result<(String, mpsc::Receiver<(http::request::Parts, Bytes)>)> {
    let listener = TcpListener::bind(SocketAddr::from(([127, 0, 0, 1], 0))).await?;
    let (sender, receiver) = mpsc::channel(1_024);
    let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    let service = service_fn(move |request: Request<Incoming>| {
        let sender = sender.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            let is_grpc = head.version == http::Version::HTTP_2;
            let _ = sender.send((head, body.slice(if is_grpc { 5.. } else { 0.. }))).await;
            let trailers =
                http::HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), 0.into())]);
            let body =
                full(if is_grpc { &[0u8; 5][..] } else { &[] }).with_trailers(async { Some(Ok(trailers)) });
            Ok::<_, Infallible>(http::Response::new(body))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let tls = tls.clone();
            let service = service.clone();
            tokio::spawn(async move {
                let stream = match tls {
                    Some(tls) => Either::Left(tls.accept(stream).await?),
                    None => Either::Right(stream),
                };
                auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await
            });
        }
    });
    Ok((url, receiver))
}

#[tokio::test]
async fn metrics_are_pushed_over_otlp_until_the_last_moment() -> Result<()> {
    let (url, mut received) = collector(None).await?;
    let settings = [
        ("OTEL_EXPORTER_OTLP_METRICS_ENABLED", "true"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20x"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "3600000"),
        ("HOSTNAME", "pod-7"),
        ("KEDA_HTTP_SHUTDOWN_DELAY", "0s"),
    ];
    let (_, _app, mut proxy) = warm("otlp-metrics", json!({}), &settings).await?;
    proxy.get("web", "/").await?;
    proxy.process.stop().await?;
    let (head, message) = received.try_recv()?;
    assert_eq!((head.uri.path(), head.headers["authorization"].to_str()?), ("/v1/metrics", "Basic x"));
    let export = ExportMetricsServiceRequest::decode(message)?.resource_metrics.remove(0);
    assert!(format!("{:?}", export.resource).contains("keda-http-interceptor"));
    let mut attributes = export.resource.iter().flat_map(|resource| &resource.attributes);
    let instance = attributes.find(|attribute| attribute.key == "service.instance.id");
    assert!(format!("{instance:?}").contains("pod-7"), "{instance:?}");
    let data = |name| {
        export.scope_metrics[0]
            .metrics
            .iter()
            .find(|metric| metric.name == name)
            .and_then(|metric| metric.data.as_ref())
    };
    assert!(
        matches!(data("interceptor.request.count"), Some(Data::Sum(sum)) if sum.is_monotonic),
        "{export:?}"
    );
    assert!(matches!(data("interceptor.request.concurrency"), Some(Data::Sum(sum)) if !sum.is_monotonic));
    assert!(
        matches!(data("interceptor.request.duration"), Some(Data::Histogram(time)) if time.data_points[0].count == 1)
    );
    Ok(())
}

#[tokio::test]
async fn a_collector_with_a_private_authority_that_asks_for_a_certificate_gets_both_signals() -> Result<()> {
    let authority = Authority::new("collectors")?;
    let directory = tempfile::tempdir()?;
    std::fs::write(directory.path().join("ca.crt"), authority.pem())?;
    authority.issue(&["interceptor"])?.write(directory.path(), "client")?;
    let files =
        ["ca.crt", "client.crt", "client.key"].map(|name| directory.path().join(name).display().to_string());
    let (certificate, key) = authority.issue(&["127.0.0.1"])?.der()?;
    let clients =
        WebPkiClientVerifier::builder_with_provider(authority.roots()?.into(), provider()).build()?;
    let server = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut server = server.with_client_cert_verifier(clients).with_single_cert(vec![certificate], key)?;
    server.alpn_protocols = vec![b"h2".into()];
    let server = Arc::new(server);

    for protocol in ["http/protobuf", "grpc"] {
        let (url, mut received) = collector(Some(server.clone().into())).await?;
        let settings = [
            ("OTEL_EXPORTER_OTLP_METRICS_ENABLED", "true"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENABLED", "true"),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", &files[0]),
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &files[1]),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &files[2]),
            ("KEDA_HTTP_SHUTDOWN_DELAY", "0s"),
        ];
        let (_, _app, mut proxy) = warm("private-collector", json!({}), &settings).await?;
        proxy.get("web", "/").await?;
        proxy.process.stop().await?;
        let paths =
            std::iter::from_fn(|| received.try_recv().ok()).map(|(head, _)| head.uri.path().to_owned());
        let paths = String::from_iter(paths);
        assert!(
            paths.contains("metrics") && paths.contains("trace"),
            "{protocol}: {}",
            proxy.process.output()
        );
    }
    Ok(())
}

#[tokio::test]
async fn traces_continue_the_callers_and_are_exported_by_every_protocol() -> Result<()> {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    for protocol in ["http/protobuf", "grpc", "console"] {
        let (url, mut received) = collector(None).await?;
        let settings = [
            ("OTEL_EXPORTER_OTLP_TRACES_ENABLED", "true"),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
            ("KEDA_HTTP_SHUTDOWN_DELAY", "0s"),
        ];
        let (_, _app, mut proxy) = warm("traced", json!({}), &settings).await?;
        let request =
            proxy.request("GET", "web", "/").header("traceparent", format!("00-{TRACE}-b7ad6b7169203331-01"));
        let seen = proxy.send(request.header("baggage", "user=1")).await?.json()?;
        proxy.process.stop().await?;
        if protocol == "console" {
            assert!(proxy.process.output().contains(TRACE));
            continue;
        }
        let mut spans = Vec::new();
        while let Ok((_, message)) = received.try_recv() {
            spans.append(
                &mut ExportTraceServiceRequest::decode(message)?.resource_spans[0].scope_spans[0].spans,
            );
        }
        let [client, server] = &spans[..] else { panic!("{protocol}: {spans:?}") };
        assert_eq!((client.kind(), server.kind()), (SpanKind::Client, SpanKind::Server));
        assert_eq!(
            (hex(&server.parent_span_id), &client.parent_span_id),
            ("b7ad6b7169203331".into(), &server.span_id)
        );
        assert_eq!(
            [&seen["headers"]["traceparent"], &seen["headers"]["baggage"]],
            [&format!("00-{TRACE}-{}-01", hex(&client.span_id)), "user=1"]
        );
        assert!(server.attributes.iter().any(|attribute| attribute.key == "cold-start"));
    }
    Ok(())
}

#[tokio::test]
async fn an_app_that_answers_with_every_status_has_few_series_and_every_request_counted() -> Result<()> {
    let (_tenant, _app, proxy) = warm("statuses", json!({}), &[]).await?;
    let mut client = Connection::open(proxy.address, false).await?;
    for status in 200..1_000 {
        client.send(proxy.request("GET", "web", &format!("/status/{status}")).body(full(""))?).await?;
    }
    until_equal("the series and their sum", [72, 800], async || {
        let metrics = proxy.scrape().await?;
        let lines = metrics.lines().filter(|line| line.starts_with("interceptor_request_count_total{"));
        let counts = Vec::from_iter(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()));
        Ok([counts.len(), counts.iter().sum()])
    })
    .await?;
    proxy.until_metric(r#"interceptor_request_count_total{code="5xx",method="_OTHER",route_name="web",route_namespace="$NS"} 100"#).await
}
