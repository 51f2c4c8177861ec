//! Pods that answer before they have read the whole of an upload.

use std::time::Duration;

use bytes::Bytes;
use rouse_testkit::peers::http::read_to_close;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{TcpListener, TcpStream},
};

use super::gateway::Wire;
use crate::fixture::*;

const ACCEPTED: &[u8] = b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n";

fn put(length: usize) -> String {
    format!("PUT / HTTP/1.1\r\nHost: $HOST\r\nContent-Length: {length}\r\n\r\n")
}

#[tokio::test]
async fn an_upload_that_is_answered_early_still_arrives_whole_and_its_client_goes_on() -> Result<()> {
    let wire = Wire::new("answered-early", json!({}), &[]).await?;
    let (mut client, mut pod, _) =
        wire.open("PUT / HTTP/1.1\r\nHost: $HOST\r\nContent-Length: 4\r\n\r\nbo").await?;
    pod.write_all(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n").await?;
    assert!(read_until(&mut client, "\r\n\r\n").await?.starts_with("HTTP/1.1 202 "));
    client.write_all(b"dyGET / HTTP/1.1\r\nHost: nobody\r\n\r\n").await?;
    assert_eq!(read_until(&mut pod, "body").await?, "body");
    assert!(read_until(&mut client, "\r\n\r\n").await?.starts_with("HTTP/1.1 404 "));
    Ok(())
}

/// Such a pod may take the body for another request, whose response would go to whoever used the connection next.
#[tokio::test]
async fn a_connection_on_which_a_pod_may_have_skipped_a_body_serves_nobody_else() -> Result<()> {
    let wire = Wire::new("skipped-body", json!({}), &[]).await?;
    let expecting = put(4).replace("Host", "Expect: 100-continue\r\nHost");
    for (head, before, after) in [(&expecting, "body", ""), (&expecting, "", "body"), (&put(4), "bo", "dy")] {
        let (mut client, mut pod, _) = wire.open(&format!("{head}{before}")).await?;
        pod.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").await?;
        let refusal = read_until(&mut client, "\r\n\r\n").await?;
        // A client that was still waiting may send its body or its next request, and nobody could tell which.
        assert_eq!(refusal.contains("Connection: close"), before.is_empty(), "{refusal}");
        client.write_all(after.as_bytes()).await?;
        // A pooled connection would be closed after 30 s in any case, which this wait is shorter than.
        assert_eq!(tokio::time::timeout(Duration::from_secs(20), read_to_close(&mut pod)).await??, "body");
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_answers_and_then_reads_slowly_gets_every_byte() -> Result<()> {
    const LENGTH: usize = 3_000_000;
    let wire = Wire::new("slow-after-answer", json!({}), &[]).await?;
    let (mut client, mut pod, _) = wire.open(&put(LENGTH)).await?;
    pod.write_all(b"HTTP/1.1 202 Accepted\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").await?;
    let read = async {
        let mut received = 0;
        while let count @ 1.. = pod.read(&mut [0; 16 * 1024]).await? {
            received += count;
            // The pause is the input, which keeps the proxy's socket full.
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(received)
    };
    let body = vec![0; LENGTH];
    let ((), received) =
        soon("the upload", async { tokio::try_join!(client.write_all(&body), read) }).await??;
    assert_eq!(received, LENGTH);
    Ok(())
}

#[tokio::test]
async fn a_connection_is_not_idle_while_its_upload_goes_on() -> Result<()> {
    let settings = [("KEDA_HTTP_CLIENT_IDLE_TIMEOUT", "2s"), ("KEDA_HTTP_CLIENT_TIMEOUT", "2s")];
    let wire = Wire::new("long-after-answer", json!({}), &settings).await?;
    let (mut client, mut pod, _) = wire.open(&put(60)).await?;
    pod.write_all(ACCEPTED).await?;
    // The pauses are the input: together they are longer than both timeouts.
    for _ in 0..60 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        client.write_all(b"x").await?;
    }
    assert_eq!(read_to_close(&mut pod).await?.len(), 60);
    Ok(())
}

#[tokio::test]
async fn an_upload_that_its_pod_leaves_unread_after_answering_is_given_up() -> Result<()> {
    let wire = Wire::new("unread-after-answer", json!({}), &[("KEDA_HTTP_CLIENT_TIMEOUT", "1s")]).await?;
    let (mut client, mut pod, _) = wire.open(&put(64 << 20)).await?;
    pod.write_all(ACCEPTED).await?;
    tokio::spawn(async move { client.write_all(&vec![0; 8 << 20]).await.map(|()| client) });
    soon("a reset", pod.ready(Interest::ERROR)).await??;
    Ok(())
}

#[tokio::test]
async fn an_http2_pod_sees_an_upload_that_is_given_up_as_cancelled() -> Result<()> {
    let tenant = Tenant::new("cancelled-upload");
    let pod = TcpListener::bind(unused_address()).await?;
    tenant.routed("web", json!({}), &[pod.local_addr()?]).await?;
    tenant.service("web", Some("h2c")).await?;
    let proxy = Interceptor::start(&tenant, &[("KEDA_HTTP_CLIENT_TIMEOUT", "1s")]).await?;
    let (client, connection) = h2::client::handshake(TcpStream::connect(proxy.address).await?).await?;
    tokio::spawn(connection);
    let start = async || {
        let request = Request::post(format!("http://{}/", tenant.host("web"))).body(())?;
        anyhow::Ok(client.clone().ready().await?.send_request(request, false)?)
    };
    let (_response, mut cancelled) = start().await?;
    let mut connection = h2::server::Builder::new().handshake::<_, Bytes>(pod.accept().await?.0).await?;
    let (first, _respond) = connection.accept().await.context("no request")??;
    let (_response, mut unread) = start().await?;
    let (_second, mut respond) = connection.accept().await.context("no request")??;
    tokio::spawn(async move { connection.accept().await.is_some() });

    cancelled.send_reset(h2::Reason::CANCEL);
    let end = soon("a reset", first.into_body().data()).await?.context("the body ended cleanly")?;
    assert_eq!(end.err().and_then(|error| error.reason()), Some(h2::Reason::CANCEL));

    let mut answered = respond.send_response(http::Response::new(()), true)?;
    unread.send_data(vec![0; 1 << 20].into(), false)?;
    let reset = soon("a reset", std::future::poll_fn(|cx| answered.poll_reset(cx))).await??;
    assert_eq!(reset, h2::Reason::CANCEL);
    Ok(())
}
