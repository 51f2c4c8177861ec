//! The data plane: routes requests, holds them while no pod is ready, and reports demand.
//!
//! Requests run on threads of their own. Applying changes, reporting demand and the admin port stay on the
//! caller's thread, so that neither side can hold up the other. Start reading at `http/request/`.

mod admin;
mod budget;
mod config;
mod gate;
mod http;
mod limits;
mod net;
mod observe;
mod readiness;
mod tcp;
mod traffic;
mod updater;

use std::{io, sync::Arc};

pub use config::{Config, Ports};
use futures::future::{BoxFuture, LocalBoxFuture};
pub use observe::metrics::METRICS;
pub use readiness::WatchPod;
use rouse_platform::{
    endpoint::{self, Security},
    net::{ListenError, Listener},
    source::{Change, Feed},
    telemetry::traces::Tracer,
    tls::{self, mutual::Peer},
};
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

use crate::{
    admin::Admin,
    budget::Budget,
    gate::{Gate, demand::Reporter},
    http::{
        inbound::{self, Server, Supervisor},
        request::Proxy,
        upstream::Connector,
    },
    net::{ClientTls, Dialer, Lifecycle, ServerTls, workers::Workers},
    observe::{LogQueue, Telemetry},
    readiness::{EarlyRelease, Prober},
    tcp::TcpProxy,
    traffic::{Traffic, TrafficPorts},
    updater::Updater,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot load certificates")]
    Tls(#[from] tls::Error),
    #[error("cannot serve")]
    Io(#[from] io::Error),
    #[error("the request threads stopped unexpectedly")]
    Crashed(#[from] JoinError),
}

#[derive(Debug)]
pub struct Listeners {
    pub proxy: Listener,
    pub proxy_tls: Option<Listener>,
    pub admin: Listener,
}

impl Listeners {
    pub fn bind(ports: &Ports) -> Result<Self, ListenError> {
        Ok(Self {
            proxy: Listener::bind("traffic", ports.proxy)?,
            proxy_tls: ports.proxy_tls.map(|port| Listener::bind("TLS traffic", port)).transpose()?,
            admin: Listener::bind("the admin endpoints", ports.admin)?,
        })
    }
}

/// Serves until `shutdown` is cancelled and requests have drained. With attached Services, the drain first waits for
/// `unlisted`, which has to return once none of them sends new connections here.
///
/// The future is boxed so that it is compiled with this crate. An async function would be compiled last, in the
/// binary's crate, which lengthens the build.
pub fn run(
    config: Config,
    listeners: Listeners,
    mut feed: Feed<Change>,
    tracer: Option<Tracer>,
    shutdown: CancellationToken,
    unlisted: BoxFuture<'static, ()>,
    watch_pod: WatchPod,
) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        let config = Arc::new(config);
        let (material, mut certificate_files) = config.tls.files.clone().load()?;
        let server_tls = ServerTls::new(&config.tls.policy, &material, &inbound::ALPN)?;
        let admin_security = Security::mutual(config.tls.admin.load()?, Peer::Scaler);
        let lifecycle = Arc::new(Lifecycle::new(shutdown));
        let reporter = Arc::new(Reporter::new());
        let budget = Arc::new(Budget::from_process_limits(config.hold.budget_bytes));
        let mut updater = Updater::new(config.clone(), reporter.clone(), budget.clone());
        let dialer = Dialer::new(&config, updater.services.addresses.clone());
        let client_tls = ClientTls::new(&config.tls, &material)?;
        let connector = Arc::new(Connector::new(dialer, client_tls, &config.upstream, &budget));
        let (logs, logs_flushed) = LogQueue::start()?;

        let server = Arc::new(Server {
            config: config.clients.clone(),
            lifecycle: lifecycle.clone(),
            budget: budget.clone(),
            telemetry: Arc::new(Telemetry::new(logs, config.clients.access_log, tracer)),
        });
        let gate = || Gate { budget: budget.clone(), lifecycle: lifecycle.clone() };
        let supervisor = Arc::new(Supervisor::new(server.clone()));
        let http =
            Arc::new(Proxy { gate: gate(), routes: updater.routes.clone(), connector: connector.clone() });
        let tcp = Arc::new(TcpProxy {
            gate: gate(),
            dialer: connector.dialer.clone(),
            admin_pods: updater.admin_pods.clone(),
            telemetry: server.telemetry.clone(),
            accounts: supervisor.relayed.clone(),
        });
        let traffic = Arc::new(Traffic { server, supervisor, http, tcp });
        let ports = TrafficPorts {
            plain: listeners.proxy,
            secure: listeners.proxy_tls,
            tls: server_tls.clone(),
            by_namespace: updater.namespace_ports.subscribe(),
            attached: updater.attached.ports.subscribe(),
            unlisted,
        };
        let (workers, threads) = Workers::start()?;
        let drained = workers.first().spawn(traffic.serve(ports, workers.clone(), config.drain));
        let stop_admin = CancellationToken::new();
        let admin = Admin {
            lifecycle: lifecycle.clone(),
            reporter: reporter.clone(),
            allowed_callers: updater.admin_pods.clone(),
            attached: updater.attached.ports.subscribe(),
            stop: stop_admin.clone(),
        };
        let admin_service = tower::service_fn(move |request| admin.clone().respond(request));
        let admin_server = endpoint::Server::new(listeners.admin, admin_security);
        let admin = tokio::spawn(admin_server.serve(admin_service, stop_admin.clone()));

        let prober = Prober {
            watch_pod,
            dialer: connector.dialer.clone(),
            admin_pods: updater.admin_pods.clone(),
            budget: budget.clone(),
        };
        // A mesh, which is what dialling Services is for, may not let a pod be reached by its address.
        let is_wanted = config.upstream.early_release && config.upstream.direct;
        let mut early_release = EarlyRelease::new(is_wanted.then_some(prober));
        let follow_changes = async {
            loop {
                tokio::select! {
                    changes = feed.next() => updater.apply(changes),
                    Some(report) = early_release.next() => early_release.apply(report, &mut updater.services),
                }
                early_release.follow(&mut updater.services);
                budget.set_object_bytes(feed.kept_bytes());
                if feed.is_synced() {
                    lifecycle.synced.cancel();
                }
            }
        };
        let follow_certificates = async {
            loop {
                let material = certificate_files.changed().await;
                server_tls.reload(&material);
                connector.tls.reload(&material);
            }
        };
        let result = tokio::select! {
            result = drained => result,
            never = follow_changes => never,
            never = follow_certificates => never,
            never = reporter.run() => match never {},
        };
        threads.finish().await;
        // The last report tells scalers that the counts went to zero, which silence would not.
        reporter.flush();
        stop_admin.cancel();
        admin.await.map_err(io::Error::other)??;
        logs_flushed.await;
        Ok(result??)
    })
}
