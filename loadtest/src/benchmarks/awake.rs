//! What a thousand awake apps cost KEDA with its default flags, and how long a wake takes beside them.

use std::{
    net::SocketAddr,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use rouse_api::{
    route::RouteKind,
    scaled_object::{ScaledObjectSpec, ScalerRef},
};
use rouse_testkit::{peers::http::get, wait::until_equal};
use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use super::wake::{sleeping_app, time_to_scale, until_keda_watches};
use crate::{
    progress::Progress,
    report::{Figure, Table},
    rig::{Namespace, Rig},
    statistics::quantile,
};

const AWAKE: usize = 1_000;
const WAKES: usize = 101;
const KEDA_QUEUE: usize = 50;
/// Each awake app gets a request this often, which is within any linger time.
const BETWEEN_REQUESTS: Duration = Duration::from_secs(20);
/// KEDA's writes for the thousand wakes are done within this time, unless it cannot keep up at all.
const SETTLING: Duration = Duration::from_secs(120);

pub(super) async fn measure(rig: &Rig, progress: &Progress) -> Result<Table> {
    let namespace = rig.namespace("awake").await?;
    let interceptor = rig.start_interceptor(&namespace, None).await?;
    let (_process, scaler) = rig.start_scaler(&namespace, &interceptor).await?;
    let keda = rig.control_plane.start_keda(&rig.cluster).await?;
    tokio::select! {
        table = beside_keda(rig, &namespace, interceptor.proxy.plain, scaler, progress) => table,
        ended = keda => bail!("KEDA stopped: {ended:?}"),
    }
}

async fn beside_keda(
    rig: &Rig,
    namespace: &Namespace,
    proxy: SocketAddr,
    scaler: SocketAddr,
    progress: &Progress,
) -> Result<Table> {
    progress.begin("Giving KEDA its apps", AWAKE + WAKES);
    let mut apps = Vec::new();
    for number in 0..AWAKE + WAKES {
        let name = app_name(number);
        if number < AWAKE {
            namespace.route(&name, "warm").await?;
        } else {
            namespace.add_route(&name, None).await?;
        }
        apps.push(sleeping_app(namespace, &name, generated_spec(namespace, &name, scaler)?).await?);
        // KEDA takes each object through its queue several times, so a long queue would finish none for minutes.
        if let Some(earlier) = number.checked_sub(KEDA_QUEUE) {
            until_keda_watches(rig, &apps[earlier][1]).await?;
        }
        progress.step();
    }
    for [_, scaled_object] in &apps[AWAKE..] {
        until_keda_watches(rig, scaled_object).await?;
    }

    let sample = async {
        for [deployment, _] in &apps[..AWAKE] {
            let replicas = async || Ok(rig.cluster.get(deployment).await?["spec"]["replicas"].take());
            until_equal("an app to wake", 1, replicas).await?;
        }
        sleep(SETTLING).await;
        progress.begin("Waking beside them", WAKES);
        let started = Instant::now();
        let mut writes = 0;
        let wakes = async {
            let mut millis = Vec::new();
            for (number, [deployment, _]) in apps.iter().enumerate().skip(AWAKE) {
                millis.push(time_to_scale(rig, proxy, &app_name(number), deployment).await?);
                progress.step();
            }
            anyhow::Ok(millis)
        };
        let mut millis = tokio::select! {
            millis = wakes => millis?,
            ended = count_writes(rig, &apps[0][1], &mut writes) => bail!("cannot count writes: {ended:?}"),
        };
        let rate = f64::from(writes) / started.elapsed().as_secs_f64();
        let figures = vec![
            Figure::of("KEDA's writes to ScaledObjects, of at most 20", "a second", rate),
            Figure::of("To `/scale` written, median", "ms", quantile(&mut millis, 0.5)),
            Figure::of("To `/scale` written, 99th percentile", "ms", quantile(&mut millis, 0.99))
                .at_most(1_000.0),
        ];
        Ok(Table::new("awake", "Beside 1,000 awake apps", figures))
    };
    tokio::select! {
        table = sample => table,
        ended = keep_awake(proxy) => bail!("a request failed: {ended:?}"),
    }
}

fn app_name(number: usize) -> String {
    format!("app-{number}")
}

/// Returns the spec that the operator writes for a route with the default cooldown period.
fn generated_spec(namespace: &Namespace, name: &str, scaler: SocketAddr) -> Result<Value> {
    let metric = json!({"concurrency": {"targetValue": 100}});
    let spec =
        json!({"target": {"service": name, "port": 80}, "scalingMetric": metric, "workload": {"name": name}});
    let route = json!({"metadata": {"namespace": namespace.name, "name": name}, "spec": spec});
    let scaler = ScalerRef { address: scaler.to_string(), authentication: None };
    let spec =
        ScaledObjectSpec::wanted_by(RouteKind::InterceptorRoute, &serde_json::from_value(route)?, &scaler);
    Ok(json!(spec.context("the route asks for no ScaledObject")?))
}

async fn keep_awake(proxy: SocketAddr) -> Result<()> {
    let mut pace = interval(BETWEEN_REQUESTS / AWAKE as u32);
    for number in (0..AWAKE).cycle() {
        pace.tick().await;
        let reply = get(proxy, &format!("{}.test", app_name(number)), "/small").await?;
        ensure!(reply.status == 200, "{reply:?}");
    }
    Ok(())
}

/// Counts the changes to the namespace's objects of the same kind as `like`.
async fn count_writes(rig: &Rig, like: &Value, writes: &mut u32) -> Result<()> {
    let api = rig.cluster.locate(like)?.0;
    let version = api.list_metadata(&ListParams::default().limit(1)).await?.metadata.resource_version;
    let mut events =
        pin!(api.watch_metadata(&WatchParams::default(), &version.context("no version")?).await?);
    while let Some(event) = events.try_next().await? {
        *writes += u32::from(matches!(event, WatchEvent::Modified(_)));
    }
    Ok(())
}
