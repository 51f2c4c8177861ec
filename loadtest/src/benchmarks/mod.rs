//! The benchmarks, each of which gives one table.

mod awake;
mod cpu;
mod holding;
mod latency;
mod routes;
mod tcp;
mod wake;

use std::time::Duration;

use anyhow::Result;

use crate::{progress::Progress, report::Table, rig::Rig};

/// The benchmarks run in this order, because the last two leave the API server busy.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Benchmark {
    /// CPU time per request
    Cpu,
    /// Latency at a fixed rate
    Latency,
    /// Relayed TCP, beside HAProxy in TCP mode
    Tcp,
    /// From a request to KEDA
    Wake,
    /// At rest, and for held requests
    Memory,
    /// Ten times the requests that can be held
    Overload,
    /// Up to 10,000 routes
    Routes,
    /// Wakes beside 1,000 awake apps. It needs KEDA_BIN_DIR
    Awake,
}

impl Benchmark {
    pub(crate) async fn run(self, rig: &Rig, rounds: &Rounds<'_>, rate: u32) -> Result<Table> {
        match self {
            Self::Cpu => cpu::compare(rig, rounds).await,
            Self::Latency => latency::compare(rig, rounds, rate).await,
            Self::Tcp => tcp::compare(rig, rounds).await,
            Self::Wake => wake::measure(rig, rounds.progress).await,
            Self::Memory => holding::memory(rig, rounds.progress).await,
            Self::Overload => holding::overload(rig, rounds.progress).await,
            Self::Routes => routes::measure(rig, rounds).await,
            Self::Awake => awake::measure(rig, rounds.progress).await,
        }
    }
}

pub(crate) struct Rounds<'a> {
    pub(crate) count: u32,
    pub(crate) length: Duration,
    pub(crate) progress: &'a Progress,
}

impl Rounds<'_> {
    /// Takes the subjects in turn, so that changes in the machine's speed affect all alike. Returns each one's
    /// samples, a round at a time.
    async fn interleave<S, T>(
        &self,
        stage: &str,
        subjects: &[S],
        measure: impl AsyncFn(&S, Duration) -> Result<T>,
    ) -> Result<Vec<Vec<T>>> {
        self.progress.begin(stage, (self.count as usize + 1) * subjects.len());
        let mut samples = Vec::from_iter(subjects.iter().map(|_| Vec::new()));
        for round in 0..=self.count {
            let mut turns = Vec::from_iter(subjects.iter().zip(&mut samples));
            // The order alternates, so that a steady drift favours none.
            if round % 2 == 1 {
                turns.reverse();
            }
            for (subject, samples) in turns {
                // The first round fills the pools, and does not count.
                let sample =
                    measure(subject, if round == 0 { Duration::from_secs(1) } else { self.length }).await?;
                samples.extend((round > 0).then_some(sample));
                self.progress.step();
            }
        }
        Ok(samples)
    }
}
