//! Lists and watches one kind of object.
//!
//! This is not kube's watcher, for three reasons: an object that fails to decode must not fail the
//! list that it is in, a kind whose CRD is missing must count as empty, and staleness can only be
//! measured by someone who sees bookmarks.

use std::{collections::HashSet, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject, ListMeta, ListParams, WatchEvent, WatchParams},
    core::Request,
};
use rouse_api::ObjectKey;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Scope;
use crate::{
    source::{Feed, Producer},
    telemetry::metrics::{Kind, Metric},
};

const PAGE_SIZE: u32 = 500;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// The server ends each watch after this long. One that outlives it by `MUTE_MARGIN` is dead.
const WATCH_SECONDS: u32 = 30;
const MUTE_MARGIN: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(4);

pub const STALENESS: Metric = Metric {
    name: "rouse_watch_staleness_seconds",
    otel_name: "rouse.watch.staleness",
    kind: Kind::Elapsed,
    labels: &["resource", "namespace"],
    help: "Time since the API server last confirmed what is cached. At most 35 on a healthy watch.",
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Request(#[from] kube::core::request::Error),
    #[error("the API server stopped answering")]
    Mute(#[from] tokio::time::error::Elapsed),
    #[error("there is no such object with {0}")]
    Missing(String),
}

impl Error {
    fn code(&self) -> Option<u16> {
        if let Self::Api(kube::Error::Api(status)) = self { Some(status.code) } else { None }
    }
}

#[derive(Clone)]
pub struct Watch {
    client: Client,
    resource: ApiResource,
    labels: Option<String>,
    fields: Option<String>,
    optional: bool,
    required: bool,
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
                known: HashSet::new(),
                convert: Box::new(move |key, json| {
                    let decoded = json.map(|json| serde_json::from_str(json.get())).transpose();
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

type Convert<C> = Box<dyn Fn(ObjectKey, Option<&RawValue>) -> C + Send + Sync>;

struct Task<C> {
    watch: Watch,
    request: Request,
    convert: Convert<C>,
    producer: Producer<C>,
    known: HashSet<ObjectKey>,
    staleness: metrics::Gauge,
}

impl<C> Task<C> {
    async fn run(mut self) {
        let mut pause = FIRST_RETRY;
        let mut reported = None;
        loop {
            let started = Instant::now();
            let Err(error) = self.list_and_watch().await;
            if started.elapsed() > LAST_RETRY {
                (pause, reported) = (FIRST_RETRY, None);
            }
            let code = error.code();
            if code == Some(404) {
                // The CRD is not installed, so there are no such objects.
                self.replace(HashSet::new(), Vec::new()).await;
            } else if code == Some(403) && self.watch.optional {
                self.producer.send(Vec::new()).await;
            }
            if reported.replace(code) != Some(code) {
                let resource = &self.request.url_path;
                match code {
                    Some(404) => tracing::info!(resource, "not installed; waiting for it"),
                    Some(410) => tracing::debug!(resource, "watch expired; listing again"),
                    _ => tracing::warn!(resource, cause = crate::describe(&error), "watch failed; retrying"),
                }
            }
            sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            pause = LAST_RETRY.min(pause * 2);
        }
    }

    async fn list_and_watch(&mut self) -> Result<std::convert::Infallible, Error> {
        let mut version = self.list().await?;
        loop {
            let earliest_next = Instant::now() + FIRST_RETRY;
            self.watch_from(&mut version).await?;
            tokio::time::sleep_until(earliest_next).await;
        }
    }

    /// Returns the resource version to watch from.
    async fn list(&mut self) -> Result<String, Error> {
        let mut params = ListParams { label_selector: self.watch.labels.clone(), ..ListParams::default() };
        (params.field_selector, params.limit) = (self.watch.fields.clone(), Some(PAGE_SIZE));
        let (mut listed, mut changes) = (HashSet::new(), Vec::new());
        loop {
            let page = self.watch.client.request::<Page>(self.request.list(&params)?);
            let page = timeout(LIST_TIMEOUT, page).await??;
            for json in page.items.into_iter().flatten() {
                let Some((key, _)) = identify(&json) else { continue };
                listed.insert(key.clone());
                changes.push((self.convert)(key, Some(&json)));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                if self.watch.required && listed.is_empty() {
                    return Err(Error::Missing(params.field_selector.unwrap_or_default()));
                }
                self.replace(listed, changes).await;
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// Sends a whole list, with a deletion for each object that it lacks.
    async fn replace(&mut self, listed: HashSet<ObjectKey>, mut changes: Vec<C>) {
        changes.extend(self.known.difference(&listed).map(|key| (self.convert)(key.clone(), None)));
        self.known = listed;
        self.producer.send(changes).await;
        self.staleness.set(0);
    }

    async fn watch_from(&mut self, version: &mut String) -> Result<(), Error> {
        let Watch { labels, fields, .. } = &self.watch;
        let params = WatchParams {
            label_selector: labels.clone(),
            field_selector: fields.clone(),
            ..WatchParams::default()
        };
        let request = self.request.watch(&params.timeout(WATCH_SECONDS), version)?;
        let deadline = Instant::now() + Duration::from_secs(WATCH_SECONDS.into()) + MUTE_MARGIN;
        let client = self.watch.client.clone();
        let mut events = pin!(timeout_at(deadline, client.request_events::<Box<RawValue>>(request)).await??);
        while let Some(event) = timeout_at(deadline, events.next()).await? {
            match event? {
                WatchEvent::Added(json) | WatchEvent::Modified(json) => self.apply(json, true, version).await,
                WatchEvent::Deleted(json) => self.apply(json, false, version).await,
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
            self.staleness.set(0);
        }
        self.staleness.set(0);
        Ok(())
    }

    async fn apply(&mut self, json: Box<RawValue>, exists: bool, version: &mut String) {
        let Some((key, object_version)) = identify(&json) else { return };
        *version = object_version;
        if exists {
            self.known.insert(key.clone());
        } else {
            self.known.remove(&key);
        }
        let change = (self.convert)(key, exists.then_some(&*json));
        self.producer.send(vec![change]).await;
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

/// Reads an object's key and resource version, whatever the state of the rest.
fn identify(json: &RawValue) -> Option<(ObjectKey, String)> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        /// Empty for a cluster-scoped object.
        #[serde(default)]
        namespace: String,
        name: String,
        resource_version: String,
    }
    let Object { metadata } = serde_json::from_str(json.get()).ok()?;
    Some((ObjectKey::new(&metadata.namespace, &metadata.name), metadata.resource_version))
}
