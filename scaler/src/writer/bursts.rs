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
use kube::{
    Api, Client, Resource,
    api::{DynamicObject, Patch},
};
use rouse_api::{ObjectKey, burst::Leeway, crd::Burst, route::RouteKind};
use rouse_platform::cluster::events::{self, Severity};
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::{
    Error, HPA_TOLERANCE, MANAGER, WRITE_TIMEOUT, params, patch_status, routes, scaled_objects::ScaledObjects,
};
use rouse_demand::state::State;

const KIND: RouteKind = RouteKind::InterceptorRoute;
/// Demand has to show in two looks in a row, so that one spike raises nothing.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A workload that was found large enough is not read again for this long, unless demand grows.
const RECHECK: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 16;
const TRIES: usize = 4;

/// What is known of one route that has demand for more than one replica.
struct Pressure {
    /// In replicas, at the last look.
    demand: f64,
    /// The demand that needs no other attempt before this time.
    settled: (f64, Instant),
}

pub(super) async fn run(client: &Client, state: &State, scaled_objects: &ScaledObjects) -> ! {
    let mut pressures = HashMap::<ObjectKey, Pressure>::new();
    let (mut raising, mut busy, mut looks) =
        (FuturesUnordered::new(), HashSet::new(), interval(LOOK_INTERVAL));
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            Some((id, settled)) = raising.next() => {
                let (scaled_object, route) = id;
                busy.remove(&scaled_object);
                if let Some(pressure) = pressures.get_mut(&route) {
                    pressure.settled = (settled, Instant::now() + RECHECK);
                }
            }
            _ = looks.tick() => for (route, demand) in look(state.burst_demands(), &mut pressures) {
                for (key, leeway) in scaled_objects.leeways(&route) {
                    if raising.len() < CONCURRENCY && busy.insert(key.clone()) {
                        let route = route.clone();
                        raising.push(async move {
                            let settled = attempt(client, &route, &leeway, demand).await;
                            ((key, route), settled)
                        });
                    }
                }
            },
        }
    }
}

/// Returns the routes whose workloads may be too small, with their lasting demand.
fn look(
    demands: Vec<(ObjectKey, f64)>,
    pressures: &mut HashMap<ObjectKey, Pressure>,
) -> Vec<(ObjectKey, f64)> {
    let (mut before, now) = (std::mem::take(pressures), Instant::now());
    let pressing =
        demands.into_iter().filter(|(_, demand)| *demand > HPA_TOLERANCE).filter_map(|(route, demand)| {
            let last = before.remove(&route).unwrap_or(Pressure { demand: 0.0, settled: (0.0, now) });
            let (lasting, (settled, until)) = (demand.min(last.demand), last.settled);
            pressures.insert(route.clone(), Pressure { demand, ..last });
            (lasting > HPA_TOLERANCE && (lasting > settled || now >= until)).then_some((route, lasting))
        });
    pressing.collect()
}

/// Returns the demand that needs no other attempt for a while.
async fn attempt(client: &Client, route: &ObjectKey, leeway: &Leeway, demand: f64) -> f64 {
    // A workload that has just been raised changes with every pod that starts.
    let persisting = async {
        for _ in 1..TRIES {
            match raise(client, route, leeway, demand).await {
                Err(Error::Api(kube::Error::Api(status))) if status.is_conflict() => {}
                result => return result,
            }
        }
        raise(client, route, leeway, demand).await
    };
    match timeout(WRITE_TIMEOUT, persisting).await.unwrap_or_else(|late| Err(late.into())) {
        // KEDA is about to start it.
        Ok(0) => 0.0,
        Ok(replicas) if replicas >= leeway.max_replicas => f64::MAX,
        // Not the replicas, which the HPA may be about to lower.
        Ok(_) => demand.ceil(),
        Err(Error::Api(kube::Error::Api(status))) if status.is_conflict() => 0.0,
        Err(error) => {
            tracing::warn!(%route, cause = rouse_platform::describe(&error), "cannot raise the workload");
            f64::MAX
        }
    }
}

/// Returns the workload's replicas.
async fn raise(client: &Client, route: &ObjectKey, leeway: &Leeway, demand: f64) -> Result<i32, Error> {
    let workloads = Api::<DynamicObject>::namespaced_with(client.clone(), &route.namespace, &leeway.resource);
    let scale = workloads.get_scale(&leeway.name).await?;
    let (before, version) =
        (scale.spec.and_then(|spec| spec.replicas).unwrap_or(0), scale.metadata.resource_version);
    let replicas = (demand.ceil() as i32).min(leeway.max_replicas);
    if before == 0 || replicas <= before || demand <= f64::from(before) * HPA_TOLERANCE {
        return Ok(before);
    }
    // With the version that was read, this can neither lower the workload nor start it from zero.
    let patch =
        Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}}));
    // A raise that would be refused leaves no record.
    workloads.patch_scale(&leeway.name, &params().dry_run(), &patch).await?;
    let burst = Burst { time: Time(Timestamp::now()), replicas };
    let stored =
        patch_status(&routes(client, KIND, route), &route.name, json!({ "lastBurst": burst })).await?;
    workloads.patch_scale(&leeway.name, &params(), &patch).await?;
    let message = format!(
        "Demand outran {} {}, which went from {before} to {replicas} replicas.",
        leeway.resource.kind, leeway.name
    );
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
        let (route, mut pressures) = (ObjectKey::new("shop", "web"), HashMap::new());
        let see = |pressures: &mut _, demand| {
            look(vec![(route.clone(), demand)], pressures).pop().map(|(_, demand)| demand)
        };
        assert_eq!(
            [9.0, 1.0, 9.0, 4.0].map(|demand| see(&mut pressures, demand)),
            [None, None, None, Some(4.0)]
        );
        pressures.get_mut(&route).unwrap().settled = (4.0, Instant::now() + RECHECK);
        assert_eq!([6.0, 6.0, 3.0].map(|demand| see(&mut pressures, demand)), [None, Some(6.0), None]);
        tokio::time::advance(RECHECK).await;
        assert_eq!(see(&mut pressures, 3.0), Some(3.0));
    }
}
