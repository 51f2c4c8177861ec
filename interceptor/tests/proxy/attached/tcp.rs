//! Plain TCP through the gate.

use std::{
    io::ErrorKind,
    time::{Duration, Instant},
};

use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;

async fn start(namespace: &str, route: Value, settings: &[(&str, &str)]) -> Result<(Attached, TcpListener)> {
    let attached = Attached::start(namespace, json!({"protocol": "tcp"}), route, settings).await?;
    Ok((attached, TcpListener::bind(unused_address()).await?))
}

/// Returns the client's and the pod's end of a new connection to an app that is up.
async fn pair(attached: &Attached, pod: &TcpListener) -> Result<(TcpStream, TcpStream)> {
    attached.list(&[pod.local_addr()?]).await?;
    // Changes are applied in order, so a later route shows that the pod is known.
    attached.tenant.routed("marker", json!({}), &[]).await?;
    attached.proxy.until_concurrency("marker", 0).await?;
    let client = TcpStream::connect(attached.address).await?;
    Ok((client, soon("a connection", pod.accept()).await??.0))
}

/// Returns the held client's connection, which follows an empty one that finds out when the port is open.
async fn accept_after_a_wake(pod: &TcpListener) -> Result<TcpStream> {
    let (mut check, _) = soon("a check", pod.accept()).await??;
    ensure!(rest_of(&mut check).await??.is_empty(), "the first connection was not empty");
    Ok(soon("a connection", pod.accept()).await??.0)
}

async fn rest_of(stream: &mut (impl AsyncReadExt + Unpin)) -> Result<std::io::Result<Vec<u8>>> {
    let mut rest = Vec::new();
    Ok(soon("the end of the stream", stream.read_to_end(&mut rest)).await?.map(|_| rest))
}

fn reset(stream: TcpStream) -> Result<()> {
    Ok(SockRef::from(&stream).set_linger(Some(Duration::ZERO))?)
}

#[tokio::test]
async fn a_silent_client_wakes_a_server_that_speaks_first_and_is_demand_until_it_closes() -> Result<()> {
    let (attached, pod) = start("tcp-greeting", json!({}), &[]).await?;
    let mut client = TcpStream::connect(attached.address).await?;
    attached.until_demand([1, 1]).await?;
    attached.list(&[pod.local_addr()?]).await?;
    let mut server = accept_after_a_wake(&pod).await?;
    server.write_all(b"220 ready\r\n").await?;
    assert_eq!(read_until(&mut client, "\r\n").await?, "220 ready\r\n");
    assert_eq!(attached.demand().await?, [1, 1]);
    let wake = async || {
        Ok(get(attached.proxy.admin, "admin", "/wakes").await?.json()?["tcp-greeting/web"]["recentWakes"][0]
            ["path"]
            .clone())
    };
    until_equal("the wake's port", json!(":80"), wake).await?;
    drop((client, server));
    attached.until_demand([0, 1]).await
}

#[tokio::test]
async fn what_a_held_client_sent_before_its_half_close_arrives_and_is_answered() -> Result<()> {
    let (attached, pod) = start("tcp-held", json!({}), &[]).await?;
    let mut client = TcpStream::connect(attached.address).await?;
    client.write_all(b"question").await?;
    client.shutdown().await?;
    attached.until_demand([1, 1]).await?;
    attached.list(&[pod.local_addr()?]).await?;
    let mut server = accept_after_a_wake(&pod).await?;
    assert_eq!(rest_of(&mut server).await??, b"question");
    server.write_all(b"answer").await?;
    drop(server);
    assert_eq!(rest_of(&mut client).await??, b"answer");
    attached.until_demand([0, 1]).await
}

#[tokio::test]
async fn a_pods_half_close_leaves_the_other_direction_open() -> Result<()> {
    let (attached, pod) = start("tcp-half", json!({}), &[]).await?;
    let (mut client, mut server) = pair(&attached, &pod).await?;
    server.shutdown().await?;
    assert_eq!(rest_of(&mut client).await??, b"");
    client.write_all(b"more").await?;
    drop(client);
    assert_eq!(rest_of(&mut server).await??, b"more");
    Ok(())
}

#[tokio::test]
async fn bulk_in_both_directions_at_once_arrives_byte_for_byte() -> Result<()> {
    let (attached, pod) = start("tcp-bulk", json!({}), &[]).await?;
    let (client, server) = pair(&attached, &pod).await?;
    let exchange = async |stream: TcpStream, own_seed, other_seed| {
        let bytes = |seed| {
            let mut bytes = vec![0; 8 << 20];
            fastrand::Rng::with_seed(seed).fill(&mut bytes);
            bytes
        };
        let (mut reader, mut writer) = stream.into_split();
        let send = async move { writer.write_all(&bytes(own_seed)).await };
        let (sent, received) = tokio::join!(send, rest_of(&mut reader));
        sent?;
        ensure!(received?? == bytes(other_seed), "the bytes differ");
        Ok(())
    };
    tokio::try_join!(exchange(client, 1, 2), exchange(server, 2, 1))?;
    attached.until_demand([0, 1]).await
}

