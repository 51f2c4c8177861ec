//! Runs the operator's process: its servers, its leader election, and the loop in `controller`.

mod controller;
mod dispatch;
mod scheduler;
mod servers;
mod webhook;
mod work_queue;

use std::io;

use controller::Controller;
use futures::future::{LocalBoxFuture, OptionFuture};
use kube::Client;
use rouse_platform::{cluster::leader::Elector, telemetry::metrics::Registry};
pub use servers::Error;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use webhook::WebhookServer;

use crate::{
    config::Config,
    store::{Store, watches},
};

/// Reconciles until `shutdown` is cancelled.
pub fn run(
    config: Config,
    client: Client,
    registry: Registry,
    shutdown: CancellationToken,
) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        let installation = config.installation(&client);
        let synced = CancellationToken::new();
        let mut servers = JoinSet::new();
        servers::start(&mut servers, &config, &client, registry, synced.clone())?;
        let webhook = WebhookServer::default();
        if let Some(settings) = &installation.webhook {
            servers.spawn(webhook.serve(settings.port)?);
        }
        let elector =
            config.election.as_ref().map(|election| Elector::new(&client, &installation.namespace, election));
        let feed = watches::start(&client, &config.tenancy, &installation);
        let controller = Controller::new(client, Store::new(installation), webhook);
        let result = tokio::select! {
            never = controller.run(feed, elector.as_ref().map(Elector::leading), synced) => never,
            Some(never) = OptionFuture::from(elector.as_ref().map(Elector::run)) => match never {},
            Some(stopped) = servers.join_next() => stopped.map_err(io::Error::other).and_then(|result| result),
            () = shutdown.cancelled() => Ok(()),
        };
        // The controller and its writes have stopped, so another replica can take over at once.
        if let Some(elector) = &elector {
            elector.step_down().await;
        }
        Ok(result?)
    })
}

#[cfg(test)]
mod tests;
