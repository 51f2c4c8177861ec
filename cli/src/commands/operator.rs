//! `rouse operator`: reads the operator's settings and runs it.

use rouse_operator::Config;
use rouse_platform::{
    settings::{self, Configure},
    telemetry::metrics::Metric,
};

use super::component::{Component, Flags, PROFILER_HELP, Started};

pub(super) struct Settings(Config);

impl Configure for Settings {
    fn read(settings: &mut settings::Settings) -> Self {
        let config = Config::read(settings);
        settings.flag("profiling-bind-address", PROFILER_HELP).ignored();
        Self(config)
    }
}

/// The operator serves its metrics by itself, and exports nothing else.
pub(super) struct NoExports;

impl Configure for NoExports {
    fn read(_: &mut settings::Settings) -> Self {
        Self
    }
}

impl Component for Settings {
    type Exports = NoExports;
    const METRICS: &[Metric] = rouse_operator::METRICS;
    const ZAP_DEVEL_DEFAULT: &str = "true";
}

pub(super) async fn run(flags: Flags<Settings>) -> anyhow::Result<()> {
    let Started { config: Settings(config), registry, shutdown, client, .. } = flags.start().await?;
    tracing::info!(namespaces = %config.scope, "watching");
    Ok(rouse_operator::run(config, client, registry, shutdown).await?)
}
