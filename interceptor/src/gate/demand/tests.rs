use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use rouse_api::ObjectKey;
use rouse_proto::demand::{HEARTBEAT, Need, Report, RouteDemand};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{reporter::BATCH_INTERVAL, tracked::MISS_MEMORY, *};
use crate::gate::endpoints::{
    EndpointSet, Snapshot,
    tests::{endpoint_set, snapshot},
};

struct Fixture {
    reporter: Arc<Reporter>,
    endpoints: Arc<EndpointSet<()>>,
    demand: Arc<Demand>,
    reports: BoxStream<'static, Report>,
}

impl Fixture {
    async fn new() -> Self {
        let reporter = Arc::new(Reporter::new());
        let endpoints = endpoint_set();
        let demand = reporter.track(
            &ObjectKey::new("shop", "web"),
            RouteSettings {
                endpoints: endpoints.clone(),
                window: Duration::from_secs(60),
                start_timeout: Duration::from_secs(600),
                wake_with: Vec::new(),
                is_attached: false,
                hosts: Default::default(),
            },
        );
        let running = reporter.clone();
        tokio::spawn(async move { running.run().await });
        let mut reports = reporter.clone().subscribe(CancellationToken::new()).boxed();
        let first = reports.next().await.unwrap();
        assert!(first.snapshot && first.routes.is_empty());
        Self { reporter, endpoints, demand, reports }
    }

    /// Returns the next change, and how long it took to come.
    async fn next(&mut self) -> (RouteDemand, Duration) {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(60) {
            if let Some(route) = self.reports.next().await.unwrap().routes.pop() {
                return (route, start.elapsed());
            }
        }
        panic!("no change was reported");
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_request_goes_out_at_once_and_the_rest_in_a_batch() {
    let mut fixture = Fixture::new().await;
    for round in 0..2 {
        let first = fixture.demand.begin();
        let (report, delay) = fixture.next().await;
        assert_eq!((report.concurrency, report.total, delay), (1, round * 10 + 1, Duration::ZERO));

        (0..9).for_each(|_| drop(fixture.demand.begin()));
        drop(first);
        let (report, delay) = fixture.next().await;
        assert_eq!((report.concurrency, report.total, delay), (0, round * 10 + 10, BATCH_INTERVAL));
        sleep(BATCH_INTERVAL * 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_miss_goes_out_at_once_on_a_busy_route_and_follows_the_pod() {
    let mut fixture = Fixture::new().await;
    let _request = fixture.demand.begin();
    fixture.next().await;
    fixture.demand.miss();
    let (report, delay) = fixture.next().await;
    assert_eq!((report.need(), delay), (Need::Pod, Duration::ZERO));

    fixture.endpoints.update(Snapshot { starting: [[10, 0, 0, 1].into()].into(), ..snapshot(0, usize::MAX) });
    assert_eq!(fixture.next().await.0.need(), Need::Starting);
    fixture.endpoints.update(snapshot(1, usize::MAX));
    assert_eq!(fixture.next().await.0.need(), Need::None);
}

#[tokio::test(start_paused = true)]
async fn a_miss_that_left_nothing_held_is_forgotten() {
    let mut fixture = Fixture::new().await;
    drop(fixture.demand.begin());
    fixture.demand.miss();
    assert_eq!(fixture.next().await.0.need(), Need::Pod);
    let (report, delay) = fixture.next().await;
    assert_eq!((report.need(), delay), (Need::None, MISS_MEMORY));
}

#[tokio::test(start_paused = true)]
async fn a_late_subscriber_gets_the_history_and_then_heartbeats() {
    let fixture = Fixture::new().await;
    (0..3).for_each(|_| drop(fixture.demand.begin()));
    sleep(Duration::from_secs(20)).await;

    let mut late = fixture.reporter.clone().subscribe(CancellationToken::new()).boxed();
    let route = late.next().await.unwrap().routes.remove(0);
    assert_eq!((route.total, route.idle_ms), (3, 20_000));
    assert_eq!(route.history.iter().map(|step| (step.age_ms, step.count)).collect::<Vec<_>>(), [(20_000, 3)]);

    let start = Instant::now();
    assert_eq!((late.next().await.unwrap().routes, start.elapsed()), (vec![], HEARTBEAT));
}

/// Each of the routes names all that follow it, so a walk that visited a route once for each way there would not end.
#[tokio::test(start_paused = true)]
async fn a_wake_reaches_each_route_of_a_dense_group_once() {
    let reporter = Reporter::new();
    let keys = Vec::from_iter((0..100).map(|number| ObjectKey::new("shop", &format!("app-{number}"))));
    let demands = Vec::from_iter(keys.iter().enumerate().map(|(index, key)| {
        let settings = RouteSettings {
            endpoints: endpoint_set(),
            window: Duration::from_secs(60),
            start_timeout: Duration::from_secs(600),
            wake_with: keys[index + 1..].to_vec(),
            is_attached: false,
            hosts: Default::default(),
        };
        reporter.track(key, settings)
    }));
    let reporter = Arc::new(reporter);
    let mut reports = reporter.clone().subscribe(CancellationToken::new()).boxed();
    reports.next().await;
    let _request = demands[0].begin();
    demands[0].miss();
    tokio::spawn(async move { reporter.run().await });
    let mut woken = Vec::from_iter(reports.next().await.unwrap().routes.into_iter().map(|route| route.name));
    woken.retain(|name| name != "app-0");
    woken.sort();
    let mut members = Vec::from_iter(keys[1..].iter().map(|key| key.name.to_string()));
    members.sort();
    assert_eq!(woken, members);
}

#[tokio::test(start_paused = true)]
async fn a_late_subscriber_learns_when_a_long_request_ended() {
    let fixture = Fixture::new().await;
    let request = fixture.demand.begin();
    sleep(Duration::from_secs(600)).await;
    drop(request);
    sleep(Duration::from_secs(20)).await;

    let mut late = fixture.reporter.clone().subscribe(CancellationToken::new()).boxed();
    let route = late.next().await.unwrap().routes.remove(0);
    assert!((19_000..=20_000).contains(&route.idle_ms), "{}", route.idle_ms);
}
