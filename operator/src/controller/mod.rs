//! The loop that feeds every reconciler.
//!
//! Each reconciliation decides what to write from the cache alone, and then writes it. When there
//! is nothing to write, the API server hears nothing.

mod failure;
mod key;

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

pub(crate) use failure::{Failure, unless_outdated};
use futures::{
    FutureExt, StreamExt, TryFutureExt,
    future::{LocalBoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use key::CONTROLLERS;
pub(crate) use key::Key;
use kube::Client;
use metrics::{Counter, Histogram};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Config,
    cache::{self, Cache, Event},
    certificates,
    duck::{self, ObjectWatches},
    fleets, keda_pods,
    metrics::{RECONCILE_ERRORS, RECONCILE_TIME, RECONCILES},
    mirror, records, registrations, routes,
    targets::{self, Discovery},
    work_queue::WorkQueue,
};

const CONCURRENCY: usize = 8;
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Controller {
    client: Client,
    config: Config,
    webhook: registrations::Webhook,
    discovery: Discovery,
    metrics: HashMap<&'static str, Metrics>,
}

struct Metrics {
    successes: Counter,
    failures: [Counter; 2],
    time: Histogram,
}

/// What a reconciliation leaves behind, other than its writes.
#[derive(Default)]
pub(crate) struct Outcome {
    /// For the cache, which no watch would tell.
    pub(crate) learned: Option<Event>,
    pub(crate) again_in: Option<Duration>,
    /// Set by a reconciliation that failed, and still has something to tell the cache.
    pub(crate) failure: Option<Failure>,
}

type Work<'a> = LocalBoxFuture<'a, Result<Outcome, Failure>>;

fn writing<'a>(work: impl Future<Output = Result<(), Failure>> + 'a) -> Work<'a> {
    work.map_ok(|()| Outcome::default()).boxed_local()
}

impl Controller {
    pub(crate) fn new(client: Client, config: Config, webhook: registrations::Webhook) -> Self {
        let metrics = CONTROLLERS.map(|name| {
            let metrics = Metrics {
                successes: RECONCILES.counter(&[name, "success"]),
                failures: [RECONCILES.counter(&[name, "error"]), RECONCILE_ERRORS.counter(&[name])],
                time: RECONCILE_TIME.histogram(&[name]),
            };
            (name, metrics)
        });
        Self { client, config, webhook, discovery: Discovery::default(), metrics: metrics.into() }
    }

    /// Keeps the cache current at all times, and writes only while `leading`, if that is given.
    pub(crate) async fn run(
        &self,
        mut leading: Option<watch::Receiver<bool>>,
        synced: CancellationToken,
    ) -> ! {
        let mut feed = cache::feed(&self.client, &self.config);
        let mut listed_kinds = ObjectWatches::default();
        let mut cache = Cache::new(self.config.installation(&self.client));
        let (mut queue, mut running) = (WorkQueue::new(), FuturesUnordered::new());
        // Even a cluster without routes needs the record that claims have begun.
        queue.add(Key::Claims);
        loop {
            let may_write = feed.is_synced() && leading.as_ref().is_none_or(|leading| *leading.borrow());
            if !may_write {
                running.clear();
                queue.abandon();
            }
            tokio::select! {
                biased;
                Some(_) = OptionFuture::from(leading.as_mut().map(watch::Receiver::changed)) => {}
                Some((key, outcome)) = running.next() => conclude(&mut cache, &mut queue, key, outcome),
                events = feed.next() => {
                    let concerns_webhook = events.iter().any(|event| matches!(event, Event::Registration(_) | Event::Admin(..)));
                    let concerns_kinds = events.iter().any(|event| matches!(event, Event::Duck(duck::Event::Kind(..))));
                    events.into_iter().flat_map(|event| cache.apply(event)).for_each(|key| queue.add(key));
                    if concerns_webhook {
                        self.webhook.update(&cache);
                    }
                    if concerns_kinds {
                        listed_kinds.follow(&cache.duck, &self.client, &self.config.scope);
                    }
                    if feed.is_synced() {
                        cache.is_synced = true;
                        synced.cancel();
                    }
                }
                event = listed_kinds.next() => cache.apply(Event::Duck(event)).into_iter().for_each(|key| queue.add(key)),
                key = queue.next(), if may_write && running.len() < CONCURRENCY => {
                    running.push(self.carry_out(self.plan(&cache, &key, &mut queue), key));
                }
            }
        }
    }

