//! The loop that feeds every reconciler.
//!
//! Each reconciliation decides what to write from the cache alone, and then writes it. When there
//! is nothing to write, the API server hears nothing.

use std::{collections::HashMap, fmt, time::Duration};

use futures::{
    FutureExt, StreamExt, TryFutureExt,
    future::{LocalBoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use kube::Client;
use metrics::{Counter, Histogram};
use rouse_api::{ObjectKey, route::RouteKind};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Config,
    cache::{self, Cache, Event},
    children, fleets,
    metrics::{RECONCILE_ERRORS, RECONCILE_TIME, RECONCILES},
    mirror, registrations, routes,
    work_queue::WorkQueue,
};

const CONCURRENCY: usize = 8;
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);
const CONTROLLERS: [&str; 7] = [
    "httpscaledobject",
    "interceptorroute",
    "endpointslice",
    "httpscalingcomponents",
    "externalscalerregistration",
    "trigger",
    "webhook",
];

/// Something to reconcile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Route(RouteKind, ObjectKey),
    /// The EndpointSlices of this ingress Service.
    Mirror(ObjectKey),
    Fleet(ObjectKey),
    Registration(ObjectKey),
    /// An object of this kind with a trigger that the webhook has not seen.
    Repair(&'static str, ObjectKey),
    Webhook,
}

impl Key {
    fn parts(&self) -> (&'static str, Option<&ObjectKey>) {
        match self {
            Self::Route(kind, key) => (CONTROLLERS[*kind as usize], Some(key)),
            Self::Mirror(key) => (CONTROLLERS[2], Some(key)),
            Self::Fleet(key) => (CONTROLLERS[3], Some(key)),
            Self::Registration(key) => (CONTROLLERS[4], Some(key)),
            Self::Repair(_, key) => (CONTROLLERS[5], Some(key)),
            Self::Webhook => (CONTROLLERS[6], None),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (controller, Some(key)) => write!(f, "{controller} {key}"),
            (controller, None) => f.write_str(controller),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot {0}")]
    Api(&'static str, #[source] kube::Error),
    #[error(transparent)]
    Child(#[from] children::Error),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("the API server has not begun to call the webhook for its type")]
    NotRewritten,
    #[error("cannot make the webhook's certificate")]
    Certificate(#[from] rcgen::Error),
}

impl Failure {
    pub(crate) fn status(error: kube::Error) -> Self {
        Self::Api("write the status", error)
    }
}

/// A write that lost to a newer version or to a deletion needs no retry: that change has an event.
pub(crate) fn unless_outdated<T>(
    action: &'static str,
    result: kube::Result<T>,
) -> Result<Option<T>, Failure> {
    match result {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        result => result.map(Some).map_err(|error| Failure::Api(action, error)),
    }
}

pub(crate) struct Controller {
    client: Client,
    config: Config,
    webhook: registrations::Webhook,
    metrics: HashMap<&'static str, Metrics>,
}

struct Metrics {
    successes: Counter,
    failures: [Counter; 2],
    time: Histogram,
}

type Work<'a> = LocalBoxFuture<'a, Result<(), Failure>>;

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
        Self { client, config, webhook, metrics: metrics.into() }
    }

    /// Keeps the cache current at all times, and writes only while `leading`, if that is given.
    pub(crate) async fn run(
        &self,
        mut leading: Option<watch::Receiver<bool>>,
        synced: CancellationToken,
    ) -> ! {
        let mut feed = cache::feed(&self.client, &self.config);
        let mut cache = Cache::new(self.config.installation(&self.client));
        let (mut queue, mut running) = (WorkQueue::new(), FuturesUnordered::new());
        loop {
            let may_write = feed.is_synced() && leading.as_ref().is_none_or(|leading| *leading.borrow());
            if !may_write {
                running.clear();
                queue.abandon();
            }
            tokio::select! {
                biased;
                Some(_) = OptionFuture::from(leading.as_mut().map(watch::Receiver::changed)) => {}
                Some((key, succeeded)) = running.next() => queue.finish(key, succeeded),
                events = feed.next() => {
                    let concerns_webhook = events.iter().any(|event| matches!(event, Event::Registration(_) | Event::Admin(..)));
                    events.into_iter().flat_map(|event| cache.apply(event)).for_each(|key| queue.add(key));
                    if concerns_webhook {
                        self.webhook.update(&cache);
                    }
                    if feed.is_synced() {
                        synced.cancel();
                    }
                }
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
            Key::Mirror(service) => mirror::plan(cache, service).carry_out(client).err_into().boxed_local(),
            Key::Registration(registration) => {
                registrations::report(cache, registration, client)?.boxed_local()
            }
            Key::Repair(kind, user) => registrations::repair(cache, kind, user, client)?.boxed_local(),
            Key::Webhook => {
                let plan = registrations::WebhookPlan::new(cache)?;
                queue.add_at(key.clone(), plan.recheck_at);
                plan.carry_out(client).boxed_local()
            }
            Key::Fleet(fleet) => {
                let plan = fleets::Plan::new(cache, fleet);
                plan.recheck_at.into_iter().for_each(|due| queue.add_at(key.clone(), due));
                plan.carry_out(client).boxed_local()
            }
        })
    }

    async fn carry_out(&self, work: Option<Work<'_>>, key: Key) -> (Key, bool) {
        let Some(work) = work else { return (key, true) };
        let (metrics, started) = (&self.metrics[key.parts().0], Instant::now());
        let result = timeout(RECONCILE_TIMEOUT, work).await.unwrap_or(Err(Failure::Timeout));
        metrics.time.record(started.elapsed());
        match &result {
            Ok(()) => metrics.successes.increment(1),
            Err(error) => {
                metrics.failures.iter().for_each(|counter| counter.increment(1));
                tracing::warn!(object = %key, cause = rouse_platform::describe(error), "cannot reconcile; will retry");
            }
        }
        (key, result.is_ok())
    }
}
