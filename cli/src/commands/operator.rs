//! `rouse operator`: reads the operator's settings and runs it.

use rouse_operator::Config;
use rouse_platform::{
    settings::{Configure, Settings},
    telemetry::metrics::Metric,
};

use super::component::{Component, Flags, PROFILER_HELP, Started};

/// The operator serves its metrics by itself, and exports nothing else.
pub(super) struct NoExports;

impl Configure for NoExports {
    fn read(settings: &mut Settings) -> Self {
        settings.flag("profiling-bind-address", PROFILER_HELP).ignored();
        Self
    }
}

impl Component for Config {
    type Exports = NoExports;
    const METRICS: &[Metric] = rouse_operator::METRICS;
    const ZAP_DEVEL_DEFAULT: &str = "true";
}

pub(super) async fn run(flags: Flags<Config>) -> anyhow::Result<()> {
    let Started { config, registry, shutdown, client, .. } = flags.start().await?;
    tracing::info!(namespaces = %config.scope, "watching");
    Ok(rouse_operator::run(config, client, registry, shutdown).await?)
}
