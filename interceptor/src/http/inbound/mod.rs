//! Serves clients' connections, hands their requests to a [`Handler`], and drains them on shutdown.

mod active_request;
mod charges;
mod client;
mod connection;
mod head_recorder;
mod http2;
mod reclaim;
mod socket;
mod supervisor;

use std::{io, sync::Arc, time::Duration};

pub(crate) use active_request::ActiveRequest;
pub(crate) use client::{Client, Server};
pub(crate) use connection::Handler;
use connection::Protocols;
use rouse_api::records::NamespacePorts;
use rouse_platform::net::Listener;
use supervisor::Supervisor;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    config::Drain,
    net::{AcceptLoops, ServerTls, namespace_ports, workers::Workers},
};

/// These protocols are offered to a client that uses TLS.
pub(crate) const ALPN: [&str; 3] = ["h2", "http/1.1", "http/1.0"];

/// Once the drain has run out of time, the refusals of held requests get this long to be written.
const FINAL_FLUSH: Duration = Duration::from_secs(1);

pub(crate) struct TrafficPorts {
    pub(crate) plain: Listener,
    pub(crate) secure: Option<Listener>,
    pub(crate) tls: ServerTls,
    pub(crate) by_namespace: watch::Receiver<NamespacePorts>,
}

/// Returns when the drain is over. `new_handler` is called once for each connection.
///
/// The supervisor runs in this task, so that a panic in it ends the process.
pub(crate) async fn serve<H: Handler>(
    server: Arc<Server>,
    ports: TrafficPorts,
    workers: Workers,
    drain: Drain,
    new_handler: impl Fn() -> H + Clone + Send + Sync + 'static,
) -> io::Result<()> {
    let lifecycle = &server.lifecycle;
    // Until routes have loaded, connections wait in the backlog, where they cannot get a wrong 404.
    if lifecycle.shutdown.run_until_cancelled(lifecycle.synced.cancelled()).await.is_none() {
        return Ok(());
    }
    let supervisor = Arc::new(Supervisor::new(server.clone()));
    let loops = AcceptLoops::new(server.budget.clone(), workers, server.config.timeout);
    // A port that has a `namespace` matches only that namespace's routes.
    let open = |listener: Listener, tls: bool, namespace: Option<Arc<str>>| {
        tracing::info!(address = %listener.address(), tls, namespace = namespace.as_deref(), "serving traffic");
        let protocols = Arc::new(Protocols::new(tls.then(|| ports.tls.clone())));
        let server = server.clone();
        let supervisor = supervisor.clone();
        let new_handler = new_handler.clone();
        loops.open(listener, move |stream, ip, load| {
            let client = Arc::new(Client::new(server.clone(), ip, tls, namespace.clone()));
            let registration = supervisor.register(client.clone(), load);
            protocols.clone().serve(stream, client, registration, new_handler())
        })
    };
    let has_tls = ports.secure.is_some();
    let _plain = open(ports.plain, false, None)?;
    let _secure = ports.secure.map(|listener| open(listener, true, None)).transpose()?;
    let serve_until_drained = async {
        lifecycle.begin_serving();
        lifecycle.shutdown.cancelled().await;
        lifecycle.begin_drain();
        tracing::info!(delay = ?drain.delay, "draining");
        sleep(drain.delay).await;
        loops.close().await;
        supervisor.drain();
        if timeout(drain.timeout.unwrap_or(Duration::MAX), supervisor.open.wait()).await.is_err() {
            tracing::warn!(connections = supervisor.open.len(), "the drain timeout passed");
            lifecycle.drain_expired.cancel();
            let _ = timeout(FINAL_FLUSH, supervisor.open.wait()).await;
        }
    };
    tokio::select! {
        biased;
        never = namespace_ports::follow(ports.by_namespace, has_tls, open) => match never {},
        never = supervisor.run() => match never {},
        () = serve_until_drained => Ok(()),
    }
}
