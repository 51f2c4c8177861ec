//! Folds changes into the state that requests read.

mod address_owners;
mod route;
mod services;
mod withdrawal;

use std::{collections::HashMap, sync::Arc};

pub(crate) use address_owners::AddressOwners;
use arc_swap::ArcSwap;
use bytes::Bytes;
use dashmap::DashMap;
use parking_lot::RwLock;
use rouse_api::{
    ObjectKey,
    ownership::HostOwnership,
    route::Catalog,
    table::{AmbiguousPath, RequestTarget, Table},
};
use rouse_platform::source::Change;
pub(crate) use route::LiveRoute;
use route::Policy;
use services::Services;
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
    table: RwLock<Table<LiveRoute>>,
    ownership: ArcSwap<HostOwnership>,
    pub(crate) bodies: DashMap<ObjectKey, HashMap<String, Bytes>>,
}

impl Routes {
    /// For a request on a connection that was accepted in `epoch`, on a port that may be one `namespace`'s own.
    pub(crate) fn find(
        &self,
        target: &RequestTarget<'_>,
        epoch: Epoch,
        namespace: Option<&str>,
    ) -> Result<Option<Arc<LiveRoute>>, AmbiguousPath> {
        let ownership = self.ownership.load();
        let eligible = |route: &LiveRoute| {
            route.withdrawal.admits(epoch)
                && namespace.is_none_or(|namespace| *route.spec.key.namespace == *namespace)
                && ownership.allows(&route.spec.key.namespace, target)
        };
        self.table.read().find(target, eligible).map(Option::<&_>::cloned)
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
        let (mut edited, mut estimates) = (Vec::new(), Vec::new());
        for change in changes {
            match change {
                Change::Route(kind, key, route, observed) => {
                    estimates.push((kind, key.clone(), observed.typical_start));
                    if self.catalog.set(kind, &key, route) {
                        edited.push(key);
                    }
                }
                Change::Service(key, service) => self.services.set_service(key, service),
                Change::Endpoints(key, endpoints) => self.services.set_endpoints(key, endpoints),
                Change::Bodies(key, Some(bodies)) => drop(self.routes.bodies.insert(key, bodies)),
                Change::Bodies(key, None) => drop(self.routes.bodies.remove(&key)),
                Change::HostOwnership(Some(rules)) => edited.extend(self.set_ownership(rules)),
                Change::HostOwnership(None) => {}
                Change::ExclusiveFleet(fleet, namespace) => {
                    if self.withdrawals.set(fleet, namespace) {
                        let table = self.routes.table.read();
                        let routes = self.catalog.keys().filter_map(|key| table.get(key));
                        routes.for_each(|route| self.withdrawals.mark(route));
                    }
                }
            }
        }
        self.services.refresh();
        self.swap_routes(edited);
        for (kind, key, estimate) in estimates {
            let table = self.routes.table.read();
            let route = table.get(&key).filter(|route| route.spec.kind == kind);
            route.inspect(|route| route.demand.wakes.set_shared_estimate(estimate));
        }
    }

    /// Returns the routes that the new rules admit or refuse.
    fn set_ownership(&mut self, rules: HostOwnership) -> Vec<ObjectKey> {
        let rules = Arc::new(rules);
        let before = self.routes.ownership.swap(rules.clone());
        let routes = self.catalog.keys().filter_map(|key| self.catalog.serving(key));
        let concerned = routes.filter(|route| before.check(route).is_ok() != rules.check(route).is_ok());
        concerned.map(|route| route.key.clone()).collect()
    }

    /// Requests see all of a batch's edits or none.
    fn swap_routes(&mut self, keys: Vec<ObjectKey>) {
        if keys.is_empty() {
            return;
        }
        let edits: Vec<_> = keys.into_iter().map(|key| (self.build(&key), key)).collect();
        let mut table = self.routes.table.write();
        let replaced: Vec<_> = edits
            .into_iter()
            .filter_map(|(route, key)| match route {
                Some(route) => table.insert(route),
                None => table.remove(&key),
            })
            .collect();
        drop(table);
        for old in replaced {
            old.replaced.cancel();
            self.services.release(&old.backend);
            old.fallback.iter().for_each(|fallback| self.services.release(fallback));
        }
    }

    fn build(&mut self, key: &ObjectKey) -> Option<Arc<LiveRoute>> {
        let spec = self.catalog.serving(key).filter(|route| {
            let report = |refusal: &_| tracing::warn!(route = %key, cause = %refusal, "refusing a route");
            self.routes.ownership.load().check(route).inspect_err(report).is_ok()
        });
        let Some(spec) = spec.cloned() else {
            self.reporter.forget(key);
            return None;
        };
        let backend = self.services.acquire(&spec.target);
        let before = self.routes.table.read().get(key).cloned();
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
