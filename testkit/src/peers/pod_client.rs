//! Clients that run in a pod, so that a test needs no way into a real cluster's network but `kubectl exec`.

use std::{io, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::json;
use tokio::{
    net::{TcpStream, lookup_host},
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
    time::timeout,
};

use super::{http, load::Load};

/// The load prints this once its requests are flowing.
pub const FLOWING: &str = "flowing";

pub(super) async fn resolve(address: &str) -> Result<SocketAddr> {
    lookup_host(address).await?.next().with_context(|| format!("{address} has no address"))
}

pub async fn get(address: &str, host: &str, path: &str, count: usize) -> Result<()> {
    let address = resolve(address).await?;
    for reply in try_join_all((0..count).map(|_| http::get(address, host, path))).await? {
        let cold_start = reply.header("x-keda-http-cold-start");
        let body = reply.json().unwrap_or_else(|_| reply.text().into());
        println!("{}", json!({"status": reply.status, "coldStart": cold_start, "body": body}));
    }
    Ok(())
}

/// Prints whether a connection succeeds. A NetworkPolicy drops packets, so only a deadline shows that a port is closed.
pub async fn connect(address: &str) -> Result<()> {
    let attempt = timeout(Duration::from_secs(5), TcpStream::connect(resolve(address).await?)).await;
    println!("{}", matches!(attempt, Ok(Ok(_))));
    Ok(())
}

pub async fn load(address: &str, host: &str) -> Result<()> {
    let load = Load::start(resolve(address).await?, host).await?;
    println!("{FLOWING}");
    spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await??;
    println!("{}", load.finish().await?);
    Ok(())
}

/// Waits for SIGTERM. A container's first process gets only the signals that it handles.
pub async fn idle() -> Result<()> {
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}
