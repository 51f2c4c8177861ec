//! `rouse scaler`: reads the scaler's settings, starts its watches and runs it.

use rouse_platform::{
    cluster::{self, Access},
    net::Listener,
    settings::{self, Configure},
    shutdown,
    source::Feed,
    telemetry::{logging, metrics::Metric},
};
use rouse_scaler::{Config, Page};

use super::component::{Component, Exports, Flags};

pub(super) struct Settings {
    config: Config,
    access: Access,
    exports: Exports,
    logging: logging::Config,
}

impl Configure for Settings {
    fn read(settings: &mut settings::Settings) -> Self {
        Self {
            config: Config::read(settings),
            access: Access::read(settings),
            exports: Exports::read(settings),
            logging: logging::Config::read(settings, "false"),
        }
    }
}

impl Component for Settings {
    const METRICS: &[Metric] = rouse_scaler::METRICS;

    fn logging(&self) -> logging::Config {
        self.logging
    }
}

pub(super) async fn run(flags: Flags<Settings>) -> anyhow::Result<()> {
    let (Settings { config, access, exports, .. }, registry) = flags.start()?;
    let shutdown = shutdown::on_signal()?;
    let client = access.connect().await?;
    let listener = Listener::bind("KEDA", config.port)?;
    let feed = config.interceptors.watch(&client);
    let page = config.page_address.map(|address| Listener::bind("the live page", address)).transpose()?.map(
        |listener| {
            let mut feed = Feed::default();
            cluster::watch_services(&mut feed, &client, &config.interceptors.scope);
            cluster::watch_endpoints(&mut feed, &client, &config.interceptors.scope);
            Page { listener, feed }
        },
    );
    let work = async |tracer| {
        Ok(rouse_scaler::run(config, listener, feed, page, Some(client), tracer, shutdown.clone()).await?)
    };
    exports.around("keda-http-external-scaler", registry, shutdown.clone(), work).await
}
