//! Scales workloads in KEDA's place while KEDA cannot reach a scaler.
//!
//! KEDA has one connection to one scaler, and no keepalive on it. If that scaler's node dies, KEDA's streams and polls
//! hang for about 15 minutes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::{Client, Resource};
use rouse_api::{
    ObjectKey,
    burst::{BurstLimits, Start},
};
use rouse_demand::{Store, View};
use rouse_platform::cluster::events::{self, Severity};
use tokio::time::{Instant, sleep};

use super::{
    api::{Error, HPA_TOLERANCE, MANAGER, Scale, params, routes, with_timeout},
    clock::Clock,
    scaled_objects::{ScaledObject, ScaledObjects},
};

const WAKE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const GROWTH_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// KEDA is given this long to start the workload, by which time it has been sent four pushes.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
/// A workload whose pod is merely slow to get an address is read again this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(15);
/// A poll counts as missed once the next is due too, or after this long.
const MAX_POLL_LATENESS: Duration = Duration::from_secs(20);
const CONCURRENCY: usize = 8;

pub(super) struct Direct<'a> {
    pub(super) client: &'a Client,
    pub(super) store: &'a Store,
    pub(super) scaled_objects: &'a ScaledObjects,
}

impl Direct<'_> {
    /// Starts workloads from zero when KEDA has not. KEDA goes first, because a write at the same moment as KEDA's own
    /// would race with its poll.
    pub(super) async fn run_wakes(&self, clock: Clock) -> ! {
        let mut checks = clock.every(WAKE_CHECK_INTERVAL);
        let mut waits = HashMap::new();
        loop {
            checks.tick().await;
            let due = take_due(self.store.read(View::routes_without_pod), &mut waits, Instant::now());
            let mut attempts = Vec::new();
            for (route, waited) in &due {
                for start in self.scaled_objects.starts(route) {
                    if *waited >= GRACE_PERIOD + start.delay {
                        attempts.push(attempt(route.clone(), self.wake(route, start)));
                    }
                }
            }
            stream::iter(attempts).buffer_unordered(CONCURRENCY).collect::<()>().await;
        }
    }

    /// Grows running workloads that KEDA has stopped polling. Each poll of an active ScaledObject renews its
    /// `lastActiveTime`, so a time that stands still under demand shows that KEDA is not reaching a scaler.
    pub(super) async fn run_growth(&self) -> ! {
        // This holds the time since which each ScaledObject has had demand for more than one replica.
        let mut busy_since = HashMap::<ObjectKey, Instant>::new();
        loop {
            sleep(GROWTH_CHECK_INTERVAL).await;
            let before = std::mem::take(&mut busy_since);
            let mut attempts = Vec::new();
            for (key, object) in self.scaled_objects.lock().iter().filter(|(_, it)| !it.is_falling_back) {
                let Some(burst_limits) = &object.burst_limits else { continue };
                let Some((route, demand)) = self.store.read(|it| busiest_route(it, object)) else { continue };
                let mut since = before.get(key).copied().unwrap_or_else(Instant::now);
                let lateness = (object.polling_interval + GROWTH_CHECK_INTERVAL).min(MAX_POLL_LATENESS);
                let allowed_silence = object.polling_interval + lateness;
                if since.max(object.last_poll).elapsed() >= allowed_silence {
                    attempts.push(attempt(route.clone(), self.grow(route, burst_limits.clone(), demand)));
                    // The wait begins anew, so that a workload which is large enough is seldom read.
                    since = Instant::now();
                }
                busy_since.insert(key.clone(), since);
            }
            stream::iter(attempts).buffer_unordered(CONCURRENCY).collect::<()>().await;
        }
    }

    async fn wake(&self, route: &ObjectKey, start: Arc<Start>) -> Result<(), Error> {
        let Start { resource, name, replicas, delay } = &*start;
        let scale = Scale::read(self.client, route, resource, name).await?;
        if scale.replicas != 0 {
            return Ok(());
        }
        scale.write(*replicas, params()).await?;
        let waited = (GRACE_PERIOD + *delay).as_secs();
        let message =
            format!("KEDA had not started {} {name} after {waited} s, so the scaler did.", resource.kind);
        self.report(route, *replicas, "DirectWake", &message).await
    }

    async fn grow(&self, route: ObjectKey, burst_limits: Arc<BurstLimits>, demand: f64) -> Result<(), Error> {
        let BurstLimits { resource, name, max_replicas } = &*burst_limits;
        let scale = Scale::read(self.client, &route, resource, name).await?;
        let Some(replicas) = scale.grown_for(demand, *max_replicas) else { return Ok(()) };
        scale.write(replicas, params()).await?;
        let change = format!("{} {name} from {} to {replicas} replicas", resource.kind, scale.replicas);
        let message = format!("KEDA has stopped polling, so the scaler took {change}.");
        self.report(&route, replicas, "DirectScale", &message).await
    }

    /// Logs a write, and records it in an Event on its route.
    async fn report(&self, route: &ObjectKey, replicas: i32, reason: &str, text: &str) -> Result<(), Error> {
        tracing::warn!(%route, replicas, "scaled a workload in KEDA's place");
        let Some(kind) = self.store.read(|it| Some(it.catalog.serving(route)?.kind)) else { return Ok(()) };
        let stored = routes(self.client, kind, route).get_status(&route.name).await?;
        let message = format!("{text} Check that KEDA runs and can reach the scaler.");
        let object = stored.object_ref(&kind.resource());
        events::record(self.client, MANAGER, object, Severity::Warning, reason, &message).await;
        Ok(())
    }
}

