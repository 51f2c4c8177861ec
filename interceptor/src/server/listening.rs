//! The traffic ports, and the loop that accepts connections on each.

use std::{io, net::SocketAddr, sync::Arc};

use rouse_platform::net::{Acceptor, Listener};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{Client, connection::Protocols, supervisor::Supervisor};
use crate::{proxy::Proxy, tcp, workers::Workers};

pub(super) struct Listening {
    proxy: Arc<Proxy>,
    supervisor: Arc<Supervisor>,
    workers: Workers,
    tls: TlsAcceptor,
    stop: CancellationToken,
    loops: TaskTracker,
}

struct Port {
    proxy: Arc<Proxy>,
    supervisor: Arc<Supervisor>,
    workers: Workers,
    protocols: Arc<Protocols>,
    namespace: Option<Arc<str>>,
}

impl Listening {
    pub(super) fn new(
        proxy: Arc<Proxy>,
        supervisor: Arc<Supervisor>,
        workers: Workers,
        tls: TlsAcceptor,
    ) -> Self {
        Self { proxy, supervisor, workers, tls, stop: CancellationToken::new(), loops: TaskTracker::new() }
    }

    /// Accepts until the guard drops or the drain begins. With a `namespace`, the port matches only its routes.
    pub(super) fn open(
        &self,
        listener: Listener,
        tls: bool,
        namespace: Option<Arc<str>>,
    ) -> io::Result<DropGuard> {
        // Accepted sockets inherit these limits.
        tcp::set_limits(listener.socket(), self.proxy.config.clients.timeout)?;
        tracing::info!(address = %listener.address(), tls, namespace = namespace.as_deref(), "serving traffic");
        let port = Port {
            proxy: self.proxy.clone(),
            supervisor: self.supervisor.clone(),
            workers: self.workers.clone(),
            protocols: Arc::new(Protocols::new(tls.then(|| self.tls.clone()))),
            namespace,
        };
        let stop = self.stop.child_token();
        self.loops.spawn(port.accept(listener.start()?, stop.clone()));
        Ok(stop.drop_guard())
    }

    /// Returns once every listener has closed.
    pub(super) async fn close(&self) {
        self.stop.cancel();
        self.loops.close();
        self.loops.wait().await;
    }
}

impl Port {
    async fn accept(self, acceptor: Acceptor, stop: CancellationToken) {
        let _descriptor = self.proxy.budget.open_listener();
        let next = || async {
            self.supervisor.room().await;
            acceptor.accept().await
        };
        while let Some(accepted) = stop.run_until_cancelled(next()).await {
            self.serve(accepted);
        }
        // Closing the listener would reset the connections that the kernel has already accepted.
        while self.supervisor.has_room()
            && let Some(accepted) = acceptor.accept_waiting()
        {
            self.serve(accepted);
        }
    }

    fn serve(&self, (stream, peer): (TcpStream, SocketAddr)) {
        let ip = peer.ip().to_canonical();
        let client =
            Arc::new(Client::new(self.proxy.clone(), ip, self.protocols.is_tls(), self.namespace.clone()));
        self.workers.assign(stream, |stream, load| {
            self.protocols.clone().serve(stream, self.supervisor.seat(client, load))
        });
    }
}
