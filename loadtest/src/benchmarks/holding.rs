//! What held requests cost in memory, and what happens when there are too many.

use std::{
    io::{Read, Write},
    net::SocketAddr,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rouse_testkit::{
    peers::{
        app::App,
        http::{get, read_to_close, read_until},
        nginx::Nginx,
    },
    process::Signal,
    wait::{PATIENCE, until_equal},
};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::sleep};

use crate::{
    progress::Progress,
    report::{Figure, Table},
    rig::{
        Interceptor, MemoryLimit, Namespace, Rig, WARM_HOST, beside_the_proxy, unused_addresses,
        usage::mebibytes,
    },
    statistics::quantile,
};

const HELD: usize = 8_000;
const BACKEND_CONNECTIONS: usize = 4_096;
const TARGET_KIB: f64 = 6.0;
const IDLE_CLIENTS: usize = 4_000;
const UPLOAD_BYTES: usize = 200_000;
const TARGET_IDLE_KIB: f64 = 4.0;
/// At most this share of the memory that holding took may still be in use after `REST`.
const TARGET_KEPT: f64 = 0.1;
const REST: Duration = Duration::from_secs(15);

const MEMORY_LIMIT: usize = 64 << 20;
const FLOOD_CLIENTS: usize = 256;
const TARGET_REFUSAL_MILLIS: f64 = 100.0;

pub(super) async fn memory(rig: &Rig, progress: &Progress) -> Result<Table> {
    progress.begin("Holding requests", HELD);
    let namespace = rig.namespace("memory").await?;
    namespace.add_route("held", None).await?;
    let interceptor = rig.start_interceptor(&namespace, None).await?;
    let _scaler = rig.start_scaler(&namespace, &interceptor).await?;
    let resident = || mebibytes(&interceptor.proxy.process, "VmRSS");
    sleep(REST).await;
    let idle = resident()?;
    let private = mebibytes(&interceptor.proxy.process, "RssAnon")?;
    let mut clients = Vec::new();
    for _ in 0..HELD {
        clients.push(send(interceptor.proxy.plain, "held").await?);
        progress.step();
    }
    until_equal("all to be held", HELD, async || concurrency(&interceptor, &namespace, "held").await).await?;
    let growth = resident()? - idle;

    let [address] = unused_addresses();
    let server = format!("server {{ listen {address}; return 200; }}");
    let _backend = Nginx::start(beside_the_proxy("nginx"), address, BACKEND_CONNECTIONS, &server).await?;
    let released = Instant::now();
    namespace.set_pods("held", address, 0).await?;
    for mut client in clients {
        let response = read_to_close(&mut client).await?;
        ensure!(response.starts_with("HTTP/1.1 200 "), "a held request failed: {response}");
    }
    let took = released.elapsed();
    sleep(REST).await;
    let figures = vec![
        Figure::of("Idle, resident", "MiB", idle).at_most(17.0),
        Figure::of("Of that, not mapped code", "MiB", private),
        Figure::of(format!("Each of {HELD} held requests"), "KiB", growth * 1024.0 / HELD as f64)
            .at_most(TARGET_KIB),
        Figure::of("From a ready pod to the last answer", "s", took.as_secs_f64()),
        Figure::of(format!("Resident {REST:?} later"), "MiB", resident()?)
            .at_most(idle + TARGET_KEPT * growth),
        Figure::of("An idle client, after an upload", "KiB", idle_client(rig).await?)
            .at_most(TARGET_IDLE_KIB),
    ];
    Ok(Table::new("memory", "The interceptor's memory", figures))
}

/// This starts an interceptor of its own, or the connections would fit in what the held requests had freed.
async fn idle_client(rig: &Rig) -> Result<f64> {
    let namespace = rig.namespace("idle").await?;
    let app = App::start("idle").await?;
    namespace.add_route("uploads", Some(app.address)).await?;
    let proxy = rig.start_interceptor(&namespace, None).await?.proxy;
    let head =
        format!("POST /discard HTTP/1.1\r\nHost: uploads.test\r\nContent-Length: {UPLOAD_BYTES}\r\n\r\n");
    let request = head + &"x".repeat(UPLOAD_BYTES);
    let before = mebibytes(&proxy.process, "RssAnon")?;
    let mut clients = Vec::new();
    for _ in 0..IDLE_CLIENTS {
        let mut client = TcpStream::connect(proxy.plain).await?;
        client.write_all(request.as_bytes()).await?;
        let head = read_until(&mut client, "\r\n\r\n").await?;
        ensure!(head.starts_with("HTTP/1.1 200 "), "an upload failed: {head}");
        clients.push(client);
    }
    Ok((mebibytes(&proxy.process, "RssAnon")? - before) * 1024.0 / IDLE_CLIENTS as f64)
}

