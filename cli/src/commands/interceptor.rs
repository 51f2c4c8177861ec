//! `rouse interceptor`: reads the interceptor's settings, starts its watches and runs it.

use rouse_api::ObjectKey;
use rouse_interceptor::{Config, Listeners};
use rouse_platform::{
    cluster::{self, Scope, Tenancy},
    settings::{self, Configure},
    source::{Change, Feed},
    telemetry::metrics::Metric,
};

use super::component::{Component, Exports, Flags, Started};

pub(super) struct Settings {
    config: Config,
    scope: Scope,
    tenancy: Tenancy,
}

impl Configure for Settings {
    fn read(settings: &mut settings::Settings) -> Self {
        Self {
            config: Config::read(settings),
            scope: Scope::read(settings, Some("KEDA_HTTP_WATCH_NAMESPACE")),
            tenancy: Tenancy::read(settings),
        }
    }
}

impl Component for Settings {
    type Exports = Exports;
    const METRICS: &[Metric] = rouse_interceptor::METRICS;
    const ZAP_DEVEL_DEFAULT: &str = "true";
}

pub(super) async fn run(flags: Flags<Settings>) -> anyhow::Result<()> {
    let Started { config: settings, exports, registry, shutdown, client } = flags.start().await?;
    let Settings { mut config, scope, tenancy } = settings;
    config.ports.metrics = exports.metrics.prometheus_port;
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
    let pods = client.clone();
    let watch_pod = Box::new(move |pod: &ObjectKey| cluster::watch_pod(&pods, pod));
    let unlisted = Box::pin(cluster::attached::until_unlisted(client, scope));
    let work = async |tracer| {
        Ok(rouse_interceptor::run(config, listeners, feed, tracer, shutdown.clone(), unlisted, watch_pod)
            .await?)
    };
    exports.around("keda-http-interceptor", registry, shutdown.clone(), work).await
}
