//! What held requests cost in memory, and what happens when there are too many.

use std::{
    fs,
    io::{Read, Write},
    net::SocketAddr,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rouse_testkit::{
    cluster::{unused_ip, unused_port},
    peers::{
        http::{get, read_to_close},
        nginx::Nginx,
    },
    process::{Process, Signal},
    wait::{PATIENCE, until_equal},
};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::sleep};

use crate::{
    memory_limit::MemoryLimit,
    quantile,
    rig::{Interceptor, NAMESPACE, Rig, WARM_HOST, beside_the_proxy},
    verdict,
};

const HELD: usize = 8_000;
const BACKEND_CONNECTIONS: usize = 4_096;
const TARGET_KIB: f64 = 16.0;
/// "Near idle": at most this share of what holding took is still in use after `REST`.
const TARGET_KEPT: f64 = 0.1;
const REST: Duration = Duration::from_secs(15);

const MEMORY_LIMIT: usize = 64 << 20;
const FLOOD_CLIENTS: usize = 256;
const TARGET_REFUSAL_MILLIS: f64 = 100.0;

/// Returns whether the targets were met, as does [`overload`].
pub(crate) async fn memory(rig: &Rig) -> Result<bool> {
    rig.add_route("held", None).await?;
    let proxy = rig.start_interceptor(None).await?;
    sleep(REST / 5).await;
    let idle = kibibytes(&proxy.process, "VmRSS")?;
    let mut clients = Vec::new();
    for _ in 0..HELD {
        clients.push(send(proxy.address, "held").await?);
    }
    until_equal("all to be held", HELD, async || concurrency(&proxy, "held").await).await?;
    let each = (kibibytes(&proxy.process, "VmRSS")? - idle) / HELD as f64;

    let address = SocketAddr::new(unused_ip(), unused_port());
    let server = format!("server {{ listen {address}; return 200; }}");
    let _backend = Nginx::start(beside_the_proxy("nginx"), address, BACKEND_CONNECTIONS, &server).await?;
    let released = Instant::now();
    rig.add_route("held", Some(address)).await?;
    let mut answered = 0;
    for mut client in clients {
        answered += usize::from(read_to_close(&mut client).await?.starts_with("HTTP/1.1 200 "));
    }
    let took = released.elapsed();
    sleep(REST).await;
    let after = kibibytes(&proxy.process, "VmRSS")?;

    let met = [each <= TARGET_KIB, answered == HELD, after - idle <= TARGET_KEPT * each * HELD as f64];
    println!("\n{HELD} held requests");
    println!("  {each:.1} KiB each  target {TARGET_KIB}: {}", verdict(met[0]));
    println!(
        "  {answered} answered 200 in {took:.2?} by an nginx of {BACKEND_CONNECTIONS} connections: {}",
        verdict(met[1])
    );
    println!(
        "  {:.1} MiB idle, and {:.1} MiB {REST:?} afterwards: {}",
        idle / 1024.0,
        after / 1024.0,
        verdict(met[2])
    );
    Ok(met == [true; 3])
}

pub(crate) async fn overload(rig: &Rig) -> Result<bool> {
    rig.add_route("flooded", None).await?;
    let limit = MemoryLimit::new(MEMORY_LIMIT)?;
    let mut proxy = rig.start_interceptor(Some(&limit)).await?;
    // The budget is as many requests as are held before the first is refused.
    let mut held = Vec::new();
    while concurrency(&proxy, "flooded").await? == held.len() {
        for _ in 0..100 {
            held.push(send(proxy.address, "flooded").await?);
        }
        sleep(Duration::from_millis(100)).await;
    }
    let (budget, address) = (concurrency(&proxy, "flooded").await?, proxy.address);

    let refusals = stream::iter(held.len()..budget * 10).map(async |_| {
        let response = read_to_close(&mut send(address, "flooded").await?).await?;
        ensure!(response.starts_with("HTTP/1.1 503 "), "{response}");
        Ok(())
    });
    let (flooding, flooded) = mpsc::channel::<()>();
    let probe = thread::spawn(move || time_refusals(address, &flooded));
    proxy.process.while_running(refusals.buffer_unordered(FLOOD_CLIENTS).try_collect::<()>()).await?;
    drop(flooding);
    let mut millis = probe.join().ok().context("the probe panicked")??;
    let (slow, peak) = (quantile(&mut millis, 0.99), kibibytes(&proxy.process, "VmHWM")? / 1024.0);
    let warm = get(address, WARM_HOST, "/small").await?.status;

    proxy.process.signal(Signal::KILL)?;
    proxy.process.ended().await?;

    let met = slow <= TARGET_REFUSAL_MILLIS && peak < (MEMORY_LIMIT >> 20) as f64 && warm == 200;
    println!("\nTen times the budget, under a limit of {} MiB ({})", MEMORY_LIMIT >> 20, limit.kind());
    println!("  {budget} held and {} refused with 503", budget * 9);
    println!(
        "  {} more were timed meanwhile: 99% within {slow:.1} ms  target {TARGET_REFUSAL_MILLIS}",
        millis.len()
    );
    println!("  peak {peak:.1} MiB, and a warm route answers {warm}: {}", verdict(met));
    Ok(met)
}

/// Milliseconds for one request after another, until `flooded` ends. It has a thread of its own, or it
/// would measure its turn among the flood's clients.
fn time_refusals(proxy: SocketAddr, flooded: &mpsc::Receiver<()>) -> Result<Vec<f64>> {
    let mut millis = Vec::new();
    loop {
        let (started, mut response) = (Instant::now(), String::new());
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

/// As an ingress would pass it on, with a head of about 500 bytes.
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

async fn concurrency(proxy: &Interceptor, route: &str) -> Result<usize> {
    let counts = get(proxy.admin, "admin", "/queue").await?.json()?;
    Ok(counts[format!("{NAMESPACE}/{route}")]["Concurrency"].as_u64().context("no such route")?.try_into()?)
}

fn kibibytes(process: &Process, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse()?)
}
