//! The task behind a [`Watch`], which lists and watches one kind in one namespace, or in all.

use std::{collections::HashSet, convert::Infallible, pin::pin, time::Duration};

use futures::{AsyncReadExt, StreamExt, future::OptionFuture};
use kube::{
    Resource,
    api::{DynamicObject, ListMeta, ListParams, WatchEvent, WatchParams},
    core::Request,
};
use rouse_api::ObjectKey;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{
    raw_object::{RawObject, stub},
    scope::Scope,
    watch::Watch,
};
use crate::{
    quota::{Group, Inventory},
    source::{Feed, Producer},
    telemetry::metrics::{Kind, Metric},
};

pub const STALENESS: Metric = Metric {
    name: "rouse_watch_staleness_seconds",
    otel_name: Some("rouse.watch.staleness"),
    kind: Kind::Elapsed,
    labels: &["resource", "namespace"],
    help: "Time since the API server last confirmed what is cached. At most 35 on a healthy watch.",
};

const MAX_PAGE_OBJECTS: u32 = 500;
/// A page that is larger than this is asked for again with fewer objects. One object has at most 1.5 MiB in etcd.
const MAX_PAGE_BYTES: usize = 4 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// The server ends each watch after this long. A watch that outlives this by `WATCH_GRACE` has lost its connection.
const WATCH_SECONDS: u32 = 30;
const WATCH_GRACE: Duration = Duration::from_secs(5);
const MIN_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// The backoff grows this far while the server is overloaded, or while each attempt costs it a full list.
const MAX_COSTLY_BACKOFF: Duration = Duration::from_secs(30);
/// A namespace over its quota can have this many objects fetched again in each interval.
const CORRECTIONS_PER_INTERVAL: usize = 50;
const CORRECTION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Request(#[from] kube::core::request::Error),
    #[error("the API server stopped answering")]
    TimedOut(#[from] tokio::time::error::Elapsed),
    #[error("cannot read a list")]
    Read(#[from] std::io::Error),
    #[error("there is no such object with {0}")]
    Missing(String),
}

impl Error {
    fn code(&self) -> Option<u16> {
        if let Self::Api(kube::Error::Api(status)) = self { Some(status.code) } else { None }
    }

    fn retry_after(&self) -> Duration {
        let Self::Api(kube::Error::Api(status)) = self else { return Duration::ZERO };
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        MAX_COSTLY_BACKOFF.min(Duration::from_secs(seconds.into()))
    }

    /// Returns whether the watch cannot resume from its resource version, because the version has expired, is from a
    /// restored or re-created store, or is followed by an event that cannot be read.
    fn needs_list(&self) -> bool {
        match self {
            Self::Api(kube::Error::Api(status)) => {
                let mut causes = status.details.iter().flat_map(|details| &details.causes);
                status.code == 410 || causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
            }
            other => matches!(other, Self::Api(kube::Error::SerdeError(_))),
        }
    }
}

impl Watch {
    /// Sends `convert(key, object)` for each change in `scope`, with `None` for a deletion. A whole list is one batch.
    pub fn feed<K, C, F>(self, feed: &mut Feed<C>, scope: &Scope, convert: F)
    where
        K: DeserializeOwned + 'static,
        C: Send + 'static,
        F: Fn(ObjectKey, Option<K>) -> C + Clone + Send + Sync + 'static,
    {
        let quota_bytes = self.quota.as_ref().map_or(0, |quota| quota.bytes);
        let group = self.quota.as_ref().map_or(Group::Routing, |quota| quota.group);
        for namespace in scope.watches() {
            let convert = convert.clone();
            let task = Task {
                request: Request::new(DynamicObject::url_path(&self.resource, namespace)),
                staleness: STALENESS.gauge(&[&self.resource.plural, namespace.unwrap_or_default()]),
                watch: self.clone(),
                producer: feed.producer(),
                inventory: Inventory::new(quota_bytes, feed.totals.of(group)),
                convert: Box::new(move |key, json| {
                    let object = json.map(serde_json::from_str).transpose().unwrap_or_else(|error| {
                        tracing::warn!(object = %key, cause = error.to_string(), "cannot decode; ignoring it");
                        None
                    });
                    convert(key, object)
                }),
            };
            feed.spawn(task.run());
        }
    }
}

type Convert<C> = Box<dyn Fn(ObjectKey, Option<&str>) -> C + Send + Sync>;

struct Task<C> {
    watch: Watch,
    request: Request,
    convert: Convert<C>,
    producer: Producer<C>,
    inventory: Inventory,
    staleness: metrics::Gauge,
}

impl<C> Task<C> {
    async fn run(mut self) -> Infallible {
        let mut version = None;
        let mut pause = MIN_BACKOFF;
        let mut reported = None;
        loop {
            let started = Instant::now();
            let had_version = version.is_some();
            let Err(error) = self.list_and_watch(&mut version).await;
            let has_listed = !had_version && version.is_some();
            if version.is_some() && started.elapsed() > MAX_BACKOFF {
                pause = MIN_BACKOFF;
                reported = None;
            }
            let code = error.code();
            let is_uninstalled = code == Some(404) && self.is_uninstalled().await;
            if is_uninstalled {
                self.replace(&HashSet::new(), Vec::new()).await;
            } else if code == Some(403) && self.watch.optional {
                self.producer.send(Vec::new()).await;
            }
            if is_uninstalled || error.needs_list() {
                version = None;
            }
            if reported.replace((code, is_uninstalled)) != Some((code, is_uninstalled)) {
                let resource = &self.request.url_path;
                match code {
                    _ if is_uninstalled => tracing::info!(resource, "not installed; waiting for it"),
                    Some(410) => tracing::debug!(resource, "watch expired; listing again"),
                    _ => tracing::warn!(resource, cause = crate::describe(&error), "watch failed; retrying"),
                }
            }
            sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0).max(error.retry_after())).await;
            let is_costly = code == Some(429) || has_listed && version.is_none();
            pause = (pause * 2).min(if is_costly { MAX_COSTLY_BACKOFF } else { MAX_BACKOFF });
        }
    }

    /// Returns whether the kind's CRD is absent. A proxy can answer 404 too, so objects are dropped only if
    /// discovery confirms it.
    async fn is_uninstalled(&self) -> bool {
        let resource = &self.watch.resource;
        let is_custom = resource.group.contains('.') && !resource.group.ends_with(".k8s.io");
        if !is_custom || self.inventory.keys().next().is_none() {
            return is_custom;
        }
        let is_absent = async {
            let groups = self.watch.client.list_api_groups().await?.groups;
            let mut versions = groups.iter().flat_map(|group| &group.versions);
            if !versions.any(|version| version.group_version == resource.api_version) {
                return Ok::<_, kube::Error>(!groups.is_empty());
            }
            let served = self.watch.client.list_api_group_resources(&resource.api_version).await?.resources;
            Ok(served.iter().all(|served| served.name != resource.plural))
        };
        matches!(timeout(LIST_TIMEOUT, is_absent).await, Ok(Ok(true)))
    }

    async fn list_and_watch(&mut self, version: &mut Option<String>) -> Result<Infallible, Error> {
        let version = match version {
            Some(version) => version,
            None => version.insert(self.list().await?),
        };
        loop {
            let earliest_next = Instant::now() + MIN_BACKOFF;
            self.watch_from(version).await?;
            sleep_until(earliest_next).await;
        }
    }

    /// Returns the resource version to watch from.
    async fn list(&mut self) -> Result<String, Error> {
        let mut params = self.watch.selectors.clone();
        let mut listed = HashSet::new();
        let mut changes = Vec::new();
        loop {
            let page = timeout(LIST_TIMEOUT, fetch_page(&self.watch, &self.request, &mut params)).await??;
            for json in page.items.into_iter().flatten() {
                let Some(object) = RawObject::read(&json) else { continue };
                let key = object.key(&self.inventory);
                changes.push(self.admit(key.clone(), &object, &json, true));
                listed.insert(key);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                if self.watch.required && listed.is_empty() {
                    return Err(Error::Missing(params.field_selector.unwrap_or_default()));
                }
                self.replace(&listed, changes).await;
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// Converts the object if its namespace's quota allows, and otherwise its stub.
    fn admit(&mut self, key: ObjectKey, object: &RawObject<'_>, json: &RawValue, may_be_kept: bool) -> C {
        let quota = self.watch.quota.as_ref();
        let is_first_refusal = quota.is_some() && !self.inventory.has_refusals_in(&key.namespace);
        let weight = quota.map_or(0, |quota| object.weight(quota));
        if self.inventory.set(&key, object.created(), weight, may_be_kept) {
            return (self.convert)(key, Some(json.get()));
        }
        let quota_mib = self.inventory.limit().div_ceil(1 << 20);
        if is_first_refusal {
            tracing::warn!(
                namespace = &*key.namespace,
                resource = self.watch.resource.plural,
                quota_mib,
                "a namespace's objects exceed their quota of memory; ignoring the newest"
            );
        }
        let stub = quota
            .filter(|quota| !matches!(quota.group, Group::Others | Group::Pods))
            .map(|_| stub(json, quota_mib));
        (self.convert)(key, stub.as_deref())
    }

    fn forget(&mut self, key: ObjectKey) -> C {
        self.inventory.remove(&key);
        (self.convert)(key, None)
    }

    /// Sends a whole list, with a deletion for each object that it lacks.
    async fn replace(&mut self, listed: &HashSet<ObjectKey>, mut changes: Vec<C>) {
        let gone = Vec::from_iter(self.inventory.keys().filter(|key| !listed.contains(key)).cloned());
        changes.extend(gone.into_iter().map(|key| self.forget(key)));
        self.producer.send(changes).await;
        self.staleness.set(0);
    }

    async fn watch_from(&mut self, version: &mut String) -> Result<(), Error> {
        let ListParams { label_selector, field_selector, .. } = self.watch.selectors.clone();
        let params = WatchParams { label_selector, field_selector, ..WatchParams::default() };
        let request = self.request.watch(&params.timeout(WATCH_SECONDS), version)?;
        let deadline = Instant::now() + Duration::from_secs(WATCH_SECONDS.into()) + WATCH_GRACE;
        let client = self.watch.client.clone();
        let mut events = pin!(timeout_at(deadline, client.request_events::<Box<RawValue>>(request)).await??);
        let mut next_correction = Instant::now();
        let mut ceiling = self.inventory.ceiling_changes();
        // The quotas' ceiling may have moved since the last watch ended.
        ceiling.mark_changed();
        loop {
            let preferred = self.watch.quota.as_mut().and_then(|quota| quota.preferred.as_mut());
            tokio::select! {
                biased;
                () = sleep_until(next_correction), if self.inventory.needs_recheck() => {
                    self.correct().await?;
                    next_correction = Instant::now() + CORRECTION_INTERVAL;
                }
                Some(Ok(())) = OptionFuture::from(preferred.map(|preferred| preferred.changed())) => {
                    self.inventory.recheck_all();
                }
                Ok(()) = ceiling.changed() => self.inventory.recheck_all(),
                event = timeout_at(deadline, events.next()) => {
                    let Some(event) = event? else { break };
                    self.apply(event?, version).await?;
                    self.staleness.set(0);
                }
            }
        }
        self.staleness.set(0);
        Ok(())
    }

    async fn apply(&mut self, event: WatchEvent<Box<RawValue>>, version: &mut String) -> Result<(), Error> {
        let (json, exists) = match event {
            WatchEvent::Added(json) | WatchEvent::Modified(json) => (json, true),
            WatchEvent::Deleted(json) => (json, false),
            WatchEvent::Bookmark(bookmark) => {
                *version = bookmark.metadata.resource_version;
                return Ok(());
            }
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        let Some(object) = RawObject::read(&json) else { return Ok(()) };
        object.version().clone_into(version);
        let key = object.key(&self.inventory);
        let change = if exists { self.admit(key, &object, &json, true) } else { self.forget(key) };
        self.producer.send(vec![change]).await;
        Ok(())
    }

    /// Fetches again some objects that the quota wrongly keeps or refuses. A fetched object may be ahead of the watch,
    /// which then replays the versions in between and catches up.
    async fn correct(&mut self) -> Result<(), Error> {
        let corrections = match self.watch.quota.as_ref().and_then(|quota| quota.preferred.as_ref()) {
            Some(preferred) => self.inventory.take_corrections(&preferred.borrow()),
            None => self.inventory.take_corrections(&HashSet::new()),
        };
        if !corrections.is_empty() {
            // The next round finds the corrections that this round leaves out or fails to make.
            self.inventory.recheck_all();
        }
        for (key, keep) in corrections.into_iter().take(CORRECTIONS_PER_INTERVAL) {
            // The object is fetched by a list, because the component may have no permission to `get` it.
            let namespace = Some(&*key.namespace).filter(|namespace| !namespace.is_empty());
            let request = Request::new(DynamicObject::url_path(&self.watch.resource, namespace));
            let mut params = self.watch.selectors.clone().fields(&format!("metadata.name={}", key.name));
            let page = timeout(LIST_TIMEOUT, fetch_page(&self.watch, &request, &mut params)).await??;
            for json in page.items.into_iter().flatten() {
                let Some(object) = RawObject::read(&json) else { continue };
                let change = self.admit(key.clone(), &object, &json, keep);
                self.producer.send(vec![change]).await;
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

/// Lowers the limit in `params` until a page is small enough, and raises it again after a small page.
async fn fetch_page(watch: &Watch, request: &Request, params: &mut ListParams) -> Result<Page, Error> {
    loop {
        let limit = *params.limit.get_or_insert(MAX_PAGE_OBJECTS);
        let most = if limit > 1 { MAX_PAGE_BYTES as u64 } else { u64::MAX };
        let mut body = Vec::new();
        pin!(watch.client.request_stream(request.list(params)?).await?.take(most))
            .read_to_end(&mut body)
            .await?;
        if body.len() as u64 == most {
            params.limit = Some(limit.div_ceil(8));
            continue;
        }
        if body.len() < MAX_PAGE_BYTES / 4 {
            params.limit = Some(MAX_PAGE_OBJECTS.min(limit * 2));
        }
        return Ok(serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?);
    }
}
