//! Metrics for plain HPAs: an aggregated API server for routes' figures and for collectors.
//!
//! It is a process of its own, so that tenants' URLs and queries stay off the wake path. Start
//! reading at [`answers`].

mod access;
mod answers;
mod collected;
mod collectors;
mod config;
mod figures;
mod front_proxy;
#[cfg(test)]
mod fuzz;
pub mod hpa;
mod hpas;
pub mod json_query;
mod question;
mod triggers;
mod warnings;
mod wire;

use std::{convert::Infallible, sync::Arc, time::Duration};

use access::Access;
pub use config::Config;
use front_proxy::{AnyCertificate, FrontProxy};
use futures::FutureExt;
use hpas::{Hpa, Hpas};
use http::Request;
use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::ConfigMap};
use kube::Client;
use question::Group;
use rouse_api::ObjectKey;
use rouse_platform::{
    cluster::{Scope, Watch},
    endpoint::{self, Security},
    net::Listener,
    source::{Change, Feed},
    tls::{self, Certificates, Files, mutual},
};
use rouse_proto::external_scaler::external_scaler_server::ExternalScalerServer;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};
use warnings::Warnings;

use collectors::Collectors;
pub use rouse_demand::metrics::METRICS;
use rouse_demand::{interceptors::Interceptors, state::State};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot serve")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Listen(#[from] rouse_platform::net::ListenError),
    #[error("cannot load certificates")]
    Tls(#[from] rouse_platform::tls::Error),
}

const UPKEEP_INTERVAL: Duration = Duration::from_secs(30);

struct Server {
    config: Config,
    state: Arc<State>,
    collectors: Collectors,
    hpas: Hpas,
    front_proxy: FrontProxy,
    access: Access,
    warnings: Warnings,
    synced: CancellationToken,
    shutdown: CancellationToken,
}

enum Event {
    Hpa(ObjectKey, Option<Box<Hpa>>),
    FrontProxy(Option<Box<ConfigMap>>),
}

/// Serves until `shutdown`. `demand` carries the routes and the admin Services' endpoints.
pub async fn run(
    config: Config,
    demand: Feed<Change>,
    client: Client,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let (api_listener, grpc_listener) =
        (Listener::bind("the API server", config.port)?, Listener::bind("KEDA", config.grpc_port)?);
    let (state, (warnings, to_write)) = (Arc::new(State::new()), Warnings::new());
    let interceptors =
        Interceptors::new(config.interceptors.clone(), config.interceptors.mutual_tls.load()?, state.clone());
    let server = Arc::new(Server {
        state: state.clone(),
        collectors: Collectors::new(config.collectors.clone(), client.clone())?,
        hpas: Hpas::default(),
        front_proxy: FrontProxy::default(),
        access: Access::new(client.clone()),
        warnings,
        synced: CancellationToken::new(),
        shutdown: shutdown.clone(),
        config,
    });
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_service_status("liveness", ServingStatus::Serving).await;
    tracing::info!(api = %api_listener.address(), grpc = %grpc_listener.address(), "serving metrics");

    let mut routes = Routes::new(health_service);
    if server.config.triggers {
        routes = routes.add_service(ExternalScalerServer::new(triggers::Service(server.clone())));
    }
    let mutual =
        mutual::Config { directory: Some(server.config.certificates.clone()), permissive: false }.load()?;
    let grpc = endpoint::serve(
        grpc_listener,
        Security::mutual(mutual, mutual::Peer::Keda),
        routes.prepare(),
        shutdown,
    );
    let grpc = grpc.map(|served| Ok(served?));
    tokio::select! {
        result = async { tokio::try_join!(server.clone().serve(api_listener), grpc) } => result.map(drop),
        never = rouse_demand::following::follow(demand, interceptors, &state) => never,
        never = server.follow(&client, &health) => match never {},
        never = warnings::write(&client, to_write) => match never {},
    }
}

impl Server {
    fn serves(&self, group: Group) -> bool {
        if group == Group::External { self.config.external } else { self.config.custom }
    }

    fn is_ready(&self) -> bool {
        self.synced.is_cancelled() && self.state.warm.is_cancelled()
    }

    async fn serve(self: Arc<Self>, listener: Listener) -> Result<(), Error> {
        let (directory, certificates) = (&self.config.certificates, Arc::new(Certificates::default()));
        let default_pair = Some((directory.join("tls.crt"), directory.join("tls.key")));
        let (material, mut files) = Files { default_pair, ..Files::default() }.load()?;
        certificates.replace(material.pairs);
        let builder = tls::Policy::default().server().map_err(tls::Error::from)?;
        let mut tls = builder
            .with_client_cert_verifier(Arc::new(AnyCertificate::default()))
            .with_cert_resolver(certificates.clone());
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let shutdown = self.shutdown.clone();
        let service = tower::service_fn(move |request: Request<_>| {
            let (server, request) = (self.clone(), request.map(drop));
            async move { Ok(server.answer(request).await.unwrap_or_else(wire::Failure::reply)) }
        });
        let reload = async {
            loop {
                certificates.replace(files.changed().await.pairs);
            }
        };
        tokio::select! {
            served = endpoint::serve(listener, Security::Tls(Arc::new(tls).into()), service, shutdown) => Ok(served?),
            never = reload => never,
        }
    }

    async fn follow(&self, client: &Client, health: &HealthReporter) -> Infallible {
        let (mut feed, serves_apis) = (Feed::default(), self.config.external || self.config.custom);
        if serves_apis {
            // The API server converts an HPA from whichever version it was written in.
            let hpas = Watch::of::<HorizontalPodAutoscaler>(client);
            hpas.feed(&mut feed, &self.config.interceptors.scope, |key, hpa| {
                Event::Hpa(key, hpa.and_then(Hpa::of).map(Box::new))
            });
            let rules = Watch::of::<ConfigMap>(client).named(front_proxy::CONFIG_MAP);
            rules.feed(&mut feed, &Scope::namespace(front_proxy::NAMESPACE), |_, object| {
                Event::FrontProxy(object)
            });
        }
        let mut upkeep = tokio::time::interval(UPKEEP_INTERVAL);
        loop {
            if feed.is_synced() {
                self.synced.cancel();
            }
            let ready = self.is_ready() && (!serves_apis || self.front_proxy.is_configured());
            health
                .set_service_status(
                    "readiness",
                    if ready { ServingStatus::Serving } else { ServingStatus::NotServing },
                )
                .await;
            tokio::select! {
                events = feed.next() => events.into_iter().for_each(|event| self.apply(event)),
                () = self.state.warm.cancelled(), if !self.state.warm.is_cancelled() => {}
                _ = upkeep.tick() => self.keep_up(),
            }
        }
    }

    fn apply(&self, event: Event) {
        match event {
            Event::Hpa(key, hpa) => self.set_hpa(key, hpa.map(|hpa| *hpa)),
            Event::FrontProxy(object) => self.front_proxy.configure(object.map(|object| *object)),
        }
    }

    fn keep_up(&self) {
        self.collectors.sweep();
        self.warnings.sweep();
        self.report_all();
    }
}
