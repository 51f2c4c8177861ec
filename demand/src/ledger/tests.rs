use rouse_proto::{demand::Arrivals as Step, queue::Count};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn at(seconds: u64) -> Duration {
    Duration::from_secs(1_000 + seconds)
}

fn key() -> ObjectKey {
    ObjectKey::new("shop", "web")
}

fn route(concurrency: u64, total: u64) -> RouteDemand {
    RouteDemand {
        namespace: "shop".into(),
        name: "web".into(),
        concurrency,
        total,
        window_ms: 60_000,
        ..Default::default()
    }
}

/// Of an interceptor whose requests all came `age` seconds ago.
fn snapshot(instance: u64, concurrency: u64, total: u64, age: u64) -> Report {
    let history = vec![Step { age_ms: age * 1_000, count: total }];
    let route = RouteDemand { history, idle_ms: age * 1_000, ..route(concurrency, total) };
    Report { instance, snapshot: true, routes: vec![route] }
}

fn change(instance: u64, route: RouteDemand) -> Report {
    Report { instance, snapshot: false, routes: vec![route] }
}

#[test]
fn a_new_scaler_learns_concurrency_and_history_from_snapshots() {
    let mut ledger = Ledger::default();
    assert!(!ledger.has_data());
    ledger.apply(snapshot(1, 2, 30, 50), Fleet::Own, at(0));
    ledger.apply(snapshot(2, 3, 12, 5), Fleet::Own, at(0));
    let expected = Reading {
        concurrency: 5,
        held: 0,
        need: Need::None,
        last_request: Some(at(0) - Duration::from_secs(5)),
        ..Reading::default()
    };
    assert_eq!(ledger.reading(&key()), expected);
    assert_eq!([0, 10, 55].map(|now| ledger.arrivals_within(&key(), MINUTE, at(now))), [42, 12, 0]);
}

#[test]
fn a_hosts_requests_come_from_a_snapshot_and_then_from_its_total() {
    let host = |total, history| demand::HostDemand { name: "a.test".into(), total, history };
    let (mut ledger, mut first) = (Ledger::default(), snapshot(1, 0, 30, 50));
    first.routes[0].hosts = vec![host(10, vec![Step { age_ms: 50_000, count: 10 }])];
    ledger.apply(first, Fleet::Own, at(0));
    ledger.apply(
        change(1, RouteDemand { hosts: vec![host(14, Vec::new())], ..route(0, 40) }),
        Fleet::Own,
        at(1),
    );
    let within = |host, now| ledger.arrivals_for_host(&key(), host, MINUTE, at(now));
    assert_eq!([within("a.test", 1), within("a.test", 20), within("b.test", 1)], [14, 4, 0]);
}

#[test]
fn reconnecting_counts_no_request_twice() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 0, 10, 0), Fleet::Own, at(0));
    ledger.apply(change(1, route(1, 15)), Fleet::Own, at(1));
    ledger.retire(1);
    assert_eq!(ledger.apply(snapshot(1, 1, 17, 0), Fleet::Own, at(2)).last(), Some(&key()));
    assert_eq!(ledger.arrivals_within(&key(), MINUTE, at(2)), 17);
    assert_eq!(ledger.reading(&key()).concurrency, 1);
}

#[test]
fn a_departed_interceptor_takes_its_concurrency_and_leaves_its_history() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 4, 10, 0), Fleet::Own, at(0));
    assert_eq!(ledger.retire(1), [key()]);
    assert_eq!(ledger.reading(&key()), Reading { last_request: Some(at(0)), ..Reading::default() });
    assert_eq!(ledger.arrivals_within(&key(), MINUTE, at(59)), 10);
}

#[test]
fn a_silent_interceptor_keeps_its_counts_for_a_bounded_time() {
    let (mut ledger, catalog) = (Ledger::default(), Catalog::default());
    ledger.apply(snapshot(1, 4, 10, 0), Fleet::Own, at(0));
    ledger.apply(Report { instance: 1, ..Report::default() }, Fleet::Own, at(10));
    assert_eq!(ledger.expire(&catalog, at(39)), []);
    assert_eq!(ledger.reading(&key()).concurrency, 4);
    assert_eq!(ledger.expire(&catalog, at(40)), [key()]);
    assert!(!ledger.has_data());
    ledger.retire(1);
    ledger.expire(&catalog, at(10) + MEMORY);
    assert!(ledger.sources.is_empty() && ledger.arrivals.is_empty());
}

#[test]
fn a_route_is_unknown_while_its_only_interceptor_is_silent_and_known_once_that_has_gone() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 4, 10, 0), Fleet::Peer, at(0));
    ledger.apply(Report { instance: 2, snapshot: true, routes: Vec::new() }, Fleet::Own, at(20));
    ledger.expire(&Catalog::default(), at(30));
    assert!(!ledger.knows(&key()) && ledger.knows(&ObjectKey::new("blog", "web")));
    ledger.retire(1);
    assert!(ledger.knows(&key()));
}

