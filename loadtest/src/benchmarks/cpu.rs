//! CPU time per request.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;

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
    ("HTTP/2 in", Traffic::Http2, 1.0),
    ("gRPC", Traffic::Grpc, 1.0),
    ("A new connection each", Traffic::NewConnections, 1.0),
];

pub(super) async fn compare(rig: &Rig, rounds: &Rounds<'_>) -> Result<Table> {
    let namespace = rig.namespace("cpu").await?;
    let contestants = rig.start_contestants(&namespace).await?;
    let mut figures = Vec::new();
    for (name, traffic, limit) in ROWS {
        let proxies: Vec<_> = contestants.proxies.iter().filter(|proxy| traffic.suits(proxy)).collect();
        let figure = if rig.has_baseline() {
            side_by_side(name, traffic, &proxies, rounds).await?
        } else {
            per_request(name, traffic, &proxies, rounds).await?
        };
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
    let micros = rounds.interleave(name, proxies, async |proxy, length| micros(traffic, proxy, length).await);
    let readings = proxies.iter().zip(micros.await?).map(|(proxy, rounds)| Reading::new(proxy.name, rounds));
    Ok(Figure::new(name, "µs", readings.collect()))
}

/// Loads two builds at the same time on the same core. Taken in turn, they differ by 10% from one round to the next as
/// the machine's speed drifts, which hides a change of 2%.
async fn side_by_side(
    name: &str,
    traffic: Traffic,
    proxies: &[&Proxy],
    rounds: &Rounds<'_>,
) -> Result<Figure> {
    let all = async |(): &(), length| {
        try_join_all(proxies.iter().map(|proxy| micros(traffic, proxy, length))).await
    };
    let samples = rounds.interleave(name, &[()], all).await?.concat();
    let readings = proxies
        .iter()
        .enumerate()
        .map(|(index, proxy)| Reading::new(proxy.name, samples.iter().map(|round| round[index]).collect()));
    Ok(Figure::new(name, "µs", readings.collect()))
}

async fn micros(traffic: Traffic, proxy: &Proxy, length: Duration) -> Result<f64> {
    let before = cpu_seconds(&proxy.process)?;
    let requests = traffic.send(proxy, length).await?;
    Ok((cpu_seconds(&proxy.process)? - before) * 1e6 / requests as f64)
}
