use rouse_platform::{
    cluster::{self, Access},
    net::Listener,
    settings::{self, Configure},
    shutdown,
    source::Feed,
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
    let Config { scope, admin_service: admin, peers, .. } = &config;
    tracing::info!(namespaces = %scope, interceptors = %admin, "watching");
    let mut feed = Feed::default();
    cluster::watch_routes(&mut feed, &client, scope);
    cluster::watch_endpoints_of(&mut feed, &client, admin, peers);
    let work = async |tracer| {
        Ok(rouse_scaler::run(config, listener, feed, Some(client), tracer, shutdown.clone()).await?)
    };
    exports.around("keda-http-external-scaler", registry, shutdown.clone(), work).await
}
