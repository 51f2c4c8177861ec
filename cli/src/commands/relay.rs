//! `rouse relay`: reads the relay's settings and runs it.

use rouse_platform::{
    net::Listener,
    shutdown,
    telemetry::{
        logging,
        metrics::{Exporters, Metric},
    },
};
use rouse_relay::Config;

use super::component::{Component, Flags, Untraced};

pub(super) type Settings = Untraced<Config>;

impl Component for Settings {
    const METRICS: &[Metric] = rouse_relay::METRICS;

    fn logging(&self) -> logging::Config {
        self.logging
    }
}

pub(super) async fn run(flags: Flags<Settings>) -> anyhow::Result<()> {
    let (Settings { config, access, metrics, .. }, registry) = flags.start()?;
    let shutdown = shutdown::on_signal()?;
    let client = access.connect().await?;
    let listener = Listener::bind("KEDA", config.port)?;
    let _exporters = Exporters::start(metrics, "rouse-relay", registry)?;
    Ok(rouse_relay::run(config, listener, client, shutdown).await?)
}
