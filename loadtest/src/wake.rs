//! The time from a request for a sleeping app to the `true` that KEDA would act on.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rouse_testkit::{peers::grpc, wait::soon};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::{
    quantile,
    rig::{NAMESPACE, Rig},
    verdict,
};

/// Each on a route of its own, since only a route's first request is a wake.
const SAMPLES: usize = 101;
const TARGET_MILLIS: f64 = 5.0;
/// Lets every thread on the way go to sleep again, as it would have before a real wake.
const QUIET: Duration = Duration::from_millis(70);

/// Returns whether the target was met.
pub(crate) async fn measure(rig: &Rig) -> Result<bool> {
    let names: Vec<_> = (0..SAMPLES).map(|number| format!("cold-{number}")).collect();
    for name in &names {
        rig.add_route(name, None).await?;
    }
    let interceptor = rig.start_interceptor(None).await?;
    let (_process, address) = rig.start_scaler(&interceptor).await?;
    let mut scaler = grpc::scaler(address)?;
    let mut samples = Vec::new();
    for name in names {
        let trigger = grpc::trigger(NAMESPACE, &[("interceptorRoute", &name)]);
        let mut pushes = scaler.stream_is_active(trigger.clone()).await?.into_inner();
        ensure!(!scaler.is_active(trigger).await?.into_inner().result, "{name} is active already");
        tokio::time::sleep(QUIET).await;

        let started = Instant::now();
        let mut client = TcpStream::connect(interceptor.address).await?;
        client.write_all(format!("GET / HTTP/1.1\r\nHost: {name}.test\r\n\r\n").as_bytes()).await?;
        ensure!(
            soon("a push", pushes.message()).await??.is_some_and(|push| push.result),
            "no `true` for {name}"
        );
        samples.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let [median, high] = [0.5, 0.99].map(|fraction| quantile(&mut samples, fraction));
    let met = median <= TARGET_MILLIS;
    println!("\nRequest to pushed `true` in ms, {SAMPLES} wakes");
    println!("  median {median:.2}, 99th percentile {high:.2}  target {TARGET_MILLIS}: {}", verdict(met));
    Ok(met)
}
