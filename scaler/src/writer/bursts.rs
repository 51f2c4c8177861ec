//! Raises a running workload when demand outruns it, without waiting for the HPA.
//!
//! The raise goes into the route's status first. Every scaler replica reads it there and floors the
//! route's metrics, so that the HPA's next sync agrees with the raise whichever of them it asks.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Client, Resource};
use rouse_api::{ObjectKey, burst::BurstLimits, crd::Burst, route::RouteKind};
use rouse_demand::{Store, View};
use rouse_platform::cluster::events::{self, Severity};
use serde_json::json;
use tokio::time::Instant;

use super::{
    api::{Error, HPA_TOLERANCE, MANAGER, Scale, params, patch_status, routes, with_timeout},
    clock::Clock,
    scaled_objects::ScaledObjects,
};

const KIND: RouteKind = RouteKind::InterceptorRoute;
/// Demand has to show in two checks in a row, so that one spike raises nothing.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A workload that was found large enough is not read again for this long, unless demand grows.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 16;
const TRIES: usize = 4;

/// The recent demand of a route that calls for more than one replica. Demand is in replicas throughout.
struct Pressure {
    /// The demand at the last check.
    demand: f64,
    /// Demand up to this much has been dealt with, and needs no other attempt before `met_until`.
    met: f64,
    met_until: Instant,
}

pub(super) async fn run(client: &Client, store: &Store, scaled_objects: &ScaledObjects, clock: Clock) -> ! {
    let mut pressures = HashMap::<ObjectKey, Pressure>::new();
    let mut attempts = FuturesUnordered::new();
    let mut busy = HashSet::new();
    let mut checks = clock.every(CHECK_INTERVAL);
    loop {
        tokio::select! {
            biased;
            Some((scaled_object, route, met)) = attempts.next() => {
                busy.remove(&scaled_object);
                if let Some(pressure) = pressures.get_mut(&route) {
                    pressure.met = met;
                    pressure.met_until = Instant::now() + RECHECK_INTERVAL;
                }
            }
            _ = checks.tick() => for (route, demand) in unmet(store.read(View::burst_demands), &mut pressures) {
                for (scaled_object, burst_limits) in scaled_objects.burst_limits(&route) {
                    if attempts.len() < CONCURRENCY && busy.insert(scaled_object.clone()) {
                        let route = route.clone();
                        attempts.push(async move {
                            let met = attempt(client, &route, &burst_limits, demand).await;
                            (scaled_object, route, met)
                        });
                    }
                }
            },
        }
    }
}

/// Updates `pressures`, and returns the routes whose workloads may be too small, each with its lasting demand.
fn unmet(
    demands: Vec<(ObjectKey, f64)>,
    pressures: &mut HashMap<ObjectKey, Pressure>,
) -> Vec<(ObjectKey, f64)> {
    let mut before = std::mem::take(pressures);
    let now = Instant::now();
    let mut unmet = Vec::new();
    for (route, demand) in demands.into_iter().filter(|(_, demand)| *demand > HPA_TOLERANCE) {
        let last = before.remove(&route).unwrap_or(Pressure { demand: 0.0, met: 0.0, met_until: now });
        let lasting = demand.min(last.demand);
        if lasting > HPA_TOLERANCE && (lasting > last.met || now >= last.met_until) {
            unmet.push((route.clone(), lasting));
        }
        pressures.insert(route, Pressure { demand, ..last });
    }
    unmet
}

/// Raises the workload if it is too small. Returns the demand up to which no other attempt is needed for a while.
async fn attempt(client: &Client, route: &ObjectKey, burst_limits: &BurstLimits, demand: f64) -> f64 {
    // Conflicts are common, because a workload that has just been raised changes with every pod that starts.
    let with_retries = async {
        for _ in 1..TRIES {
            match raise(client, route, burst_limits, demand).await {
                Err(error) if error.is_conflict() => {}
                result => return result,
            }
        }
        raise(client, route, burst_limits, demand).await
    };
    match with_timeout(with_retries).await {
        // KEDA is about to start the workload, so the next check tries again.
        Ok(0) => 0.0,
        Ok(replicas) if replicas >= burst_limits.max_replicas => f64::MAX,
        // Only this demand counts as met, and not all the replicas, because the HPA may be about to lower them.
        Ok(_) => demand.ceil(),
        Err(error) if error.is_conflict() => 0.0,
        Err(error) => {
            tracing::warn!(%route, cause = rouse_platform::describe(&error), "cannot raise the workload");
            f64::MAX
        }
    }
}

/// Returns the replicas that the workload has afterwards, whether or not it was raised.
async fn raise(client: &Client, route: &ObjectKey, limits: &BurstLimits, demand: f64) -> Result<i32, Error> {
    let BurstLimits { resource, name, max_replicas } = limits;
    let scale = Scale::read(client, route, resource, name).await?;
    let before = scale.replicas;
    let Some(replicas) = scale.grown_for(demand, *max_replicas) else { return Ok(before) };
    // The dry run keeps a raise that would be refused from being recorded in the route's status.
    scale.write(replicas, params().dry_run()).await?;
    let burst = Burst { time: Time(Timestamp::now()), replicas };
    let stored =
        patch_status(&routes(client, KIND, route), &route.name, json!({ "lastBurst": burst })).await?;
    scale.write(replicas, params()).await?;
    let message =
        format!("Demand outran {} {name}, which went from {before} to {replicas} replicas.", resource.kind);
    events::record(client, MANAGER, stored.object_ref(&KIND.resource()), Severity::Normal, "Burst", &message)
        .await;
    tracing::info!(%route, before, replicas, "raised the workload");
    Ok(replicas)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_demand_that_lasts_and_has_not_been_met_is_acted_on() {
        let route = ObjectKey::new("shop", "web");
        let mut pressures = HashMap::new();
        let see = |pressures: &mut _, demand| {
            unmet(vec![(route.clone(), demand)], pressures).pop().map(|(_, demand)| demand)
        };
        assert_eq!(
            [9.0, 1.0, 9.0, 4.0].map(|demand| see(&mut pressures, demand)),
            [None, None, None, Some(4.0)]
        );
        let pressure = pressures.get_mut(&route).unwrap();
        pressure.met = 4.0;
        pressure.met_until = Instant::now() + RECHECK_INTERVAL;
        assert_eq!([6.0, 6.0, 3.0].map(|demand| see(&mut pressures, demand)), [None, Some(6.0), None]);
        tokio::time::advance(RECHECK_INTERVAL).await;
        assert_eq!(see(&mut pressures, 3.0), Some(3.0));
    }
}