#[test]
fn a_route_that_is_removed_or_left_out_of_a_snapshot_has_no_requests() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 4, 10, 0), Fleet::Own, at(0));
    ledger.apply(snapshot(2, 4, 10, 0), Fleet::Own, at(0));
    assert_eq!(
        ledger.apply(change(1, RouteDemand { removed: true, ..route(4, 10) }), Fleet::Own, at(1)),
        [key()]
    );
    assert_eq!(
        ledger.apply(Report { instance: 2, snapshot: true, routes: vec![] }, Fleet::Own, at(1)),
        [key()]
    );
    assert_eq!(ledger.total_concurrency(), 0);
}

#[test]
fn a_polled_total_shows_requests_only_when_it_moves() {
    let (mut ledger, catalog) = (Ledger::default(), Catalog::default());
    let mut poll = |request_count, now| {
        let counts =
            [("shop/web".to_owned(), Count { request_count: Some(request_count), ..Count::default() })];
        ledger.apply_counts(1, counts.into(), Fleet::Own, &catalog, at(now));
        ledger.reading(&key()).last_request
    };
    assert_eq!(
        [poll(900, 0), poll(900, 1), poll(901, 2), poll(901, 3)],
        [None, None, Some(at(2)), Some(at(2))]
    );
    assert_eq!(poll(3, 4), Some(at(4)), "a restart");
}

#[test]
fn a_peer_adds_to_a_routes_demand_but_is_not_one_of_our_interceptors() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 2, 2, 0), Fleet::Peer, at(0));
    assert!(!ledger.has_data());
    ledger.apply(snapshot(2, 3, 3, 0), Fleet::Own, at(0));
    assert_eq!([ledger.reading(&key()).concurrency, ledger.total_concurrency()], [5, 3]);
}

#[test]
fn a_silent_fleet_stays_unknown_for_as_long_as_it_is_listed() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(2, 1, 1, 0), Fleet::Peer, at(0));
    for second in [31, 3_600] {
        // Our own interceptor once had a request for the route too, which says nothing about the other's.
        ledger.apply(snapshot(1, 0, 1, second), Fleet::Own, at(second));
        ledger.expire(&Catalog::default(), at(second));
        assert!(!ledger.knows(&key()), "{second}");
    }
    ledger.retire(2);
    assert!(ledger.knows(&key()));
}

#[test]
fn a_listed_fleet_that_was_never_heard_makes_only_its_own_namespace_unknown() {
    let mut ledger = Ledger::default();
    let address = "10.0.0.1:9090".parse().unwrap();
    ledger.apply(snapshot(1, 0, 1, 0), Fleet::Own, at(0));
    ledger.set_fleets(vec![Listed {
        namespace: Some("shop".into()),
        addresses: vec![address],
        ready: vec![address],
    }]);
    assert!(!ledger.knows(&key()) && ledger.knows(&ObjectKey::new("blog", "web")));
    ledger.apply(snapshot(2, 0, 0, 0), Fleet::Peer, at(0));
    ledger.locate(2, address);
    assert!(ledger.knows(&key()));
}

#[test]
fn an_idle_route_is_unknown_while_a_ready_interceptor_has_never_been_heard() {
    let mut ledger = Ledger::default();
    let addresses = Vec::from(["10.0.0.1:9090", "10.0.0.2:9090"].map(|text| text.parse().unwrap()));
    ledger.apply(snapshot(1, 0, 1, 0), Fleet::Own, at(0));
    ledger.locate(1, addresses[0]);
    ledger.set_fleets(vec![Listed { namespace: None, ready: addresses.clone(), addresses }]);
    assert!(ledger.knows(&key()) && !ledger.knows(&ObjectKey::new("blog", "web")));
    ledger.apply(snapshot(1, 0, 1, 60), Fleet::Own, at(60));
    assert!(!ledger.knows(&key()));
}

#[test]
fn a_part_of_the_demand_is_not_taken_for_the_whole() {
    let mut ledger = Ledger::default();
    let addresses = Vec::from(["10.0.0.1:9090", "10.0.0.2:9090"].map(|text| text.parse().unwrap()));
    ledger.set_fleets(vec![Listed {
        namespace: None,
        ready: addresses.clone(),
        addresses: addresses.clone(),
    }]);
    let estimates = |ledger: &Ledger| (ledger.estimated_concurrency(&key()), ledger.unheard_factor(&key()));
    ledger.apply(snapshot(1, 3, 10, 5), Fleet::Own, at(0));
    ledger.locate(1, addresses[0]);
    assert_eq!(estimates(&ledger), (6.0, 2.0));

    ledger.apply(snapshot(2, 1_000, 1_000, 5), Fleet::Own, at(0));
    ledger.locate(2, addresses[1]);
    assert_eq!(estimates(&ledger), (1_003.0, 1.0));

    ledger.apply(snapshot(1, 3, 10, 0), Fleet::Own, at(30));
    ledger.expire(&Catalog::default(), at(30));
    assert_eq!(estimates(&ledger), (1_003.0, 2.0));
    // Only the requests since it fell silent are doubled.
    ledger.apply(change(1, route(3, 15)), Fleet::Own, at(40));
    let count = |span| ledger.arrivals_within(&key(), span, at(40));
    assert_eq!(ledger.estimated_arrivals(&key(), MINUTE, at(40), count), 10 + 1_000 + 2 * 5);

    ledger.retire(2);
    ledger.set_fleets(vec![Listed { namespace: None, ready: addresses[..1].into(), addresses }]);
    assert_eq!(estimates(&ledger), (3.0, 1.0));
}
