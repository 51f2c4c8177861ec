//! `rouse relay`: reads the relay's settings and runs it.

use rouse_platform::{net::Listener, telemetry::metrics};
use rouse_relay::Config;

use super::component::{Component, Flags, Started};

impl Component for Config {
    type Exports = metrics::Config;
    const METRICS: &[metrics::Metric] = rouse_relay::METRICS;
}

pub(super) async fn run(flags: Flags<Config>) -> anyhow::Result<()> {
    let Started { config, exports, registry, shutdown, client } = flags.start().await?;
    let listener = Listener::bind("KEDA", config.port)?;
    let _exporters = metrics::Exporters::start(exports, "rouse-relay", registry)?;
    Ok(rouse_relay::run(config, listener, client, shutdown).await?)
}
