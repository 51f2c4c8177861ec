//! Interim responses, and uploads that wait for one.

use bytes::Bytes;
use http::Response;
use rouse_testkit::peers::http::read_to_close;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};

use super::gateway::Wire;
use crate::fixture::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: $HOST\r\n\r\n";
const UPLOAD: &str = "PUT / HTTP/1.1\r\nHost: $HOST\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
const CONTINUE: &str = "HTTP/1.1 100 Continue\r\n\r\n";
const HINTS: &str = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n";
const PROCESSING: &str = "HTTP/1.1 102 Processing\r\n\r\n";
const DONE: &str = "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";

async fn next_head(stream: &mut TcpStream) -> Result<String> {
    read_until(stream, "\r\n\r\n").await
}

#[tokio::test]
async fn each_interim_response_reaches_an_http_1_1_client_as_it_comes() -> Result<()> {
    let wire = Wire::new("interim", json!({}), &[]).await?;
    let (mut client, mut pod, _) = wire.open(GET).await?;
    for interim in [HINTS, PROCESSING, "HTTP/1.1 199 Odd\r\n\r\n"].repeat(10) {
        pod.write_all(interim.as_bytes()).await?;
        assert_eq!(next_head(&mut client).await?, interim);
    }
    pod.write_all([&HINTS.repeat(20), DONE].concat().as_bytes()).await?;
    let rest = read_until(&mut client, "HTTP/1.1 204 ").await?;
    assert_eq!(rest, HINTS.repeat(20) + "HTTP/1.1 204 ");

    let (mut old_client, mut pod, _) = wire.open("GET / HTTP/1.0\r\nHost: $HOST\r\n\r\n").await?;
    pod.write_all([HINTS, DONE].concat().as_bytes()).await?;
    assert!(read_to_close(&mut old_client).await?.starts_with("HTTP/1.0 204 "));
    Ok(())
}

