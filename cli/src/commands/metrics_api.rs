use rouse_platform::{
    cluster::Access,
    settings::{self, Configure},
    shutdown,
    telemetry::{
        logging,
        metrics::{self, Exporters, Metric},
    },
};
use rouse_scaler::metrics_api::{self, Config};

use super::component::{Component, Flags};

pub(super) struct Settings {
    config: Config,
    access: Access,
    metrics: metrics::Config,
    logging: logging::Config,
}

impl Configure for Settings {
    fn read(settings: &mut settings::Settings) -> Self {
        Self {
            config: Config::read(settings),
            access: Access::read(settings),
            metrics: metrics::Config::read(settings),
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
    let (Settings { config, access, metrics, .. }, registry) = flags.start()?;
    let shutdown = shutdown::on_signal()?;
    let client = access.connect().await?;
    let _exporters = Exporters::start(metrics, "rouse-metrics-api", registry)?;
    let demand = config.interceptors.watch(&client);
    Ok(metrics_api::run(config, demand, client, shutdown).await?)
}
