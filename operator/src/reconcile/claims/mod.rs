//! Grants hosts to the namespaces that name them first, and releases those that are no longer named.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use rouse_api::{
    claims::{Claims, Host},
    records::{Held, Record},
};
use tokio::time::Instant;

use crate::{
    model::{Change, Key},
    store::Store,
    write::RecordWrites,
};

/// A namespace keeps a host for this long after its last route for it, so that replacing a route does not
/// pass the host to someone who is waiting for it.
const GRACE: Duration = Duration::from_secs(60);
/// A ConfigMap holds at most 1 MiB.
const MAX_RECORD_BYTES: usize = 900_000;
/// Each line of a record also has the claim's time and two separators.
const BYTES_BESIDE_HOST: usize = 33;

pub(crate) fn concerns(change: &Change, _: &Store) -> Vec<Key> {
    match change {
        Change::Routing(routes) if !routes.is_empty() => vec![Key::Claims],
        // The deleted route may have been invalid, which kept its namespace's claims from being released.
        Change::Route { is_deleted: true, .. } => vec![Key::Claims],
        // Even a cluster without routes needs the record that claims have begun.
        Change::Synced | Change::Resync | Change::Record => vec![Key::Claims],
        _ => Vec::new(),
    }
}

/// Returns `None` for an install that keeps no records.
pub(crate) fn plan(store: &Store, now: Instant) -> Option<RecordWrites> {
    let install = store.installation.records.as_ref()?;
    let stored = &store.routing.held;
    let mut wanted = stored.clone();
    let requeue_after = release(store, &mut wanted, now);
    grant(store, &mut wanted);

    wanted.retain(|namespace, held| stored.get(namespace).map_or(!held.is_empty(), |stored| stored != held));
    let changed = wanted.into_iter().map(|(namespace, held)| Record::Claims { namespace, held });
    let mut records = Vec::from_iter(changed);
    // This record comes last, because interceptors begin to enforce the claims when they see it.
    if !store.record_versions.contains_key(&*Record::ClaimsBegun.name(install)) {
        records.push(Record::ClaimsBegun);
    }
    RecordWrites::new(&store.installation, &store.record_versions, records, requeue_after)
}

/// Removes the claims whose grace period is over. Returns the time until the next one is.
fn release(store: &Store, wanted: &mut BTreeMap<Arc<str>, Held>, now: Instant) -> Option<Duration> {
    // The hosts of an invalid route are unknown, and a typing error must not cost its namespace any.
    let invalid = store.routes.iter().filter(|(_, entry)| entry.route.is_err());
    let uncertain: HashSet<_> = invalid.map(|((_, key), _)| &key.namespace).collect();
    let mut next = None;
    for (namespace, held) in wanted.iter_mut().filter(|(namespace, _)| !uncertain.contains(namespace)) {
        held.retain(|host, _| {
            let Some(since) = store.routing.named.unnamed_since(namespace, host) else { return true };
            let left = Some((since + GRACE).duration_since(now)).filter(|left| !left.is_zero());
            next = next.into_iter().chain(left).min();
            left.is_some()
        });
    }
    next
}

/// Adds each named host that no other namespace holds, in the order in which the hosts were named.
fn grant(store: &Store, wanted: &mut BTreeMap<Arc<str>, Held>) {
    let current = &store.routing.claims;
    let mut claims = Claims::default();
    claims.apply(&Record::Sharing(current.sharing().clone()));
    if current.is_enforced() {
        claims.apply(&Record::ClaimsBegun);
    }
    let mut sizes = BTreeMap::new();
    for (namespace, held) in wanted.iter() {
        for (host, time) in held {
            claims.grant(namespace, host, *time);
        }
        sizes.insert(namespace.clone(), held.keys().map(record_bytes).sum::<usize>());
    }

    let refused = refused_earlier(store);
    let mut waiting = Vec::new();
    for (since, namespace, host) in store.routing.named.all() {
        let is_held = wanted.get(namespace).is_some_and(|held| held.contains_key(host));
        if is_held || !host.is_recordable() || current.is_shared(host) {
            continue;
        }
        // A host that is being released is still in the records, and goes to whoever has waited longest.
        let was_refused = current.is_open_to(namespace, host) && refused.contains(&(namespace, host.clone()));
        // Claims granted before the records begin are all shared, so a refused claim must wait until then.
        if current.is_enforced() || !was_refused {
            waiting.push((was_refused, since, namespace, host));
        }
    }
    waiting.sort_unstable();
    for (_, since, namespace, host) in waiting {
        if !claims.is_open_to(namespace, host) {
            continue;
        }
        let time = current.is_enforced().then_some(since);
        // A host for which the record has no room is still kept from later claimants.
        claims.grant(namespace, host, time);
        let bytes = sizes.entry(namespace.clone()).or_default();
        *bytes += record_bytes(host);
        if *bytes <= MAX_RECORD_BYTES {
            wanted.entry(namespace.clone()).or_default().insert(host.clone(), time);
        }
    }
}

/// Returns the hosts that routes' statuses say they were refused. These claims are granted last, so that
/// losing a record gives no host to someone who was waiting for it.
fn refused_earlier(store: &Store) -> HashSet<(&Arc<str>, Host)> {
    let mut refused = HashSet::new();
    for ((_, key), entry) in &store.routes {
        refused.extend(entry.refused_hosts().into_iter().map(|host| (&key.namespace, Host::of(host))));
    }
    refused
}

fn record_bytes(host: &Host) -> usize {
    host.as_str().len() + BYTES_BESIDE_HOST
}

#[cfg(test)]
mod tests;
