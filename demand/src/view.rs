//! Answers readers' questions about routes and their demand.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, SystemTime},
};

use k8s_openapi::jiff::Timestamp;
use rouse_api::{
    ObjectKey,
    crd::{Sleep, Wake},
    route::{Catalog, Observed, RateMetric, Route, RouteKind},
};

use crate::{
    journal::{Journal, WakeHistory},
    ledger::{Activity, Ledger},
    schedule::{KeptAwake, Schedule},
};

/// A burst goes by the rate over at least this span, unless the route's window is shorter.
const BURST_SPAN: Duration = Duration::from_millis(1_500);
/// A route is sent to sleep only after this long without a request, which covers a status's whole seconds and a small
/// difference between the scalers' clocks.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// The routes and their demand at one moment.
#[derive(Default)]
pub struct View {
    pub catalog: Catalog,
    /// The time on the store's clock, which the times in an [`Activity`] are also on.
    pub now: Duration,
    pub wall_clock: Timestamp,
    pub(crate) schedule: Schedule,
    pub(crate) ledger: Ledger,
    pub(crate) journal: Journal,
    /// The status of each route that has `burst`, which holds its last burst.
    pub(crate) bursting: HashMap<ObjectKey, Observed>,
    /// These routes ask to attach a Service, but its callers reach the pods unseen. A user's own ScaledObject would
    /// take that for no demand.
    pub(crate) bypassed: HashSet<ObjectKey>,
}

/// The interceptors that may have the requests in question are not reporting.
#[derive(Debug)]
pub struct Unknown;

impl View {
    /// Returns the route's demand. This is the only way to figures that may scale a workload down.
    pub fn demand<'a>(&'a self, route: &'a Route) -> Result<Demand<'a>, Unknown> {
        let demand = Demand { view: self, activity: self.activity(&route.key), route };
        if self.ledger.knows(&route.key) { Ok(demand) } else { Err(Unknown) }
    }

    /// Returns the requests that our own interceptors have for all routes together.
    pub fn total_concurrency(&self) -> Result<u64, Unknown> {
        if self.ledger.has_data() { Ok(self.ledger.total_concurrency()) } else { Err(Unknown) }
    }

    /// Returns what the reporting interceptors see. That can show that a route is in use, but never that it is idle.
    pub fn activity(&self, key: &ObjectKey) -> Activity {
        self.ledger.activity(key)
    }

    /// Returns the time at which the route turns inactive if nothing more happens, as far as is known.
    pub fn active_until(&self, key: &ObjectKey, route: Option<&Route>, linger: Duration) -> Duration {
        if self.kept_awake(key).is_some() {
            return Duration::MAX;
        }
        let mut activity = self.activity(key);
        activity.last_request.take_if(|_| self.schedule.asleep_since(key, self.last_used(key)).is_some());
        activity.active_until(route, linger)
    }

    pub fn kept_awake(&self, key: &ObjectKey) -> Option<KeptAwake> {
        self.schedule.kept_awake(key, self.last_used(key), self.wall_clock)
    }

    /// Returns the routes that are to be sent to sleep, each with the time of that request.
    pub fn due_sleeps(&self) -> impl Iterator<Item = (&ObjectKey, Timestamp)> {
        self.schedule.due_sleeps(self.wall_clock)
    }

    pub fn last_sleep(&self, key: &ObjectKey) -> Option<&Sleep> {
        self.schedule.last_sleep(key)
    }

    /// Returns whether the route is known to have no request, and to have had none a moment ago.
    pub fn is_quiet(&self, key: &ObjectKey) -> bool {
        self.ledger.knows(key) && self.activity(key).active_until(None, QUIET_TIME) <= self.now
    }

    /// Returns whether the route asks to attach a Service whose callers reach the pods unseen.
    pub fn is_bypassed(&self, key: &ObjectKey) -> bool {
        self.bypassed.contains(key)
    }

    /// Returns when one of the route's requests last came or ended. The last wake stands in for that after a restart,
    /// since it is in the route's status.
    fn last_used(&self, key: &ObjectKey) -> Option<Timestamp> {
        let ago = self.ledger.last_request(key).map(|at| self.now.saturating_sub(at));
        let reported = ago.and_then(|ago| self.wall_clock.checked_sub(ago).ok());
        reported.max(self.last_wake(key).map(|wake| wake.time.0))
    }

    /// Returns a counter of the route's requests that have been reported while this process was listening.
    pub fn requests_seen(&self, key: &ObjectKey) -> u64 {
        self.ledger.arrivals(key).map_or(0, |arrivals| arrivals.total)
    }

