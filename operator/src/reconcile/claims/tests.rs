use rouse_api::{claims::claimed_elsewhere, records::Sharing, route::HostPattern};
use serde_json::json;

use super::*;
use crate::{fixtures::*, model::Event};

fn claims_of(namespace: &str, hosts: &[&str]) -> Record {
    let held = hosts.iter().map(|host| (Host::of(&HostPattern::Exact((*host).into())), None));
    Record::Claims { namespace: namespace.into(), held: held.collect() }
}

fn store_after(events: impl IntoIterator<Item = Event>) -> Store {
    let sharing = Record::Sharing(Sharing { everything: false, ..Sharing::default() });
    store_of(installation(), [record(sharing), record(Record::ClaimsBegun)].into_iter().chain(events))
}

#[test]
fn hosts_and_records_concern_the_claims_but_a_status_does_not() {
    let web = route("shop/web", json!({}));
    let invalid = route("shop/bad", json!({"timeouts": {"request": "1d"}}));
    let cases = [
        (None, 1),
        (Some(Event::Synced), 1),
        (Some(written(&route("shop/web", json!({"rules": [{"hosts": ["new.test"]}]})))), 1),
        (Some(deleted(&invalid)), 1),
        (Some(record(Record::ClaimsBegun)), 1),
        (Some(written(&merged(web.clone(), json!({"status": {"conditions": []}})))), 0),
        (Some(written(&service("shop/web"))), 0),
    ];
    for (index, (event, count)) in cases.into_iter().enumerate() {
        let store = store_with(&[web.clone(), invalid.clone()]);
        assert_eq!(concerned(store, event, concerns), vec!["hostclaims"; count], "case {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_host_is_claimed_and_an_unnamed_one_is_released_after_a_minute() {
    let held = || record(claims_of("shop", &["shop.web.test"]));
    let web = || written(&route("shop/web", json!({})));
    let invalid = written(&route("shop/bad", json!({"timeouts": {"request": "1d"}})));
    let rival = written(&route("blog/web", json!({"rules": [{"hosts": ["shop.web.test"]}]})));
    let cases: [(_, _, &[&str], _); 6] = [
        (vec![web()], 0, &["shop holds 1"], None),
        (vec![web(), held()], 0, &[], None),
        (vec![web(), held(), rival], 0, &[], None),
        (vec![held()], 20, &[], Some(40)),
        (vec![held()], 60, &["shop holds 0"], None),
        (vec![held(), invalid], 60, &[], None),
    ];
    for (events, seconds, expected, next) in cases {
        let plan = plan(&store_after(events), Instant::now() + Duration::from_secs(seconds)).unwrap();
        let records = plan.records.iter().map(|(_, record)| match record {
            Record::Claims { namespace, held } => format!("{namespace} holds {}", held.len()),
            other => format!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(records), expected);
        assert_eq!(plan.requeue_after, next.map(Duration::from_secs));
    }
}

#[test]
fn the_first_plan_records_the_existing_hosts_before_it_says_that_claims_have_begun() {
    let plan = plan(&store_with(&[route("shop/web", json!({}))]), Instant::now()).unwrap();
    let records = Vec::from_iter(plan.records.into_iter().map(|(_, record)| record));
    assert_eq!(records, [claims_of("shop", &["shop.web.test"]), Record::ClaimsBegun]);
}

#[test]
fn a_released_host_goes_to_the_longest_waiter_and_a_lost_one_to_whoever_was_not_refused() {
    let refusal = claimed_elsewhere(&[&HostPattern::Exact("shop.test".into())]);
    for (owned, winner) in [(Some(claims_of("owner", &["shop.test"])), "early"), (None, "late")] {
        let routes = [("early/web", 2020, &*refusal), ("late/web", 2021, "")].map(|(path, year, message)| {
            let fields = json!({
                "metadata": {"creationTimestamp": format!("{year}-01-01T00:00:00Z")},
                "status": {"conditions": [{"type": "Ready", "message": message}]},
            });
            written(&merged(route(path, json!({"rules": [{"hosts": ["shop.test"]}]})), fields))
        });
        let mut wanted = BTreeMap::new();
        grant(&store_after(owned.map(record).into_iter().chain(routes)), &mut wanted);
        assert_eq!(Vec::from_iter(wanted.keys().map(|namespace| &**namespace)), [winner]);
    }
}
