//! Gives each port of an attached Service a port on the interceptors, and records that in the admin namespace.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use rouse_api::{
    attach::{AttachedPort, Attachment, Attachments},
    in_namespace,
    records::Record,
};

use crate::{
    model::{Change, Key, Progress},
    store::Store,
    write::RecordWrites,
};

pub(crate) fn concerns(change: &Change, _: &Store) -> Vec<Key> {
    match change {
        Change::Resync | Change::Record | Change::Progress { ports: true, .. } => vec![Key::AttachedPorts],
        _ => Vec::new(),
    }
}

/// Returns `None` if there is nothing to write. A Service that has not been reconciled yet keeps what it has.
pub(crate) fn plan(store: &Store) -> Option<RecordWrites> {
    let range = store.installation.attach.as_ref()?.ports;
    let attachments = &store.attachments;
    let mut taken = store.admin.ports();
    taken.extend(attachments.recorded.values().flat_map(|it| &it.ports).map(|port| port.listener));
    let mut free = free_ports(range.first..=range.last, attachments.last_listener, &taken).into_iter();

    let mut changed = BTreeMap::<&Arc<str>, Attachments>::new();
    let mut last_given = None;
    for (service, progress) in &attachments.progress {
        let before = attachments.recorded.get(service);
        if is_recorded(progress, before) {
            continue;
        }
        let record = changed.entry(&service.namespace).or_insert_with(|| {
            let recorded = in_namespace(&attachments.recorded, &service.namespace);
            recorded.map(|(key, it)| (key.name.clone(), it.clone())).collect()
        });
        // A namespace never gets more than it leaves for all the others.
        let mut held: usize = record.values().map(|it| it.ports.len()).sum();
        let mut give = || {
            held += 1;
            (held < free.len()).then(|| free.next()).flatten().inspect(|port| last_given = Some(*port))
        };
        let ports = progress.ports.iter().filter_map(|wanted| {
            let kept = before.into_iter().flat_map(|it| &it.ports).find(|port| port.port == wanted.port);
            Some(AttachedPort { listener: kept.map(|port| port.listener).or_else(&mut give)?, ..*wanted })
        });
        let after = Attachment { route: progress.route.clone(), ports: ports.collect() };
        record.remove(&service.name);
        record.extend((!after.ports.is_empty()).then(|| (service.name.clone(), after)));
    }
    changed.retain(|namespace, after| {
        !in_namespace(&attachments.recorded, namespace).map(|(key, it)| (&key.name, it)).eq(after.iter())
    });
    if changed.is_empty() {
        return None;
    }
    // The last port is written first, so that a plan from a stale store meets a conflict before it gives one twice.
    let namespaces = changed
        .into_iter()
        .map(|(namespace, services)| Record::Attachments { namespace: namespace.clone(), services });
    let records = last_given.map(Record::LastListener).into_iter().chain(namespaces).collect();
    RecordWrites::new(&store.installation, &store.record_versions, records, None)
}

fn is_recorded(progress: &Progress, recorded: Option<&Attachment>) -> bool {
    let Some(recorded) = recorded else { return progress.ports.is_empty() };
    let ports = recorded.ports.iter().map(|port| AttachedPort { listener: 0, ..*port });
    recorded.route == progress.route && ports.eq(progress.ports.iter().copied())
}

/// Starts after the port that was given last. A freed port thus stays unused for as long as possible, since a stale
/// rule that still leads to it would reach another tenant's Service.
fn free_ports(
    range: std::ops::RangeInclusive<u16>,
    last_given: Option<u16>,
    taken: &HashSet<u16>,
) -> Vec<u16> {
    let (earlier, later): (Vec<_>, Vec<_>) =
        range.filter(|port| !taken.contains(port)).partition(|port| Some(*port) <= last_given);
    [later, earlier].concat()
}

#[cfg(test)]
mod tests;
