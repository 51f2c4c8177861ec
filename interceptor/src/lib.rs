//! The data plane: routes requests, holds them while no pod is ready, and reports demand.
//!
//! Requests run on threads of their own. Applying changes, reporting demand and the admin port
//! stay on the caller's, so neither side can starve the other. Start reading at [`proxy`].

mod admin;
mod backend;
mod budget;
mod config;
mod demand;
mod limits;
mod proxy;
mod routing;
mod server;
mod tcp;
mod telemetry;
mod upstream;
mod workers;

use std::{io, sync::Arc};

pub use config::{Config, Ports};
use rouse_platform::{
    endpoint::{self, Security},
    net::{ListenError, Listener},
    source::{Change, Feed},
    telemetry::traces::Tracer,
    tls::{self, mutual::Peer},
};
pub use telemetry::metrics::METRICS;
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

use crate::{
    budget::Budget, demand::Reporter, proxy::Proxy, routing::Router, server::Lifecycle, telemetry::Telemetry,
    workers::Workers,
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

/// Serves until `shutdown` is cancelled and requests have drained.
pub async fn run(
    config: Config,
    listeners: Listeners,
    mut feed: Feed<Change>,
    tracer: Option<Tracer>,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let Listeners { proxy: plain, proxy_tls, admin } = listeners;
    let (material, mut certificate_files) = config.tls.files.clone().load()?;
    let inbound_tls = server::Tls::new(&config.tls.policy, &material)?;
    let admin_security = Security::mutual(config.tls.admin.load()?, Peer::Scaler);
    let lifecycle = Arc::new(Lifecycle::new(shutdown));
    let reporter = Arc::new(Reporter::new());
    let budget = Arc::new(Budget::from_process_limits(config.hold.budget_bytes));
    let mut router = Router::new(&config, reporter.clone(), budget.clone());
    let connector = Arc::new(upstream::Connector::new(&config, &material, router.address_owners(), &budget)?);
    let (logs, log_thread) = telemetry::LogQueue::start()?;
    let telemetry = Telemetry::new(logs, config.clients.access_log, tracer);
    let proxy = Arc::new(Proxy {
        config,
        lifecycle: lifecycle.clone(),
        budget: budget.clone(),
        telemetry,
        routes: router.routes(),
        connector: connector.clone(),
    });

    let (workers, threads) = Workers::start()?;
    let drained = workers.first().spawn(server::serve(
        proxy,
        workers.clone(),
        plain,
        proxy_tls,
        inbound_tls.acceptor(),
    ));
    let stop_admin = CancellationToken::new();
    let admin_service =
        admin::service(lifecycle.clone(), reporter.clone(), router.routes(), stop_admin.clone());
    let admin = tokio::spawn(endpoint::serve(admin, admin_security, admin_service, stop_admin.clone()));

    let follow_changes = async {
        loop {
            router.apply(feed.next().await);
            budget.set_object_bytes(feed.kept_bytes());
            if feed.is_synced() {
                lifecycle.synced.cancel();
            }
        }
    };
    let follow_certificates = async {
        loop {
            let material = certificate_files.changed().await;
            inbound_tls.reload(&material);
            connector.reload(&material);
        }
    };
    let result = tokio::select! {
        result = drained => result,
        never = follow_changes => never,
        never = follow_certificates => never,
        never = reporter.run() => match never {},
    };
    threads.finish().await;
    // The last report tells scalers that the counts went to zero, not that we went silent.
    reporter.flush();
    stop_admin.cancel();
    admin.await.map_err(io::Error::other)??;
    log_thread.finish().await;
    Ok(result??)
}
