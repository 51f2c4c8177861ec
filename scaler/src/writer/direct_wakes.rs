//! Starts a workload from zero when KEDA has not.
//!
//! KEDA has one connection to one scaler, and no keepalive on it. If that scaler's node dies, KEDA hears of no wake
//! for about 15 minutes. KEDA still goes first, because a write at the same moment as its own would race with its poll.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use kube::Client;
use rouse_api::{ObjectKey, burst::Start};
use tokio::time::{Instant, sleep};

use super::{
    direct_scale::{self, Raise},
    scaled_objects::ScaledObjects,
};
use rouse_demand::state::State;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// KEDA has had four pushes by this time.
const PATIENCE: Duration = Duration::from_secs(5);
/// A workload whose pod is merely slow to get an address is read again this often.
const RECHECK: Duration = Duration::from_secs(15);
const CONCURRENCY: usize = 8;

pub(super) async fn run(client: &Client, state: &State, scaled_objects: &ScaledObjects) -> ! {
    let mut waits = HashMap::new();
    loop {
        sleep(LOOK_INTERVAL).await;
        let due = take_due(state.read(|_, ledger| ledger.without_a_pod()), &mut waits, Instant::now());
        let mut attempts = Vec::new();
        for (route, waited) in &due {
            let overdue =
                scaled_objects.starts(route).into_iter().filter(|start| *waited >= PATIENCE + start.delay);
            attempts.extend(overdue.map(|start| attempt(client, state, route, start)));
        }
        stream::iter(attempts).buffer_unordered(CONCURRENCY).collect::<()>().await;
    }
}

/// When a route began to want a pod, and when to look at its workload next.
#[derive(Clone, Copy)]
struct Wait {
    since: Instant,
    next_attempt: Instant,
}

/// Returns the routes that are due for an attempt, each with how long it has been without a pod.
fn take_due(
    wanting: Vec<ObjectKey>,
    waits: &mut HashMap<ObjectKey, Wait>,
    now: Instant,
) -> Vec<(ObjectKey, Duration)> {
    let before = std::mem::take(waits);
    let mut due = Vec::new();
    for route in wanting {
        let mut wait =
            before.get(&route).copied().unwrap_or(Wait { since: now, next_attempt: now + PATIENCE });
        if wait.next_attempt <= now {
            due.push((route.clone(), now - wait.since));
            wait.next_attempt = now + RECHECK;
        }
        waits.insert(route, wait);
    }
    due
}

async fn attempt(client: &Client, state: &State, route: &ObjectKey, start: Start) {
    let Start { resource, name, replicas, delay } = &start;
    let waited = (PATIENCE + *delay).as_secs();
    let explain = |before: i32| {
        (before == 0).then(|| {
            format!("KEDA had not started {} {name} after {waited} s, so the scaler did.", resource.kind)
        })
    };
    let raise = Raise { route, resource, name, replicas: *replicas, reason: "DirectWake" };
    direct_scale::attempt(client, state, raise, explain).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keda_gets_its_time_afresh_for_each_wake() {
        let start = Instant::now();
        let mut waits = HashMap::new();
        let looks =
            [(0, true), (4, true), (5, true), (6, true), (20, true), (21, false), (40, true), (44, true)];
        let due = looks.map(|(second, is_wanting)| {
            let wanting = Vec::from_iter(is_wanting.then(|| ObjectKey::new("shop", "web")));
            take_due(wanting, &mut waits, start + Duration::from_secs(second)).len()
        });
        assert_eq!(due, [0, 0, 1, 0, 1, 0, 0, 0]);
    }
}
