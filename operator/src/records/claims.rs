//! Grants hosts to the namespaces that name them first, and releases those that are no longer named.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use rouse_api::{
    claims::{Claims, Host, is_refused_by},
    records::{Held, Record},
};
use rouse_platform::cluster::status;
use tokio::time::Instant;

use super::{Writes, is_stored};
use crate::cache::Cache;

/// A namespace keeps a host for this long after its last route for it, so that replacing a route does not
/// pass the host to someone who is waiting for it.
const GRACE: Duration = Duration::from_secs(60);
/// A ConfigMap holds 1 MiB.
const MAX_RECORD_BYTES: usize = 900_000;
/// The time of a claim and the separators.
const BYTES_BESIDE_HOST: usize = 33;

pub(crate) struct Plan {
    pub(crate) writes: Writes,
    /// When the next claim's grace ends.
    pub(crate) recheck_at: Option<Instant>,
}

/// Returns `None` for an install that keeps no records.
pub(crate) fn plan(cache: &Cache) -> Option<Plan> {
    let stored = &cache.routing.held;
    let mut wanted = stored.clone();
    let recheck_at = release(cache, &mut wanted);
    grant(cache, &mut wanted);

    let changed = wanted.into_iter().filter(|(namespace, held)| match stored.get(namespace) {
        Some(stored) => stored != held,
        None => !held.is_empty(),
    });
    let mut records: Vec<_> = changed.map(|(namespace, held)| Record::Claims { namespace, held }).collect();
    // This one comes last, because interceptors begin to go by the claims when they see it.
    records.extend(Some(Record::ClaimsBegun).filter(|record| !is_stored(cache, record)));
    Some(Plan { writes: Writes::new(cache, records)?, recheck_at })
}

/// Returns when the next claim is due for release.
fn release(cache: &Cache, wanted: &mut BTreeMap<Arc<str>, Held>) -> Option<Instant> {
    // The hosts of an invalid route are unknown, and a typing error must not cost its namespace any.
    let invalid = cache.routes.iter().filter(|(_, entry)| entry.route.is_err());
    let uncertain: HashSet<_> = invalid.map(|((_, key), _)| &key.namespace).collect();
    let mut next = None;
    for (namespace, held) in wanted.iter_mut().filter(|(namespace, _)| !uncertain.contains(namespace)) {
        held.retain(|host, _| {
            let Some(since) = cache.routing.named.unnamed_since(namespace, host) else { return true };
            let due = Some(since + GRACE).filter(|due| *due > Instant::now());
            next = next.into_iter().chain(due).min();
            due.is_some()
        });
    }
    next
}

fn grant(cache: &Cache, wanted: &mut BTreeMap<Arc<str>, Held>) {
    let current = &cache.routing.claims;
    let mut claims = Claims::default();
    claims.apply(&Record::Sharing(current.sharing().clone()));
    if current.has_begun() {
        claims.apply(&Record::ClaimsBegun);
    }
    let mut sizes = BTreeMap::new();
    for (namespace, held) in wanted.iter() {
        held.iter().for_each(|(host, time)| claims.grant(namespace, host, *time));
        sizes.insert(namespace.clone(), held.keys().map(size).sum::<usize>());
    }

    let waiting = cache.routing.named.all().filter(|(_, namespace, host)| {
        let is_held = wanted.get(*namespace).is_some_and(|held| held.contains_key(*host));
        !is_held && host.is_recordable() && !current.is_shared(host)
    });
    let refused = refused_earlier(cache);
    // A host that is being released is still in the records, and goes to whoever has waited longest.
    let was_refused = |namespace: &Arc<str>, host: &Host| {
        current.is_open_to(namespace, host) && refused.contains(&(namespace, host.clone()))
    };
    let mut waiting = Vec::from_iter(
        waiting.map(|(since, namespace, host)| (was_refused(namespace, host), since, namespace, host)),
    );
    // Before the records begin every claim is shared, so one that was refused has to wait until they have.
    waiting.retain(|(was_refused, ..)| current.has_begun() || !was_refused);
    waiting.sort_unstable();
    for (_, since, namespace, host) in waiting {
        if !claims.is_open_to(namespace, host) {
            continue;
        }
        let time = current.has_begun().then_some(since);
        // A host for which the record has no room is still kept from later claimants.
        claims.grant(namespace, host, time);
        let bytes = sizes.entry(namespace.clone()).or_default();
        *bytes += size(host);
        if *bytes <= MAX_RECORD_BYTES {
            wanted.entry(namespace.clone()).or_default().insert(host.clone(), time);
        }
    }
}

/// Returns the hosts that routes' statuses say they were refused. These come last, so that losing a record gives no
/// host to someone who was waiting for it.
fn refused_earlier(cache: &Cache) -> HashSet<(&Arc<str>, Host)> {
    let mut refused = HashSet::new();
    for entry in cache.routes.values() {
        let message = status::condition(&entry.object, "Ready").and_then(|ready| ready["message"].as_str());
        let (Ok(route), Some(message)) = (&entry.route, message) else { continue };
        let hosts = route.hosts().into_iter().filter(|host| is_refused_by(message, host));
        refused.extend(hosts.map(|host| (&route.key.namespace, Host::of(host))));
    }
    refused
}

fn size(host: &Host) -> usize {
    host.as_str().len() + BYTES_BESIDE_HOST
}

#[cfg(test)]
mod tests {
    use rouse_api::{
        ObjectKey,
        claims::claimed_elsewhere,
        records::Sharing,
        route::{HostPattern, Route, RouteKind},
    };
    use serde_json::{from_value, json};

    use super::*;
    use crate::cache::{Event, RouteEntry};

    #[test]
    fn a_released_host_goes_to_the_longest_waiter_and_a_lost_one_to_whoever_was_not_refused() {
        let pattern = HostPattern::Exact("shop.test".into());
        let owned = Record::Claims { namespace: "owner".into(), held: [(Host::of(&pattern), None)].into() };
        for (record, winner) in [(Some(owned), "early"), (None, "late")] {
            let mut cache = Cache::default();
            let sharing = Record::Sharing(Sharing { everything: false, ..Sharing::default() });
            for record in [sharing, Record::ClaimsBegun].into_iter().chain(record) {
                cache.apply(Event::Record { record: Some(record), name: "record".into(), version: None });
            }
            for (namespace, year, message) in
                [("early", 2020, claimed_elsewhere(&[&pattern])), ("late", 2021, String::new())]
            {
                let object = from_value(json!({
                    "metadata": {"namespace": namespace, "name": "web", "generation": 1, "creationTimestamp": format!("{year}-01-01T00:00:00Z")},
                    "spec": {
                        "target": {"service": "web", "port": 80},
                        "rules": [{"hosts": ["shop.test"]}],
                        "scalingMetric": {"concurrency": {"targetValue": 1}},
                    },
                    "status": {"conditions": [{"type": "Ready", "message": message}]},
                }))
                .unwrap();
                let kind = RouteKind::InterceptorRoute;
                let route = Route::from_object(kind, &object).map(Arc::new);
                let entry = Box::new(RouteEntry { object, route, edited_at: Instant::now() });
                cache.apply(Event::Route(kind, ObjectKey::new(namespace, "web"), Some(entry)));
            }
            let mut wanted = BTreeMap::new();
            grant(&cache, &mut wanted);
            assert_eq!(Vec::from_iter(wanted.keys().map(|namespace| &**namespace)), [winner]);
        }
    }
}
