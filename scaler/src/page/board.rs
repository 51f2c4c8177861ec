//! Gathers the page's figures: each route's current state, and the history that this process has seen.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use ahash::AHashMap;
use rouse_api::{ObjectKey, crd::Sleep, route::Route};
use rouse_demand::{KeptAwake, Store, View, WakeHistory};
use rouse_diagnosis::overview::{Census, Phase, Pods, RouteState, Traffic};
use rouse_platform::source::Change;
use tokio::time::Instant;

pub(super) const TICK: Duration = Duration::from_secs(5);
pub(super) const POINTS: usize = 60;

pub(super) struct Board {
    pub(super) started: Instant,
    /// Whether Services and EndpointSlices have loaded. Until they have, every app looks asleep.
    pub(super) knows_pods: bool,
    store: Arc<Store>,
    census: Census,
    /// Each tick looks up every route, so this map has the cheaper keyed hash that kube's own store uses.
    histories: AHashMap<ObjectKey, History>,
}

#[derive(Default)]
struct History {
    ticks: u32,
    ticks_asleep: u32,
    total: u64,
    /// The requests in each tick, oldest first. The list is empty while all are zero, so that an idle route allocates
    /// nothing.
    arrivals: VecDeque<u32>,
}

pub(super) struct Row<'a> {
    pub(super) route: Arc<Route>,
    pub(super) phase: Phase,
    pub(super) pods: Pods,
    /// This is `None` while the route's demand is unknown.
    pub(super) traffic: Option<Traffic>,
    pub(super) record: WakeHistory,
    /// The wake under way has outlasted the readiness timeout, and so no longer keeps the route active.
    pub(super) is_overdue: bool,
    pub(super) arrivals: Option<&'a VecDeque<u32>>,
    pub(super) share_asleep: Option<f64>,
    pub(super) kept_awake: Option<KeptAwake>,
    pub(super) last_sleep: Option<Sleep>,
}

impl Row<'_> {
    /// Returns what is known to keep the app from answering, or else how its last wake failed.
    pub(super) fn trouble(&self) -> Option<String> {
        let traffic = self.traffic.as_ref();
        let refusing = traffic.is_some_and(|traffic| traffic.refusing).then_some("pods take no connection");
        let is_restarting = traffic.is_some_and(|traffic| traffic.lost_a_pod);
        let restarting = is_restarting.then_some("a pod stopped before it was ready");
        let overdue = self.is_overdue.then_some("not ready within its readiness timeout");
        let present: Vec<_> = [self.record.problem.as_deref(), refusing, overdue.or(restarting)]
            .into_iter()
            .flatten()
            .collect();
        if present.is_empty() {
            Some(self.record.last_wake.as_ref()?.failure?.describe().to_owned())
        } else {
            Some(present.join("; "))
        }
    }

    pub(super) fn into_state(self) -> RouteState {
        RouteState {
            namespace: self.route.key.namespace.clone(),
            name: self.route.key.name.clone(),
            kind: self.route.kind.to_string(),
            attaches: self.route.attach.then(|| self.route.target.service.name.clone()),
            state: Some(self.phase),
            replicas: self.pods,
            problem: self.trouble(),
            awake_until: self.route.awake.until,
            traffic: self.traffic,
            last_wake: self.record.last_wake.map(|wake| *wake),
            last_sleep: self.last_sleep,
        }
    }
}

impl Board {
    pub(super) fn new(store: Arc<Store>) -> Self {
        let started = Instant::now();
        Self { started, knows_pods: false, store, census: Census::default(), histories: AHashMap::new() }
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

    /// Adds one tick to the history of every route.
    pub(super) fn sample(&mut self) {
        self.store.read(|view| {
            let catalog = &view.catalog;
            for route in catalog.serving_routes() {
                let is_asleep = self.census.behind(&route.target.service).phase(None) == Phase::Asleep
                    && !view.activity(&route.key).waking;
                let history = self.histories.entry(route.key.clone()).or_default();
                history.add(is_asleep, view.requests_seen(&route.key));
            }
            if self.histories.len() > catalog.keys().count() {
                self.histories.retain(|key, _| catalog.serving(key).is_some());
            }
        });
    }

    /// Returns the wanted routes' rows, in order of namespace and name.
    pub(super) fn rows(&self, is_wanted: impl Fn(&Route) -> bool) -> Vec<Row<'_>> {
        let mut rows: Vec<_> = self.store.read(|view| {
            let routes = view.catalog.serving_routes();
            routes.filter(|route| is_wanted(route)).map(|route| self.row(view, route)).collect()
        });
        rows.sort_unstable_by(|one, other| one.route.key.cmp(&other.route.key));
        rows
    }

    fn row(&self, view: &View, route: &Arc<Route>) -> Row<'_> {
        let pods = self.census.behind(&route.target.service);
        let activity = view.activity(&route.key);
        let record = view.record(&route.key);
        let history = self.histories.get(&route.key);
        let traffic = view.demand(route).ok().map(|demand| {
            let (held, in_flight) = demand.reported_requests();
            Traffic {
                held,
                in_flight,
                requests_per_second: demand.rate(None),
                last_request: record.last_request.as_deref().cloned(),
                waking: record.waking.as_deref().filter(|_| activity.waking).cloned(),
                lost_a_pod: activity.lost_a_pod,
                refusing: activity.refusing,
            }
        });
        Row {
            route: route.clone(),
            phase: pods.phase(traffic.as_ref()),
            pods,
            traffic,
            record,
            kept_awake: view.kept_awake(&route.key),
            last_sleep: view.last_sleep(&route.key).cloned(),
            is_overdue: activity.waking && !activity.starting,
            arrivals: history.map(|history| &history.arrivals).filter(|arrivals| !arrivals.is_empty()),
            share_asleep: history.map(|history| f64::from(history.ticks_asleep) / f64::from(history.ticks)),
        }
    }
}

impl History {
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
        let mut history = History::default();
        for (is_asleep, total) in [(true, 0), (false, 7), (false, 9)] {
            history.add(is_asleep, total);
        }
        assert_eq!((history.ticks_asleep, history.ticks), (1, 3));
        assert!(history.arrivals.iter().skip(POINTS - 3).eq(&[0, 7, 2]));
        (0..=POINTS).for_each(|_| history.add(true, 9));
        assert_eq!(history.arrivals.capacity(), 0);
    }
}
