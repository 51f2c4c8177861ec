//! Serves routes' own metrics and collected metrics to plain HPAs, and collected metrics to KEDA.
//!
//! This is a process of its own, so that tenants' URLs and queries stay off the wake path. `apiservice` and `keda` take
//! the calls, `collectors` and `route_metrics` supply the values, and [`hpa`] parses what tenants configure.

mod apiservice;
mod autoscalers;
mod collectors;
mod config;
#[cfg(test)]
mod fuzz;
pub mod hpa;
mod json_query;
mod keda;
mod route_metrics;
mod watch;

use std::sync::Arc;

use apiservice::{ApiService, access::Access, front_proxy::FrontProxy};
use autoscalers::{
    Autoscalers,
    warnings::{self, Warnings},
};
use collectors::Collectors;
pub use config::Config;
use futures::future::LocalBoxFuture;
use http::Request;
use kube::Client;
use rouse_demand::Store;
pub use rouse_demand::metrics::METRICS;
use rouse_platform::{
    endpoint::{self, Error, Security},
    net::Listener,
    source::{Change, Feed},
    tls::mutual,
};
use rouse_proto::external_scaler::external_scaler_server::ExternalScalerServer;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;

/// Serves until `shutdown`. `feed` carries the routes and the admin Services' endpoints.
pub fn run(
    config: Config,
    feed: Feed<Change>,
    client: Client,
    shutdown: CancellationToken,
) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        let api_listener = Listener::bind("the API server", config.port)?;
        let grpc_listener = Listener::bind("KEDA", config.grpc_port)?;
        let interceptor_tls = config.interceptors.mutual_tls.load()?;
        let keda_tls =
            mutual::Config { directory: Some(config.certificates.clone()), permissive: false }.load()?;
        let api_security = apiservice::tls::load(&config.certificates)?;

        let config = Arc::new(config);
        let store = Store::new();
        let collectors = Arc::new(Collectors::new(config.collectors.clone(), client.clone(), store.clone())?);
        let (warnings, queued_warnings) = Warnings::new();
        let api = Arc::new(ApiService {
            config: config.clone(),
            store: store.clone(),
            collectors: collectors.clone(),
            autoscalers: Autoscalers::new(config.clone(), collectors.clone(), warnings),
            front_proxy: FrontProxy::default(),
            access: Access::new(client.clone()),
            loaded: CancellationToken::new(),
        });
        let served = api.clone();
        let api_service = tower::service_fn(move |request: Request<_>| {
            let api = served.clone();
            let request = request.map(drop);
            async move { Ok(api.handle(request).await) }
        });

        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status("liveness", ServingStatus::Serving).await;
        let mut routes = Routes::new(health_service);
        if config.triggers {
            let scope = config.interceptors.scope.clone();
            let keda =
                keda::Service { collectors, scope, loaded: api.loaded.clone(), shutdown: shutdown.clone() };
            routes = routes.add_service(ExternalScalerServer::new(keda));
        }

        tracing::info!(api = %api_listener.address(), grpc = %grpc_listener.address(), "serving metrics");
        let serve_api =
            endpoint::Server::new(api_listener, api_security).serve(api_service, shutdown.clone());
        let keda_security = Security::mutual(keda_tls, mutual::Peer::Keda);
        let serve_grpc =
            endpoint::Server::new(grpc_listener, keda_security).trusted().serve(routes.prepare(), shutdown);
        tokio::select! {
            result = async { tokio::try_join!(serve_api, serve_grpc) } => Ok(result.map(drop)?),
            never = rouse_demand::follow(store, feed, config.interceptors.clone(), interceptor_tls) => never,
            never = watch::run(&api, &client, &health) => never,
            never = warnings::write(&client, queued_warnings) => match never {},
        }
    })
}
