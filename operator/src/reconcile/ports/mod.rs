//! Gives a pair of the interceptors' ports to each namespace that has an ingress Service.

use std::collections::BTreeSet;

use rouse_api::records::{NamespacePorts, Record, tls_port};

use crate::{
    model::{Change, Key, Kind},
    store::Store,
    write::RecordWrites,
};

pub(crate) fn concerns(change: &Change, _: &Store) -> Vec<Key> {
    match change {
        Change::Resync
        | Change::Record
        | Change::Child { id: (Kind::Service, _), .. }
        | Change::Child { id: (Kind::EndpointSlice, _), is_deleted: true, .. } => vec![Key::Ports],
        _ => Vec::new(),
    }
}

/// Returns `None` if there is nothing to write.
pub(crate) fn plan(store: &Store) -> Option<RecordWrites> {
    let install = store.installation.records.as_ref().filter(|_| store.installation.ingress_services)?;
    let wanted = assign(store);
    let is_empty = wanted == NamespacePorts::default();
    let is_unchanged = wanted == store.ports;
    let record = Record::Ports(wanted);
    // The store keeps the ports of a deleted record, which must then be written again.
    if is_empty || is_unchanged && store.record_versions.contains_key(&*record.name(install)) {
        return None;
    }
    RecordWrites::new(&store.installation, &store.record_versions, vec![record], None)
}

fn assign(store: &Store) -> NamespacePorts {
    // A namespace keeps its port while it has an ingress Service, or EndpointSlices left from one.
    let namespaces = BTreeSet::from_iter(store.children.parents().filter_map(|parent| match parent {
        Key::Route(_, key) | Key::Endpoints(key) => Some(&key.namespace),
        _ => None,
    }));
    let range = store.installation.namespace_ports;
    let mut ports = store.ports.clone();
    ports.by_namespace.retain(|namespace, port| {
        namespaces.contains(namespace) && range.first <= *port && tls_port(*port) <= range.last
    });
    let mut free = store.free_ports();
    for namespace in namespaces {
        if !ports.by_namespace.contains_key(namespace)
            && let Some(port) = free.next()
        {
            ports.by_namespace.insert(namespace.clone(), port);
            ports.last_given = Some(port);
        }
    }
    ports
}

#[cfg(test)]
mod tests;
