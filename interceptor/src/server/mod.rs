//! Accepts clients' connections, and drains them on shutdown.

mod arrival;
mod client;
mod connection;
mod footprint;
mod head_tape;
mod http2;
mod lifecycle;
mod listening;
mod namespace_ports;
mod reclaim;
mod socket;
mod supervisor;
mod tls;

use std::{io, sync::Arc, time::Duration};

pub(crate) use arrival::Arrival;
pub(crate) use client::Client;
pub(crate) use lifecycle::Lifecycle;
use listening::Listening;
use rouse_platform::net::Listener;
use supervisor::Supervisor;
pub(crate) use tls::Tls;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::{proxy::Proxy, workers::Workers};

/// For the answers to held requests to be written, once the drain has run out of time.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Returns when the drain is over. The supervisor runs in this task, so that a panic in it ends the process.
pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    workers: Workers,
    plain: Listener,
    secure: Option<Listener>,
    tls: TlsAcceptor,
) -> io::Result<()> {
    let lifecycle = &proxy.lifecycle;
    // Until routes have loaded, connections wait in the backlog and not for a wrong 404.
    if lifecycle.shutdown.run_until_cancelled(lifecycle.synced.cancelled()).await.is_none() {
        return Ok(());
    }
    let supervisor = Arc::new(Supervisor::new(proxy.clone()));
    let listening = Listening::new(proxy.clone(), supervisor.clone(), workers, tls);
    let _plain = listening.open(plain, false, None)?;
    let _secure = secure.map(|listener| listening.open(listener, true, None)).transpose()?;
    tokio::select! {
        biased;
        never = namespace_ports::follow(&listening, &proxy.routes, proxy.config.ports.proxy_tls.is_some()) => match never {},
        never = supervisor.run() => match never {},
        () = serve_until_drained(&proxy, &listening, &supervisor) => Ok(()),
    }
}

async fn serve_until_drained(proxy: &Proxy, listening: &Listening, supervisor: &Supervisor) {
    let lifecycle = &proxy.lifecycle;
    let drain = proxy.config.drain;
    lifecycle.begin_serving();
    lifecycle.shutdown.cancelled().await;
    lifecycle.begin_drain();
    tracing::info!(delay = ?drain.delay, "draining");
    sleep(drain.delay).await;
    listening.close().await;
    supervisor.drain();
    if timeout(drain.timeout.unwrap_or(Duration::MAX), supervisor.all_closed()).await.is_err() {
        tracing::warn!(connections = supervisor.open(), "the drain timeout passed");
        lifecycle.out_of_time.cancel();
        let _ = timeout(LAST_WORDS, supervisor.all_closed()).await;
    }
}
