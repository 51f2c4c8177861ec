//! The main loop feeds events to the store, queues the keys that they concern, and runs the plans.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use kube::Client;
use metrics::{Counter, Histogram};
use rouse_platform::source::Feed;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval_at, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    dispatch::{self, Work},
    scheduler::{RESYNC_INTERVAL, Scheduler},
    webhook::WebhookServer,
};
use crate::{
    metrics::{RECONCILE_ERRORS, RECONCILE_TIME, RECONCILES},
    model::{Change, Event, Key, Kind},
    store::{Discovery, ScalableKindWatches, Store},
    write::{Failure, Outcome},
};

const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Controller {
    client: Client,
    store: Store,
    scheduler: Scheduler,
    watches: ScalableKindWatches,
    webhook: WebhookServer,
}

impl Controller {
    pub(super) fn new(client: Client, store: Store, webhook: WebhookServer) -> Self {
        Self {
            client,
            store,
            webhook,
            scheduler: Scheduler::default(),
            watches: ScalableKindWatches::default(),
        }
    }

    /// Keeps the store current at all times, but writes only while `leading` is true or absent.
    /// `synced` is cancelled once every watch has delivered its first list.
    pub(super) async fn run(
        mut self,
        mut feed: Feed<Event>,
        mut leading: Option<watch::Receiver<bool>>,
        synced: CancellationToken,
    ) -> ! {
        let client = self.client.clone();
        let discovery = Discovery::default();
        let labels = dispatch::RECONCILERS.into_iter().flat_map(|(_, labels)| labels);
        let metrics = HashMap::from_iter(labels.map(|&label| (label, Metrics::new(label))));
        let mut running = FuturesUnordered::new();
        let mut resync = interval_at(Instant::now() + RESYNC_INTERVAL, RESYNC_INTERVAL);
        resync.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let may_write = feed.is_synced() && leading.as_ref().is_none_or(|leading| *leading.borrow());
            if !may_write {
                running.clear();
                self.scheduler.requeue_running();
            }
            tokio::select! {
                biased;
                Some(_) = OptionFuture::from(leading.as_mut().map(watch::Receiver::changed)) => {}
                Some((key, outcome)) = running.next() => self.finish(key, outcome),
                mut events = feed.next() => {
                    if feed.is_synced() && !synced.is_cancelled() {
                        events.push(Event::Synced);
                        synced.cancel();
                    }
                    self.apply(events);
                }
                event = self.watches.next() => self.apply([event]),
                // A replica that may not write takes nothing from its queues, so its timers would pile up.
                _ = resync.tick(), if may_write => {
                    for key in dispatch::concerns(&Change::Resync, &self.store) {
                        self.scheduler.resync(key);
                    }
                }
                key = self.scheduler.next(), if may_write => {
                    let work = dispatch::plan(&self.store, &key, &client, &discovery);
                    running.push(reconcile(key, work, &metrics));
                }
            }
        }
    }

    fn apply(&mut self, events: impl IntoIterator<Item = Event>) {
        let mut webhook_is_stale = false;
        let mut watches_are_stale = false;
        for event in events {
            for change in self.store.apply(event) {
                webhook_is_stale |= matches!(change, Change::Registrations(_) | Change::Admin(Kind::Service));
                watches_are_stale |= matches!(change, Change::AllowedKinds);
                for key in dispatch::concerns(&change, &self.store) {
                    self.scheduler.queue_of(&key).add(key);
                }
            }
        }
        if webhook_is_stale {
            self.webhook.update(&self.store);
        }
        if watches_are_stale {
            self.watches.update(&self.store, &self.client);
        }
    }

    fn finish(&mut self, key: Key, outcome: Outcome) {
        let queue = self.scheduler.queue_of(&key);
        queue.finish(key.clone(), outcome.failure.is_none());
        if let Some(pause) = outcome.requeue_after {
            queue.requeue_at(key, Instant::now() + pause);
        }
        self.apply(outcome.learned);
    }
}

struct Metrics {
    successes: Counter,
    failures: Counter,
    /// This counts the same as `failures`, under controller-runtime's other name for it.
    errors: Counter,
    time: Histogram,
}

impl Metrics {
    fn new(controller: &str) -> Self {
        Self {
            successes: RECONCILES.counter(&[controller, "success"]),
            failures: RECONCILES.counter(&[controller, "error"]),
            errors: RECONCILE_ERRORS.counter(&[controller]),
            time: RECONCILE_TIME.histogram(&[controller]),
        }
    }
}

async fn reconcile(key: Key, work: Option<Work<'_>>, metrics: &HashMap<&str, Metrics>) -> (Key, Outcome) {
    let Some(work) = work else { return (key, Outcome::default()) };
    let (controller, object) = key.controller();
    let metrics = &metrics[controller];
    let started = Instant::now();
    let result = timeout(RECONCILE_TIMEOUT, work).await.unwrap_or(Err(Failure::Timeout));
    let outcome = result.unwrap_or_else(|failure| Outcome { failure: Some(failure), ..Outcome::default() });
    metrics.time.record(started.elapsed());
    if let Some(failure) = &outcome.failure {
        metrics.failures.increment(1);
        metrics.errors.increment(1);
        let object = object.map_or(controller.into(), |object| format!("{controller} {object}"));
        tracing::warn!(%object, cause = rouse_platform::describe(failure), "cannot reconcile; will retry");
    } else {
        metrics.successes.increment(1);
    }
    (key, outcome)
}
