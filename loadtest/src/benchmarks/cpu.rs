//! CPU time per request.

use anyhow::Result;

use super::Rounds;
use crate::{
    load::closed::Traffic,
    report::{Figure, Reading, Table},
    rig::{HAPROXY, NGINX, Proxy, Rig, usage::cpu_seconds},
};

/// Each row ends with the highest ratio that it may have to the better of nginx and HAProxy.
const ROWS: [(&str, Traffic, f64); 6] = [
    ("128 B reply", Traffic::Small, 1.0),
    ("64 KiB reply", Traffic::Large, 1.0),
    ("TLS in", Traffic::Tls, 1.1),
    ("HTTP/2 in", Traffic::Http2, 1.1),
    ("gRPC", Traffic::Grpc, 1.1),
    ("A new connection each", Traffic::NewConnections, 1.1),
];

pub(super) async fn compare(rig: &Rig, rounds: &Rounds<'_>) -> Result<Table> {
    let namespace = rig.namespace("cpu").await?;
    let contestants = rig.start_contestants(&namespace).await?;
    let mut figures = Vec::new();
    for (name, traffic, limit) in ROWS {
        let proxies: Vec<_> = contestants.proxies.iter().filter(|proxy| traffic.suits(proxy)).collect();
        let figure = per_request(name, traffic, &proxies, rounds).await?;
        figures.push(rig.with_target(figure, limit, &[NGINX, HAPROXY]));
    }
    Ok(Table::new("cpu", "CPU time per request", figures))
}

pub(super) async fn per_request(
    name: &str,
    traffic: Traffic,
    proxies: &[&Proxy],
    rounds: &Rounds<'_>,
) -> Result<Figure> {
    let micros = rounds.interleave(name, proxies, async |proxy, length| {
        let before = cpu_seconds(&proxy.process)?;
        let requests = traffic.send(proxy, length).await?;
        Ok((cpu_seconds(&proxy.process)? - before) * 1e6 / requests as f64)
    });
    let readings = proxies.iter().zip(micros.await?).map(|(proxy, rounds)| Reading::new(proxy.name, rounds));
    Ok(Figure::new(name, "µs", readings.collect()))
}
