//! The watches that turn cluster objects into [`Change`]s.

use std::sync::Arc;

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{Client, api::DynamicObject};
use rouse_api::{
    route::{RESPONSE_BODY_LABEL, Route, RouteKind},
    service::{Endpoints, SERVICE_NAME_LABEL, Service},
};

use super::{Scope, Watch};
use crate::source::{Change, Feed};

pub fn watch_routes(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    for kind in RouteKind::ALL {
        Watch::new(client, kind.resource()).feed(feed, scope, move |key, object: Option<DynamicObject>| {
            let route = object.and_then(|object| {
                let report = |error: rouse_api::route::InvalidRoute| {
                    tracing::warn!(%kind, route = %key, cause = error.to_string(), "ignoring an invalid route");
                };
                Route::from_object(kind, &object).map_err(report).ok()
            });
            Change::Route(kind, key, route.map(Arc::new))
        });
    }
}

pub fn watch_services(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    Watch::of::<core::Service>(client)
        .feed(feed, scope, |key, service| Change::Service(key, service.map(Service::from_object)));
}

/// Follows the EndpointSlices of one Service, or of all.
pub fn watch_endpoints(feed: &mut Feed<Change>, client: &Client, scope: &Scope, service: Option<&str>) {
    let labels = service.map_or(SERVICE_NAME_LABEL.to_owned(), |name| format!("{SERVICE_NAME_LABEL}={name}"));
    Watch::of::<EndpointSlice>(client)
        .labels(labels)
        .feed(feed, scope, |key, slice| Change::Endpoints(key, slice.and_then(Endpoints::from_object)));
}

pub fn watch_bodies(feed: &mut Feed<Change>, client: &Client, scope: &Scope) {
    let watch = Watch::of::<core::ConfigMap>(client).labels(format!("{RESPONSE_BODY_LABEL}=true")).optional();
    watch.feed(feed, scope, |key, object: Option<core::ConfigMap>| {
        let data = object.map(|object| object.data.unwrap_or_default());
        Change::Bodies(
            key,
            data.map(|data| data.into_iter().map(|(name, body)| (name, body.into())).collect()),
        )
    });
}
