//! What many routes cost, each with a Service and an EndpointSlice.

use std::{
    convert::Infallible,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use rouse_testkit::{
    peers::http::{Connection, full},
    process::Process,
    wait::soon,
};
use tokio::time::{interval, sleep};

use super::{Rounds, cpu::per_request};
use crate::{
    load::closed::Traffic,
    progress::Progress,
    report::{Figure, Table},
    rig::{
        Namespace, Proxy, Rig,
        usage::{cpu_seconds, mebibytes},
    },
    statistics::quantile,
};

/// A new namespace already has this many routes.
const FIRST: usize = 2;
const FEW: &str = "With 10 routes";
const SETTLING: Duration = Duration::from_secs(15);
/// Idle CPU is measured for long enough for every watch to be renewed.
const IDLING: Duration = Duration::from_secs(30);
const NEW_ROUTES: usize = 51;
const CHANGES_A_SECOND: u32 = 50;

pub(super) async fn measure(rig: &Rig, rounds: &Rounds<'_>) -> Result<Table> {
    let few = rig.namespace("few").await?;
    let many = rig.namespace("many").await?;
    let progress = rounds.progress;
    add_routes(rig, &few, FIRST..10, progress).await?;
    add_routes(rig, &many, FIRST..5_000, progress).await?;
    let large = rig.start_interceptor(&many, None).await?;
    let (scaler, _) = rig.start_scaler(&many, &large).await?;
    progress.begin("Idling", 1);
    sleep(SETTLING).await;
    let millicores = idle_millicores([&large.proxy.process, &scaler]).await?;
    let mut figures = vec![
        Figure::of("5,000: the interceptor's memory", "MiB", mebibytes(&large.proxy.process, "VmRSS")?)
            .at_most(48.0),
        Figure::of("5,000: the scaler's memory", "MiB", mebibytes(&scaler, "VmRSS")?),
        Figure::of("5,000: idle CPU of both", "millicores", millicores).at_most(5.0),
        Figure::of(
            "5,000: from applying a route to serving it",
            "ms",
            until_served(&many, &large.proxy).await?,
        )
        .at_most(25.0),
    ];

    add_routes(rig, &many, 5_000 + NEW_ROUTES..10_000, progress).await?;
    sleep(SETTLING).await;
    figures.push(Figure::of(
        "10,000: the interceptor's memory",
        "MiB",
        mebibytes(&large.proxy.process, "VmRSS")?,
    ));
    let mut small = rig.start_interceptor(&few, None).await?;
    let _scaler = rig.start_scaler(&few, &small).await?;
    small.proxy.name = FEW;
    let compare = async |name| {
        anyhow::Ok(
            per_request(name, Traffic::Small, &[&large.proxy, &small.proxy], rounds)
                .await?
                .within(1.05, &[FEW]),
        )
    };
    figures.push(compare("10,000: CPU per request").await?);
    figures.push(tokio::select! {
        figure = compare("10,000: the same under endpoint churn") => figure?,
        Err(error) = churn(rig, &many) => return Err(error),
    });
    Ok(Table::new("routes", "Many routes", figures))
}

async fn add_routes(
    rig: &Rig,
    namespace: &Namespace,
    numbers: Range<usize>,
    progress: &Progress,
) -> Result<()> {
    progress.begin(&format!("Adding routes up to {}", numbers.end), numbers.len());
    let add = async |number| {
        namespace.add_route(&format!("app-{number}"), Some(rig.backend)).await.map(|()| progress.step())
    };
    stream::iter(numbers).map(add).buffer_unordered(16).try_collect().await
}

async fn idle_millicores(processes: [&Process; 2]) -> Result<f64> {
    let used = || processes.map(cpu_seconds).into_iter().sum::<Result<f64>>();
    let before = used()?;
    sleep(IDLING).await;
    Ok((used()? - before) * 1e3 / IDLING.as_secs_f64())
}

/// Returns the median time from calling the API server until a new route is served.
async fn until_served(namespace: &Namespace, proxy: &Proxy) -> Result<f64> {
    let mut connection = Connection::open(proxy.plain, false).await?;
    let mut millis = Vec::new();
    for name in (0..NEW_ROUTES).map(|number| format!("new-{number}")) {
        let started = Instant::now();
        let request = http::Request::get("/small").header("host", format!("{name}.test")).body(())?;
        namespace.route(&name, "warm").await?;
        let served = async {
            while connection.send(request.clone().map(|()| full(""))).await?.status != 200 {
                sleep(Duration::from_millis(1)).await;
            }
            anyhow::Ok(())
        };
        soon("the new route", served).await??;
        millis.push(started.elapsed().as_secs_f64() * 1e3);
    }
    Ok(quantile(&mut millis, 0.5))
}

/// One change in ten is to the route under load. The churn goes on during both interceptors' rounds, so that
/// the API server's work falls on both alike.
async fn churn(rig: &Rig, namespace: &Namespace) -> Result<Infallible> {
    let mut ticks = interval(Duration::from_secs(1) / CHANGES_A_SECOND);
    let mut number = 0;
    loop {
        ticks.tick().await;
        number += 1;
        let service =
            if number % 10 == 0 { "warm".into() } else { format!("app-{}", FIRST + number % 4_000) };
        namespace.set_pods(&service, rig.backend, 1 + number % 7).await?;
    }
}