    fn plan(&self, cache: &Cache, key: &Key, queue: &mut WorkQueue<Key>) -> Option<Work<'_>> {
        let client = &self.client;
        Some(match key {
            Key::Route(kind, route) => {
                routes::Plan::new(cache, *kind, route)?.carry_out(client).boxed_local()
            }
            Key::Mirror(service) => mirror::Plan::new(cache, service).carry_out(client).map(Ok).boxed_local(),
            Key::Claims => {
                let plan = records::claims::plan(cache)?;
                plan.recheck_at.into_iter().for_each(|due| queue.add_at(key.clone(), due));
                writing(plan.writes.carry_out(client))
            }
            Key::Ports => writing(records::ports::plan(cache)?.carry_out(client)),
            Key::KedaPolicies => writing(keda_pods::admit(cache, client)?),
            Key::Certificates => {
                queue.add_at(key.clone(), Instant::now() + certificates::RECHECK);
                let plan = cache.certificates.plan(self.config.certificates.as_ref()?, SystemTime::now());
                async { plan?.carry_out(client).await }.boxed_local()
            }
            Key::Reload(object) => cache.certificates.reload(object, client)?.boxed_local(),
            Key::Registration(registration) => writing(registrations::report(cache, registration, client)?),
            Key::Repair(kind, user) => writing(registrations::repair(cache, kind, user, client)?),
            Key::Retarget(user) => writing(registrations::retarget(cache, user, client)?),
            Key::Webhook => {
                let plan = registrations::WebhookPlan::new(cache)?;
                queue.add_at(key.clone(), plan.recheck_at);
                writing(plan.carry_out(client))
            }
            Key::Fleet(fleet) => {
                let plan = fleets::Plan::new(cache, fleet);
                plan.recheck_at.into_iter().for_each(|due| queue.add_at(key.clone(), due));
                writing(plan.carry_out(client))
            }
            Key::Workload(object) => targets::examine(cache, object, client, &self.discovery)?.boxed_local(),
            Key::ScalableKind(name) => {
                duck::kind::report(cache, name, client, &self.discovery)?.boxed_local()
            }
            Key::Adapter(adapter) => {
                writing(duck::adapter::Plan::new(&cache.duck, adapter)?.carry_out(client))
            }
            Key::Projection(kind, parent) => {
                duck::projection::Plan::new(cache, kind, parent)?.carry_out(client).boxed_local()
            }
        })
    }

    async fn carry_out(&self, work: Option<Work<'_>>, key: Key) -> (Key, Outcome) {
        let Some(work) = work else { return (key, Outcome::default()) };
        let metrics = &self.metrics[key.parts().0];
        let started = Instant::now();
        let result = timeout(RECONCILE_TIMEOUT, work).await.unwrap_or(Err(Failure::Timeout));
        let outcome =
            result.unwrap_or_else(|failure| Outcome { failure: Some(failure), ..Outcome::default() });
        metrics.time.record(started.elapsed());
        match &outcome.failure {
            None => metrics.successes.increment(1),
            Some(error) => {
                metrics.failures.iter().for_each(|counter| counter.increment(1));
                tracing::warn!(object = %key, cause = rouse_platform::describe(error), "cannot reconcile; will retry");
            }
        }
        (key, outcome)
    }
}

fn conclude(cache: &mut Cache, queue: &mut WorkQueue<Key>, key: Key, outcome: Outcome) {
    let Outcome { learned, again_in, failure } = outcome;
    queue.finish(key.clone(), failure.is_none());
    learned.into_iter().flat_map(|event| cache.apply(event)).for_each(|key| queue.add(key));
    if let Some(pause) = again_in {
        queue.add_at(key, Instant::now() + pause);
    }
}
