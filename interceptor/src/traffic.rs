//! Opens the traffic ports, hands each connection to HTTP or to the TCP relay, and drains them on shutdown.

use std::{
    io,
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::{BoxFuture, Either};
use rouse_api::{
    attach::Protocol,
    records::{NamespacePorts, tls_port},
};
use rouse_platform::net::Listener;
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    config::Drain,
    http::{
        inbound::{Client, Protocols, Server, Supervisor},
        request::{Proxy, Session},
        routes::{LivePort, LivePorts, LiveRoute},
        upstream::Pool,
    },
    net::{
        AcceptLoops, ServerTls, listeners,
        workers::{Load, Workers},
    },
    tcp::{Entrance, TcpProxy},
};

/// Once the drain has run out of time, the refusals of held requests get this long to be written.
const FINAL_FLUSH: Duration = Duration::from_secs(1);

pub(crate) struct TrafficPorts {
    pub(crate) plain: Listener,
    pub(crate) secure: Option<Listener>,
    pub(crate) tls: ServerTls,
    pub(crate) by_namespace: watch::Receiver<NamespacePorts>,
    pub(crate) attached: watch::Receiver<LivePorts>,
    /// This returns once no attached Service sends new connections here.
    pub(crate) unlisted: BoxFuture<'static, ()>,
}

/// A port on which requests are routed by host and path.
#[derive(PartialEq, Eq, Hash)]
struct RoutedPort {
    tls: bool,
    /// A port that has a namespace matches only that namespace's routes.
    namespace: Option<Arc<str>>,
}

pub(crate) struct Traffic {
    pub(crate) server: Arc<Server>,
    pub(crate) supervisor: Arc<Supervisor>,
    pub(crate) http: Arc<Proxy>,
    pub(crate) tcp: Arc<TcpProxy>,
}

impl Traffic {
    /// Returns when the drain is over. The supervisor runs in this task, so that a panic in it ends the process.
    pub(crate) async fn serve(
        self: Arc<Self>,
        ports: TrafficPorts,
        workers: Workers,
        drain: Drain,
    ) -> io::Result<()> {
        let lifecycle = &self.server.lifecycle;
        // Until routes have loaded, connections wait in the backlog, where they cannot get a wrong 404.
        if lifecycle.shutdown.run_until_cancelled(lifecycle.synced.cancelled()).await.is_none() {
            return Ok(());
        }
        let loops = AcceptLoops::new(self.server.budget.clone(), workers, self.server.config.timeout);
        let takes_proxy_header = self.server.config.proxy_protocol;
        let clear = Arc::new(Protocols { tls: None, takes_proxy_header });
        let secure = Arc::new(Protocols { tls: Some(ports.tls), takes_proxy_header });
        // An attached Service's clients believe that they talk to its pods, so no header of theirs is meant for us.
        let transparent = Arc::new(Protocols { tls: None, takes_proxy_header: false });
        let open = |listener: Listener, &RoutedPort { tls, ref namespace }: &RoutedPort| {
            tracing::info!(address = %listener.address(), tls, namespace = namespace.as_deref(), "serving traffic");
            let protocols = if tls { secure.clone() } else { clear.clone() };
            let traffic = self.clone();
            let namespace = namespace.clone();
            loops.open(listener, move |stream, ip, load| {
                let client = Arc::new(Client::new(traffic.server.clone(), ip, tls, namespace.clone()));
                let registration = traffic.supervisor.register(client.clone(), load);
                protocols.clone().serve(
                    stream,
                    client,
                    registration,
                    Session::new(traffic.http.clone(), None),
                )
            })
        };
        let open_attached = |listener: Listener, port: &Arc<LivePort>| {
            let traffic = self.clone();
            let protocols = transparent.clone();
            let served = port.clone();
            let guard = loops.open(listener, move |stream, ip, load| {
                traffic.accept_attached(&served, &protocols, stream, ip, load)
            })?;
            port.is_open.store(true, Relaxed);
            Ok(guard)
        };
        let has_tls = ports.secure.is_some();
        let _plain = open(ports.plain, &RoutedPort { tls: false, namespace: None })?;
        let _secure = ports
            .secure
            .map(|listener| open(listener, &RoutedPort { tls: true, namespace: None }))
            .transpose()?;
        let attached = ports.attached.clone();
        let serve_until_drained = async {
            lifecycle.begin_serving();
            lifecycle.shutdown.cancelled().await;
            let unlisted = (!attached.borrow().is_empty()).then_some(ports.unlisted);
            self.drain(&loops, unlisted, drain).await;
        };
        let numbered =
            |ports: &LivePorts| ports.iter().map(|port| (port.spec.load().listener, port.clone())).collect();
        tokio::select! {
            biased;
            never = listeners::follow(ports.by_namespace, |ports| namespace_ports(ports, has_tls), open) => match never {},
            never = listeners::follow(ports.attached, numbered, open_attached) => match never {},
            never = self.supervisor.run() => match never {},
            () = serve_until_drained => Ok(()),
        }
    }

