//! Each route's present, and what this process has seen of its past.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use rouse_api::{ObjectKey, crd::Wake, route::Route};
use rouse_diagnosis::overview::{Census, Phase, Pods, Traffic};
use rouse_platform::source::Change;
use tokio::time::Instant;

use rouse_demand::state::State;

pub(super) const TICK: Duration = Duration::from_secs(5);
pub(super) const POINTS: usize = 60;

pub(super) struct Board {
    pub(super) started: Instant,
    /// Until then, every app looks asleep.
    pub(super) knows_pods: bool,
    state: Arc<State>,
    census: Census,
    pasts: HashMap<ObjectKey, Past>,
}

#[derive(Default)]
struct Past {
    ticks: u32,
    ticks_asleep: u32,
    total: u64,
    /// Requests in each tick, oldest first. Empty while all are zero.
    arrivals: VecDeque<u32>,
}

pub(super) struct Row<'a> {
    pub(super) route: Arc<Route>,
    pub(super) phase: Phase,
    pub(super) pods: Pods,
    /// `None` while no interceptor reports it.
    pub(super) traffic: Option<Traffic>,
    pub(super) last_wake: Option<Wake>,
    pub(super) wakes: u32,
    pub(super) problem: Option<Box<str>>,
    /// The wake under way has outlasted the readiness timeout, and so no longer keeps the route active.
    pub(super) is_overdue: bool,
    pub(super) arrivals: Option<&'a VecDeque<u32>>,
    pub(super) share_asleep: Option<f64>,
}

impl Board {
    pub(super) fn new(state: Arc<State>) -> Self {
        Self {
            started: Instant::now(),
            knows_pods: false,
            state,
            census: Census::default(),
            pasts: HashMap::new(),
        }
    }

    pub(super) fn apply(&mut self, changes: Vec<Change>, is_synced: bool) {
        self.knows_pods = is_synced;
        for change in changes {
            match change {
                Change::Service(key, service) => self.census.set_service(key, service),
                Change::Endpoints(key, endpoints) => self.census.set_endpoints(key, endpoints),
                _ => {}
            }
        }
    }

    pub(super) fn sample(&mut self) {
        self.state.read(|catalog, ledger| {
            for route in catalog.keys().filter_map(|key| catalog.serving(key)) {
                let is_asleep = self.census.behind(&route.target.service).phase(None) == Phase::Asleep
                    && !ledger.reading(&route.key).waking;
                self.pasts.entry(route.key.clone()).or_default().add(is_asleep, ledger.total(&route.key));
            }
            if self.pasts.len() > catalog.keys().count() {
                self.pasts.retain(|key, _| catalog.serving(key).is_some());
            }
        });
    }

    /// In order of namespace and name.
    pub(super) fn rows(&self, is_wanted: impl Fn(&Route) -> bool) -> Vec<Row<'_>> {
        let now = self.state.now();
        let mut rows: Vec<_> = self.state.read_with_journal(|catalog, ledger, journal| {
            let routes =
                catalog.keys().filter_map(|key| catalog.serving(key)).filter(|route| is_wanted(route));
            let row = |route: &Arc<Route>| {
                let (key, pods) = (&route.key, self.census.behind(&route.target.service));
                let (reading, window, past) =
                    (ledger.reading(key), catalog.rate_window(key), self.pasts.get(key));
                let entry = journal.get(key).cloned().unwrap_or_default();
                let traffic = ledger.knows(key).then(|| Traffic {
                    held: reading.held,
                    in_flight: reading.concurrency.saturating_sub(reading.held),
                    requests_per_second: ledger.rate(route, window, Duration::ZERO, now),
                    last_request: entry.last_request,
                    waking: entry.waking.filter(|_| reading.waking),
                    lost_a_pod: reading.lost_a_pod,
                    refusing: reading.refusing,
                });
                Row {
                    route: route.clone(),
                    phase: pods.phase(traffic.as_ref()),
                    pods,
                    traffic,
                    last_wake: entry.last_wake,
                    wakes: entry.wakes,
                    problem: entry.problem,
                    is_overdue: reading.waking && !reading.starting,
                    arrivals: past.map(|past| &past.arrivals).filter(|arrivals| !arrivals.is_empty()),
                    share_asleep: past.map(|past| f64::from(past.ticks_asleep) / f64::from(past.ticks)),
                }
            };
            routes.map(row).collect()
        });
        rows.sort_unstable_by(|one, other| one.route.key.cmp(&other.route.key));
        rows
    }
}

impl Past {
    fn add(&mut self, is_asleep: bool, total: u64) {
        self.ticks += 1;
        self.ticks_asleep += u32::from(is_asleep);
        let arrived = total.saturating_sub(std::mem::replace(&mut self.total, total));
        if arrived > 0 || self.arrivals.iter().any(|count| *count > 0) {
            self.arrivals.resize(POINTS, 0);
            self.arrivals.pop_front();
            self.arrivals.push_back(arrived.try_into().unwrap_or(u32::MAX));
        } else {
            self.arrivals = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_moves_through_the_sparkline_and_a_quiet_route_keeps_none() {
        let mut past = Past::default();
        [(true, 0), (false, 7), (false, 9)]
            .into_iter()
            .for_each(|(is_asleep, total)| past.add(is_asleep, total));
        assert_eq!((past.ticks_asleep, past.ticks), (1, 3));
        assert!(past.arrivals.iter().skip(POINTS - 3).eq(&[0, 7, 2]));
        (0..=POINTS).for_each(|_| past.add(true, 9));
        assert_eq!(past.arrivals.capacity(), 0);
    }
}
