//! `rouse interceptor`: reads the interceptor's settings, starts its watches and runs it.

use rouse_interceptor::{Config, Listeners};
use rouse_platform::{
    cluster::{self, Access, Scope, Tenancy},
    settings::{self, Configure},
    shutdown,
    source::{Change, Feed},
    telemetry::{logging, metrics::Metric},
};

use super::component::{Component, Exports, Flags};

pub(super) struct Settings {
    config: Config,
    scope: Scope,
    tenancy: Tenancy,
    access: Access,
    exports: Exports,
    logging: logging::Config,
}

impl Configure for Settings {
    fn read(settings: &mut settings::Settings) -> Self {
        Self {
            config: Config::read(settings),
            scope: Scope::read(settings, Some("KEDA_HTTP_WATCH_NAMESPACE")),
            tenancy: Tenancy::read(settings),
            access: Access::read(settings),
            exports: Exports::read(settings),
            logging: logging::Config::read(settings, "true"),
        }
    }
}

impl Component for Settings {
    const METRICS: &[Metric] = rouse_interceptor::METRICS;

    fn logging(&self) -> logging::Config {
        self.logging
    }
}

pub(super) async fn run(flags: Flags<Settings>) -> anyhow::Result<()> {
    let (Settings { mut config, scope, tenancy, access, exports, .. }, registry) = flags.start()?;
    config.ports.metrics = exports.metrics.prometheus_port;
    let shutdown = shutdown::on_signal()?;
    let client = access.connect().await?;
    let listeners = Listeners::bind(&config.ports)?;
    tracing::info!(namespaces = %scope, "watching");
    let mut feed = Feed::default();
    cluster::watch_routes_and_bodies(&mut feed, &client, &scope);
    cluster::watch_services(&mut feed, &client, &scope);
    cluster::watch_endpoints(&mut feed, &client, &scope);
    let admin_namespace = tenancy.admin_namespace(&client);
    config.admin_namespace = Some(admin_namespace.into());
    cluster::watch_admin_endpoints(&mut feed, &client, admin_namespace, &scope);
    tenancy.watch_host_ownership(&mut feed, &client, Change::HostOwnership);
    tenancy.watch_records_of(&mut feed, &client, &scope);
    if scope.is_cluster_wide() {
        tenancy.watch_exclusive_fleets(&mut feed, &client);
    }
    let work =
        async |tracer| Ok(rouse_interceptor::run(config, listeners, feed, tracer, shutdown.clone()).await?);
    exports.around("keda-http-interceptor", registry, shutdown.clone(), work).await
}
