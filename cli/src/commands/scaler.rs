//! `rouse scaler`: reads the scaler's settings, starts its watches and runs it.

use rouse_platform::{cluster, net::Listener, source::Feed, telemetry::metrics::Metric};
use rouse_scaler::{Config, Page};

use super::component::{Component, Exports, Flags, Started};

impl Component for Config {
    type Exports = Exports;
    const METRICS: &[Metric] = rouse_scaler::METRICS;
}

pub(super) async fn run(flags: Flags<Config>) -> anyhow::Result<()> {
    let Started { config, exports, registry, shutdown, client } = flags.start().await?;
    let listener = Listener::bind("KEDA", config.port)?;
    let feed = config.interceptors.watch(&client);
    let page = config.page_address.map(|address| Listener::bind("the live page", address)).transpose()?;
    let page = page.map(|listener| {
        let mut feed = Feed::default();
        cluster::watch_services(&mut feed, &client, &config.interceptors.scope);
        cluster::watch_endpoints(&mut feed, &client, &config.interceptors.scope);
        Page { listener, feed, commands: None }
    });
    let work = async |tracer| {
        Ok(rouse_scaler::run(config, listener, feed, page, Some(client), tracer, shutdown.clone()).await?)
    };
    exports.around("keda-http-external-scaler", registry, shutdown.clone(), work).await
}
