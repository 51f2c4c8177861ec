mod components;
mod installation;
pub(crate) mod manual;
mod observing;
mod printed;
mod tenant;

pub(crate) use anyhow::{Context, Result, ensure};
pub(crate) use components::{Interceptor, Scaler, command, spawn};
pub(crate) use http::Request;
pub(crate) use installation::{Installation, PREFIX, Release};
pub(crate) use observing::{string, test_data};
pub(crate) use printed::{rouse, until_printed};
pub(crate) use rouse_testkit::{
    cluster::{Cluster, in_own_cluster, unused_ip, unused_port},
    manifests::{Manifests, merged},
    peers::{
        app::App,
        http::{Connection, Reply, full, raw, read_until},
        load::Load,
    },
    process::{Command, Process, Signal, output_of},
    wait::{eventually, soon, until_equal},
};
pub(crate) use serde_json::{Value, json};
pub(crate) use tenant::{Tenant, condition};

pub(crate) const HSO: &str = "HTTPScaledObject";
pub(crate) const IR: &str = "InterceptorRoute";
pub(crate) const READY: [&str; 3] = ["Ready", "True", "Reconciled"];
pub(crate) const SCALABLE: [&str; 3] = ["Scalable", "True", "Reconciled"];

/// The commonest set-up: a route `web` to one running app.
pub(crate) async fn warm(
    name: &str,
    spec: Value,
    settings: &[(&str, &str)],
) -> Result<(Tenant, App, Interceptor)> {
    let tenant = Tenant::new(name).await?;
    let app = App::start("web").await?;
    tenant.routed("web", spec, &[app.address]).await?;
    let proxy = Interceptor::start(&tenant, settings).await?;
    Ok((tenant, app, proxy))
}

/// A route `web` whose Service has no pods.
pub(crate) async fn cold(
    name: &str,
    spec: Value,
    settings: &[(&str, &str)],
) -> Result<(Tenant, Interceptor)> {
    let tenant = Tenant::new(name).await?;
    tenant.routed("web", spec, &[]).await?;
    let proxy = Interceptor::start(&tenant, settings).await?;
    Ok((tenant, proxy))
}
