//! `rouse metrics-api`: reads the settings of the metrics API and runs it.

use rouse_metrics_api::Config;
use rouse_platform::{
    shutdown,
    telemetry::{
        logging,
        metrics::{Exporters, Metric},
    },
};

use super::component::{Component, Flags, Untraced};

pub(super) type Settings = Untraced<Config>;

impl Component for Settings {
    const METRICS: &[Metric] = rouse_metrics_api::METRICS;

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
    Ok(rouse_metrics_api::run(config, demand, client, shutdown).await?)
}
