//! Applies the feed's changes to the gate and the route table.

use std::sync::Arc;

use rouse_api::{
    ObjectKey,
    duration::positive,
    records::{NamespacePorts, Record},
    route::{Catalog, Route},
};
use rouse_platform::source::Change;
use tokio::sync::watch;

use crate::{
    admin::AdminPods,
    budget::Budget,
    config::Config,
    gate::{
        Policy, Services, Target,
        demand::{HostCounts, Reporter, RouteSettings},
    },
    http::{
        routes::{LiveRoute, Routes, Withdrawal, Withdrawals},
        upstream::Pool,
    },
    observe::RouteMetrics,
};

pub(crate) struct Updater {
    pub(crate) routes: Arc<Routes>,
    pub(crate) services: Services<Pool>,
    pub(crate) admin_pods: Arc<AdminPods>,
    pub(crate) namespace_ports: watch::Sender<NamespacePorts>,
    catalog: Catalog,
    withdrawals: Withdrawals,
    reporter: Arc<Reporter>,
    budget: Arc<Budget>,
    config: Arc<Config>,
}

impl Updater {
    pub(crate) fn new(config: Arc<Config>, reporter: Arc<Reporter>, budget: Arc<Budget>) -> Self {
        Self {
            routes: Arc::default(),
            services: Services::new(config.clone()),
            admin_pods: Arc::default(),
            namespace_ports: watch::Sender::default(),
            catalog: Catalog::default(),
            withdrawals: Withdrawals::default(),
            reporter,
            budget,
            config,
        }
    }

    pub(crate) fn apply(&mut self, changes: Vec<Change>) {
        let mut edited = Vec::new();
        let mut statuses = Vec::new();
        let mut host_lists = None;
        let mut records = Vec::new();
        for change in changes {
            match change {
                Change::Route(kind, key, route, observed) => {
                    statuses.push((kind, key.clone(), observed));
                    if self.catalog.set(kind, &key, route) {
                        edited.push(key);
                    }
                }
                Change::Service(key, service) => self.services.set_service(key, service),
                Change::Endpoints(key, endpoints) => {
                    if self.config.admin_namespace.as_deref() == Some(&key.namespace) {
                        self.admin_pods.set(&key, endpoints.as_ref());
                    }
                    self.services.set_endpoints(key, endpoints);
                }
                Change::Bodies(key, Some(bodies)) => drop(self.routes.bodies.insert(key, bodies)),
                Change::Bodies(key, None) => drop(self.routes.bodies.remove(&key)),
                Change::HostOwnership(Some(lists)) => host_lists = Some(lists),
                Change::Record(Some(record)) => records.push(record),
                Change::HostOwnership(None) | Change::Record(None) => {}
                Change::ExclusiveFleet(fleet, namespace) => {
                    if self.withdrawals.set(fleet, namespace) {
                        for route in self.catalog.keys().filter_map(|key| self.routes.get(key)) {
                            self.withdrawals.mark(&route.spec.key.namespace, &route.withdrawal);
                        }
                    }
                }
            }
        }
        self.services.refresh();
        self.replace_routes(edited);
        for record in records {
            match record {
                Record::Ports(ports) => drop(self.namespace_ports.send_replace(ports)),
                claims => self.routes.set_claims(&claims, self.served()),
            }
        }
        if let Some(lists) = host_lists {
            // Replacing a route has its held requests matched again.
            let affected = self.routes.set_host_lists(lists, self.served());
            self.replace_routes(affected);
        }
        for (kind, key, observed) in statuses {
            if let Some(route) = self.routes.get(&key).filter(|route| route.spec.kind == kind) {
                route.target.demand.wakes.set_shared(&observed);
            }
        }
    }

    fn served(&self) -> impl Iterator<Item = &Route> {
        self.catalog.keys().filter_map(|key| self.catalog.serving(key)).map(|route| &**route)
    }

    fn replace_routes(&mut self, keys: Vec<ObjectKey>) {
        // A batch of endpoints alone must not take the table's write lock, which stops all requests.
        if keys.is_empty() {
            return;
        }
        let edits = keys.into_iter().map(|key| (self.build(&key), key)).collect();
        for old in self.routes.replace(edits) {
            old.target.replaced.cancel();
            for endpoints in old.target.fallback.iter().chain([&old.target.primary]) {
                self.services.release(endpoints);
            }
        }
    }

    /// Returns `None` for a route that is gone. An edited route keeps its counts and its metrics.
    fn build(&mut self, key: &ObjectKey) -> Option<Arc<LiveRoute>> {
        let Some(spec) = self.catalog.serving(key).cloned() else {
            self.reporter.forget(key);
            return None;
        };
        let primary = self.services.acquire(&spec.target);
        let before = self.routes.get(key);
        let hosts = Arc::new(HostCounts::new(&spec, before.as_ref().map(|old| &*old.hosts)));
        let policy = Policy::new(&spec, &self.config.hold);
        let share = self.budget.share_of(&key.namespace);
        let settings = RouteSettings {
            start_timeout: policy.start_timeout,
            hosts: hosts.clone(),
            endpoints: primary.clone(),
            window: self.catalog.rate_window(key),
            wake_with: spec.wake_with.clone(),
        };
        let target = Target {
            policy,
            primary,
            fallback: spec.cold_start.fallback.as_ref().map(|fallback| self.services.acquire(fallback)),
            demand: self.reporter.track(key, settings),
            metrics: match before {
                Some(old) => old.target.metrics.clone(),
                None => Arc::new(RouteMetrics::new(key.clone(), share.series.clone())),
            },
            share,
            replaced: Default::default(),
        };
        let withdrawal = Withdrawal::default();
        self.withdrawals.mark(&key.namespace, &withdrawal);
        let timeouts = &spec.timeouts;
        let header_timeout = timeouts.response_header.unwrap_or(self.config.upstream.response_header_timeout);
        Some(Arc::new(LiveRoute {
            request_timeout: positive(timeouts.request.unwrap_or(self.config.clients.request_timeout)),
            response_header_timeout: positive(header_timeout),
            spec,
            target,
            hosts,
            withdrawal,
        }))
    }
}
