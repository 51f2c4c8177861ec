//! Serves `external.metrics.k8s.io` and `custom.metrics.k8s.io`, as an API server that Kubernetes aggregates.
//!
//! [`ApiService::answer`] reads from top to bottom: who asks, whether they may, and the value.

pub(crate) mod access;
mod collected;
pub(crate) mod front_proxy;
mod query;
mod response;
pub(crate) mod tls;

use std::sync::Arc;

use access::Access;
use front_proxy::FrontProxy;
use http::{Method, Request, Uri};
use k8s_openapi::jiff::Timestamp;
use query::{Query, Target, split_path};
use response::{Failure, Item, Reply};
use rouse_api::{ObjectKey, route::RouteKind, scaled_object::named_route};
use rouse_demand::Store;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    autoscalers::Autoscalers,
    collectors::Collectors,
    config::Config,
    hpa::{COLLECTORS_HINT, KEDA_LABEL},
    route_metrics::{METRICS, UNKNOWN, resource_name},
};

pub(crate) struct ApiService {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) collectors: Arc<Collectors>,
    pub(crate) autoscalers: Autoscalers,
    pub(crate) front_proxy: FrontProxy,
    pub(crate) access: Access,
    /// This token is cancelled once the HPAs, the routes and their demand have loaded.
    pub(crate) loaded: CancellationToken,
}

impl ApiService {
    pub(crate) async fn handle(&self, request: Request<()>) -> Reply {
        self.answer(request).await.unwrap_or_else(Failure::reply)
    }

    async fn answer(&self, request: Request<()>) -> Result<Reply, Failure> {
        let user = self.front_proxy.identify(&request).ok_or(Failure::Unauthenticated)?;
        let no_path = || Failure::NotFound("there is no such path".into());
        let path = split_path(request.uri().path()).filter(|(group, _)| self.config.serves(*group));
        let (group, segments) = path.ok_or_else(no_path)?;
        if request.method() != Method::GET {
            return Err(Failure::MethodNotAllowed);
        } else if segments.is_empty() {
            return Ok(response::discovery(group));
        }
        let query = Query::parse(group, &segments, request.uri()).ok_or_else(no_path)?;
        self.access.check(user, query.attributes(group)).await?;

        if query.target == Target::External && query.labels.contains_key(KEDA_LABEL) {
            return self.forward_to_keda(&query.namespace, request.uri()).await;
        } else if !self.loaded.is_cancelled() {
            return Err(Failure::Unavailable("the server has not loaded its objects yet".into()));
        }
        let mut wanted = self.autoscalers.metrics_named(&query.namespace, &query.metric);
        wanted.retain(|it| query.selects(it.metric()));
        let items = match &query.target {
            _ if wanted.is_empty() => vec![self.route_value(&query)?],
            Target::Pods { selector } => self.pod_values(&wanted, selector).await?,
            _ => vec![self.collected_value(wanted, &query).await?],
        };
        response::list(group, &query.metric, items)
    }

    /// Asks KEDA's metrics adapter with our own token, so the caller's right to `namespace` must have been checked.
    async fn forward_to_keda(&self, namespace: &str, uri: &Uri) -> Result<Reply, Failure> {
        let Some(adapter) = &self.config.keda_adapter else {
            let message = "this metric is KEDA's. Have an admin set metricsApi.external.keda.enabled";
            return Err(Failure::NotFound(message.into()));
        };
        let path = uri.path_and_query().map_or("", |it| it.as_str());
        match self.collectors.get(namespace, adapter, path, &self.config.keda_token_file).await {
            Ok(reply) => Ok(response::reply(reply.status, reply.body)),
            Err(fault) => Err(Failure::Unavailable(format!("KEDA's metrics adapter: {fault}"))),
        }
    }

    fn route_value(&self, Query { namespace, metric, target, labels }: &Query) -> Result<Item, Failure> {
        let route = match target {
            Target::External => named_route(|key| labels.get(key)),
            Target::Object { resource, name } => {
                let kind = RouteKind::ALL.into_iter().find(|kind| resource_name(*kind) == *resource);
                kind.map(|kind| (kind, &**name))
            }
            _ => None,
        };
        let (kind, name) = route.ok_or_else(|| {
            Failure::NotFound(format!("no HPA in namespace {namespace} has such a metric {metric}, and no route is named. {COLLECTORS_HINT}"))
        })?;
        let key = ObjectKey::new(namespace, name);
        let value = self.store.read(|view| {
            let route = view.catalog.get(kind, &key).ok_or_else(|| {
                Failure::NotFound(format!("{kind} {key} does not exist, is invalid, or is not watched"))
            })?;
            let Some((_, read)) = METRICS.iter().find(|(name, _)| name == metric) else {
                let names = METRICS.map(|(name, _)| name).join(", ");
                return Err(Failure::NotFound(format!("a route has no metric {metric}, only {names}")));
            };
            Ok(read(&view.demand(route).map_err(|_| Failure::Unavailable(UNKNOWN.into()))?))
        })?;
        let object = json!({"apiVersion": kind.resource().api_version, "kind": kind.to_string(), "namespace": namespace, "name": name});
        Ok(Item { object, labels: labels.clone(), time: Timestamp::now(), value })
    }
}
