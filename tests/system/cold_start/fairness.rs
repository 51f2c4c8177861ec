//! One tenant's flood of held requests leaves room for other tenants.

use std::io::Write;

use futures::{StreamExt, stream::FuturesUnordered};
use rouse_testkit::peers::http::get;
use tokio::net::TcpStream;

use crate::support::*;

/// This budget has room for twenty small requests.
const BUDGET: (&str, &str) = ("KEDA_HTTP_HOLD_BUDGET_BYTES", "500000");

#[tokio::test]
async fn a_flood_takes_the_idle_budget_and_gives_half_back_to_a_tenant_that_needs_it() -> Result<()> {
    let loud = Tenant::new("loud").await?;
    let quiet = Tenant::new("quiet").await?;
    let warm = App::start("warm").await?;
    quiet.routed("warm", json!({}), &[warm.address]).await?;
    // More routes give a namespace no more room.
    for (tenant, name) in [(&loud, "one"), (&loud, "two"), (&quiet, "web")] {
        tenant.routed(name, json!({}), &[]).await?;
    }
    let proxy = Interceptor::start(&loud, &[BUDGET, ("WATCH_NAMESPACE", "loud,quiet")]).await?;
    let send = |tenant: &Tenant, name: &str| {
        let address = proxy.address;
        let host = tenant.host(name);
        tokio::spawn(async move { get(address, &host, "/").await })
    };
    let mut flood: FuturesUnordered<_> =
        (0..200).map(|number| send(&loud, ["one", "two"][number % 2])).collect();
    let refused = async |flood: &mut FuturesUnordered<_>, count| {
        for _ in 0..count {
            let reply: Reply = soon("a refusal", flood.next()).await?.context("all were refused")???;
            assert_eq!(
                (reply.status, reply.header("retry-after"), reply.header("connection")),
                (503, Some("5"), Some("close"))
            );
        }
        anyhow::Ok(())
    };
    refused(&mut flood, 180).await?;

    let held: Vec<_> = (0..9).map(|_| send(&quiet, "web")).collect();
    refused(&mut flood, 9).await?;
    flood.extend((0..100).map(|_| send(&loud, "one")));
    refused(&mut flood, 100).await?;
    assert_eq!(get(proxy.address, &quiet.host("warm"), "/").await?.status, 200);

    let _apps = [quiet.wake("web").await?, loud.wake("one").await?, loud.wake("two").await?];
    assert_eq!(flood.len(), 11);
    for reply in held.into_iter().chain(flood) {
        assert_eq!(reply.await??.status, 200);
    }
    Ok(())
}

#[tokio::test]
async fn a_flood_that_would_take_every_descriptor_leaves_warm_traffic_alone() -> Result<()> {
    let tenant = Tenant::new("swamped").await?;
    let app = App::start("warm").await?;
    tenant.routed("warm", json!({}), &[app.address]).await?;
    tenant.routed("asleep", json!({}), &[]).await?;
    let mut limited = Command::new("prlimit");
    limited.arg("--nofile=400").arg(rouse_testkit::process::built("rouse")?).arg("interceptor");
    let proxy = Interceptor::launch(&tenant, limited, &[])?.ready().await?;
    let load = Load::start(proxy.address, &tenant.host("warm")).await?;
    let request = format!("GET / HTTP/1.1\r\nHost: {}\r\n\r\n", tenant.host("asleep"));
    let mut clients = Vec::new();
    for _ in 0..1_000 {
        // Each request follows its connection at once, because a full server closes one that is a second late.
        let mut client = std::net::TcpStream::connect(proxy.address)?;
        client.write_all(request.as_bytes())?;
        client.set_nonblocking(true)?;
        clients.push(TcpStream::from_std(client)?);
    }
    let flood: FuturesUnordered<_> = clients.iter_mut().map(|client| read_until(client, "\r\n")).collect();
    for refusal in soon("refusals", flood.take(800).collect::<Vec<_>>()).await? {
        assert_eq!(refusal?, "HTTP/1.1 503 Service Unavailable\r\n");
    }
    load.finish().await?;
    let _app = tenant.wake("asleep").await?;
    proxy.until_concurrency("asleep", 0).await?;
    drop(clients);

    // The flood is repeated with one request on each of many HTTP/2 connections.
    tenant.routed("also-asleep", json!({}), &[]).await?;
    proxy.until_concurrency("also-asleep", 0).await?;
    let load = Load::start(proxy.address, &tenant.host("warm")).await?;
    let flood = FuturesUnordered::new();
    for _ in 0..1_000 {
        // These connections open one by one, for the same reason.
        let mut connection = Connection::open(proxy.address, true).await?;
        let request = proxy.request("GET", "also-asleep", "/").body(full(""))?;
        flood.push(tokio::spawn(async move { connection.send(request).await }));
    }
    for refusal in soon("refusals", flood.take(800).collect::<Vec<_>>()).await? {
        assert_eq!(refusal??.status, 503);
    }
    load.finish().await.map(drop)
}
