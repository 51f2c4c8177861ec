use rouse_platform::{
    cluster::{self, Access, Scope},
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
    scope: Scope,
    access: Access,
    exports: Exports,
    logging: logging::Config,
}

impl Configure for Settings {
    fn read(settings: &mut settings::Settings) -> Self {
        Self {
            config: Config::read(settings),
            scope: Scope::read(settings, None),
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
    let (Settings { config, scope, access, exports, .. }, registry) = flags.start()?;
    let shutdown = shutdown::on_signal()?;
    let client = access.connect().await?;
    let listener = Listener::bind("KEDA", config.port)?;
    let admin = &config.admin_service;
    tracing::info!(namespaces = %scope, interceptors = %admin, "watching");
    let mut feed = Feed::default();
    cluster::watch_routes(&mut feed, &client, &scope);
    cluster::watch_endpoints(&mut feed, &client, &Scope::namespace(&admin.namespace), Some(&admin.name));
    let work = async |tracer| Ok(rouse_scaler::run(config, listener, feed, tracer, shutdown.clone()).await?);
    exports.around("keda-http-external-scaler", registry, shutdown.clone(), work).await
}
