//! Polls one source in a task of its own, and keeps the latest outcome.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::tenant::{Sample, Tenant, Values};
use crate::hpa::Source;

const STALE_AFTER_INTERVALS: u32 = 3;
/// Readers wait for the first sample until the poll is this old, and after that not at all.
const FIRST_SAMPLE_WAIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(2);

pub(super) type Outcome = Result<Arc<Sample>, String>;

/// The task ends when the last reference to its poll is dropped.
pub(super) struct Poll {
    pub(super) source: Source,
    pub(super) interval: Duration,
    started: Instant,
    latest: watch::Receiver<Option<(Instant, Outcome)>>,
    _task: AbortOnDropHandle<()>,
}

impl Poll {
    pub(super) fn start(tenant: Arc<Tenant>, source: &Source, interval: Duration) -> Self {
        let (sender, latest) = watch::channel(None);
        let polled = source.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut retry = FIRST_RETRY;
            loop {
                let started = Instant::now();
                let time = Timestamp::now();
                let outcome = tenant.collect(&polled, interval).await;
                // A poll that finds no pod is retried soon, because an app and its HPA are often created together.
                let is_empty = matches!(&outcome, Ok(Values::Pods { pods, .. }) if pods.is_empty());
                let failed = outcome.is_err() || is_empty;
                let pause = if failed { retry.min(interval) } else { interval };
                retry = if failed { pause * 2 } else { FIRST_RETRY };
                let outcome = outcome.map(|values| Arc::new(Sample { time, values }));
                sender.send_replace(Some((Instant::now(), outcome)));
                sleep_until(started + pause).await;
            }
        }));
        Self { source: source.clone(), interval, started: Instant::now(), latest, _task: task }
    }

    /// Returns the latest outcome. An earlier value never covers for a failure, and a stale value is a failure.
    pub(super) async fn latest(&self) -> Outcome {
        let mut latest = self.latest.clone();
        let _ = timeout_at(self.started + FIRST_SAMPLE_WAIT, latest.wait_for(Option::is_some)).await;
        let (at, outcome) = latest.borrow().clone().ok_or("the source has not answered yet")?;
        let age = at.elapsed();
        if outcome.is_ok() && age > self.interval * STALE_AFTER_INTERVALS {
            return Err(format!(
                "the last value is stale: the source has not answered for {} s",
                age.as_secs()
            ));
        }
        outcome
    }
}
