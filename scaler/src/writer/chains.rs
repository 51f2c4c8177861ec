//! Learns which attached routes call each other as they wake, and records that in the caller's status.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Client, api::DynamicObject};
use rouse_api::{
    crd::{LearnedWake, Wake},
    route::{MAX_LEARNED, Observed, RouteKind},
};
use rouse_demand::{Call, Store, View};
use serde_json::json;
use tokio::time::sleep;

use super::api::{Error, WRITE_INTERVAL, patch_status, routes, with_timeout};

/// A call is part of a wake for this long after the caller has turned ready.
const AFTER_WAKE: Duration = Duration::from_secs(60);
/// A route that has woken this many times in a row without calling another no longer wakes that one.
const WAKES_TO_FORGET: usize = 3;

/// What a call shows, if it came during its caller's wake.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Evidence {
    caller_woke: Timestamp,
    /// The called route woke no earlier than its caller. Otherwise the call only confirms what is known already.
    was_followed: bool,
}

pub(super) async fn run(client: &Client, store: &Store) -> ! {
    let mut calls = store.subscribe_to_calls();
    // Each call is written at most once for one wake of its caller.
    let mut written = HashMap::<Call, Evidence>::new();
    loop {
        // Calls that overflow the channel are left for the next wake.
        let Ok(call) = calls.recv().await else { continue };
        let Some(evidence) = store.read(|view| evidence(view, &call)) else { continue };
        written.retain(|known, earlier| {
            store.read(|view| current_wake(view, known)) == Some(earlier.caller_woke)
        });
        if written.insert(call.clone(), evidence) == Some(evidence) {
            continue;
        }
        if let Err(error) = with_timeout(record(client, &call, evidence)).await {
            tracing::warn!(route = %call.caller, cause = rouse_platform::describe(&error), "cannot record a chain");
        }
        sleep(WRITE_INTERVAL).await;
    }
}

/// Returns when the caller's wake began, if that is under way or has only just ended.
fn current_wake(view: &View, Call { caller, .. }: &Call) -> Option<Timestamp> {
    let record = view.record(caller);
    let began = record.waking?.time.0;
    let took = record.last_wake.and_then(|wake| wake.start_milliseconds).unwrap_or(0);
    let end = began.checked_add(Duration::from_millis(took.unsigned_abs()) + AFTER_WAKE).ok()?;
    (view.activity(caller).waking || Timestamp::now() < end).then_some(began)
}

fn evidence(view: &View, call: &Call) -> Option<Evidence> {
    view.catalog.serving(&call.caller).filter(|route| route.learns_chains)?;
    let caller_woke = current_wake(view, call)?;
    let was_followed = view.record(&call.called).waking.is_some_and(|wake| wake.time.0 >= caller_woke);
    Some(Evidence { caller_woke, was_followed })
}

async fn record(client: &Client, Call { caller, called }: &Call, evidence: Evidence) -> Result<(), Error> {
    let routes = routes(client, RouteKind::InterceptorRoute, caller);
    let mut learned = Observed::from_object(&routes.get_status(&caller.name).await?).learned.into_vec();
    let last_called = Time(Timestamp::now());
    if let Some(known) = learned.iter_mut().find(|known| *known.route == *called.name) {
        known.last_called = last_called;
    } else if evidence.was_followed && learned.len() < MAX_LEARNED {
        learned.push(LearnedWake { route: called.name.to_string(), last_called });
    } else {
        return Ok(());
    }
    patch_status(&routes, &caller.name, json!({ "learnedWakeWith": learned })).await?;
    Ok(())
}

/// Returns what a route that is waking again still knows, if it has forgotten anything.
pub(super) fn after_forgetting(route: &DynamicObject, learns_chains: bool) -> Option<Vec<LearnedWake>> {
    let wakes: Vec<Wake> =
        serde_json::from_value(route.data["status"]["recentWakes"].clone()).unwrap_or_default();
    let mut learned = Observed::from_object(route).learned.into_vec();
    let before = learned.len();
    let wakes_since = |known: &LearnedWake| wakes.iter().filter(|wake| wake.time > known.last_called).count();
    learned.retain(|known| learns_chains && wakes_since(known) < WAKES_TO_FORGET);
    (learned.len() < before).then_some(learned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_is_forgotten_after_three_wakes_without_a_call_or_when_learning_is_off() {
        let at = |minute| format!("2026-01-01T00:0{minute}:00Z");
        let wakes = [4, 3, 2].map(
            |minute| json!({"time": at(minute), "method": "", "path": "", "userAgent": "", "source": ""}),
        );
        let learned = json!([{"route": "old", "lastCalled": at(1)}, {"route": "new", "lastCalled": at(2)}]);
        let route =
            |wakes| json!({"metadata": {}, "status": {"recentWakes": wakes, "learnedWakeWith": learned}});
        let kept = |wakes: &[_], learns| {
            let kept = after_forgetting(&serde_json::from_value(route(json!(wakes))).unwrap(), learns)?;
            Some(Vec::from_iter(kept.into_iter().map(|known| known.route)))
        };
        assert_eq!(kept(&wakes, true), Some(vec!["new".into()]));
        assert_eq!(kept(&wakes[1..], true), None);
        assert_eq!(kept(&wakes[1..], false), Some(Vec::new()));
    }
}
