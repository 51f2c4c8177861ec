//! Load on a user's own cluster.

use anyhow::Result;
use http::{HeaderValue, Uri};

use crate::{
    benchmarks::Rounds,
    load::open::OpenLoop,
    report::{Figure, Table},
    statistics::quantile,
};

/// The first request is timed apart, since it may have to wake the app.
pub(crate) async fn measure(
    url: &Uri,
    host: Option<HeaderValue>,
    rate: u32,
    rounds: &Rounds<'_>,
) -> Result<Table> {
    let load = OpenLoop::new(url.clone(), host)?;
    rounds.progress.begin("Sending a first request", 1);
    let first = load.once().await?;
    let mut millis = Vec::new();
    rounds.progress.begin(&format!("Sending {rate} requests a second"), rounds.count as usize);
    for _ in 0..rounds.count {
        millis.extend(load.run(rate, rounds.length).await?);
        rounds.progress.step();
    }
    let quantiles = [("Median", 0.5), ("90th percentile", 0.9), ("99th percentile", 0.99), ("Slowest", 1.0)];
    let figures = [("First request", first)]
        .into_iter()
        .chain(quantiles.map(|(name, at)| (name, quantile(&mut millis, at))));
    let figures = figures.map(|(name, value)| Figure::of(name, "ms", value)).collect();
    Ok(Table::new("url", format!("{} requests at {rate} a second", millis.len()), figures))
}
