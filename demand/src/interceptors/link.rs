//! Follows one interceptor, through its demand stream or failing that by polling.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use rouse_proto::demand::{HEARTBEAT, WatchRequest, demand_client::DemandClient};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{Instant, error::Elapsed, sleep, timeout},
};

use super::{Context, dial, poll};
use crate::ledger::Fleet;

const SILENCE_TIMEOUT: Duration = HEARTBEAT.saturating_mul(4);
const FIRST_RETRY: Duration = Duration::from_millis(20);
/// Short, because a pod is listed before it listens and may take traffic soon after.
const LAST_RETRY: Duration = Duration::from_millis(500);
/// More than a pod needs to start listening.
const FAILURES_BEFORE_WARNING: u64 = 30;
/// A snapshot holds every route that has had a request.
pub(super) const MAX_REPORT_BYTES: usize = 256 << 20;
/// A polled interceptor is asked for the stream again this often, in case its failure was passing.
const POLLING_SPELL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Connecting,
    Heard,
    Failing,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot connect")]
    Connect(#[from] tonic::transport::Error),
    #[error("the stream failed: {}", .0.message())]
    Stream(#[from] tonic::Status),
    #[error("the stream ended")]
    Ended,
    #[error("the stream went silent")]
    Silent(#[from] Elapsed),
}

/// Dropping it stops the task and retires the interceptor's counts.
pub(super) struct Link {
    pub(super) status: watch::Receiver<Status>,
    task: AbortHandle,
}

impl Link {
    pub(super) fn start(
        address: SocketAddr,
        fleet: Fleet,
        context: Arc<Context>,
        tasks: &mut JoinSet<Infallible>,
    ) -> Self {
        let (sender, status) = watch::channel(Status::Connecting);
        let task = Task { address, fleet, context, status: sender, instance: None };
        Self { status, task: tasks.spawn(task.run()) }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Task {
    address: SocketAddr,
    fleet: Fleet,
    context: Arc<Context>,
    status: watch::Sender<Status>,
    instance: Option<u64>,
}

impl Task {
    async fn run(mut self) -> Infallible {
        let (mut pause, mut failures) = (FIRST_RETRY, 0u64);
        loop {
            let Err(error) = self.stream().await;
            // Only a peer that turned the call down may be one without the stream.
            let plain_allowed = self.context.mutual.as_ref().is_none_or(|mutual| mutual.permissive);
            if matches!(error, Error::Stream(_)) && plain_allowed && self.poll_for_a_spell().await {
                continue;
            }
            self.context.fetch_errors.increment(1);
            let cause = rouse_platform::describe(&error);
            if self.status.send_replace(Status::Failing) == Status::Heard {
                tracing::info!(interceptor = %self.address, cause, "lost an interceptor");
                (pause, failures) = (FIRST_RETRY, 0);
            }
            failures += 1;
            if failures == FAILURES_BEFORE_WARNING {
                tracing::warn!(interceptor = %self.address, cause, "cannot reach an interceptor");
            }
            sleep(pause).await;
            pause = LAST_RETRY.min(pause * 2);
        }
    }

    async fn stream(&mut self) -> Result<Infallible, Error> {
        let started = Instant::now();
        let channel =
            timeout(SILENCE_TIMEOUT, dial::channel(self.address, self.context.mutual.clone())).await??;
        let namespaces = match self.fleet {
            Fleet::Own => Vec::new(),
            Fleet::Peer => self.context.scope.namespaces().to_vec(),
        };
        let mut client = DemandClient::new(channel).max_decoding_message_size(MAX_REPORT_BYTES);
        let mut reports =
            timeout(SILENCE_TIMEOUT, client.watch(WatchRequest { namespaces })).await??.into_inner();
        let mut first = true;
        loop {
            let report = timeout(SILENCE_TIMEOUT, reports.message()).await??.ok_or(Error::Ended)?;
            let instance = report.instance;
            self.context.state.report(report, self.fleet);
            if std::mem::take(&mut first) {
                self.heard(instance, started);
            }
        }
    }

    /// Returns whether every poll succeeded.
    async fn poll_for_a_spell(&mut self) -> bool {
        let (poller, end) = (poll::Poller::new(self.address), Instant::now() + POLLING_SPELL);
        while Instant::now() < end {
            let started = Instant::now();
            let Ok(Ok((instance, counts))) = timeout(SILENCE_TIMEOUT, poller.poll()).await else {
                return false;
            };
            self.context.state.polled(instance, counts, self.fleet);
            self.heard(instance, started);
            tokio::time::sleep_until(started + self.context.poll_interval).await;
        }
        true
    }

    fn heard(&mut self, instance: u64, asked: Instant) {
        self.context.fetch_duration.record(asked.elapsed());
        self.context.state.locate(instance, self.address);
        if let Some(restarted) = self.instance.replace(instance).filter(|&before| before != instance) {
            self.context.state.retire(restarted);
        }
        if self.status.send_replace(Status::Heard) != Status::Heard {
            tracing::info!(interceptor = %self.address, "following an interceptor");
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(instance) = self.instance {
            self.context.state.retire(instance);
        }
    }
}
