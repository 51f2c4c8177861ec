//! Accepts clients' connections, and drains them on shutdown.

mod client;
mod connection;
mod head_tape;
mod lifecycle;
mod socket;
mod supervisor;
mod tls;

use std::{io, sync::Arc, time::Duration};

pub(crate) use client::{Arrival, Client};
pub(crate) use lifecycle::Lifecycle;
use rouse_platform::net::{Acceptor, Listener};
use supervisor::Supervisor;
pub(crate) use tls::Tls;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{proxy::Proxy, workers::Workers};

/// For the answers to held requests to be written, once the drain has run out of time.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Returns when the drain is over.
pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    workers: Workers,
    plain: Listener,
    secure: Option<(Listener, TlsAcceptor)>,
) -> io::Result<()> {
    let (lifecycle, drain) = (&proxy.lifecycle, proxy.config.drain);
    // Until routes have loaded, connections wait in the backlog and not for a wrong 404.
    if lifecycle.shutdown.run_until_cancelled(lifecycle.synced.cancelled()).await.is_none() {
        return Ok(());
    }
    let supervisor = Arc::new(Supervisor::new(&proxy));
    tokio::spawn(supervisor.clone().run());
    let stop_accepting = CancellationToken::new();
    let mut listeners = tokio::task::JoinSet::new();
    for (listener, tls) in
        [(plain, None)].into_iter().chain(secure.map(|(listener, tls)| (listener, Some(tls))))
    {
        listener.limit_send_stalls(proxy.config.clients.timeout)?;
        tracing::info!(address = %listener.address(), tls = tls.is_some(), "serving traffic");
        listeners.spawn(accept(
            listener.start()?,
            tls,
            proxy.clone(),
            supervisor.clone(),
            workers.clone(),
            stop_accepting.clone(),
        ));
    }

    lifecycle.shutdown.cancelled().await;
    lifecycle.begin_drain();
    tracing::info!(delay = ?drain.delay, "draining");
    sleep(drain.delay).await;
    stop_accepting.cancel();
    listeners.join_all().await;
    supervisor.drain();
    if timeout(drain.timeout.unwrap_or(Duration::MAX), supervisor.all_closed()).await.is_err() {
        tracing::warn!(connections = supervisor.open(), "the drain timeout passed");
        lifecycle.out_of_time.cancel();
        let _ = timeout(LAST_WORDS, supervisor.all_closed()).await;
    }
    Ok(())
}

async fn accept(
    acceptor: Acceptor,
    tls: Option<TlsAcceptor>,
    proxy: Arc<Proxy>,
    supervisor: Arc<Supervisor>,
    workers: Workers,
    stop: CancellationToken,
) {
    let protocols = Arc::new(connection::Protocols::new(tls));
    let start = |(stream, peer): (_, std::net::SocketAddr)| {
        let client = Arc::new(Client::new(proxy.clone(), peer.ip().to_canonical(), protocols.is_tls()));
        workers.assign(stream, |stream, load| protocols.clone().serve(stream, supervisor.seat(client, load)));
    };
    let next = || async {
        supervisor.room().await;
        acceptor.accept().await
    };
    while let Some(accepted) = stop.run_until_cancelled(next()).await {
        start(accepted);
    }
    // Closing the listener would reset the connections that the kernel has already accepted.
    while supervisor.has_room()
        && let Some(accepted) = acceptor.accept_waiting()
    {
        start(accepted);
    }
}
