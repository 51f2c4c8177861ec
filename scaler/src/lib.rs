//! Answers KEDA with the demand that interceptors report, records wakes, bursts and savings, and serves the live page.
//!
//! Each replica hears every interceptor itself, so it needs no other replica to answer KEDA.

mod config;
mod keda;
mod page;
mod records;
mod spans;
mod writer;

use std::io;

pub use config::Config;
use futures::{
    FutureExt,
    future::{LocalBoxFuture, OptionFuture},
};
use kube::Client;
pub use page::{COMMAND_HEADER, Command, Page};
use rouse_demand::{
    Store,
    metrics::{ENDPOINTS, FETCH_DURATION, FETCH_ERRORS, UNREACHABLE},
};
use rouse_platform::{
    cluster::leader::LEADER,
    endpoint::{self, Error, Security},
    net::Listener,
    source::{Change, Feed},
    telemetry::{metrics::Metric, traces::Tracer},
    tls::mutual::Peer,
};
use rouse_proto::external_scaler::{DESCRIPTOR, external_scaler_server::ExternalScalerServer};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::ServiceExt;

/// Every metric that the scaler records.
pub const METRICS: &[Metric] = &[FETCH_DURATION, FETCH_ERRORS, UNREACHABLE, ENDPOINTS, LEADER];

/// Serves until `shutdown`. `feed` carries the routes and the admin Services' endpoints. Without a `client`, as in
/// local mode, nothing is written to a cluster.
pub fn run(
    config: Config,
    listener: Listener,
    feed: Feed<Change>,
    page: Option<Page>,
    client: Option<Client>,
    tracer: Option<Tracer>,
    shutdown: CancellationToken,
) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        let store = Store::new();
        let mutual = config.interceptors.mutual_tls.load()?;
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status("liveness", ServingStatus::Serving).await;
        set_readiness(&health, ServingStatus::NotServing).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTOR)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let keda = keda::Service { store: store.clone(), shutdown: shutdown.clone() };
        let routes = Routes::new(ExternalScalerServer::new(keda))
            .add_service(health_service)
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?)
            .prepare();
        let service = tower::service_fn(move |request| {
            let span = tracer.as_ref().and_then(|tracer| spans::start(tracer, &request));
            routes.clone().oneshot(request).inspect(move |_| drop(span))
        });

        tracing::info!(address = %listener.address(), "serving KEDA");
        let report_health = async {
            if shutdown.run_until_cancelled(store.until_warm()).await.is_some() {
                set_readiness(&health, ServingStatus::Serving).await;
            }
            shutdown.cancelled().await;
            set_readiness(&health, ServingStatus::NotServing).await;
            std::future::pending().await
        };
        let records = client.as_ref().and_then(|client| records::Records::new(client, &config));
        let client = client.filter(|_| config.writes);
        let write = OptionFuture::from(client.map(|client| writer::run(client, &config, &store, &shutdown)));
        let page = OptionFuture::from(page.map(|page| page.serve(store.clone(), records, shutdown.clone())));
        let security = Security::mutual(mutual.clone(), Peer::Keda);
        let serve = endpoint::Server::new(listener, security).trusted().serve(service, shutdown.clone());
        let work = async { tokio::try_join!(serve, page.map(Option::transpose), write.map(Ok)) };
        tokio::select! {
            result = work => Ok(result.map(drop)?),
            never = rouse_demand::follow(store.clone(), feed, config.interceptors.clone(), mutual) => never,
            never = report_health => never,
        }
    })
}

/// Sets the scaler's readiness. That does not depend on the interceptors, because a scaler that hears none of them can
/// still answer `GetMetricSpec`.
async fn set_readiness(health: &HealthReporter, status: ServingStatus) {
    for service in ["", "readiness", "externalscaler.ExternalScaler"] {
        health.set_service_status(service, status).await;
    }
}
