//! Benchmarks of the `rouse` binary beside nginx. `docs/performance.md` has the method.

mod cpu;
mod holding;
mod memory_limit;
mod rig;
mod wake;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use rig::Rig;

/// Exits with 1 if a figure misses its target.
#[derive(Parser)]
struct Arguments {
    /// Which to run. All of them if none is named
    benchmarks: Vec<Benchmark>,
    /// Rounds of load for each proxy and reply size
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Length of each round
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=600))]
    seconds: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Cpu,
    Wake,
    Memory,
    Overload,
}

fn main() -> anyhow::Result<ExitCode> {
    let Arguments { mut benchmarks, rounds, seconds } = Arguments::parse();
    if benchmarks.is_empty() {
        benchmarks = Benchmark::value_variants().into();
    }
    rouse_testkit::cluster::isolate()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (rig, mut all_met) = (Rig::start().await?, true);
        for benchmark in benchmarks {
            all_met &= match benchmark {
                Benchmark::Cpu => cpu::compare(&rig, rounds, seconds).await?,
                Benchmark::Wake => wake::measure(&rig).await?,
                Benchmark::Memory => holding::memory(&rig).await?,
                Benchmark::Overload => holding::overload(&rig).await?,
            };
        }
        Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
