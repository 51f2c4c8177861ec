//! Lists the reconcilers. Every change is shown to all of them, and every key belongs to one of them.

use std::time::SystemTime;

use futures::{FutureExt, future::LocalBoxFuture};
use kube::Client;
use tokio::time::Instant;

use crate::{
    model::{Change, Key},
    reconcile::{
        adapters, attached_ports, attachments, certificates, claims, fleets, keda_policies, listeners,
        mirrors, ports, projections, registrations, routes, scalable_kinds, webhook, workloads,
    },
    store::{Discovery, Store},
    write::{Failure, Outcome},
};

pub(super) type Work<'a> = LocalBoxFuture<'a, Result<Outcome, Failure>>;

type Concerns = fn(&Change, &Store) -> Vec<Key>;

/// Each reconciler comes with the labels that [`Key::controller`] gives its keys, so that their metrics exist
/// from the start.
pub(super) const RECONCILERS: [(Concerns, &[&str]); 16] = [
    (adapters::concerns, &["scaleadapter"]),
    (attached_ports::concerns, &["attachedports"]),
    (attachments::concerns, &["attachment"]),
    (certificates::concerns, &["certificate"]),
    (claims::concerns, &["hostclaims"]),
    (fleets::concerns, &["httpscalingcomponents"]),
    (keda_policies::concerns, &["networkpolicy"]),
    (listeners::concerns, &["listeners"]),
    (mirrors::concerns, &["endpointslice"]),
    (ports::concerns, &["namespaceports"]),
    (projections::concerns, &["projection"]),
    (registrations::concerns, &["externalscalerregistration", "trigger"]),
    (routes::concerns, &["httpscaledobject", "interceptorroute"]),
    (scalable_kinds::concerns, &["scalablekind"]),
    (webhook::concerns, &["webhook"]),
    (workloads::concerns, &["workload"]),
];

pub(super) fn concerns(change: &Change, store: &Store) -> impl Iterator<Item = Key> {
    RECONCILERS.into_iter().flat_map(|(concerns, _)| concerns(change, store))
}

/// Makes the plan for a key at once, and returns a future that applies it without borrowing the store.
pub(super) fn plan<'a>(
    store: &Store,
    key: &Key,
    client: &'a Client,
    discovery: &'a Discovery,
) -> Option<Work<'a>> {
    let now = Instant::now();
    let date = SystemTime::now();
    Some(match key {
        Key::Route(kind, route) => routes::plan(store, *kind, route, now)?.apply(client).boxed_local(),
        Key::Endpoints(service) => mirrors::plan(store, service).apply(client).boxed_local(),
        Key::Attachment(service) => attachments::plan(store, service, now)?.apply(client).boxed_local(),
        Key::AttachedPorts => attached_ports::plan(store)?.apply(client).boxed_local(),
        Key::Listeners => listeners::plan(store)?.apply().boxed_local(),
        Key::Fleet(fleet) => fleets::plan(store, fleet, now)?.apply(client).boxed_local(),
        Key::Registration(key) => registrations::status::plan(store, key)?.apply(client).boxed_local(),
        Key::RewriteTriggers(user) => registrations::plan_rewrite(store, user)?.apply(client).boxed_local(),
        Key::RefreshHpa(user) => registrations::plan_refresh(store, user)?.apply(client).boxed_local(),
        Key::Webhook => webhook::plan(store, date)?.apply(client).boxed_local(),
        Key::Workload(key) => workloads::plan(store, key)?.apply(client, discovery).boxed_local(),
        Key::ScalableKind(name) => scalable_kinds::plan(store, name)?.apply(client, discovery).boxed_local(),
        Key::Adapter(adapter) => adapters::plan(store, adapter)?.apply(client).boxed_local(),
        Key::LabelledObject(kind, key) => projections::plan(store, kind, key)?.apply(client).boxed_local(),
        Key::Claims => claims::plan(store, now)?.apply(client).boxed_local(),
        Key::Ports => ports::plan(store)?.apply(client).boxed_local(),
        Key::KedaPolicies => keda_policies::plan(store)?.apply(client).boxed_local(),
        Key::Certificates => certificates::plan(store, date)?.apply(client).boxed_local(),
        Key::ReloadCertificate(key) => certificates::reload::plan(store, key)?.apply(client).boxed_local(),
    })
}
