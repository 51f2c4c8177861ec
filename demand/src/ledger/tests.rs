use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rouse_proto::{
    demand::{self, Arrivals as Step},
    queue::Count,
};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const OWN: Origin = origin(Fleet::Own, 1);
const SECOND_OWN: Origin = origin(Fleet::Own, 2);
const PEER: Origin = origin(Fleet::Peer, 3);

const fn origin(fleet: Fleet, host: u8) -> Origin {
    Origin { fleet, address: SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, host)), 9090) }
}

/// Returns the requests that were reported in the minute before `now`.
fn arrivals(ledger: &Ledger, host: Option<&str>, now: u64) -> u64 {
    ledger.steps_within(&key(), host, MINUTE, at(now)).sum()
}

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

/// Returns the snapshot of an interceptor whose requests all came `age` seconds ago.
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
    ledger.apply(snapshot(1, 2, 30, 50), OWN, at(0));
    ledger.apply(snapshot(2, 3, 12, 5), OWN, at(0));
    let expected = Activity {
        concurrency: 5,
        held: 0,
        need: Need::None,
        last_request: Some(at(0) - Duration::from_secs(5)),
        ..Activity::default()
    };
    assert_eq!(ledger.activity(&key()), expected);
    assert_eq!([0, 10, 55].map(|now| arrivals(&ledger, None, now)), [42, 12, 0]);
}

#[test]
fn a_hosts_requests_come_from_a_snapshot_and_then_from_its_total() {
    let host = |total, history| demand::HostDemand { name: "a.test".into(), total, history };
    let mut ledger = Ledger::default();
    let mut first = snapshot(1, 0, 30, 50);
    first.routes[0].hosts = vec![host(10, vec![Step { age_ms: 50_000, count: 10 }])];
    ledger.apply(first, OWN, at(0));
    ledger.apply(change(1, RouteDemand { hosts: vec![host(14, Vec::new())], ..route(0, 40) }), OWN, at(1));
    let within = |host, now| arrivals(&ledger, Some(host), now);
    assert_eq!([within("a.test", 1), within("a.test", 20), within("b.test", 1)], [14, 4, 0]);
}

#[test]
fn reconnecting_counts_no_request_twice() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 0, 10, 0), OWN, at(0));
    ledger.apply(change(1, route(1, 15)), OWN, at(1));
    ledger.remove_source(1);
    assert_eq!(ledger.apply(snapshot(1, 1, 17, 0), OWN, at(2)).last(), Some(&key()));
    assert_eq!(arrivals(&ledger, None, 2), 17);
    assert_eq!(ledger.activity(&key()).concurrency, 1);
}

#[test]
fn a_departed_interceptor_takes_its_concurrency_and_leaves_its_history() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 4, 10, 0), OWN, at(0));
    assert_eq!(ledger.remove_source(1), [key()]);
    assert_eq!(ledger.activity(&key()), Activity { last_request: Some(at(0)), ..Activity::default() });
    assert_eq!(arrivals(&ledger, None, 59), 10);
}

#[test]
fn a_silent_interceptor_keeps_its_counts_for_a_bounded_time() {
    let mut ledger = Ledger::default();
    let catalog = Catalog::default();
    ledger.apply(snapshot(1, 4, 10, 0), OWN, at(0));
    ledger.apply(Report { instance: 1, ..Report::default() }, OWN, at(10));
    assert_eq!(ledger.expire(&catalog, at(39)), []);
    assert_eq!(ledger.activity(&key()).concurrency, 4);
    assert_eq!(ledger.expire(&catalog, at(40)), [key()]);
    assert!(!ledger.has_data());
    ledger.remove_source(1);
    ledger.expire(&catalog, at(10) + RETENTION);
    assert!(ledger.sources.is_empty() && ledger.arrivals.is_empty());
}

#[test]
fn a_route_is_unknown_while_its_only_interceptor_is_silent_and_known_once_that_has_gone() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 4, 10, 0), PEER, at(0));
    ledger.apply(Report { instance: 2, snapshot: true, routes: Vec::new() }, OWN, at(20));
    ledger.expire(&Catalog::default(), at(30));
    assert!(!ledger.knows(&key()) && ledger.knows(&ObjectKey::new("blog", "web")));
    ledger.remove_source(1);
    assert!(ledger.knows(&key()));
}

#[test]
fn a_route_that_is_removed_or_left_out_of_a_snapshot_has_no_requests() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 4, 10, 0), OWN, at(0));
    ledger.apply(snapshot(2, 4, 10, 0), OWN, at(0));
    assert_eq!(ledger.apply(change(1, RouteDemand { removed: true, ..route(4, 10) }), OWN, at(1)), [key()]);
    assert_eq!(ledger.apply(Report { instance: 2, snapshot: true, routes: vec![] }, OWN, at(1)), [key()]);
    assert_eq!(ledger.total_concurrency(), 0);
}