    pub fn record(&self, key: &ObjectKey) -> WakeHistory {
        self.journal.get(key).cloned().unwrap_or_default()
    }

    pub fn last_wake(&self, key: &ObjectKey) -> Option<&Wake> {
        self.journal.get(key)?.last_wake.as_deref()
    }

    /// Returns a sample of the route's latest requests.
    pub fn last_request_of(&self, key: &ObjectKey) -> Option<&Wake> {
        self.journal.get(key)?.last_request.as_deref()
    }

    /// Returns the operator's reason why the route cannot be attached or cannot scale.
    pub fn problem(&self, key: &ObjectKey) -> Option<&str> {
        self.journal.get(key)?.problem.as_deref()
    }

    /// Returns the routes whose requests find no pod, not even a starting one.
    pub fn routes_without_pod(&self) -> Vec<ObjectKey> {
        self.ledger.routes_without_pod()
    }

    /// Returns the replicas that the last few seconds call for, for each route that has `burst`. Only reported requests
    /// count, so each figure is a lower bound, which is enough to raise a workload.
    pub fn burst_demands(&self) -> Vec<(ObjectKey, f64)> {
        let routes = self.bursting.keys().filter_map(|key| self.catalog.serving(key));
        routes.map(|route| (route.key.clone(), self.burst_demand(route))).collect()
    }

    fn burst_demand(&self, route: &Route) -> f64 {
        replicas(route, self.activity(&route.key).concurrency as f64, |metric| {
            // The rate over the whole window would lag behind a burst.
            let span = BURST_SPAN.max(metric.window / 50).min(metric.window);
            // The busiest step is left out, so that one spike is not taken for a rate. That also makes up for the
            // oldest step having begun before the span did.
            let steps = || self.ledger.steps_within(&route.key, None, span, self.now);
            (steps().fold(0, u64::saturating_add) - steps().max().unwrap_or(0)) as f64 / span.as_secs_f64()
        })
    }
}

/// The demand for one route, which is known. Estimates allow for the share of interceptors that are not reporting.
pub struct Demand<'a> {
    view: &'a View,
    activity: Activity,
    pub route: &'a Route,
}

impl Demand<'_> {
    /// Returns whether the workload should run, given that a request keeps it active for `linger`.
    pub fn is_active(&self, linger: Duration) -> bool {
        // The route stays active under a burst's floor, which at zero would multiply the next wake.
        self.burst_floor().is_some()
            || self.view.is_bypassed(&self.route.key)
            || self.view.now < self.view.active_until(&self.route.key, Some(self.route), linger)
    }

    /// Returns the replicas that the route's metrics must ask for, if a recent burst has raised its workload.
    pub fn burst_floor(&self) -> Option<i32> {
        self.view.bursting.get(&self.route.key).filter(|_| self.route.burst)?.floor(SystemTime::now())
    }

    /// Returns the numbers of held and of in-flight requests as they were reported, with no estimate.
    pub fn reported_requests(&self) -> (u64, u64) {
        (self.activity.held, self.activity.concurrency.saturating_sub(self.activity.held))
    }

    /// Estimates the requests that are held or in flight.
    pub fn concurrency(&self) -> f64 {
        self.view.ledger.estimated_concurrency(&self.route.key)
    }

    /// Estimates the requests that wait for a pod.
    pub fn held(&self) -> f64 {
        self.activity.held as f64 * self.view.ledger.unheard_factor(&self.route.key)
    }

    /// Estimates the requests a second, either to the whole route or to one host of a route that has several.
    pub fn rate(&self, host: Option<&str>) -> f64 {
        self.rate_over(host, self.view.catalog.rate_window(&self.route.key), Duration::ZERO)
    }

    /// Estimates the value of the route's rate metric. It is rounded up, so that any request reads above zero.
    pub fn rate_metric(&self, metric: RateMetric) -> f64 {
        let rate = self.rate_over(None, metric.window, metric.granularity);
        match self.route.kind {
            RouteKind::HttpScaledObject => rate.ceil(),
            RouteKind::InterceptorRoute => (rate * 1_000.0).ceil() / 1_000.0,
        }
    }

    /// Returns the replicas that the HPA would choose from the route's metrics.
    pub fn replicas(&self) -> f64 {
        replicas(self.route, self.concurrency(), |metric| self.rate_metric(metric))
    }

    fn rate_over(&self, host: Option<&str>, window: Duration, shortest: Duration) -> f64 {
        let View { ledger, now, .. } = self.view;
        let key = &self.route.key;
        // A young route's rate would read low if the time before it existed counted as quiet.
        let age = self.route.created.elapsed().unwrap_or_default();
        let span = age.max(shortest).max(Duration::from_secs(1)).min(window);
        let counted = ledger.estimated_arrivals(key, host, window, *now) as f64 / span.as_secs_f64();
        if host.is_some() { counted } else { counted + ledger.polled_rate(key) }
    }
}

