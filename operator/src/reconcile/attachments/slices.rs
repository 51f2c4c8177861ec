//! Builds the EndpointSlices that lead an attached Service to the interceptors.

use k8s_openapi::api::{
    core::v1::Service,
    discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice},
};
use kube::api::ObjectMeta;
use rouse_api::{
    attach::{AttachedPort, CHILD_LABEL, listener_id},
    service::SERVICE_NAME_LABEL,
    service::service_ports,
};
use rouse_platform::cluster::attached;

use super::Situation;
use crate::model::{Child, Children, FIELD_MANAGER, Kind, Listeners, is_ready, pod_id, string_map};

pub(super) struct Listing {
    pub(super) slices: Children,
    pub(super) has_ready_pod: bool,
    pub(super) has_every_port: bool,
}

/// A port is added once every ready interceptor listens on it, and a pod once it listens on every port that is there.
/// `may_begin` is false while a Service that has no slices must get none.
pub(super) fn plan(
    situation: &Situation<'_>,
    service: &Service,
    recorded: &[AttachedPort],
    may_begin: bool,
) -> Listing {
    let Situation { store, key, stored, .. } = *situation;
    let stored = Vec::from_iter(stored.values().filter_map(Child::as_endpoint_slice));
    let originals = Vec::from_iter(store.admin.slices_of(&store.installation.admin_service));
    let answer_of = |endpoint: &Endpoint| store.attachments.listeners.get(&pod_id(endpoint)?);
    let listens = |endpoint: &Endpoint, port: &AttachedPort| {
        answer_of(endpoint).is_some_and(|it| it.has(listener_id(key, port)))
    };
    let ready = Vec::from_iter(originals.iter().flat_map(|slice| &slice.endpoints).filter(|it| is_ready(it)));

    let is_published = |port: &AttachedPort| {
        stored
            .iter()
            .flat_map(|slice| slice.ports.iter().flatten())
            .any(|it| it.port == Some(port.listener.into()))
    };
    let is_open =
        |port: &AttachedPort| !ready.is_empty() && ready.iter().all(|endpoint| listens(endpoint, port));
    let ports = Vec::from_iter(recorded.iter().filter(|port| is_published(port) || is_open(port)));
    let has_every_port = ports.len() == recorded.len();
    if stored.is_empty() && !(may_begin && has_every_port) {
        return Listing { slices: Children::new(), has_ready_pod: false, has_every_port };
    }

    let stored_entry = |endpoint: &Endpoint| {
        stored.iter().flat_map(|slice| &slice.endpoints).find(|it| pod_id(it) == pod_id(endpoint))
    };
    // A pod opens its ports before it turns ready, so a new one that cannot be asked most likely listens.
    let may_join = |endpoint: &Endpoint| {
        let is_unreachable = answer_of(endpoint) == Some(&Listeners::Unreachable);
        is_ready(endpoint) && (is_unreachable || ports.iter().all(|port| listens(endpoint, port)))
    };
    let is_listed = |endpoint: &Endpoint| stored_entry(endpoint).is_some() || may_join(endpoint);
    let has_ready_pod = ready.iter().any(|endpoint| is_listed(endpoint));
    // A draining pod serves until it is taken off, so it stays ready while its only successor has yet to answer.
    let awaits_successor = !has_ready_pod && ready.iter().any(|endpoint| answer_of(endpoint).is_none());

    let mut slices = Children::new();
    let families = service.spec.as_ref().and_then(|spec| spec.ip_families.as_deref()).unwrap_or_default();
    for family in families {
        let endpoints =
            originals.iter().filter(|slice| slice.address_type == *family).flat_map(|slice| &slice.endpoints);
        let entry = |endpoint: &Endpoint| {
            stored_entry(endpoint).filter(|_| awaits_successor).cloned().unwrap_or_else(|| copy(endpoint))
        };
        let mut endpoints = Vec::from_iter(endpoints.filter(|it| is_listed(it)).map(entry));
        endpoints.sort_by_key(pod_id);
        endpoints.dedup_by_key(|endpoint| pod_id(endpoint));
        let slice = EndpointSlice {
            metadata: metadata(situation),
            address_type: family.clone(),
            ports: Some(ports.iter().filter_map(|port| slice_port(service, port)).collect()),
            endpoints,
        };
        // ingress-nginx finds a Service's slices by the start of their names.
        let name = format!("{}-rouse-{}", key.name, family.to_lowercase());
        slices.insert((Kind::EndpointSlice, key.sibling(&name)), Child::EndpointSlice(slice.into()));
    }
    Listing { slices, has_ready_pod: has_ready_pod || awaits_successor, has_every_port }
}

/// An uninstall removes the operator too, and the interceptors' addresses would soon be other pods'. With the
/// operator's role as the owner of the slices, the garbage collector deletes them.
fn metadata(Situation { store, key, .. }: &Situation<'_>) -> ObjectMeta {
    let labels = [
        (SERVICE_NAME_LABEL, &*key.name),
        (CHILD_LABEL, &key.name),
        ("endpointslice.kubernetes.io/managed-by", FIELD_MANAGER),
    ];
    let owner_references = Some(Vec::from_iter(store.attachments.role.clone()));
    ObjectMeta { labels: Some(string_map(&labels)), owner_references, ..ObjectMeta::default() }
}

/// Some controllers take a missing condition as false, so all three are set. Hints are for the admin Service's traffic.
fn copy(endpoint: &Endpoint) -> Endpoint {
    let given = endpoint.conditions.clone().unwrap_or_default();
    let ready = is_ready(endpoint);
    let conditions = EndpointConditions {
        ready: Some(ready),
        serving: given.serving.or(Some(ready)),
        terminating: given.terminating.or(Some(false)),
    };
    Endpoint { conditions: Some(conditions), hints: None, ..endpoint.clone() }
}

fn slice_port(service: &Service, attached: &AttachedPort) -> Option<EndpointPort> {
    let port = service_ports(service).iter().find(|port| port.port == i32::from(attached.port))?;
    Some(EndpointPort {
        name: Some(port.name.clone().unwrap_or_default()),
        port: Some(attached.listener.into()),
        protocol: Some("TCP".into()),
        app_protocol: port.app_protocol.clone(),
    })
}

pub(super) fn terminating(slices: &Children) -> Children {
    let slices = slices.iter().filter_map(|(id, child)| Some((id.clone(), child.as_endpoint_slice()?)));
    slices.map(|(id, slice)| (id, Child::EndpointSlice(attached::terminating(slice).into()))).collect()
}

/// A slice without endpoints has nothing left to withdraw.
pub(super) fn is_terminating(slice: &EndpointSlice) -> bool {
    slice
        .endpoints
        .iter()
        .all(|endpoint| endpoint.conditions.as_ref().is_some_and(|it| it.terminating == Some(true)))
}
