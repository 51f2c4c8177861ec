//! Folds changes into the state that requests read.

mod address_owners;
mod admin_pods;
mod owners;
mod route;
mod services;
mod withdrawal;

use std::{collections::HashMap, sync::Arc};

pub(crate) use address_owners::AddressOwners;
use admin_pods::AdminPods;
use bytes::Bytes;
use dashmap::DashMap;
use owners::Owners;
use parking_lot::RwLock;
use rouse_api::{
    ObjectKey,
    ownership::HostOwnership,
    records::{NamespacePorts, Record},
    route::Catalog,
    table::{AmbiguousPath, RequestTarget, Table},
};
use rouse_platform::source::Change;
pub(crate) use route::LiveRoute;
use route::Policy;
use services::Services;
use tokio::sync::watch;
pub(crate) use withdrawal::Epoch;
use withdrawal::Withdrawals;

use crate::{
    Config,
    budget::Budget,
    demand::{HostCounts, Reporter, Subject},
    telemetry::RouteTelemetry,
};

/// The request path's view.
#[derive(Default)]
pub(crate) struct Routes {
    matching: RwLock<Matching>,
    pub(crate) namespace_ports: watch::Sender<NamespacePorts>,
    pub(crate) admin_pods: AdminPods,
    pub(crate) bodies: DashMap<ObjectKey, HashMap<String, Bytes>>,
}

/// These two change together, so that no request finds a route whose hosts are not yet accounted for.
#[derive(Default)]
struct Matching {
    table: Table<LiveRoute>,
    owners: Owners,
}

impl Routes {
    /// For a request on a connection that was accepted in `epoch`, on a port that may be one `namespace`'s own.
    pub(crate) fn find(
        &self,
        target: &RequestTarget<'_>,
        epoch: Epoch,
        namespace: Option<&str>,
    ) -> Result<Option<Arc<LiveRoute>>, AmbiguousPath> {
        let matching = self.matching.read();
        let eligible = |route: &LiveRoute| {
            let key = &route.spec.key;
            route.withdrawal.admits(epoch)
                && namespace.map_or_else(|| matching.owners.allow(key, target), |own| *key.namespace == *own)
        };
        matching.table.find(target, eligible).map(Option::<&_>::cloned)
    }
}

/// The only writer of [`Routes`].
pub(crate) struct Router {
    routes: Arc<Routes>,
    catalog: Catalog,
    withdrawals: Withdrawals,
    services: Services,
    reporter: Arc<Reporter>,
    budget: Arc<Budget>,
    defaults: Config,
}

impl Router {
    pub(crate) fn new(config: &Config, reporter: Arc<Reporter>, budget: Arc<Budget>) -> Self {
        let services = Services::new(config);
        Self {
            routes: Arc::default(),
            catalog: Catalog::default(),
            withdrawals: Withdrawals::default(),
            services,
            reporter,
            budget,
            defaults: config.clone(),
        }
    }

    pub(crate) fn routes(&self) -> Arc<Routes> {
        self.routes.clone()
    }

    pub(crate) fn address_owners(&self) -> Arc<AddressOwners> {
        self.services.addresses.clone()
    }

    pub(crate) fn apply(&mut self, changes: Vec<Change>) {
        let mut edited = Vec::new();
        let mut statuses = Vec::new();
        let mut lists = None;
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
                    if self.defaults.admin_namespace.as_deref() == Some(&key.namespace) {
                        self.routes.admin_pods.set(&key, endpoints.as_ref());
                    }
                    self.services.set_endpoints(key, endpoints);
                }
                Change::Bodies(key, Some(bodies)) => drop(self.routes.bodies.insert(key, bodies)),
                Change::Bodies(key, None) => drop(self.routes.bodies.remove(&key)),
                Change::HostOwnership(Some(rules)) => lists = Some(rules),
                Change::Record(Some(record)) => records.push(record),
                Change::HostOwnership(None) | Change::Record(None) => {}
                Change::ExclusiveFleet(fleet, namespace) => {
                    if self.withdrawals.set(fleet, namespace) {
                        let table = &self.routes.matching.read().table;
                        let routes = self.catalog.keys().filter_map(|key| table.get(key));
                        routes.for_each(|route| self.withdrawals.mark(route));
                    }
                }
            }
        }
        self.services.refresh();
        self.swap_routes(edited);
        records.into_iter().for_each(|record| self.set_record(record));
        if let Some(lists) = lists {
            self.set_lists(lists);
        }
        for (kind, key, observed) in statuses {
            let table = &self.routes.matching.read().table;
            let route = table.get(&key).filter(|route| route.spec.kind == kind);
            route.inspect(|route| route.demand.wakes.set_shared(&observed));
        }
    }

    fn set_lists(&mut self, lists: HostOwnership) {
        let routes = self.catalog.keys().filter_map(|key| self.catalog.serving(key)).map(|route| &**route);
        let concerned = self.routes.matching.write().owners.set_lists(lists, routes);
        // Replacing a route has its held requests matched again.
        self.swap_routes(concerned);
    }

    fn set_record(&mut self, record: Record) {
        if let Record::Ports(ports) = record {
            self.routes.namespace_ports.send_replace(ports);
            return;
        }
        let routes = self.catalog.keys().filter_map(|key| self.catalog.serving(key)).map(|route| &**route);
        self.routes.matching.write().owners.set_record(&record, routes);
    }

    /// Requests see all of a batch's edits or none.
    fn swap_routes(&mut self, keys: Vec<ObjectKey>) {
        if keys.is_empty() {
            return;
        }
        let edits: Vec<_> = keys.into_iter().map(|key| (self.build(&key), key)).collect();
        let mut matching = self.routes.matching.write();
        let mut replaced = Vec::new();
        for (route, key) in edits {
            if let Some(old) = matching.table.remove(&key) {
                matching.owners.remove_route(&old.spec);
                replaced.push(old);
            }
            if let Some(route) = route {
                matching.owners.add_route(&route.spec);
                matching.table.insert(route);
            }
        }
        drop(matching);
        for old in replaced {
            old.replaced.cancel();
            self.services.release(&old.backend);
            old.fallback.iter().for_each(|fallback| self.services.release(fallback));
        }
    }

    fn build(&mut self, key: &ObjectKey) -> Option<Arc<LiveRoute>> {
        let Some(spec) = self.catalog.serving(key).cloned() else {
            self.reporter.forget(key);
            return None;
        };
        let backend = self.services.acquire(&spec.target);
        let before = self.routes.matching.read().table.get(key).cloned();
        let hosts = Arc::new(HostCounts::new(&spec, before.as_ref().map(|old| &*old.hosts)));
        let policy = Policy::new(&spec, &self.defaults);
        let share = self.budget.share_of(&key.namespace);
        let subject = Subject {
            start_timeout: policy.start_timeout,
            hosts: hosts.clone(),
            backend: backend.clone(),
            window: self.catalog.rate_window(key),
            wake_with: spec.wake_with.clone(),
        };
        let telemetry = before.map(|old| old.telemetry.clone());
        let route = LiveRoute {
            policy,
            demand: self.reporter.track(key, subject),
            hosts,
            backend,
            fallback: spec.cold_start.fallback.as_ref().map(|fallback| self.services.acquire(fallback)),
            telemetry: telemetry
                .unwrap_or_else(|| Arc::new(RouteTelemetry::new(key.clone(), share.series.clone()))),
            share,
            replaced: Default::default(),
            withdrawal: Default::default(),
            spec,
        };
        self.withdrawals.mark(&route);
        Some(Arc::new(route))
    }
}