#[tokio::test]
async fn an_interim_response_passes_between_http1_and_http2() -> Result<()> {
    let tenant = Tenant::new("interim-versions");
    let pod = TcpListener::bind(unused_address()).await?;
    for route in ["h1", "h2"] {
        tenant.routed(route, json!({}), &[pod.local_addr()?]).await?;
    }
    tenant.service("h2", Some("kubernetes.io/h2c")).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = pod.accept().await {
            tokio::spawn(async move {
                let mut first = [0];
                stream.peek(&mut first).await?;
                if first == *b"G" {
                    next_head(&mut stream).await?;
                    return Ok(stream.write_all([HINTS, DONE].concat().as_bytes()).await?);
                }
                let mut connection = h2::server::Builder::new().handshake::<_, Bytes>(stream).await?;
                while let Some((_, mut respond)) = connection.accept().await.transpose()? {
                    let hints = Response::builder().status(103).header("link", "</a.css>; rel=preload");
                    respond.send_informational(hints.body(())?)?;
                    respond.send_response(Response::builder().status(204).body(())?, true)?;
                }
                anyhow::Ok(())
            });
        }
    });
    for route in ["h1", "h2"] {
        for flag in ["--http1.1", "--http2-prior-knowledge"] {
            let host = format!("Host: {}", tenant.host(route));
            let url = format!("http://{}/", proxy.address);
            let heads = output_of(Command::new("curl").args(["-si", flag, "-H", &host, &url])).await?;
            let (interim, last) = heads.split_once("\r\n\r\n").context("there is no head")?;
            assert!(
                interim.contains(" 103 ")
                    && interim.ends_with("ink: </a.css>; rel=preload")
                    && last.contains(" 204 "),
                "{flag} to {route}: {heads}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_says_it_is_processing_has_more_time_for_its_response() -> Result<()> {
    let wire = Wire::new("processing", json!({"timeouts": {"responseHeader": "3s"}}), &[]).await?;
    let (mut client, mut pod, _) = wire.open(GET).await?;
    // The pauses are the input: together they are longer than the timeout.
    for _ in 0..20 {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        pod.write_all(PROCESSING.as_bytes()).await?;
        assert_eq!(next_head(&mut client).await?, PROCESSING);
    }
    assert!(next_head(&mut client).await?.starts_with("HTTP/1.1 504 "));
    Ok(())
}

#[tokio::test]
async fn the_pod_decides_whether_an_upload_continues() -> Result<()> {
    let wire = Wire::new("expecting", json!({}), &[]).await?;
    let (mut client, mut pod, head) = wire.open(UPLOAD).await?;
    assert!(head.contains("\r\nExpect: 100-continue\r\n"), "{head}");
    pod.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").await?;
    let refusal = read_to_close(&mut client).await?;
    assert!(refusal.starts_with("HTTP/1.1 413 ") && refusal.contains("Connection: close"), "{refusal}");

    let (mut client, mut pod, _) = wire.open(UPLOAD).await?;
    pod.write_all(CONTINUE.as_bytes()).await?;
    assert_eq!(next_head(&mut client).await?, CONTINUE);
    client.write_all(b"body").await?;
    assert_eq!(read_until(&mut pod, "body").await?, "body");
    pod.write_all(DONE.as_bytes()).await?;
    assert!(next_head(&mut client).await?.starts_with("HTTP/1.1 204 "));

    // A client may send without waiting, and then needs no permission.
    let (mut client, mut pod, _) = wire.open(&format!("{UPLOAD}body")).await?;
    assert_eq!(read_until(&mut pod, "body").await?, "body");
    pod.write_all(DONE.as_bytes()).await?;
    assert!(next_head(&mut client).await?.starts_with("HTTP/1.1 204 "));
    Ok(())
}

#[tokio::test]
async fn the_pod_decides_about_a_held_upload_too_and_is_blamed_if_it_stays_silent() -> Result<()> {
    let (tenant, proxy) = cold("expecting-held", json!({}), &[("KEDA_HTTP_CLIENT_TIMEOUT", "2s")]).await?;
    let mut client = TcpStream::connect(proxy.address).await?;
    client.write_all(UPLOAD.replace("$HOST", &tenant.host("web")).as_bytes()).await?;
    proxy.until_concurrency("web", 1).await?;
    let pod = TcpListener::bind(unused_address()).await?;
    tenant.endpoints("web", &[pod.local_addr()?]).await?;
    let (mut pod, _) = soon("a connection", pod.accept()).await??;
    assert!(next_head(&mut pod).await?.contains("\r\nExpect: 100-continue\r\n"));
    assert!(next_head(&mut client).await?.starts_with("HTTP/1.1 504 "));
    Ok(())
}

#[tokio::test]
async fn a_client_whose_model_has_to_be_read_is_told_to_continue_once() -> Result<()> {
    let rules = json!({"rules": [{"hosts": ["web.expecting-model.test"], "models": ["m"]}]});
    let (tenant, _app, proxy) = warm("expecting-model", rules, &[]).await?;
    let body = r#"{"model": "m"}"#;
    let head = UPLOAD.replace("$HOST", &tenant.host("web")).replace(": 4", &format!(": {}", body.len()));
    let mut client = TcpStream::connect(proxy.address).await?;
    client.write_all(head.replace("PUT", "POST").as_bytes()).await?;
    assert_eq!(next_head(&mut client).await?, CONTINUE);
    client.write_all(body.as_bytes()).await?;
    assert!(next_head(&mut client).await?.starts_with("HTTP/1.1 200 "));
    Ok(())
}

#[tokio::test]
async fn a_held_client_that_leaves_while_it_waits_to_send_a_huge_body_is_uncounted() -> Result<()> {
    let (tenant, proxy) = cold("expecting-huge", json!({}), &[]).await?;
    let head = UPLOAD.replace("$HOST", &tenant.host("web")).replace(": 4", ": 4000000000");
    let mut client = TcpStream::connect(proxy.address).await?;
    client.write_all(head.as_bytes()).await?;
    proxy.until_concurrency("web", 1).await?;
    drop(client);
    proxy.until_concurrency("web", 0).await
}
