//! Reconciles routes, tenants' fleets, registrations and duck-typed objects.
//!
//! Start reading at [`controller`]. The reconcilers are [`routes`], [`mirror`], [`targets`], [`fleets`],
//! [`records`], [`keda_pods`], [`certificates`], [`registrations`] and [`duck`].

mod cache;
mod certificates;
mod children;
mod config;
mod controller;
mod duck;
mod duck_typing;
mod endpoints;
mod finalizers;
mod fleets;
mod hpas;
mod keda_pods;
mod metrics;
mod mirror;
mod pods;
mod quantity;
mod records;
mod registrations;
mod routes;
mod targets;
mod work_queue;

use std::io;

pub use config::Config;
pub use duck_typing::Listing;
use futures::future::OptionFuture;
use kube::{Client, api::PatchParams};
pub use metrics::METRICS;
use rouse_platform::{cluster::leader::Elector, net::ListenError, telemetry::metrics::Registry, tls};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::controller::Controller;

/// Owns the fields that the operator applies.
const FIELD_MANAGER: &str = "rouse-operator";

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot serve")]
    Io(#[from] io::Error),
    #[error("cannot load the metrics certificate")]
    Tls(#[from] tls::Error),
    #[error("cannot make a metrics certificate")]
    SelfSigned(#[from] rcgen::Error),
}

/// Reconciles until `shutdown`.
pub async fn run(
    config: Config,
    client: Client,
    registry: Registry,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let synced = CancellationToken::new();
    let mut servers = JoinSet::new();
    endpoints::start(&mut servers, &config, &client, registry, synced.clone())?;
    let elector = config
        .election
        .as_ref()
        .map(|election| Elector::new(&client, config.tenancy.admin_namespace(&client), election));
    let leading = elector.as_ref().map(Elector::leading);
    let webhook = registrations::Webhook::default();
    if let Some(settings) = &config.registrations().webhook {
        servers.spawn(webhook.serve(settings)?);
    }
    let controller = Controller::new(client, config, webhook);
    let result = tokio::select! {
        never = controller.run(leading, synced) => never,
        Some(never) = OptionFuture::from(elector.as_ref().map(Elector::run)) => match never {},
        Some(stopped) = servers.join_next() => stopped.map_err(io::Error::other).and_then(|result| result),
        () = shutdown.cancelled() => Ok(()),
    };
    // The controller and its writes have stopped, so another replica can take over at once.
    OptionFuture::from(elector.as_ref().map(Elector::step_down)).await;
    Ok(result?)
}
