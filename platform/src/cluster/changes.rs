//! The watches that turn cluster objects into [`Change`]s.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{Client, api::DynamicObject};
use parking_lot::Mutex;
use rouse_api::{
    ObjectKey,
    attach::CHILD_LABEL,
    probes::{self, Verdict},
    route::{InvalidRoute, Observed, RESPONSE_BODY_LABEL, Route, RouteKind},
    service::{Endpoints, INGRESS_SERVICE_LABEL, PEER_LABEL, SERVICE_NAME_LABEL, Service},
};
use tokio::sync::watch;

use super::{Quota, Scope, Watch};
use crate::source::{Change, Feed};

pub fn watch_routes(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    watch_routes_with(feed, client, scope, |_, _, _| {});
}

/// Watches routes and response bodies. A namespace's quota of bodies goes first to the ConfigMaps that its routes name.
pub fn watch_routes_and_bodies(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    let (sender, named) = watch::channel(HashSet::new());
    let by_route = Arc::new(Mutex::new(HashMap::new()));
    watch_routes_with(feed, client, scope, move |kind, key, route| {
        let bodies = route.into_iter().flat_map(Route::config_map_bodies);
        let bodies = Vec::from_iter(bodies.map(|(name, _)| name.clone()));
        let mut by_route = by_route.lock();
        if by_route.remove(&(kind, key.clone())).unwrap_or_default() != bodies {
            sender.send_replace(by_route.values().flatten().chain(&bodies).cloned().collect());
        }
        if !bodies.is_empty() {
            by_route.insert((kind, key.clone()), bodies);
        }
    });
    let watch = Watch::of::<core::ConfigMap>(client).labels(format!("{RESPONSE_BODY_LABEL}=true")).optional();
    watch.quota(Quota::bodies(named)).feed(feed, scope, |key, object: Option<core::ConfigMap>| {
        let data = object.map(|object| object.data.unwrap_or_default());
        let bodies = data.map(|data| data.into_iter().map(|(name, body)| (name, body.into())).collect());
        Change::Bodies(key, bodies)
    });
}

fn watch_routes_with(
    feed: &mut Feed<Change>,
    client: &Client,
    scope: &Scope,
    inspect: impl Fn(RouteKind, &ObjectKey, Option<&Route>) + Clone + Send + Sync + 'static,
) {
    for kind in RouteKind::ALL {
        let inspect = inspect.clone();
        let watch = Watch::new(client, kind.resource()).quota(Quota::routes());
        watch.feed(feed, scope, move |key, object: Option<DynamicObject>| {
            let observed = object.as_ref().map(Observed::from_object).unwrap_or_default();
            let report = |error: InvalidRoute| {
                tracing::warn!(%kind, route = %key, cause = error.to_string(), "ignoring an invalid route");
            };
            let route = object.and_then(|object| Route::from_object(kind, &object).map_err(report).ok());
            inspect(kind, &key, route.as_ref());
            Change::Route(kind, key, route.map(Arc::new), observed)
        });
    }
}

pub fn watch_services(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    Watch::of::<core::Service>(client)
        .quota(Quota::services())
        .feed(feed, scope, |key, service| Change::Service(key, service.map(Service::from_object)));
}

/// Watches EndpointSlices, except those that the operator writes, which would lead a route back to the interceptor.
pub fn watch_endpoints(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    slices(client, format!("{SERVICE_NAME_LABEL},!{INGRESS_SERVICE_LABEL},!{CHILD_LABEL}"))
        .feed(feed, scope, to_change);
}

/// Also watches the admin namespace's EndpointSlices, unless `served` includes them. An interceptor recognises the
/// scalers by those addresses. It can serve without them, so missing permission does not hold up the feed.
pub fn watch_admin_endpoints(feed: &mut Feed<Change>, client: &Client, admin: &str, served: &Scope) {
    if !served.includes(admin) {
        slices(client, SERVICE_NAME_LABEL.into()).optional().feed(feed, &Scope::namespace(admin), to_change);
    }
}

/// Watches the endpoints of an admin Service, of the Services in `peers`, and of Services labelled as its peers.
pub fn watch_endpoints_of(feed: &mut Feed<Change>, client: &Client, admin: &ObjectKey, peers: &[String]) {
    let scope = Scope::namespace(&admin.namespace);
    let names = peers.iter().fold(admin.name.to_string(), |names, peer| names + "," + peer);
    slices(client, format!("{SERVICE_NAME_LABEL} in ({names})")).feed(feed, &scope, to_change);
    slices(client, format!("{PEER_LABEL}={}", admin.name)).feed(feed, &scope, to_change);
}

fn slices(client: &Client, labels: String) -> Watch {
    Watch::of::<EndpointSlice>(client).labels(labels).quota(Quota::endpoints())
}

fn to_change(key: ObjectKey, slice: Option<EndpointSlice>) -> Change {
    Change::Endpoints(key, slice.and_then(Endpoints::from_object))
}

/// Watches one pod for as long as the feed lives. An empty batch means that there is no such pod, or no right to it.
pub fn watch_pod(client: &Client, pod: &ObjectKey) -> Feed<Verdict> {
    let mut feed = Feed::default();
    let watch = Watch::of::<k8s_openapi::api::core::v1::Pod>(client).named(&pod.name).optional();
    watch.feed(&mut feed, &Scope::namespace(&pod.namespace), |_, pod: Option<probes::Pod>| {
        pod.map_or(Verdict::LeaveToKubelet, probes::Pod::verdict)
    });
    feed
}
