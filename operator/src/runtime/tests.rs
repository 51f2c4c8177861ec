//! Runs the whole loop against a fake API server, with a paused clock.

use std::{collections::BTreeSet, time::Duration};

use rouse_platform::source::Feed;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{scheduler::RESYNC_INTERVAL, work_queue::SLOTS, *};
use crate::{config::Installation, fixtures::*};

/// Delivers each batch of objects at its second, and returns the calls that the operator makes until `end`.
async fn calls_until(
    end: Duration,
    batches: Vec<(u64, Vec<Value>)>,
    respond: fn(&Call) -> Option<(u16, Value)>,
) -> Vec<Call> {
    let start = Instant::now();
    let (client, calls) = fake_api(respond);
    let mut feed = Feed::default();
    let mut producer = feed.producer();
    let store = Store::new(Installation { records: None, duck_typing: false, ..installation() });
    let watch = async {
        for (second, objects) in batches {
            tokio::time::sleep_until(start + Duration::from_secs(second)).await;
            producer.send(objects.iter().map(written).collect()).await;
        }
        sleep(end - start.elapsed()).await;
    };
    tokio::select! {
        never = Controller::new(client, store, WebhookServer::default()).run(feed, None, CancellationToken::new()) => never,
        () = watch => calls.lock().unwrap().clone(),
    }
}

fn routes(count: usize) -> Vec<Value> {
    Vec::from_iter((0..count).map(|number| route(&format!("shop/route-{number}"), json!({}))))
}

fn accept(call: &Call) -> Option<(u16, Value)> {
    Some(if call.method == "GET" { not_found() } else { (200, json!({"metadata": {}})) })
}

#[tokio::test(start_paused = true)]
async fn endpoints_are_written_at_once_while_status_writes_hang_in_every_other_slot() {
    let start = Instant::now();
    let batches = vec![(0, routes(50)), (5, vec![ingress_service("shop/front"), admin_slice("proxy", true)])];
    let hang_on_status = |call: &Call| accept(call).filter(|_| !call.uri.contains("/status"));
    let calls = calls_until(Duration::from_secs(20), batches, hang_on_status).await;
    assert_eq!(calls.iter().filter(|call| call.uri.contains("/status")).count(), SLOTS);
    let slice =
        calls.iter().find(|call| call.method == "PATCH" && call.uri.contains("/endpointslices/")).unwrap();
    assert_eq!((slice.time - start).as_secs(), 5);
}

/// No watch reports the writes here, so each status stays out of date and is written at every reconciliation.
#[tokio::test(start_paused = true)]
async fn every_key_is_reconciled_again_once_in_each_interval_and_not_all_at_once() {
    let start = Instant::now();
    let calls = calls_until(RESYNC_INTERVAL * 3, vec![(0, routes(50))], accept).await;
    let mut minutes = BTreeSet::new();
    for number in 0..50 {
        let writes = calls.iter().filter(|call| call.uri.contains(&format!("/route-{number}/status")));
        let [first, second, third] = Vec::from_iter(writes.map(|call| call.time - start))[..] else {
            panic!("route {number} was not written three times")
        };
        assert_eq!(first, Duration::ZERO);
        assert_eq!(third - second, RESYNC_INTERVAL);
        minutes.insert(second.as_secs() / 60);
    }
    assert!(minutes.len() >= 8, "the second round is bunched in the minutes {minutes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_resync_sends_nothing_when_nothing_has_changed() {
    let mut objects = vec![
        route("shop/web", json!({"ingressService": {"name": "front"}})),
        service("shop/web"),
        proxy_service(),
        admin_slice("proxy", true),
    ];
    // Each round stores what the operator has written, until it has nothing left to write.
    for _ in 0..3 {
        for call in calls_until(Duration::from_secs(1), vec![(0, objects.clone())], accept).await {
            if call.uri.contains("/status") {
                objects[0]["status"] = call.body["status"].clone();
            } else if call.method == "PATCH" {
                let name = call.body["metadata"]["name"].as_str().unwrap();
                objects.push(object("", &format!("shop/{name}"), call.body.clone()));
            }
        }
    }
    assert_eq!(objects[0]["status"]["conditions"][2]["reason"], "Reconciled", "{objects:#?}");
    let calls = calls_until(RESYNC_INTERVAL * 3, vec![(0, objects)], accept).await;
    assert!(calls.is_empty(), "{calls:#?}");
}