    /// The future for HTTP is boxed, so that a relayed connection carries no room for it.
    fn accept_attached(
        &self,
        port: &Arc<LivePort>,
        protocols: &Arc<Protocols>,
        stream: TcpStream,
        ip: IpAddr,
        load: Load,
    ) -> impl Future<Output = ()> + use<> {
        // No NetworkPolicy stands between a pod and itself, so a route that led back here would get around them.
        let is_loop = !ip.is_loopback() && stream.local_addr().is_ok_and(|own| own.ip().to_canonical() == ip);
        if let Some(route) = &*port.route.load() {
            route.target.note_peer(ip);
        }
        if port.spec.load().protocol == Protocol::Tcp || is_loop {
            let guards = (self.supervisor.open.token(), load);
            let tcp = self.tcp.clone();
            let port = port.clone();
            return Either::Left(async move {
                if !is_loop {
                    tcp.serve(stream, ip, port).await;
                }
                drop(guards);
            });
        }
        let client = Arc::new(Client::new(self.server.clone(), ip, false, None));
        let registration = self.supervisor.register(client.clone(), load);
        let session = Session::new(self.http.clone(), Some(port.clone()));
        let serve = protocols.clone().serve(stream, client.clone(), registration, session);
        let mut serve = Box::pin(serve);
        let closed = port.closed.clone();
        Either::Right(async move {
            if closed.run_until_cancelled(&mut serve).await.is_none() {
                client.close_gracefully();
                serve.await;
            }
        })
    }

    async fn drain(&self, loops: &AcceptLoops, unlisted: Option<BoxFuture<'static, ()>>, drain: Drain) {
        let lifecycle = &self.server.lifecycle;
        let open = &self.supervisor.open;
        lifecycle.begin_drain();
        tracing::info!(delay = ?drain.delay, "draining");
        let mut limit = drain.timeout.unwrap_or(Duration::MAX);
        if let Some(unlisted) = unlisted {
            let began = Instant::now();
            if timeout(limit, unlisted).await.is_err() {
                tracing::warn!("attached Services still list this pod; is the operator running?");
            }
            limit = limit.saturating_sub(began.elapsed());
        }
        sleep(drain.delay).await;
        loops.close().await;
        self.supervisor.drain();
        if timeout(limit, open.wait()).await.is_err() {
            tracing::warn!(connections = open.len(), "the drain timeout passed");
            lifecycle.drain_expired.cancel();
            let _ = timeout(FINAL_FLUSH, open.wait()).await;
        }
    }
}

/// The port for TLS comes first, because the operator takes the plain one to stand for both.
fn namespace_ports(ports: &NamespacePorts, with_tls: bool) -> Vec<(u16, RoutedPort)> {
    let mut wanted = Vec::new();
    for (namespace, &plain) in &ports.by_namespace {
        let port = |tls| RoutedPort { tls, namespace: Some(namespace.clone()) };
        wanted.extend(with_tls.then(|| (tls_port(plain), port(true))));
        wanted.push((plain, port(false)));
    }
    wanted
}

impl Entrance for Arc<LivePort> {
    type Pool = Pool;
    type Route = LiveRoute;

    fn route(&self) -> Option<Arc<LiveRoute>> {
        self.route.load_full()
    }

    fn port(&self) -> u16 {
        self.spec.load().port
    }

    fn is_for_metrics(&self) -> bool {
        self.spec.load().metrics
    }
}
