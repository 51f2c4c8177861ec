//! `rouse metrics-api`: reads the settings of the metrics API and runs it.

use rouse_metrics_api::Config;
use rouse_platform::telemetry::metrics;

use super::component::{Component, Flags, Started};

impl Component for Config {
    type Exports = metrics::Config;
    const METRICS: &[metrics::Metric] = rouse_metrics_api::METRICS;
}

pub(super) async fn run(flags: Flags<Config>) -> anyhow::Result<()> {
    let Started { config, exports, registry, shutdown, client } = flags.start().await?;
    let _exporters = metrics::Exporters::start(exports, "rouse-metrics-api", registry)?;
    let demand = config.interceptors.watch(&client);
    Ok(rouse_metrics_api::run(config, demand, client, shutdown).await?)
}
