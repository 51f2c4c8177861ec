//! What a proxy adds to a request's time.

use anyhow::{Context, Result};
use http::HeaderValue;

use super::Rounds;
use crate::{
    load::open::OpenLoop,
    report::{Figure, Reading, Table},
    rig::{NGINX, Rig, WARM_HOST},
    statistics::quantile,
};

pub(super) async fn compare(rig: &Rig, rounds: &Rounds<'_>, rate: u32) -> Result<Table> {
    let namespace = rig.namespace("latency").await?;
    let contestants = rig.start_contestants(&namespace).await?;
    let load = |(name, address)| {
        let host = Some(HeaderValue::from_static(WARM_HOST));
        Ok((name, OpenLoop::new(format!("http://{address}/small").parse()?, host)?))
    };
    let subjects =
        contestants.proxies.iter().map(|proxy| (proxy.name, proxy.plain)).chain([("No proxy", rig.backend)]);
    let loads = subjects.map(load).collect::<Result<Vec<_>>>()?;
    let title = format!("Latency at {rate} requests a second");
    let micros = rounds.interleave(&title, &loads, async |(name, load), length| {
        let hint = || {
            format!("{name} failed a request. If it cannot keep up on this machine, use --rate or --without")
        };
        let mut millis = load.run(rate, length).await.with_context(hint)?;
        Ok([0.5, 0.99].map(|fraction| quantile(&mut millis, fraction) * 1e3))
    });
    let micros = micros.await?;
    let figure = |name, at: usize| {
        let readings = loads.iter().zip(&micros).map(|((subject, _), rounds)| {
            Reading::new(subject, rounds.iter().map(|round| round[at]).collect())
        });
        Figure::new(name, "µs", readings.collect())
    };
    // The target compares whole latencies, because a ratio of what each proxy adds would be mostly noise.
    Ok(Table::new(
        "latency",
        title,
        vec![figure("Median", 0), rig.with_target(figure("99th percentile", 1), 1.0, &[NGINX])],
    ))
}
