//! The table that requests are matched in. Only the [updater](crate::updater) writes to it.

mod attached;
mod owners;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

pub(crate) use attached::{LivePort, LivePorts};
use bytes::Bytes;
use dashmap::DashMap;
use owners::Owners;
use parking_lot::RwLock;
use rouse_api::{
    ObjectKey,
    ownership::HostOwnership,
    records::Record,
    route::Route,
    table::{AmbiguousPath, RequestTarget, Table},
};

pub(crate) use super::withdrawal::{Withdrawal, Withdrawals};
use super::{upstream::Pool, withdrawal::Epoch};
use crate::gate::{Target, demand::HostCounts};

/// A route with everything that a request needs, resolved ahead of time.
#[derive(derive_more::AsRef)]
pub(crate) struct LiveRoute {
    #[as_ref(Route)]
    pub(crate) spec: Arc<Route>,
    #[as_ref]
    pub(crate) target: Target<Pool>,
    pub(crate) hosts: Arc<HostCounts>,
    pub(crate) has_models: bool,
    pub(crate) request_timeout: Option<Duration>,
    pub(crate) response_header_timeout: Option<Duration>,
    pub(crate) withdrawal: Withdrawal,
}

#[derive(Default)]
pub(crate) struct Routes {
    matching: RwLock<Matching>,
    /// These are the contents of the ConfigMaps that supply response bodies.
    pub(crate) bodies: DashMap<ObjectKey, HashMap<String, Bytes>>,
}

/// The table and the owners change together, so that no request finds a route whose hosts are not yet accounted
/// for.
#[derive(Default)]
struct Matching {
    table: Table<LiveRoute>,
    owners: Owners,
}

impl Matching {
    fn is_eligible(
        &self,
        route: &LiveRoute,
        target: &RequestTarget<'_>,
        epoch: Epoch,
        namespace: Option<&str>,
    ) -> bool {
        let key = &route.spec.key;
        route.withdrawal.admits(epoch)
            && namespace.map_or_else(|| self.owners.allows(key, target), |own| *key.namespace == *own)
    }
}

impl Routes {
    /// Finds the route of a request whose connection was accepted in `epoch`, on a port that may be one
    /// `namespace`'s own.
    pub(crate) fn find(
        &self,
        target: &RequestTarget<'_>,
        epoch: Epoch,
        namespace: Option<&str>,
    ) -> Result<Option<Arc<LiveRoute>>, AmbiguousPath> {
        let matching = self.matching.read();
        let eligible = |route: &LiveRoute| matching.is_eligible(route, target, epoch, namespace);
        matching.table.find(target, eligible).map(Option::<&_>::cloned)
    }

    /// Returns the models of the request's host in order, each with the time at which a route for it was created.
    pub(crate) fn models(
        &self,
        target: &RequestTarget<'_>,
        epoch: Epoch,
        namespace: Option<&str>,
    ) -> Vec<(String, SystemTime)> {
        let matching = self.matching.read();
        let models =
            matching.table.models(target, |route| matching.is_eligible(route, target, epoch, namespace));
        models.into_iter().map(|(name, route)| (name.into(), route.spec.created)).collect()
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<Arc<LiveRoute>> {
        self.matching.read().table.get(key).cloned()
    }

    /// Sets or removes routes, and returns the ones that they replace. Requests see all of the edits or none.
    pub(crate) fn replace(&self, edits: Vec<(Option<Arc<LiveRoute>>, ObjectKey)>) -> Vec<Arc<LiveRoute>> {
        let mut matching = self.matching.write();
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
        replaced
    }

    /// Applies the admin's lists of hosts to all `routes`, and returns those that it newly admits or refuses.
    pub(crate) fn set_host_lists<'a>(
        &self,
        lists: HostOwnership,
        routes: impl Iterator<Item = &'a Route>,
    ) -> Vec<ObjectKey> {
        self.matching.write().owners.set_lists(lists, routes)
    }

    pub(crate) fn set_claims<'a>(&self, record: &Record, routes: impl Iterator<Item = &'a Route>) {
        self.matching.write().owners.set_claims(record, routes);
    }
}
