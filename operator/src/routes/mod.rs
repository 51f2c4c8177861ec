//! The controller for both route kinds.
//!
//! Each reconciliation decides what to write from the cache alone, and then writes it. When there
//! is nothing to write, the API server hears nothing.

mod cache;
mod conditions;
mod events;
mod reconcile;
mod scaled_object;
mod shared_hosts;
mod status;

use std::{sync::Arc, time::Duration};

use cache::{Cache, Id};
use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use kube::Client;
use metrics::{Counter, Histogram};
use reconcile::{Error, Plan};
use rouse_api::route::RouteKind;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Config,
    metrics::{RECONCILE_ERRORS, RECONCILE_TIME, RECONCILES},
    work_queue::WorkQueue,
};

const CONCURRENCY: usize = 8;
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Controller {
    client: Client,
    config: Arc<Config>,
    /// By kind.
    metrics: [Metrics; 2],
}

struct Metrics {
    successes: Counter,
    failures: [Counter; 2],
    time: Histogram,
}

impl Controller {
    pub(crate) fn new(client: Client, config: Arc<Config>) -> Self {
        let metrics = RouteKind::ALL.map(|kind| {
            let name = &*kind.to_string().to_lowercase();
            Metrics {
                successes: RECONCILES.counter(&[name, "success"]),
                failures: [RECONCILES.counter(&[name, "error"]), RECONCILE_ERRORS.counter(&[name])],
                time: RECONCILE_TIME.histogram(&[name]),
            }
        });
        Self { client, config, metrics }
    }

    /// Keeps the cache current at all times, and writes only while `leading`, if that is given.
    pub(crate) async fn run(
        &self,
        mut leading: Option<watch::Receiver<bool>>,
        synced: CancellationToken,
    ) -> ! {
        let scaler_address = self.config.scaler_address(self.client.default_namespace());
        let mut feed = cache::feed(&self.client, &self.config.scope);
        let (mut cache, mut queue, mut running) =
            (Cache::default(), WorkQueue::new(), FuturesUnordered::new());
        loop {
            let may_write = feed.is_synced() && leading.as_ref().is_none_or(|leading| *leading.borrow());
            if !may_write {
                running.clear();
                queue.abandon();
            }
            tokio::select! {
                biased;
                Some(_) = OptionFuture::from(leading.as_mut().map(watch::Receiver::changed)) => {}
                Some((id, succeeded)) = running.next() => queue.finish(id, succeeded),
                events = feed.next() => {
                    events.into_iter().flat_map(|event| cache.apply(event)).for_each(|id| queue.add(id));
                    if feed.is_synced() {
                        synced.cancel();
                    }
                }
                id = queue.next(), if may_write && running.len() < CONCURRENCY => {
                    running.push(self.reconcile(Plan::new(&cache, &id, &scaler_address), id));
                }
            }
        }
    }

    async fn reconcile(&self, plan: Option<Plan>, id: Id) -> (Id, bool) {
        let Some(plan) = plan else { return (id, true) };
        let (metrics, started) = (&self.metrics[id.0 as usize], Instant::now());
        let result =
            timeout(RECONCILE_TIMEOUT, plan.carry_out(&self.client)).await.unwrap_or(Err(Error::Timeout));
        metrics.time.record(started.elapsed());
        match &result {
            Ok(()) => metrics.successes.increment(1),
            Err(error) => {
                metrics.failures.iter().for_each(|counter| counter.increment(1));
                tracing::warn!(kind = %id.0, route = %id.1, cause = rouse_platform::describe(error), "cannot reconcile; will retry");
            }
        }
        (id, result.is_ok())
    }
}