#[tokio::test]
async fn a_reset_reaches_the_other_side_even_after_a_half_close() -> Result<()> {
    let (attached, pod) = start("tcp-reset", json!({}), &[]).await?;
    let (mut client, server) = pair(&attached, &pod).await?;
    attached.until_demand([1, 1]).await?;
    reset(server)?;
    assert_eq!(rest_of(&mut client).await?.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));

    let (mut client, mut server) = pair(&attached, &pod).await?;
    client.write_all(b"last").await?;
    client.shutdown().await?;
    assert_eq!(rest_of(&mut server).await??, b"last");
    reset(client)?;
    attached.until_demand([0, 2]).await
}

#[tokio::test]
async fn a_check_that_only_connects_wakes_nothing_and_a_client_that_leaves_stops_counting() -> Result<()> {
    let (attached, _pod) = start("tcp-check", json!({}), &[]).await?;
    // A blocking client closes at once, whatever else this thread has to do.
    drop(std::net::TcpStream::connect(attached.address)?);
    let mut client = TcpStream::connect(attached.address).await?;
    client.write_all(b"hello").await?;
    attached.until_demand([1, 1]).await?;
    reset(client)?;
    attached.until_demand([0, 1]).await
}

#[tokio::test]
async fn a_connection_past_the_routes_limit_or_its_timeout_is_reset() -> Result<()> {
    let route = json!({"coldStart": {"maxPendingRequests": 1}});
    let (attached, _pod) = start("tcp-limit", route, &[]).await?;
    let mut first = TcpStream::connect(attached.address).await?;
    attached.until_demand([1, 1]).await?;
    let mut second = TcpStream::connect(attached.address).await?;
    assert_eq!(rest_of(&mut second).await?.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    attached.proxy.logged("limit on held requests").await?;
    attached
        .tenant
        .patch("InterceptorRoute", "web", json!({"spec": {"timeouts": {"readiness": "1ms"}}}))
        .await?;
    assert_eq!(rest_of(&mut first).await?.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    attached.until_demand([0, 2]).await
}

#[tokio::test]
async fn a_pod_that_is_ready_before_it_listens_is_waited_for() -> Result<()> {
    let (attached, pod) = start("tcp-early", json!({}), &[]).await?;
    let address = pod.local_addr()?;
    drop(pod);
    attached.list(&[address]).await?;
    let mut client = TcpStream::connect(attached.address).await?;
    client.write_all(b"early\n").await?;
    attached.until_demand([1, 1]).await?;
    let pod = TcpListener::bind(address).await?;
    // The interceptor's own probe connects too, and sends nothing.
    eventually("the client's bytes", async || read_until(&mut pod.accept().await?.0, "early\n").await)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_connection_outlives_its_port_and_holds_up_a_drain() -> Result<()> {
    let (attached, pod) = start("tcp-outlives", json!({}), &[("KEDA_HTTP_SHUTDOWN_DELAY", "0s")]).await?;
    let (mut client, mut server) = pair(&attached, &pod).await?;
    attached.tenant.delete("InterceptorRoute", "web").await?;
    attached.give_back().await?;
    until_equal("the port to close", true, async || Ok(TcpStream::connect(attached.address).await.is_err()))
        .await?;
    attached.proxy.shut_down();
    until_equal("the drain to begin", true, async || {
        Ok(TcpStream::connect(attached.proxy.address).await.is_err())
    })
    .await?;
    client.write_all(b"still here").await?;
    drop(client);
    assert_eq!(rest_of(&mut server).await??, b"still here");
    drop(server);
    attached.proxy.ended().await
}

#[tokio::test]
async fn a_server_that_turns_clients_away_just_after_it_has_opened_its_port_gets_none_then() -> Result<()> {
    let (attached, pod) = start("tcp-settling", json!({}), &[]).await?;
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(TcpStream::connect(attached.address).await?);
    }
    attached.until_demand([3, 3]).await?;
    attached.list(&[pod.local_addr()?]).await?;
    let serve = async {
        let mut first = None;
        loop {
            let (mut server, _) = pod.accept().await?;
            let is_starting = first.get_or_insert_with(Instant::now).elapsed() < Duration::from_millis(100);
            let _ = server.write_all(if is_starting { b"starting up" } else { b"hello there" }).await;
        }
    };
    let greetings = futures::future::try_join_all(clients.iter_mut().map(rest_of));
    tokio::select! {
        greetings = greetings => for greeting in greetings? {
            assert_eq!(greeting?, b"hello there");
        },
        failed = serve => return failed,
    }
    Ok(())
}
