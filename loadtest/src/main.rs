//! Benchmarks of the `rouse` binary beside nginx. `docs/performance.md` has the method.

mod cpu;
mod rig;
mod wake;

use std::process::ExitCode;

use clap::Parser;
use rig::Rig;

/// Exits with 1 if a figure misses its target.
#[derive(Parser)]
struct Arguments {
    /// Rounds of load for each proxy and reply size
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Length of each round
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=600))]
    seconds: u32,
}

fn main() -> anyhow::Result<ExitCode> {
    let Arguments { rounds, seconds } = Arguments::parse();
    rouse_testkit::cluster::isolate()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let rig = Rig::start(wake::SAMPLES).await?;
        let met = [cpu::compare(&rig, rounds, seconds).await?, wake::measure(&rig).await?];
        Ok(if met == [true; 2] { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

/// The value that `fraction` of the samples are at or below.
fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * fraction).round() as usize]
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
