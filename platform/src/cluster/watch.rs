//! Lists and watches one kind of object.
//!
//! This is not kube's watcher, for three reasons: an object that fails to decode must not fail the
//! list that it is in, a kind whose CRD is missing must count as empty, and staleness can only be
//! measured by someone who sees bookmarks.

use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject},
    core::Request,
};
use rouse_api::ObjectKey;
use serde::de::DeserializeOwned;

use super::{Quota, Scope, quota::Inventory, quota_total::Group, watch_task::Task};
use crate::{
    source::Feed,
    telemetry::metrics::{Kind, Metric},
};

pub const STALENESS: Metric = Metric {
    name: "rouse_watch_staleness_seconds",
    otel_name: Some("rouse.watch.staleness"),
    kind: Kind::Elapsed,
    labels: &["resource", "namespace"],
    help: "Time since the API server last confirmed what is cached. At most 35 on a healthy watch.",
};

#[derive(Clone)]
pub struct Watch {
    pub(super) client: Client,
    pub(super) resource: ApiResource,
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
    pub(super) optional: bool,
    pub(super) required: bool,
    pub(super) quota: Option<Quota>,
}

impl Watch {
    pub fn new(client: &Client, resource: ApiResource) -> Self {
        Self {
            client: client.clone(),
            resource,
            labels: None,
            fields: None,
            optional: false,
            required: false,
            quota: None,
        }
    }

    pub fn of<K: Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self::new(client, ApiResource::erase::<K>(&()))
    }

    pub fn labels(self, selector: String) -> Self {
        Self { labels: Some(selector), ..self }
    }

    /// Only the object of this name, which is also all that RBAC has to allow.
    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    pub fn fields(self, selector: &str) -> Self {
        Self { fields: Some(selector.to_owned()), ..self }
    }

    /// An empty list is a failure, and so holds up the feed.
    pub(super) fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// Lacking permission to list the kind does not hold up the feed.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn quota(self, quota: Quota) -> Self {
        Self { quota: Some(quota), ..self }
    }

    /// Sends `convert(key, object)` for each change in `scope`, with `None` for a deletion. A
    /// relist is one batch.
    pub fn feed<K, C, F>(self, feed: &mut Feed<C>, scope: &Scope, convert: F)
    where
        K: DeserializeOwned + 'static,
        C: Send + 'static,
        F: Fn(ObjectKey, Option<K>) -> C + Clone + Send + Sync + 'static,
    {
        for namespace in scope.watches() {
            let convert = convert.clone();
            let task = Task {
                request: Request::new(DynamicObject::url_path(&self.resource, namespace)),
                staleness: STALENESS.gauge(&[&self.resource.plural, namespace.unwrap_or_default()]),
                watch: self.clone(),
                producer: feed.producer(),
                inventory: Inventory::new(
                    self.quota.as_ref().map_or(0, |quota| quota.bytes),
                    feed.totals.of(self.quota.as_ref().map_or(Group::Routing, |quota| quota.group)),
                ),
                convert: Box::new(move |key, json| {
                    let decoded = json.map(serde_json::from_str).transpose();
                    let report = |error: &serde_json::Error| {
                        tracing::warn!(object = %key, cause = error.to_string(), "cannot decode; ignoring it");
                    };
                    convert(key.clone(), decoded.inspect_err(report).unwrap_or_default())
                }),
            };
            feed.spawn(task.run());
        }
    }
}
