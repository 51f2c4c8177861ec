//! Grows a running workload while KEDA has stopped polling it.
//!
//! KEDA's polls and the HPA's questions hang on the same dead connection as its [wakes](super::direct_wakes). Each poll
//! of an active ScaledObject renews its `lastActiveTime`, so one that stands still under demand shows that.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use kube::Client;
use rouse_api::{ObjectKey, burst::Leeway};
use tokio::time::{Instant, sleep};

use super::{
    HPA_TOLERANCE,
    direct_scale::{self, Raise},
    scaled_objects::{Polled, ScaledObjects},
};
use rouse_demand::{replicas::steady_demand, state::State};

const LOOK_INTERVAL: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 8;

pub(super) async fn run(client: &Client, state: &State, scaled_objects: &ScaledObjects) -> ! {
    // This has the time from which each ScaledObject has had demand for more than one replica.
    let mut busy_since = HashMap::<ObjectKey, Instant>::new();
    loop {
        sleep(LOOK_INTERVAL).await;
        let before = std::mem::take(&mut busy_since);
        let mut raises = Vec::new();
        for Polled { key, routes, leeway, last_poll, interval } in scaled_objects.polled() {
            let Some((route, demand)) = busiest(state, routes).filter(|(_, demand)| *demand > HPA_TOLERANCE)
            else {
                continue;
            };
            let since = before.get(&key).copied().unwrap_or_else(Instant::now);
            let patience = 2 * interval + LOOK_INTERVAL;
            // The wait begins anew after each attempt, so that a workload which is large enough is seldom read.
            let is_due = since.max(last_poll).elapsed() >= patience;
            busy_since.insert(key, if is_due { Instant::now() } else { since });
            raises.extend(is_due.then(|| grow(client, state, route, leeway, demand)));
        }
        stream::iter(raises).buffer_unordered(CONCURRENCY).collect::<()>().await;
    }
}

/// Returns the route that calls for the most replicas, with that number.
fn busiest(state: &State, routes: Vec<ObjectKey>) -> Option<(ObjectKey, f64)> {
    state.read(|catalog, ledger| {
        // While demand is unknown, KEDA's polls fail on purpose and nothing is to change.
        let demands = routes.into_iter().filter(|key| ledger.knows(key)).filter_map(|key| {
            let demand = steady_demand(catalog.serving(&key)?, ledger, state.now());
            Some((key, demand))
        });
        demands.max_by(|(_, one), (_, other)| one.total_cmp(other))
    })
}

async fn grow(client: &Client, state: &State, route: ObjectKey, leeway: Leeway, demand: f64) {
    let Leeway { resource, name, max_replicas } = &leeway;
    let replicas = (demand.ceil() as i32).min(*max_replicas);
    let explain = |before: i32| {
        let is_too_small = before > 0 && replicas > before && demand > f64::from(before) * HPA_TOLERANCE;
        is_too_small.then(|| {
            format!("KEDA has stopped polling, so the scaler took {} {name} from {before} to {replicas} replicas.", resource.kind)
        })
    };
    direct_scale::attempt(
        client,
        state,
        Raise { route: &route, resource, name, replicas, reason: "DirectScale" },
        explain,
    )
    .await;
}
