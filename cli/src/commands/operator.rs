//! `rouse operator`: reads the operator's settings and runs it.

use rouse_operator::Config;
use rouse_platform::{
    cluster::Access,
    settings::{self, Configure},
    shutdown,
    telemetry::{logging, metrics::Metric},
};

use super::component::{Component, Flags, NO_PROFILER};

pub(super) struct Settings {
    config: Config,
    access: Access,
    logging: logging::Config,
}

impl Configure for Settings {
    fn read(settings: &mut settings::Settings) -> Self {
        let config = Config::read(settings);
        settings.flag("profiling-bind-address", NO_PROFILER).ignored();
        Self { config, access: Access::read(settings), logging: logging::Config::read(settings, "true") }
    }
}

impl Component for Settings {
    const METRICS: &[Metric] = rouse_operator::METRICS;

    fn logging(&self) -> logging::Config {
        self.logging
    }
}

pub(super) async fn run(flags: Flags<Settings>) -> anyhow::Result<()> {
    let (Settings { config, access, .. }, registry) = flags.start()?;
    let shutdown = shutdown::on_signal()?;
    let client = access.connect().await?;
    tracing::info!(namespaces = %config.scope, "watching");
    Ok(rouse_operator::run(config, client, registry, shutdown).await?)
}
