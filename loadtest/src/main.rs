//! Benchmarks of the `rouse` binary beside its peers. `docs/performance.md` has the method.

mod benchmarks;
mod cold_start;
mod load;
mod progress;
mod remote;
mod report;
mod rig;
mod rollout;
mod statistics;

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use benchmarks::{Benchmark, Rounds};
use clap::{Parser, ValueEnum, value_parser};
use progress::Progress;
use report::Report;
use rig::{Peer, Rig};
use tokio::signal::unix::{SignalKind, signal};

/// Measures Rouse beside each of nginx, HAProxy and Traefik that is on the PATH, and beside the KEDA
/// HTTP add-on if ADD_ON_INTERCEPTOR names its binary. KEDA_BIN_DIR adds wakes through real KEDA.
///
/// Exits with 1 if a request fails or a figure misses its target.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Arguments {
    /// Which to run. All of them if none is named
    #[arg(conflicts_with = "url")]
    benchmarks: Vec<Benchmark>,
    /// Rounds of load for each proxy and figure
    #[arg(long, default_value_t = 21, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Length of each round
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=100))]
    seconds: u64,
    /// Requests a second: 5000 for `latency`, and 100 for --url, unless it is given
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    rate: Option<u32>,
    /// Workers for each proxy in `cpu` and `latency`. Two share the cores with the load and the backends
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=2), conflicts_with = "url")]
    workers: u8,
    /// Peers to leave out although they are installed
    #[arg(long, value_name = "PEER", value_delimiter = ',', conflicts_with = "url")]
    without: Vec<Peer>,
    /// Another build of `rouse` to take the place of the peers in `cpu` and `latency`. The target is then to be
    /// within 2% of it
    #[arg(long, value_name = "BINARY", value_parser = existing_file, conflicts_with = "url")]
    baseline: Option<PathBuf>,
    /// Sends GET requests to a cluster of your own, and starts nothing. Any status but 2xx fails the run,
    /// and so does a request that takes two minutes
    #[arg(long, value_parser = load::open::url)]
    url: Option<http::Uri>,
    /// The Host header for --url. TLS still uses the name in the URL
    #[arg(long, requires = "url")]
    host: Option<http::HeaderValue>,
    /// Also writes the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also draws them as SVG files in this directory. Not with --url
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "url")]
    charts: Option<PathBuf>,
    /// Times cold starts through the ingress controller at this address. `scripts/test-node --cold-start` uses it
    #[arg(long, hide = true, conflicts_with = "url")]
    cold_start: Option<SocketAddr>,
    /// Times a rollout of the interceptors behind 2,000 attached Services, on the test cluster, and nothing else
    #[arg(long, conflicts_with_all = ["url", "benchmarks", "baseline"])]
    rollout: bool,
    /// Stops before measuring. `scripts/bench` uses it, so that a mistake does not cost a build
    #[arg(long, hide = true)]
    check: bool,
}

/// Makes the path absolute, because the components run in another directory.
fn existing_file(path: &str) -> Result<PathBuf> {
    let path = std::fs::canonicalize(path)?;
    anyhow::ensure!(path.is_file(), "it is not a file");
    Ok(path)
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    if arguments.url.is_none() && arguments.cold_start.is_none() && !arguments.rollout {
        rouse_testkit::cluster::isolate()?;
        rig::add_on_binary(&arguments.without)?;
    }
    let mut report = Report::new()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // A report without tables only tries the paths, so that a bad one does not cost a run.
    save(&arguments, &report)?;
    if arguments.check {
        return Ok(ExitCode::SUCCESS);
    }
    runtime.block_on(until_interrupted(measure(&arguments, &mut report)))?;
    report.complete = true;
    save(&arguments, &report)?;
    Ok(if report.all_met() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The first process of a PID namespace gets only the signals that it handles.
async fn until_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        // The same signal ends the children, which the work would report as their failure.
        biased;
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        result = work => result,
    }
}

fn save(Arguments { json, charts, .. }: &Arguments, report: &Report) -> Result<()> {
    if let Some(file) = json {
        report.save(file).with_context(|| format!("cannot write the JSON to {}", file.display()))?;
    }
    charts.iter().try_for_each(|directory| report.draw(directory)).context("cannot write the charts")
}

async fn measure(arguments: &Arguments, report: &mut Report) -> Result<()> {
    let progress = Progress::new();
    let rounds = Rounds {
        count: arguments.rounds,
        length: Duration::from_secs(arguments.seconds),
        progress: &progress,
    };
    let mut add = |table| {
        progress.print(&table);
        report.tables.push(table);
        save(arguments, report)
    };
    if let Some(url) = &arguments.url {
        return add(
            remote::measure(url, arguments.host.clone(), arguments.rate.unwrap_or(100), &rounds).await?
        );
    }
    if let Some(ingress) = arguments.cold_start {
        return add(cold_start::measure(ingress, &rounds).await?);
    }
    if arguments.rollout {
        return add(rollout::measure(&progress).await?);
    }
    progress.begin("Starting the API server", 1);
    let rig = Rig::start(arguments.without.clone(), arguments.baseline.clone(), arguments.workers).await?;
    let is_chosen = |benchmark: &&Benchmark| match arguments.benchmarks[..] {
        [] => **benchmark != Benchmark::Awake || rouse_testkit::cluster::has_real_keda(),
        _ => arguments.benchmarks.contains(benchmark),
    };
    for benchmark in Benchmark::value_variants().iter().filter(is_chosen) {
        add(benchmark.run(&rig, &rounds, arguments.rate.unwrap_or(5_000)).await?)?;
    }
    Ok(())
}
