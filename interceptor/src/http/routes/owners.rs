//! Decides whether a route may serve a host on the shared ports, so that no namespace takes another's traffic.

use std::collections::HashSet;

use rouse_api::{
    ObjectKey, claims::Claims, ownership::HostOwnership, records::Record, route::Route, table::RequestTarget,
};

#[derive(Default)]
pub(super) struct Owners {
    lists: HostOwnership,
    claims: Claims,
    /// These routes name a host which the admin's lists deny them.
    refused: HashSet<ObjectKey>,
}

impl Owners {
    pub(super) fn allows(&self, route: &ObjectKey, target: &RequestTarget<'_>) -> bool {
        (self.refused.is_empty() || !self.refused.contains(route))
            && self.lists.allows(&self.claims, &route.namespace, target)
    }

    pub(super) fn add_route(&mut self, route: &Route) {
        if let Err(refusal) = self.lists.check(route) {
            tracing::warn!(route = %route.key, cause = %refusal, "refusing a route on the shared ports");
            self.refused.insert(route.key.clone());
        } else if self.claims.is_enforced() {
            self.claims.add_route(route);
        }
    }

    pub(super) fn remove_route(&mut self, route: &Route) {
        if !self.refused.remove(&route.key) && self.claims.is_enforced() {
            self.claims.remove_route(route);
        }
    }

    /// Checks all `routes` against new lists, and returns the ones that are newly admitted or refused.
    pub(super) fn set_lists<'a>(
        &mut self,
        lists: HostOwnership,
        routes: impl Iterator<Item = &'a Route>,
    ) -> Vec<ObjectKey> {
        self.lists = lists;
        let before = std::mem::take(&mut self.refused);
        self.add_all_again(routes);
        before.symmetric_difference(&self.refused).cloned().collect()
    }

    pub(super) fn set_claims<'a>(&mut self, record: &Record, routes: impl Iterator<Item = &'a Route>) {
        let was_enforced = self.claims.is_enforced();
        self.claims.apply(record);
        if self.claims.is_enforced() && !was_enforced {
            self.add_all_again(routes);
        }
    }

    fn add_all_again<'a>(&mut self, routes: impl Iterator<Item = &'a Route>) {
        self.claims.forget_routes();
        routes.for_each(|route| self.add_route(route));
    }
}
