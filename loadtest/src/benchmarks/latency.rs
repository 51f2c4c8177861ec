//! What a proxy adds to a request's time.

use anyhow::Result;
use http::HeaderValue;

use super::{Rounds, quantile};
use crate::{
    load::open::OpenLoop,
    report::{Figure, Reading, Table},
    rig::{NGINX, Rig, WARM_HOST},
};

pub(super) async fn compare(rig: &Rig, rounds: &Rounds<'_>, rate: u32) -> Result<Table> {
    let namespace = rig.namespace("latency").await?;
    let (interceptor, peers) =
        (rig.start_interceptor(&namespace, None).await?, rig.start_peers(&namespace).await?);
    let _scaler = rig.start_scaler(&namespace, &interceptor).await?;
    let proxies: Vec<_> = [&interceptor.proxy].into_iter().chain(&peers).collect();
    let load = |address| {
        OpenLoop::new(format!("http://{address}/small").parse()?, Some(HeaderValue::from_static(WARM_HOST)))
    };
    let addresses = [rig.backend].into_iter().chain(proxies.iter().map(|proxy| proxy.plain));
    let (loads, title) =
        (addresses.map(load).collect::<Result<Vec<_>>>()?, format!("Latency at {rate} requests a second"));
    let micros = rounds.interleave(&title, &loads, async |load, length| {
        let mut millis = load.run(rate, length).await?;
        Ok([0.5, 0.99].map(|fraction| quantile(&mut millis, fraction) * 1e3))
    });
    let micros = micros.await?;
    let figure = |name, at: usize| {
        let through = proxies.iter().map(|proxy| proxy.name).zip(&micros[1..]);
        let readings = through
            .chain([("No proxy", &micros[0])])
            .map(|(subject, own)| Reading { subject, value: own[at] });
        Figure::new(name, "µs", readings.collect())
    };
    // Adding no more than nginx is taking no longer, and a ratio of differences would be mostly noise.
    Ok(Table::new(
        "latency",
        title,
        vec![figure("Median", 0), figure("99th percentile", 1).within(1.0, &[NGINX])],
    ))
}
