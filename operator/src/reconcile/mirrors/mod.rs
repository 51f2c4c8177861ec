//! Copies the interceptors' EndpointSlices to each ingress Service, with its namespace's own ports.

mod placement;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    core::v1::Service,
    discovery::v1::{EndpointPort, EndpointSlice},
};
use kube::{Client, Resource, ResourceExt, api::ObjectMeta};
use placement::{Placement, Placements};
use rouse_api::{
    ObjectKey,
    records::tls_port,
    service::{INGRESS_SERVICE_LABEL, SERVICE_NAME_LABEL},
};
use rouse_platform::cluster::status::Verdict;

use crate::{
    model::{
        COPIED_FROM, Change, Child, Children, Event, FIELD_MANAGER, Key, Kind, TLS_PORT_NAME, digest,
        has_label, string_map,
    },
    store::Store,
    write::{ChildWrites, Failure, Outcome},
};

/// A ready pod that did not listen on the namespace's port is probed again after this long.
const REPROBE: Duration = Duration::from_secs(1);

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    let is_ingress =
        |child: &Child| child.as_service().is_some() && has_label(child.metadata(), INGRESS_SERVICE_LABEL);
    let services =
        store.children.all().filter(|(_, child)| is_ingress(child)).map(|((_, key), _)| key.clone());
    let is_mirror = |parent: &&Key| matches!(parent, Key::Endpoints(_));
    let with_slices = store.children.parents().filter(is_mirror).cloned();
    match change {
        Change::Admin(Kind::EndpointSlice) | Change::OwnerRole => services.map(Key::Endpoints).collect(),
        // Slices can outlive their Service, and must then be deleted.
        Change::Resync => services.map(Key::Endpoints).chain(with_slices).collect(),
        Change::Ports(namespaces) | Change::HandOver(namespaces) => {
            services.filter(|key| namespaces.contains(&key.namespace)).map(Key::Endpoints).collect()
        }
        Change::Child { id: (Kind::Service, service), .. } => vec![Key::Endpoints(service.clone())],
        Change::Child { parents, .. } => parents.iter().filter(is_mirror).cloned().collect(),
        _ => Vec::new(),
    }
}

/// The writes are worked out after pods have been probed, so the plan copies what they depend on.
pub(crate) struct Plan {
    service: ObjectKey,
    admin_namespace: Arc<str>,
    stored: Children,
    /// This is `None` once the Service is gone.
    mirror: Option<Mirror>,
}

struct Mirror {
    /// Every copy gets this metadata.
    metadata: ObjectMeta,
    originals: Vec<Arc<EndpointSlice>>,
    placements: Placements,
    /// The namespace needs a port of its own, and all ports are taken.
    is_out_of_ports: bool,
}

pub(crate) fn plan(store: &Store, key: &ObjectKey) -> Plan {
    let service = store.children.get(&(Kind::Service, key.clone())).and_then(Child::as_service);
    let service = service.filter(|service| has_label(&service.metadata, INGRESS_SERVICE_LABEL));
    let stored = store.children.of(&Key::Endpoints(key.clone())).clone();
    Plan {
        mirror: service.map(|service| Mirror::new(store, key, service, &stored)),
        service: key.clone(),
        admin_namespace: store.installation.namespace.clone(),
        stored,
    }
}

impl Plan {
    pub(crate) async fn apply(mut self, client: &Client) -> Result<Outcome, Failure> {
        if let Some(mirror) = &mut self.mirror {
            mirror.placements.probe().await;
        }
        let error = self.writes().apply(client).await.err();
        let result = error.as_ref().map(|error| Err(error.verdict())).or_else(|| self.result());
        let has_misplaced_pod = self.mirror.is_some_and(|mirror| mirror.placements.has_misplaced_pod());
        let learned = Some(Event::Mirrored(self.service, result));
        let requeue_after = has_misplaced_pod.then_some(REPROBE);
        Ok(Outcome { learned, requeue_after, failure: error.map(Into::into) })
    }

    fn writes(&self) -> ChildWrites {
        let wanted = self.mirror.as_ref().map(|mirror| mirror.copies(&self.service)).unwrap_or_default();
        ChildWrites::new(&Key::Endpoints(self.service.clone()), &self.admin_namespace, &wanted, &self.stored)
    }

