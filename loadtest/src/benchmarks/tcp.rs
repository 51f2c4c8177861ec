//! What relaying plain TCP costs. The messages are HTTP only because the load and the backend speak it.

use anyhow::{Result, ensure};
use rouse_testkit::peers::http::read_until;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{Rounds, cpu::per_request};
use crate::{
    load::closed::Traffic,
    report::{Figure, Reading, Table},
    rig::{HAPROXY, Proxy, Rig, usage::mebibytes},
};

const ROWS: [(&str, Traffic); 3] =
    [("CPU time for 128 B", Traffic::Small), ("For 64 KiB", Traffic::Large), ("For 4 MiB", Traffic::Bulk)];
const IDLE_CONNECTIONS: usize = 4_000;
const TARGET_KIB: f64 = 4.0;

pub(super) async fn compare(rig: &Rig, rounds: &Rounds<'_>) -> Result<Table> {
    let namespace = rig.namespace("tcp").await?;
    let contestants = rig.start_relays(&namespace).await?;
    let proxies = Vec::from_iter(&contestants.proxies);
    // Memory comes first, or the connections would fit in what the load had freed.
    let mut idle = Vec::new();
    for proxy in &proxies {
        idle.push(Reading::new(proxy.name, vec![idle_connection(proxy).await?]));
    }
    let mut figures = Vec::new();
    for (name, traffic) in ROWS {
        figures.push(per_request(name, traffic, &proxies, rounds).await?.within(1.0, &[HAPROXY]));
    }
    figures.push(Figure::new("An idle connection", "KiB", idle).at_most(TARGET_KIB));
    Ok(Table::new("tcp", "Relayed TCP", figures))
}

/// Each connection has carried a message in both directions before it goes idle.
async fn idle_connection(proxy: &Proxy) -> Result<f64> {
    let before = mebibytes(&proxy.process, "RssAnon")?;
    let mut clients = Vec::new();
    for _ in 0..IDLE_CONNECTIONS {
        let mut client = TcpStream::connect(proxy.plain).await?;
        client.write_all(b"HEAD /small HTTP/1.1\r\nHost: any\r\n\r\n").await?;
        let head = read_until(&mut client, "\r\n\r\n").await?;
        ensure!(head.starts_with("HTTP/1.1 200 "), "{} answered {head}", proxy.name);
        clients.push(client);
    }
    Ok((mebibytes(&proxy.process, "RssAnon")? - before) * 1024.0 / IDLE_CONNECTIONS as f64)
}