pub(super) async fn overload(rig: &Rig, progress: &Progress) -> Result<Table> {
    progress.begin("Flooding a sleeping route", 1);
    let namespace = rig.namespace("overload").await?;
    let limit = MemoryLimit::new(MEMORY_LIMIT)?;
    namespace.add_route("flooded", None).await?;
    let mut interceptor = rig.start_interceptor(&namespace, Some(&limit)).await?;
    let address = interceptor.proxy.plain;
    // The budget is as many requests as are held before the first is refused.
    let mut held = Vec::new();
    while concurrency(&interceptor, &namespace, "flooded").await? == held.len() {
        for _ in 0..100 {
            held.push(send(address, "flooded").await?);
        }
        sleep(Duration::from_millis(100)).await;
    }
    let budget = concurrency(&interceptor, &namespace, "flooded").await?;

    let refusals = stream::iter(held.len()..budget * 10).map(async |_| {
        let response = read_to_close(&mut send(address, "flooded").await?).await?;
        ensure!(response.starts_with("HTTP/1.1 503 "), "{response}");
        Ok(())
    });
    let (flooding, flooded) = mpsc::channel::<()>();
    let probe = thread::spawn(move || time_refusals(address, &flooded));
    let process = &mut interceptor.proxy.process;
    process.while_running(refusals.buffer_unordered(FLOOD_CLIENTS).try_collect::<()>()).await?;
    drop(flooding);
    let mut millis = probe.join().ok().context("the probe panicked")??;
    ensure!(get(address, WARM_HOST, "/small").await?.status == 200, "a warm route failed");
    let limit_mib = MEMORY_LIMIT >> 20;
    let figures = vec![
        Figure::of("Held", "", budget as f64),
        Figure::of("Refused with 503", "", budget as f64 * 9.0),
        Figure::of("Time to a refusal, 99th percentile", "ms", quantile(&mut millis, 0.99))
            .at_most(TARGET_REFUSAL_MILLIS),
        Figure::of("Peak memory", "MiB", mebibytes(process, "VmHWM")?).at_most(limit_mib as f64),
    ];
    process.signal(Signal::KILL)?;
    process.ended().await?;
    Ok(Table::new("overload", format!("Ten times the hold, in {limit_mib} MiB ({})", limit.kind()), figures))
}

/// Returns the milliseconds of one request after another, until `flooded` ends. The probe has a thread of its own,
/// or it would measure its turn among the flood's clients.
fn time_refusals(proxy: SocketAddr, flooded: &mpsc::Receiver<()>) -> Result<Vec<f64>> {
    let mut millis = Vec::new();
    loop {
        let started = Instant::now();
        let mut response = String::new();
        let mut client = std::net::TcpStream::connect(proxy)?;
        client.set_read_timeout(Some(PATIENCE))?;
        client.write_all(request("flooded").as_bytes())?;
        client.read_to_string(&mut response)?;
        ensure!(response.starts_with("HTTP/1.1 503 "), "{response}");
        millis.push(started.elapsed().as_secs_f64() * 1e3);
        if flooded.recv_timeout(Duration::from_millis(2)) != Err(mpsc::RecvTimeoutError::Timeout) {
            return Ok(millis);
        }
    }
}

/// Returns a request as an ingress would pass it on, with a head of about 500 bytes.
fn request(route: &str) -> String {
    format!(
        "GET /catalogue/items?page=2 HTTP/1.1\r\nHost: {route}.test\r\nUser-Agent: {}\r\nAccept: */*\r\n\
         Accept-Encoding: gzip, br\r\nAccept-Language: en\r\nCookie: {}\r\nX-Forwarded-For: 192.0.2.1\r\n\
         X-Forwarded-Proto: https\r\nX-Request-Id: {:032}\r\nConnection: close\r\n\r\n",
        "u".repeat(110),
        "c".repeat(130),
        0,
    )
}

async fn send(proxy: SocketAddr, route: &str) -> Result<TcpStream> {
    let mut client = TcpStream::connect(proxy).await?;
    client.write_all(request(route).as_bytes()).await?;
    Ok(client)
}

async fn concurrency(interceptor: &Interceptor, namespace: &Namespace, route: &str) -> Result<usize> {
    let counts = get(interceptor.admin, "admin", "/queue").await?.json()?;
    Ok(counts[format!("{}/{route}", namespace.name)]["Concurrency"]
        .as_u64()
        .context("no such route")?
        .try_into()?)
}