/// Logs a write that fails, unless someone else has just written the workload.
async fn attempt(route: ObjectKey, write: impl Future<Output = Result<(), Error>>) {
    if let Err(error) = with_timeout(write).await
        && !error.is_conflict()
    {
        tracing::warn!(%route, cause = rouse_platform::describe(&error), "cannot scale the workload");
    }
}

/// The time since which a route has been without a pod, and the time to read its workload next.
#[derive(Clone, Copy)]
struct Wait {
    since: Instant,
    next_attempt: Instant,
}

/// Returns the routes that are due for an attempt, each with how long it has been without a pod.
fn take_due(
    without_pod: Vec<ObjectKey>,
    waits: &mut HashMap<ObjectKey, Wait>,
    now: Instant,
) -> Vec<(ObjectKey, Duration)> {
    let before = std::mem::take(waits);
    let mut due = Vec::new();
    for route in without_pod {
        let mut wait =
            before.get(&route).copied().unwrap_or(Wait { since: now, next_attempt: now + GRACE_PERIOD });
        if wait.next_attempt <= now {
            due.push((route.clone(), now - wait.since));
            wait.next_attempt = now + RECHECK_INTERVAL;
        }
        waits.insert(route, wait);
    }
    due
}

/// Returns the route that calls for the most replicas, with that number, if it is more than one replica can serve.
fn busiest_route(view: &View, object: &ScaledObject) -> Option<(ObjectKey, f64)> {
    let routes = object.routes.iter().filter_map(|(_, key)| view.catalog.serving(key));
    // While a route's demand is unknown, KEDA's polls fail on purpose and nothing is to change.
    let demands = routes.filter_map(|route| Some((&route.key, view.demand(route).ok()?.replicas())));
    let (key, demand) = demands.max_by(|(_, one), (_, other)| one.total_cmp(other))?;
    (demand > HPA_TOLERANCE).then(|| (key.clone(), demand))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keda_gets_its_time_afresh_for_each_wake() {
        let start = Instant::now();
        let mut waits = HashMap::new();
        let checks =
            [(0, true), (4, true), (5, true), (6, true), (20, true), (21, false), (40, true), (44, true)];
        let due = checks.map(|(second, lacks_pod)| {
            let without_pod = Vec::from_iter(lacks_pod.then(|| ObjectKey::new("shop", "web")));
            take_due(without_pod, &mut waits, start + Duration::from_secs(second)).len()
        });
        assert_eq!(due, [0, 0, 1, 0, 1, 0, 0, 0]);
    }
}
