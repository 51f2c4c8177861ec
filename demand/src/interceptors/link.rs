//! Listens to one interceptor through its demand stream, or polls its `/queue` if it has no stream.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use metrics::{Counter, Histogram};
use rouse_platform::tls::mutual::Mutual;
use rouse_proto::demand::{HEARTBEAT, WatchRequest, demand_client::DemandClient};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, error::Elapsed, sleep, timeout},
};
use tokio_util::task::AbortOnDrop;

use super::{
    dial,
    poll::{MAX_REPORT_BYTES, poll},
};
use crate::{
    config::Config,
    ledger::{Fleet, Origin},
    store::Store,
};

const SILENCE_TIMEOUT: Duration = HEARTBEAT.saturating_mul(4);
const FIRST_RETRY: Duration = Duration::from_millis(20);
/// Retries stay frequent, because a pod is listed before it listens and may take traffic soon after.
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// This many retries take longer than a pod needs to start listening.
const FAILURES_BEFORE_WARNING: u64 = 30;
/// A polled interceptor is asked for the stream again this often, in case the stream's failure was temporary.
const POLLING_PERIOD: Duration = Duration::from_secs(10);

/// What all links share.
pub(super) struct Context {
    pub(super) store: Arc<Store>,
    pub(super) config: Config,
    pub(super) mutual: Option<Arc<Mutual>>,
    pub(super) fetch_duration: Histogram,
    pub(super) fetch_errors: Counter,
}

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

/// Dropping a link stops its task and removes the interceptor's counts from the store.
pub(super) struct Link {
    pub(super) status: watch::Receiver<Status>,
    _task: AbortOnDrop,
}

impl Link {
    pub(super) fn start(origin: Origin, context: &Arc<Context>, tasks: &mut JoinSet<Infallible>) -> Self {
        let (sender, status) = watch::channel(Status::Connecting);
        let task = Task { origin, context: context.clone(), status: sender, instance: None };
        Self { status, _task: AbortOnDrop::new(tasks.spawn(task.run())) }
    }
}

struct Task {
    origin: Origin,
    context: Arc<Context>,
    status: watch::Sender<Status>,
    instance: Option<u64>,
}

impl Task {
    async fn run(mut self) -> Infallible {
        let mut pause = FIRST_RETRY;
        let mut failures = 0u64;
        loop {
            let Err(error) = self.stream().await;
            // An interceptor that fails the call may be the add-on's, which offers only `/queue`, in the clear.
            let plain_allowed = self.context.mutual.as_ref().is_none_or(|mutual| mutual.permissive);
            if matches!(error, Error::Stream(_)) && plain_allowed && self.poll_for_a_period().await {
                continue;
            }
            self.context.fetch_errors.increment(1);
            let cause = rouse_platform::describe(&error);
            if self.status.send_replace(Status::Failing) == Status::Heard {
                tracing::info!(interceptor = %self.origin.address, cause, "lost an interceptor");
                pause = FIRST_RETRY;
                failures = 0;
            }
            failures += 1;
            if failures == FAILURES_BEFORE_WARNING {
                tracing::warn!(interceptor = %self.origin.address, cause, "cannot reach an interceptor");
            }
            sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }

    async fn stream(&mut self) -> Result<Infallible, Error> {
        let started = Instant::now();
        let connect = dial::channel(self.origin.address, self.context.mutual.clone());
        let channel = timeout(SILENCE_TIMEOUT, connect).await??;
        let namespaces = match self.origin.fleet {
            Fleet::Own => Vec::new(),
            Fleet::Peer => self.context.config.scope.namespaces().to_vec(),
        };
        let mut client = DemandClient::new(channel).max_decoding_message_size(MAX_REPORT_BYTES);
        let mut reports =
            timeout(SILENCE_TIMEOUT, client.watch(WatchRequest { namespaces })).await??.into_inner();
        let mut first = true;
        loop {
            let report = timeout(SILENCE_TIMEOUT, reports.message()).await??.ok_or(Error::Ended)?;
            let instance = report.instance;
            self.context.store.apply_report(report, self.origin);
            if std::mem::take(&mut first) {
                self.set_heard(instance, started);
            }
        }
    }

    /// Returns whether every poll succeeded.
    async fn poll_for_a_period(&mut self) -> bool {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let end = Instant::now() + POLLING_PERIOD;
        while Instant::now() < end {
            let started = Instant::now();
            let polled = timeout(SILENCE_TIMEOUT, poll(&client, self.origin.address)).await;
            let Ok(Ok((instance, counts))) = polled else { return false };
            self.context.store.apply_counts(instance, counts, self.origin);
            self.set_heard(instance, started);
            tokio::time::sleep_until(started + self.context.config.poll_interval).await;
        }
        true
    }

    /// Marks the link as working. A new instance at the same address means that the interceptor has restarted.
    fn set_heard(&mut self, instance: u64, asked: Instant) {
        self.context.fetch_duration.record(asked.elapsed());
        if let Some(restarted) = self.instance.replace(instance).filter(|&before| before != instance) {
            self.context.store.remove_source(restarted);
        }
        if self.status.send_replace(Status::Heard) != Status::Heard {
            tracing::info!(interceptor = %self.origin.address, "following an interceptor");
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(instance) = self.instance {
            self.context.store.remove_source(instance);
        }
    }
}
