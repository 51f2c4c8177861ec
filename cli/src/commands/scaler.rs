use rouse_platform::{
    cluster::Access,
    net::Listener,
    settings::{self, Configure},
    shutdown,
    telemetry::{logging, metrics::Metric},
};
use rouse_scaler::Config;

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
    let work = async |tracer| {
        Ok(rouse_scaler::run(config, listener, feed, Some(client), tracer, shutdown.clone()).await?)
    };
    exports.around("keda-http-external-scaler", registry, shutdown.clone(), work).await
}
