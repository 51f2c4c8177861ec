//! Sums demand over all interceptors and serves it to KEDA.
//!
//! Each replica hears every interceptor, and needs no other to answer KEDA.

mod config;
mod keda;
mod page;
mod spans;
mod writer;

use std::{io, sync::Arc};

pub use config::Config;
use futures::{FutureExt, future::OptionFuture};
use kube::Client;
pub use page::Page;
use rouse_platform::{
    cluster::leader::LEADER,
    endpoint::{self, Security},
    net::{ListenError, Listener},
    source::{Change, Feed},
    telemetry::{metrics::Metric, traces::Tracer},
    tls::{self, mutual::Peer},
};
use rouse_proto::external_scaler::{DESCRIPTOR, external_scaler_server::ExternalScalerServer};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::ServiceExt;

use rouse_demand::{
    following::follow,
    interceptors::Interceptors,
    metrics::{ENDPOINTS, FETCH_DURATION, FETCH_ERRORS, UNREACHABLE},
    state::State,
};

/// Every metric that the scaler records.
pub const METRICS: &[Metric] = &[FETCH_DURATION, FETCH_ERRORS, UNREACHABLE, ENDPOINTS, LEADER];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot serve")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot load certificates")]
    Tls(#[from] tls::Error),
    #[error("cannot set up gRPC reflection")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// Serves until `shutdown`. `feed` carries the routes and the admin Services' endpoints.
/// Without a `client`, nothing is written.
pub async fn run(
    config: Config,
    listener: Listener,
    feed: Feed<Change>,
    page: Option<Page>,
    client: Option<Client>,
    tracer: Option<Tracer>,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let (state, mutual) = (Arc::new(State::new()), config.interceptors.mutual_tls.load()?);
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_service_status("liveness", ServingStatus::Serving).await;
    set_readiness(&health, ServingStatus::NotServing).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(ExternalScalerServer::new(keda::Service::new(state.clone(), shutdown.clone())))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .prepare();
    let service = tower::service_fn(move |request| {
        let span = tracer.as_ref().and_then(|tracer| spans::start(tracer, &request));
        routes.clone().oneshot(request).inspect(move |_| drop(span))
    });

    tracing::info!(address = %listener.address(), "serving KEDA");
    let report_health = async {
        if shutdown.run_until_cancelled(state.warm.cancelled()).await.is_some() {
            set_readiness(&health, ServingStatus::Serving).await;
        }
        shutdown.cancelled().await;
        set_readiness(&health, ServingStatus::NotServing).await;
        std::future::pending().await
    };
    let write = client
        .filter(|_| config.writes)
        .map(|client| writer::run(client, config.clone(), state.clone(), shutdown.clone()));
    let serve =
        endpoint::serve(listener, Security::mutual(mutual.clone(), Peer::Keda), service, shutdown.clone());
    let page = OptionFuture::from(page.map(|page| page.serve(state.clone(), shutdown.clone())))
        .map(Option::transpose);
    let interceptors = Interceptors::new(config.interceptors, mutual, state.clone());
    let work = async { tokio::try_join!(serve, page, OptionFuture::from(write).map(Ok)) };
    tokio::select! {
        result = work => Ok(result.map(drop)?),
        never = follow(feed, interceptors, &state) => never,
        never = report_health => never,
    }
}

/// Readiness is our own, and never the interceptors': a scaler that hears none of them still answers
/// `GetMetricSpec`.
async fn set_readiness(health: &HealthReporter, status: ServingStatus) {
    for service in ["", "readiness", "externalscaler.ExternalScaler"] {
        health.set_service_status(service, status).await;
    }
}