/// Divides each of the route's metrics by its target, and returns the larger result.
fn replicas(route: &Route, concurrency: f64, rate: impl Fn(RateMetric) -> f64) -> f64 {
    let by_concurrency = route.metrics.concurrency.map_or(0.0, |target| concurrency / target as f64);
    let by_rate = route.metrics.rate.map_or(0.0, |metric| rate(metric) / metric.target as f64);
    by_concurrency.max(by_rate)
}

#[cfg(test)]
mod tests {
    use rouse_api::{office_hours::OfficeHours, route::Awake};
    use rouse_proto::demand::{Report, RouteDemand};
    use serde_json::json;

    use super::*;
    use crate::ledger::{Fleet, Origin};

    fn route() -> Route {
        let metrics = json!({"concurrency": {"targetValue": 10}, "requestRate": {"targetValue": 100}});
        let spec = json!({"target": {"service": "web", "port": 80}, "scalingMetric": metrics});
        let object = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
        Route::from_object(RouteKind::InterceptorRoute, &serde_json::from_value(object).unwrap()).unwrap()
    }

    fn report(view: &mut View, concurrency: u64, total: u64) {
        let demand = RouteDemand {
            namespace: "shop".into(),
            name: "web".into(),
            concurrency,
            total,
            window_ms: 60_000,
            ..Default::default()
        };
        let origin = Origin { fleet: Fleet::Own, address: ([10, 0, 0, 1], 9090).into() };
        view.ledger.apply(Report { instance: 1, snapshot: false, routes: vec![demand] }, origin, view.now);
    }

    #[test]
    fn demand_is_unknown_until_an_interceptor_reports() {
        let mut view = View::default();
        assert!(view.demand(&route()).is_err() && view.total_concurrency().is_err());
        report(&mut view, 0, 0);
        assert_eq!(view.demand(&route()).unwrap().concurrency(), 0.0);
        assert_eq!(view.total_concurrency().unwrap(), 0);
    }

    #[test]
    fn a_burst_goes_by_the_last_moments_and_the_metrics_by_the_whole_window() {
        let route = route();
        let mut view = View { now: Duration::from_secs(600), ..View::default() };
        // The route gets 1,000 requests a second for two seconds, 20 at a time.
        for batch in 0..=10 {
            view.now += Duration::from_millis(200);
            report(&mut view, 20, batch * 200);
        }
        let replicas = view.burst_demand(&route);
        assert!((7.0..=10.0).contains(&replicas), "{replicas}");
        let demand = view.demand(&route).unwrap();
        assert_eq!([demand.concurrency(), demand.rate_metric(route.metrics.rate.unwrap())], [20.0, 33.334]);
    }

    #[test]
    fn a_wake_in_the_status_resumes_office_hours_that_a_sleep_had_ended() {
        let key = route().key;
        let mut view = View { wall_clock: "2026-03-02T11:00:00Z".parse().unwrap(), ..View::default() };
        let awake = Awake {
            hours: Some("08:00-18:00 UTC".parse::<OfficeHours>().unwrap().into()),
            ..Awake::default()
        };
        let kept = ["09:00", "10:05"].map(|woken| {
            let wake = json!({"time": format!("2026-03-02T{woken}:00Z"), "method": "", "path": "", "userAgent": "", "source": ""});
            let status = json!({"recentWakes": [wake], "lastSleep": {"time": "2026-03-02T10:00:00Z"}});
            let observed = Observed::from_object(&serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap());
            view.schedule.set(&key, &awake, observed.last_sleep.clone(), view.wall_clock);
            view.journal = Journal::default();
            view.journal.record_status(&key, observed);
            view.kept_awake(&key)
        });
        assert_eq!(kept, [None, Some(KeptAwake::OfficeHours)]);
    }

    #[test]
    fn one_spike_is_not_a_burst() {
        let mut view = View { now: Duration::from_secs(600), ..View::default() };
        report(&mut view, 0, 0);
        report(&mut view, 0, 5_000);
        assert_eq!(view.burst_demand(&route()), 0.0);
    }
}
