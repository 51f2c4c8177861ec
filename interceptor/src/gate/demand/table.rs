//! All tracked routes: which of them to sample, and which wake with which.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use rouse_api::{ObjectKey, crd::Wake};
use rouse_proto::demand::RouteDemand;

use super::tracked::TrackedRoute;

#[derive(Default)]
pub(super) struct Table {
    /// The values are boxed, because up to half of a hash table's slots are empty.
    pub(super) routes: HashMap<ObjectKey, Box<TrackedRoute>>,
    pub(super) sampled: HashSet<ObjectKey>,
    /// These routes wake others, and their own requests are waiting for a pod. A route that is only woken by
    /// its group is not among them, or two routes that name each other would never sleep.
    waking: HashSet<ObjectKey>,
    woken_by_group: HashSet<ObjectKey>,
    /// These routes have `wakeWith`.
    pub(super) leaders: HashSet<ObjectKey>,
    /// This is worked out again after each change of the routes.
    pub(super) outside_rings: OnceCell<HashSet<ObjectKey>>,
    pub(super) attached: BTreeSet<ObjectKey>,
}

impl Table {
    /// Samples some routes, and returns the changes that scalers need to hear.
    pub(super) fn sample_these(&mut self, keys: Vec<ObjectKey>, now: Duration) -> Vec<RouteDemand> {
        let mut changed = Vec::from_iter(keys.iter().filter_map(|key| self.sample(key, now)));
        if keys.iter().any(|key| self.waking.contains(key)) {
            changed.extend(self.wake_groups(now));
        }
        changed
    }

    pub(super) fn sample_all(&mut self, now: Duration) -> Vec<RouteDemand> {
        let mut changed = Vec::new();
        for key in std::mem::take(&mut self.sampled) {
            if let Some(tracked) = self.routes.get(&key) {
                tracked.clear_busy_if_quiet(now);
            }
            changed.extend(self.sample(&key, now));
        }
        changed.extend(self.wake_groups(now));
        changed
    }

    fn sample(&mut self, key: &ObjectKey, now: Duration) -> Option<RouteDemand> {
        self.waking.remove(key);
        let tracked = self.routes.get_mut(key)?;
        let report = tracked.sample(key, now);
        if tracked.needs_sampling() {
            self.sampled.insert(key.clone());
        }
        if tracked.waiting_for_pod && tracked.woken_routes().next().is_some() {
            self.waking.insert(key.clone());
        }
        let mut peers = std::mem::take(&mut tracked.unknown_peers);
        let callers = peers.resolve(now, |peer| self.attached_routes_at(key, peer));
        let tracked = self.routes.get_mut(key)?;
        tracked.unknown_peers = peers;
        if callers.is_empty() {
            return report;
        }
        Some(RouteDemand { callers, ..report.unwrap_or_else(|| tracked.report(key, now)) })
    }

    /// Returns the names of the other attached routes in the namespace of `called` that have a pod at this address.
    fn attached_routes_at(&self, called: &ObjectKey, peer: IpAddr) -> Vec<String> {
        let neighbours =
            self.attached.range(called.sibling("")..).take_while(|key| key.namespace == called.namespace);
        let lists = |key: &ObjectKey| {
            self.routes.get(key).is_some_and(|tracked| tracked.settings.endpoints.lists(peer))
        };
        // A pod that calls one of its own Services is no chain.
        if lists(called) {
            return Vec::new();
        }
        neighbours.filter(|key| lists(key)).map(|key| key.name.to_string()).collect()
    }

    /// Returns whether anything can change without a request announcing that.
    pub(super) fn needs_sampling(&self) -> bool {
        !self.sampled.is_empty() || !self.leaders.is_empty()
    }

    fn wake_groups(&mut self, now: Duration) -> Vec<RouteDemand> {
        let reached = self.reached(now);
        let before = std::mem::replace(&mut self.woken_by_group, reached.keys().cloned().collect());
        let turned: Vec<_> = before.symmetric_difference(&self.woken_by_group).cloned().collect();
        let changes = turned.iter().filter_map(|key| {
            let origin = reached.get(key);
            let cause = origin.and_then(|origin| {
                let (wake, _) = self.routes.get(origin)?.demand.wakes.under_way()?;
                Some(Wake { via: Some(origin.name.to_string()), ..wake })
            });
            let tracked = self.routes.get_mut(key)?;
            tracked.woken_by_group = origin.is_some();
            let availability = tracked.settings.endpoints.status().availability;
            if let Some(cause) = cause.filter(|_| availability.is_cold()) {
                tracked.demand.wakes.begin(availability, || cause);
            }
            self.sample(key, now)
        });
        changes.collect()
    }

    /// Returns the routes that others wake or keep awake, each with one route that does so.
    fn reached(&self, now: Duration) -> HashMap<ObjectKey, ObjectKey> {
        // Calls to a route that is not attached may go straight to its Service, so only its caller shows that it is
        // used. Routes that name each other would keep each other awake for ever, so those need traffic of their own.
        let outside_rings = self.outside_rings.get_or_init(|| self.find_outside_rings());
        let keeps_awake = |key: &&ObjectKey| {
            let leader = self.routes.get(*key);
            leader
                .is_some_and(|it| it.is_awake() && (it.has_own_traffic(now) || outside_rings.contains(*key)))
        };
        let mut reached = self.walk(self.leaders.iter().filter(keeps_awake), is_unseen);
        reached.extend(self.walk(self.waking.iter(), |_| true));
        reached
    }

    /// Returns the routes that wake with the origins, directly or through others that pass `filter`. Each is visited
    /// once, however many lead to it.
    fn walk<'a>(
        &'a self,
        origins: impl Iterator<Item = &'a ObjectKey>,
        filter: fn(&TrackedRoute) -> bool,
    ) -> HashMap<ObjectKey, ObjectKey> {
        let mut reached = HashMap::new();
        for origin in origins {
            let mut next = vec![origin];
            while let Some(route) = next.pop() {
                for member in self.members_of(route, filter) {
                    if member != origin && !reached.contains_key(member) {
                        reached.insert(member.clone(), origin.clone());
                        next.push(member);
                    }
                }
            }
        }
        reached
    }

    fn members_of<'a>(
        &'a self,
        key: &ObjectKey,
        filter: fn(&TrackedRoute) -> bool,
    ) -> impl Iterator<Item = &'a ObjectKey> + use<'a> {
        let members = self.routes.get(key).into_iter().flat_map(|tracked| tracked.woken_routes());
        members.filter(move |member| self.routes.get(*member).is_some_and(|it| filter(it)))
    }

    /// Returns the routes with `wakeWith` that no ring of such routes leads to, by Kahn's algorithm.
    fn find_outside_rings(&self) -> HashSet<ObjectKey> {
        let mut namers = HashMap::<&ObjectKey, usize>::new();
        let others = |key| self.members_of(key, is_unseen).filter(move |member| *member != key);
        for member in self.leaders.iter().flat_map(others) {
            *namers.entry(member).or_default() += 1;
        }
        let mut next = Vec::from_iter(self.leaders.iter().filter(|key| !namers.contains_key(key)));
        let mut outside = HashSet::new();
        while let Some(key) = next.pop() {
            outside.insert(key.clone());
            for member in others(key) {
                let left = namers.entry(member).or_insert(1);
                *left -= 1;
                next.extend((*left == 0 && self.leaders.contains(member)).then_some(member));
            }
        }
        outside
    }
}

fn is_unseen(route: &TrackedRoute) -> bool {
    !route.settings.is_attached
}
