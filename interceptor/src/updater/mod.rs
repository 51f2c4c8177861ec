//! Applies the feed's changes to the gate and the route table.

mod attached;

use std::sync::Arc;

use attached::{Attached, Edits};
use rouse_api::{
    ObjectKey,
    attach::{AttachedPort, Protocol},
    duration::positive,
    records::{NamespacePorts, Record},
    route::{Catalog, Route},
    service::PortRef,
};
use rouse_platform::source::Change;
use tokio::sync::watch;

use crate::{
    budget::Budget,
    config::Config,
    gate::{
        AllPorts, EndpointSet, Policy, Services, Target,
        demand::{Demand, HostCounts, Reporter, RouteSettings},
    },
    http::{
        routes::{LiveRoute, Routes, Withdrawal, Withdrawals},
        upstream::Pool,
    },
    net::AdminPods,
    observe::RouteMetrics,
};

pub(crate) struct Updater {
    pub(crate) routes: Arc<Routes>,
    pub(crate) services: Services<Pool>,
    pub(crate) admin_pods: Arc<AdminPods>,
    pub(crate) namespace_ports: watch::Sender<NamespacePorts>,
    pub(crate) attached: Attached,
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
            attached: Attached::default(),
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
        let mut attachments = Edits::default();
        for change in changes {
            match change {
                Change::Route(kind, key, route, observed) => {
                    statuses.push((kind, key.clone(), observed));
                    if self.catalog.set(kind, &key, route) {
                        edited.push(key);
                    }
                }
                Change::Service(key, service) => {
                    self.attached.set_diverted(&key, service.as_ref().is_some_and(|it| it.is_diverted));
                    self.services.set_service(key, service);
                }
                Change::Endpoints(key, endpoints) => {
                    if self.config.admin_namespace.as_deref() == Some(&key.namespace) {
                        self.admin_pods.set(&key, endpoints.as_ref());
                    }
                    self.services.set_endpoints(key, endpoints);
                }
                Change::Bodies(key, Some(bodies)) => drop(self.routes.bodies.insert(key, bodies)),
                Change::Bodies(key, None) => drop(self.routes.bodies.remove(&key)),
                Change::HostOwnership(Some(lists)) => host_lists = Some(lists),
                Change::Record(Some(Record::Attachments { namespace, services })) => {
                    self.attached.set(&namespace, services, &mut attachments);
                }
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
        let Edits { routes_to_build, retired } = attachments;
        let have_ports_changed = !routes_to_build.is_empty();
        edited.extend(routes_to_build);
        self.replace_routes(edited);
        retired.into_iter().for_each(|route| self.retire(&route));
        if have_ports_changed {
            self.attached.publish();
        }
        for record in records {
            match record {
                Record::Ports(ports) => drop(self.namespace_ports.send_replace(ports)),
                Record::LastListener(_) => {}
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
                let learned = observed.learned.iter().filter(|_| route.spec.learns_chains);
                self.reporter.set_learned(&key, learned.map(|it| key.sibling(&it.route)).collect());
            }
        }
    }

    fn served(&self) -> impl Iterator<Item = &Route> {
        self.catalog.serving_routes().map(|route| &**route)
    }

    fn replace_routes(&mut self, mut keys: Vec<ObjectKey>) {
        // A batch of endpoints alone must not take the table's write lock, which stops all requests.
        if keys.is_empty() {
            return;
        }
        keys.sort_unstable();
        keys.dedup();
        let edits = keys.into_iter().map(|key| (self.build(&key), key)).collect();
        for old in self.routes.replace(edits) {
            self.retire(&old);
        }
    }

    /// Has a replaced route's held callers routed again.
    fn retire(&mut self, route: &LiveRoute) {
        route.target.replaced.cancel();
        for endpoints in route.target.fallback.iter().chain([&route.target.primary]) {
            self.services.release(endpoints);
        }
    }

    /// Builds a route, and gives each of its attached ports a copy. Returns `None` for a route that is gone. An edited
    /// route keeps its counts and its metrics.
    fn build(&mut self, key: &ObjectKey) -> Option<Arc<LiveRoute>> {
        let spec = self.catalog.serving(key).cloned();
        let before = self.routes.get(key);
        let metrics = match &before {
            Some(old) => old.target.metrics.clone(),
            None => {
                Arc::new(RouteMetrics::new(key.clone(), self.budget.share_of(&key.namespace).series.clone()))
            }
        };
        let ports = self.attached.ports_of_route(key).into_iter().map(|(service, port)| {
            let own = spec.as_deref().filter(|spec| spec.attaches(&service));
            let copy = own.cloned().unwrap_or_else(|| Route::stand_in(key.clone(), service));
            let copy = for_port(copy, &port.spec.load());
            (own.is_some(), self.services.acquire(&copy.target), copy, port)
        });
        let ports = Vec::from_iter(ports);

        let route = spec.map(|spec| {
            let primary = self.services.acquire(&spec.target);
            let hosts = Arc::new(HostCounts::new(&spec, before.as_ref().map(|old| &*old.hosts)));
            let others =
                ports.iter().filter(|(is_own, ..)| *is_own).map(|(_, endpoints, ..)| endpoints.clone());
            let settings = RouteSettings {
                start_timeout: Policy::new(&spec, &self.config.hold).start_timeout,
                hosts: hosts.clone(),
                endpoints: Arc::new(AllPorts { first: primary.clone(), others: others.collect() }),
                window: self.catalog.rate_window(key),
                wake_with: spec.wake_with.clone(),
                is_attached: spec.attach,
            };
            let demand = self.reporter.track(key, settings);
            let route = self.assemble(spec, primary, demand, metrics.clone(), hosts);
            self.withdrawals.mark(&key.namespace, &route.withdrawal);
            route
        });
        if route.is_none() {
            self.reporter.forget(key);
        }

        for (is_own, endpoints, copy, port) in ports {
            let service = copy.target.service.clone();
            let owner = route.as_ref().filter(|_| is_own);
            let demand =
                owner.map_or_else(|| Demand::unreported(key.clone()), |route| route.target.demand.clone());
            let hosts = owner.map(|route| route.hosts.clone()).unwrap_or_default();
            let copy = self.assemble(Arc::new(copy), endpoints, demand, metrics.clone(), hosts);
            if let Some(old) = port.route.swap(Some(copy)) {
                self.retire(&old);
            }
            self.attached.set_diverted(&service, self.services.is_diverted(&service));
        }
        route
    }

    fn assemble(
        &mut self,
        spec: Arc<Route>,
        primary: Arc<EndpointSet<Pool>>,
        demand: Arc<Demand>,
        metrics: Arc<RouteMetrics>,
        hosts: Arc<HostCounts>,
    ) -> Arc<LiveRoute> {
        let target = Target {
            policy: Policy::new(&spec, &self.config.hold),
            primary,
            fallback: spec.cold_start.fallback.as_ref().map(|fallback| self.services.acquire(fallback)),
            demand,
            metrics,
            share: self.budget.share_of(&spec.key.namespace),
            replaced: Default::default(),
        };
        let timeouts = &spec.timeouts;
        let header_timeout = timeouts.response_header.unwrap_or(self.config.upstream.response_header_timeout);
        let has_models = spec.model_rules().next().is_some();
        Arc::new(LiveRoute {
            has_models,
            request_timeout: positive(timeouts.request.unwrap_or(self.config.clients.request_timeout)),
            response_header_timeout: positive(header_timeout),
            spec,
            target,
            hosts,
            withdrawal: Withdrawal::default(),
        })
    }
}

/// Returns the route as it applies to one port of its attached Service.
fn for_port(mut route: Route, port: &AttachedPort) -> Route {
    route.rules = Vec::new();
    route.target.port = PortRef::Number(port.port);
    route.target.tls = Some(false);
    if port.protocol == Protocol::Tcp {
        // A fallback and a cap on requests are meant for HTTP.
        route.cold_start.fallback = None;
        route.target.max_requests_per_pod = None;
    }
    route
}
