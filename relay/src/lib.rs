//! Passes KEDA's calls on to registered scalers, with credentials that KEDA never sees.
//!
//! The relay trusts the namespace in a call, which KEDA fills in. So nobody but KEDA may call it.

mod config;
mod credentials;
mod dial;
mod reachability;
mod service;
mod state;
mod upstream;

use std::sync::Arc;

pub use config::Config;
use futures::{FutureExt, future::LocalBoxFuture};
use kube::Client;
use parking_lot::RwLock;
use rouse_api::registration::Directory;
use rouse_platform::{
    cluster::{leader::LEADER, registrations},
    endpoint::{self, Error, Security},
    net::Listener,
    source::Feed,
    telemetry::metrics::Metric,
    tls::mutual::Peer,
};
use rouse_proto::external_scaler::external_scaler_server::ExternalScalerServer;
use state::Relay;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use upstream::Upstreams;

pub const METRICS: &[Metric] = &[LEADER];

/// Serves until `shutdown`.
pub fn run(
    config: Config,
    listener: Listener,
    client: Client,
    shutdown: CancellationToken,
) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        let security = Security::mutual(config.mutual_tls.load()?, Peer::Keda);
        let admin_namespace = config.namespace.as_deref().unwrap_or(client.default_namespace()).to_owned();
        let mut feed = Feed::default();
        registrations::watch(&mut feed, &client, &config.scope, &admin_namespace, |change| change);
        let keda_namespace = config.keda_namespace.as_deref().unwrap_or(&admin_namespace);
        let relay = Arc::new(Relay {
            directory: RwLock::new(Directory::new(&admin_namespace, &config.more_built_ins)),
            upstreams: Upstreams::new(client.clone(), keda_namespace),
            synced: CancellationToken::new(),
            shutdown: shutdown.clone(),
            config,
        });
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status("liveness", ServingStatus::Serving).await;
        health.set_service_status("readiness", ServingStatus::NotServing).await;
        let routes = Routes::new(ExternalScalerServer::new(service::Service(relay.clone())))
            .add_service(health_service);

        let follow = async {
            loop {
                for change in feed.next().await {
                    relay.directory.write().apply(change);
                }
                relay.upstreams.retain_registered(&relay.directory.read());
                if feed.is_synced() && !relay.synced.is_cancelled() {
                    relay.synced.cancel();
                    health.set_service_status("readiness", ServingStatus::Serving).await;
                }
            }
        };
        tracing::info!(address = %listener.address(), "serving KEDA");
        let serve = endpoint::Server::new(listener, security).trusted().serve(routes.prepare(), shutdown);
        let report = reachability::run(&relay, &client, &admin_namespace).map(Ok);
        tokio::select! {
            result = async { tokio::try_join!(serve, report) } => Ok(result.map(drop)?),
            never = follow => never,
        }
    })
}