    /// Returns whether the Service leads to a ready interceptor, or `None` while it waits for a port.
    fn result(&self) -> Option<Result<(), Verdict>> {
        let Mirror { placements, is_out_of_ports, .. } = self.mirror.as_ref()?;
        if *is_out_of_ports {
            let message = "The interceptors have no port left for this namespace. \
                           Ask an admin to widen ingressServices.ports.";
            return Some(Err(Verdict::no("NoPortLeft", message)));
        }
        if placements.lists_a_ready_pod() {
            return Some(Ok(()));
        }
        let message = if placements.has_misplaced_pod() {
            let port = placements.own_port?;
            format!(
                "No interceptor listens on port {port}, which is this namespace's. Ask an admin to read their logs."
            )
        } else {
            "No interceptor is ready. Ask an admin to look at their pods.".into()
        };
        Some(Err(Verdict::no("NoEndpoints", message)))
    }
}

impl Mirror {
    fn new(store: &Store, key: &ObjectKey, service: &Service, stored: &Children) -> Self {
        let installation = &store.installation;
        let source = store.proxy_for(&key.namespace);
        // An uninstall removes the operator too, and the interceptors' addresses would soon be other pods'.
        // With the operator's role as the owner of the slices, the garbage collector deletes them.
        let owner = store.ingress_role(&key.namespace).cloned().or_else(|| service.owner_ref(&()));
        let metadata = ObjectMeta {
            labels: Some(string_map(&[
                (SERVICE_NAME_LABEL, &key.name),
                (INGRESS_SERVICE_LABEL, "true"),
                ("endpointslice.kubernetes.io/managed-by", FIELD_MANAGER),
            ])),
            annotations: Some(string_map(&[(COPIED_FROM, source)])),
            owner_references: Some(Vec::from_iter(owner)),
            ..ObjectMeta::default()
        };
        let originals = Vec::from_iter(store.admin.slices_of(source).cloned());
        let own_port = store.ports.by_namespace.get(&key.namespace).copied();
        // A tenant's fleet serves only that tenant, so its shared port leads to no other namespace.
        let may_share = installation.records.is_none() || source != installation.proxy_service;
        Self {
            metadata,
            placements: Placements::new(&originals, stored, own_port, may_share),
            originals,
            is_out_of_ports: own_port.is_none() && !may_share && store.free_ports().next().is_none(),
        }
    }

    fn copies(&self, service: &ObjectKey) -> Children {
        let mut copies = Children::new();
        for original in &self.originals {
            for placement in [Placement::OwnPort, Placement::SharedPort] {
                let endpoints =
                    original.endpoints.iter().filter(|it| self.placements.of(it) == Some(placement));
                let endpoints = Vec::from_iter(endpoints.cloned());
                if endpoints.is_empty() {
                    continue;
                }
                let own_port = self.placements.own_port.filter(|_| placement == Placement::OwnPort);
                // Slices are written in the order of their names, and `0-` sorts before any digest. So a
                // pod is listed on the namespace's port before it is removed from the shared port.
                let infix = if own_port.is_some() { "0-" } else { "" };
                let name = format!("{}-{infix}{:08x}", service.name, digest(original.name_any()) as u32);
                let copy = EndpointSlice {
                    metadata: self.metadata.clone(),
                    address_type: original.address_type.clone(),
                    ports: own_port.map(|port| renumber(original, port)).or_else(|| original.ports.clone()),
                    endpoints,
                };
                copies
                    .insert((Kind::EndpointSlice, service.sibling(&name)), Child::EndpointSlice(copy.into()));
            }
        }
        copies
    }
}

/// Returns the slice's ports with the namespace's own numbers.
fn renumber(original: &EndpointSlice, plain: u16) -> Vec<EndpointPort> {
    let ports = original.ports.iter().flatten().map(|port| {
        let number = if port.name.as_deref() == Some(TLS_PORT_NAME) { tls_port(plain) } else { plain };
        EndpointPort { port: Some(number.into()), ..port.clone() }
    });
    ports.collect()
}

#[cfg(test)]
mod tests;