#[test]
fn a_polled_total_shows_requests_only_when_it_moves() {
    let mut ledger = Ledger::default();
    let catalog = Catalog::default();
    let mut poll = |request_count, now| {
        let counts =
            [("shop/web".to_owned(), Count { request_count: Some(request_count), ..Count::default() })];
        ledger.apply_counts(1, counts.into(), OWN, &catalog, at(now));
        ledger.activity(&key()).last_request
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
    ledger.apply(snapshot(1, 2, 2, 0), PEER, at(0));
    assert!(!ledger.has_data());
    ledger.apply(snapshot(2, 3, 3, 0), OWN, at(0));
    assert_eq!([ledger.activity(&key()).concurrency, ledger.total_concurrency()], [5, 3]);
}

#[test]
fn a_silent_fleet_stays_unknown_for_as_long_as_it_is_listed() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(2, 1, 1, 0), PEER, at(0));
    for second in [31, 3_600] {
        // Our own interceptor once had a request for the route too, which says nothing about the other's.
        ledger.apply(snapshot(1, 0, 1, second), OWN, at(second));
        ledger.expire(&Catalog::default(), at(second));
        assert!(!ledger.knows(&key()), "{second}");
    }
    ledger.remove_source(2);
    assert!(ledger.knows(&key()));
}

#[test]
fn a_listed_fleet_that_was_never_heard_makes_only_its_own_namespace_unknown() {
    let mut ledger = Ledger::default();
    let address = PEER.address;
    ledger.apply(snapshot(1, 0, 1, 0), OWN, at(0));
    ledger.fleets =
        vec![ListedFleet { namespace: Some("shop".into()), addresses: vec![address], ready: vec![address] }];
    assert!(!ledger.knows(&key()) && ledger.knows(&ObjectKey::new("blog", "web")));
    ledger.apply(snapshot(2, 0, 0, 0), PEER, at(0));
    assert!(ledger.knows(&key()));
}

#[test]
fn an_idle_route_is_unknown_while_a_ready_interceptor_has_never_been_heard() {
    let mut ledger = Ledger::default();
    let addresses = vec![OWN.address, SECOND_OWN.address];
    ledger.apply(snapshot(1, 0, 1, 0), OWN, at(0));
    ledger.fleets = vec![ListedFleet { namespace: None, ready: addresses.clone(), addresses }];
    assert!(ledger.knows(&key()) && !ledger.knows(&ObjectKey::new("blog", "web")));
    ledger.apply(snapshot(1, 0, 1, 60), OWN, at(60));
    assert!(!ledger.knows(&key()));
}

#[test]
fn a_part_of_the_demand_is_not_taken_for_the_whole() {
    let mut ledger = Ledger::default();
    let addresses = vec![OWN.address, SECOND_OWN.address];
    ledger.fleets =
        vec![ListedFleet { namespace: None, ready: addresses.clone(), addresses: addresses.clone() }];
    let estimates = |ledger: &Ledger| (ledger.estimated_concurrency(&key()), ledger.unheard_factor(&key()));
    ledger.apply(snapshot(1, 3, 10, 5), OWN, at(0));
    assert_eq!(estimates(&ledger), (6.0, 2.0));

    ledger.apply(snapshot(2, 1_000, 1_000, 5), SECOND_OWN, at(0));
    assert_eq!(estimates(&ledger), (1_003.0, 1.0));

    ledger.apply(snapshot(1, 3, 10, 0), OWN, at(30));
    ledger.expire(&Catalog::default(), at(30));
    assert_eq!(estimates(&ledger), (1_003.0, 2.0));
    // Only the requests since the second interceptor fell silent are doubled.
    ledger.apply(change(1, route(3, 15)), OWN, at(40));
    assert_eq!(ledger.estimated_arrivals(&key(), None, MINUTE, at(40)), 10 + 1_000 + 2 * 5);

    ledger.remove_source(2);
    ledger.fleets = vec![ListedFleet { namespace: None, ready: addresses[..1].into(), addresses }];
    assert_eq!(estimates(&ledger), (3.0, 1.0));
}

#[test]
fn a_long_request_lingers_from_its_end() {
    let mut ledger = Ledger::default();
    ledger.apply(snapshot(1, 1, 1, 0), OWN, at(0));
    ledger.apply(change(1, RouteDemand { idle_ms: 600_000, ..route(0, 1) }), OWN, at(600));
    assert_eq!(ledger.activity(&key()).active_until(None, MINUTE), at(660));
}
