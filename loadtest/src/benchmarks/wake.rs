//! The time from a request for a sleeping app until KEDA hears of it, and until KEDA has acted.

use std::{
    net::SocketAddr,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use rouse_testkit::{
    cluster::has_real_keda,
    peers::grpc,
    wait::{soon, until_equal},
};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::sleep};

use crate::{
    progress::Progress,
    report::{Figure, Table},
    rig::{Namespace, Rig},
    statistics::quantile,
};

/// Each sample uses a route of its own, since only a route's first request is a wake.
const PUSHES: usize = 101;
const SCALINGS: usize = 21;
/// This pause lets every thread on the way go to sleep again, as it would have before a real wake.
const QUIET: Duration = Duration::from_millis(70);
/// KEDA needs a longer pause, because it has several writes to make after each wake.
const KEDA_QUIET: Duration = Duration::from_secs(1);

pub(super) async fn measure(rig: &Rig, progress: &Progress) -> Result<Table> {
    progress.begin("Waking", PUSHES);
    let namespace = rig.namespace("wake").await?;
    for number in 0..PUSHES + SCALINGS {
        namespace.add_route(&format!("cold-{number}"), None).await?;
    }
    let interceptor = rig.start_interceptor(&namespace, None).await?;
    let (_process, scaler) = rig.start_scaler(&namespace, &interceptor).await?;
    let proxy = interceptor.proxy.plain;
    let mut millis = until_pushed(&namespace, proxy, scaler, progress).await?;
    let mut figures = vec![
        Figure::of("To the pushed `true`, median", "ms", quantile(&mut millis, 0.5)).at_most(2.0),
        Figure::of("To the pushed `true`, 99th percentile", "ms", quantile(&mut millis, 0.99)),
    ];
    if has_real_keda() {
        let keda = rig.control_plane.start_keda(&rig.cluster).await?;
        let mut millis = tokio::select! {
            millis = until_scaled(rig, &namespace, proxy, scaler, progress) => millis?,
            ended = keda => anyhow::bail!("KEDA stopped: {ended:?}"),
        };
        figures.push(
            Figure::of("To `/scale` written by KEDA, median", "ms", quantile(&mut millis, 0.5)).at_most(20.0),
        );
    } else {
        progress.print(&"KEDA_BIN_DIR is not set, so wakes through KEDA are left out");
    }
    Ok(Table::new("wake", "From a request to a sleeping app", figures))
}

async fn time(proxy: SocketAddr, route: &str, effect: impl Future<Output = Result<()>>) -> Result<f64> {
    let started = Instant::now();
    let mut client = TcpStream::connect(proxy).await?;
    client.write_all(format!("GET / HTTP/1.1\r\nHost: {route}.test\r\n\r\n").as_bytes()).await?;
    soon(&format!("{route} to wake"), effect).await??;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

async fn until_pushed(
    namespace: &Namespace,
    proxy: SocketAddr,
    scaler: SocketAddr,
    progress: &Progress,
) -> Result<Vec<f64>> {
    let mut scaler = grpc::scaler(scaler)?;
    let mut millis = Vec::new();
    for name in (SCALINGS..SCALINGS + PUSHES).map(|number| format!("cold-{number}")) {
        let trigger = grpc::trigger(namespace.name, &[("interceptorRoute", &name)]);
        let mut pushes = scaler.stream_is_active(trigger.clone()).await?.into_inner();
        ensure!(!scaler.is_active(trigger).await?.into_inner().result, "{name} is active already");
        sleep(QUIET).await;
        let pushed =
            async { pushes.message().await?.filter(|push| push.result).map(drop).context("no `true`") };
        millis.push(time(proxy, &name, pushed).await?);
        progress.step();
    }
    Ok(millis)
}

async fn until_scaled(
    rig: &Rig,
    namespace: &Namespace,
    proxy: SocketAddr,
    scaler: SocketAddr,
    progress: &Progress,
) -> Result<Vec<f64>> {
    progress.begin("Waking through KEDA", SCALINGS);
    let mut millis = Vec::new();
    for name in (0..SCALINGS).map(|number| format!("cold-{number}")) {
        let trigger =
            json!({"type": "external-push", "metadata": {"scalerAddress": scaler, "interceptorRoute": name}});
        let spec = json!({"scaleTargetRef": {"name": name}, "triggers": [trigger]});
        let [deployment, scaled_object] = sleeping_app(namespace, &name, spec).await?;
        until_keda_watches(rig, &scaled_object).await?;
        millis.push(time_to_scale(rig, proxy, &name, &deployment).await?);
        progress.step();
    }
    Ok(millis)
}

/// Returns the milliseconds from a request for the route `name` until its Deployment has been scaled from zero.
pub(super) async fn time_to_scale(
    rig: &Rig,
    proxy: SocketAddr,
    name: &str,
    deployment: &Value,
) -> Result<f64> {
    let api = rig.cluster.locate(deployment)?.0;
    let fields = format!("metadata.name={name}");
    let before = api.list(&ListParams::default().fields(&fields)).await?;
    ensure!(before.iter().all(|it| it.data["spec"]["replicas"] == 0), "{name} is awake already");
    let version = before.metadata.resource_version.context("no version")?;
    let mut events = pin!(api.watch(&WatchParams::default().fields(&fields), &version).await?);
    sleep(KEDA_QUIET).await;
    let scaled = async {
        loop {
            match events.try_next().await?.context("the watch ended")? {
                WatchEvent::Modified(object) if object.data["spec"]["replicas"] == 1 => return Ok(()),
                WatchEvent::Error(status) => return Err(status.into()),
                _ => {}
            }
        }
    };
    time(proxy, name, scaled).await
}

/// Creates a Deployment at zero replicas and a ScaledObject with this spec, and returns both.
pub(super) async fn sleeping_app(namespace: &Namespace, name: &str, scaling: Value) -> Result<[Value; 2]> {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template});
    let deployment = namespace.apply(["apps/v1", "Deployment"], name, json!({ "spec": spec })).await?;
    let object =
        namespace.apply(["keda.sh/v1alpha1", "ScaledObject"], name, json!({ "spec": scaling })).await?;
    Ok([deployment, object])
}

pub(super) async fn until_keda_watches(rig: &Rig, scaled_object: &Value) -> Result<()> {
    let has_hpa = async || Ok(rig.cluster.get(scaled_object).await?["status"]["hpaName"].is_string());
    until_equal("KEDA", true, has_hpa).await
}
