//! HTTP, TCP and gRPC probes. Readiness is probed far more often than a manifest asks, to save time.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    api::core::v1::{Container, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::peers::{grpc, http};

/// This timeout is longer than a kubelet's, since the whole cluster shares a few cores.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn is_ready(container: &Container, ip: Ipv4Addr) -> bool {
    match &container.readiness_probe {
        Some(probe) => passes(probe, container, ip).await,
        None => true,
    }
}

/// Returns when the liveness probe has failed as often as it may.
pub(super) async fn until_dead(container: &Container, ip: Ipv4Addr) {
    let Some(probe) = &container.liveness_probe else { return std::future::pending().await };
    let seconds = |given: Option<i32>| Duration::from_secs(given.unwrap_or(0).unsigned_abs().into());
    sleep(seconds(probe.initial_delay_seconds)).await;
    let mut failures = 0;
    while failures < probe.failure_threshold.unwrap_or(3) {
        sleep(seconds(probe.period_seconds)).await;
        failures = if passes(probe, container, ip).await { 0 } else { failures + 1 };
    }
}

async fn passes(probe: &Probe, container: &Container, ip: Ipv4Addr) -> bool {
    matches!(timeout(TIMEOUT, check(probe, container, ip)).await, Ok(Ok(())))
}

async fn check(probe: &Probe, container: &Container, ip: Ipv4Addr) -> Result<()> {
    let address = |port: &IntOrString| {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let mut ports = container.ports.iter().flatten();
                ports.find(|port| port.name.as_ref() == Some(name)).context("no such port")?.container_port
            }
        };
        anyhow::Ok(SocketAddr::from((ip, u16::try_from(number)?)))
    };
    match probe {
        Probe { http_get: Some(get), .. } => {
            let reply =
                http::get(address(&get.port)?, &ip.to_string(), get.path.as_deref().unwrap_or("/")).await?;
            ensure!(reply.status < 400);
        }
        Probe { tcp_socket: Some(tcp), .. } => drop(TcpStream::connect(address(&tcp.port)?).await?),
        Probe { grpc: Some(call), .. } => {
            let service = call.service.as_deref().unwrap_or_default();
            ensure!(grpc::is_serving(address(&IntOrString::Int(call.port))?, service).await?);
        }
        _ => bail!("the node agent does not know this kind of probe"),
    }
    Ok(())
}
