use std::{future::poll_fn, net::SocketAddr, sync::atomic::AtomicUsize, task::Poll, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tokio::time::{Instant, sleep};

use super::{slow_start::FIRST_WINDOW, *};
use crate::{
    gate::demand::{Reporter, RouteSettings},
    net::Address,
};
use rouse_api::{ObjectKey, service::PortRef};

const UNCAPPED: usize = usize::MAX;

impl ConnectionPool for () {
    fn rebalance(&self) {}
}

pub(crate) fn endpoint_set() -> Arc<EndpointSet<()>> {
    let service = ObjectKey::new("shop", "web");
    Arc::new(EndpointSet::new(
        Destination {
            service,
            port: PortRef::Number(80),
            tls: None,
            max_requests_per_pod: None,
            releases_early: false,
        },
        Arc::default(),
        &Arc::default(),
    ))
}

pub(crate) fn snapshot(pods: u16, cap: usize) -> Snapshot<()> {
    let pod = |port| {
        let address = Address::Pod { address: SocketAddr::from(([127, 0, 0, 1], port)), other_family: None };
        Arc::new(Endpoint::new(address, Arc::default(), false))
    };
    Snapshot { ready: (0..pods).map(pod).collect(), cap, ..Snapshot::default() }
}

type Waiter = BoxFuture<'static, Result<Permit<()>, Problem>>;

fn waiter(set: &Arc<EndpointSet<()>>, position: Position) -> Waiter {
    let set = set.clone();
    let mut waiter = async move { set.enqueue(position, AffinityKey::default()).outcome().await }.boxed();
    assert!((&mut waiter).now_or_never().is_none(), "the request was not held");
    waiter
}

/// Holds `count` requests, then lets one pod answer each after `latency(requests in flight)`.
/// Returns the most that were in flight at once, and when the last one was released.
async fn release(count: usize, latency: fn(usize) -> Duration) -> (usize, Duration) {
    let set = endpoint_set();
    let start = Instant::now();
    let waiters: Vec<_> = (0..count).map(|_| waiter(&set, Position::next())).collect();
    set.update(snapshot(1, UNCAPPED));
    let requests = waiters.into_iter().map(|waiter| {
        tokio::spawn(async move {
            let mut permit = waiter.await.unwrap();
            let seen = (permit.endpoint.load(), start.elapsed());
            sleep(latency(seen.0)).await;
            permit.answered();
            seen
        })
    });
    let seen = futures::future::try_join_all(requests.collect::<Vec<_>>()).await.unwrap();
    seen.into_iter().fold(Default::default(), |most, seen| (most.0.max(seen.0), most.1.max(seen.1)))
}

#[tokio::test(start_paused = true)]
async fn a_saturated_pod_is_not_given_more_at_once() {
    let (most_in_flight, _) = release(8_000, |load| Duration::from_micros(500) * load as u32).await;
    assert!(most_in_flight <= FIRST_WINDOW * 4, "{most_in_flight}");
}

#[tokio::test(start_paused = true)]
async fn nor_is_one_that_takes_seconds_for_each_answer() {
    let shared_core = |load| Duration::from_millis(800 + 50 * load as u64);
    let (most_in_flight, _) = release(8_000, shared_core).await;
    assert!(most_in_flight <= FIRST_WINDOW * 8, "{most_in_flight}");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_slow_but_not_full_gets_twice_as_many_each_time_that_it_answers() {
    let (_, last_release) = release(8_000, |_| Duration::from_secs(2)).await;
    assert!((10..20).contains(&last_release.as_secs()), "{last_release:?}");
    let (_, last_long_poll) = release(8_000, |_| Duration::from_secs(30)).await;
    assert!(last_long_poll <= Duration::from_secs(5 * 30), "{last_long_poll:?}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_pod_gets_little_at_first_and_does_not_starve_the_queue() {
    let set = endpoint_set();
    let waiters: Vec<_> = (0..8_000).map(|_| tokio::spawn(waiter(&set, Position::next()))).collect();
    set.update(snapshot(1, UNCAPPED));
    let mut released = Vec::new();
    for millis in [50, 5_000, 10_000, 240_000] {
        sleep(Duration::from_millis(millis)).await;
        released.push(waiters.iter().filter(|waiter| waiter.is_finished()).count());
    }
    assert_eq!(released, [32, 128, 512, 8_000]);
}

#[tokio::test(start_paused = true)]
async fn nor_does_one_that_turns_slow_after_some_fast_answers() {
    static RELEASED: AtomicUsize = AtomicUsize::new(0);
    let latency = |_| match RELEASED.fetch_add(1, SeqCst) {
        ..500 => Duration::from_millis(1),
        number => Duration::from_millis(200 + number as u64 * 7_919 % 1_800),
    };
    let (_, last_release) = release(2_500, latency).await;
    assert!(last_release < Duration::from_secs(10), "{last_release:?}");
}

#[tokio::test(start_paused = true)]
async fn a_fast_pod_is_not_kept_waiting_and_a_later_one_gets_its_share() {
    let (_, last_release) = release(8_000, |_| Duration::from_millis(1)).await;
    assert!(last_release < Duration::from_millis(250), "{last_release:?}");

    let set = endpoint_set();
    let requests = (0..8_000).map(|_| waiter(&set, Position::next())).map(|waiter| {
        tokio::spawn(async move {
            let mut permit = waiter.await.unwrap();
            sleep(Duration::from_micros(500) * permit.endpoint.load() as u32).await;
            permit.answered();
            permit.endpoint.clone()
        })
    });
    let requests: Vec<_> = requests.collect();
    set.update(snapshot(1, UNCAPPED));
    sleep(Duration::from_secs(1)).await;
    let first = set.snapshot().ready[0].clone();
    let mut both = snapshot(2, UNCAPPED);
    both.ready[0] = first.clone();
    set.update(both);
    let served_by = futures::future::try_join_all(requests).await.unwrap();
    let later = served_by.iter().filter(|pod| !Arc::ptr_eq(pod, &first)).count();
    assert!((2_500..3_500).contains(&later), "{later}");
}

#[tokio::test(start_paused = true)]
async fn requests_leave_in_order_of_arrival_and_newcomers_do_not_jump_the_line() {
    let set = endpoint_set();
    let early = Position::next();
    let late = Position::next();
    let mut second = waiter(&set, late);
    let mut first = waiter(&set, early);
    set.update(snapshot(1, 1));
    let permit = (&mut first).now_or_never().unwrap().unwrap();
    assert!((&mut second).now_or_never().is_none());
    drop(permit);
    assert!(set.try_permit(AffinityKey::default).is_none());
    assert!(second.now_or_never().unwrap().is_ok());
}

#[tokio::test]
async fn the_less_loaded_pod_gets_the_request_unless_it_is_down() {
    let set = endpoint_set();
    set.update(snapshot(2, UNCAPPED));
    let pods = set.snapshot().ready.clone();
    let mut permits: Vec<_> = (0..10).map(|_| set.try_permit(AffinityKey::default).unwrap()).collect();
    assert_eq!([pods[0].load(), pods[1].load()], [5, 5]);
    pods[0].set_up(false);
    permits.extend((0..10).map(|_| set.try_permit(AffinityKey::default).unwrap()));
    assert_eq!([pods[0].load(), pods[1].load()], [5, 15]);
    pods[1].set_up(false);
    assert_eq!(set.availability(), Availability::Refusing);
}

#[derive(Clone, Debug)]
enum Step {
    Arrive,
    Poll(usize),
    Cancel(usize),
    Pods(u16, usize),
    Tick,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => Just(Step::Arrive),
        6 => any::<usize>().prop_map(Step::Poll),
        3 => any::<usize>().prop_map(Step::Cancel),
        1 => (0..3u16, prop_oneof![1..4usize, Just(UNCAPPED)]).prop_map(|(pods, cap)| Step::Pods(pods, cap)),
        1 => Just(Step::Tick),
    ]
}

async fn counts_return_to_zero(steps: Vec<Step>) {
    let set = endpoint_set();
    let reporter = Reporter::new();
    let key = ObjectKey::new("shop", "web");
    let demand = reporter.track(
        &key,
        RouteSettings {
            endpoints: set.clone(),
            window: Duration::ZERO,
            start_timeout: Duration::ZERO,
            wake_with: Vec::new(),
            is_attached: false,
            hosts: Default::default(),
        },
    );
    let mut requests = Vec::<BoxFuture<'_, ()>>::new();
    let mut pods = Vec::new();
    for step in steps {
        let count = requests.len().max(1);
        match step {
            Step::Arrive => {
                let counted = demand.begin();
                let set = &set;
                let demand = &demand;
                requests.push(Box::pin(async move {
                    let _counted = counted;
                    let held = demand.hold(usize::MAX);
                    let mut permit =
                        set.enqueue(Position::next(), AffinityKey::default()).outcome().await.unwrap();
                    drop(held);
                    tokio::task::yield_now().await;
                    permit.answered();
                    poll_fn(|_| Poll::Pending).await
                }));
            }
            Step::Poll(index) => drop(requests.get_mut(index % count).map(FutureExt::now_or_never)),
            Step::Cancel(index) if !requests.is_empty() => drop(requests.remove(index % count)),
            Step::Cancel(_) => {}
            Step::Pods(count, cap) => {
                set.update(snapshot(count, cap));
                pods.extend(set.snapshot().ready.iter().cloned());
            }
            Step::Tick => sleep(slow_start::STEP).await,
        }
        let current = set.snapshot();
        assert!(current.ready.iter().all(|pod| pod.load() <= current.cap));
        assert_eq!(reporter.counts()["shop/web"].concurrency, requests.len() as i64);
    }
    requests.clear();
    assert_eq!(reporter.counts()["shop/web"].concurrency, 0);
    assert!(demand.hold(1).is_some(), "a place in the hold leaked");
    assert!(pods.iter().all(|pod| pod.load() == 0) && !set.has_queue());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn counts_return_to_zero_under_any_order_of_cancellations(steps in vec(step(), 0..300)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(counts_return_to_zero(steps));
    }
}
