//! From a request to its reply, top to bottom: who asks, whether they may, and the value.

use crate::hpa::{COLLECTORS, KEDA_LABEL, Subject};
use http::{Method, Request};
use k8s_openapi::jiff::Timestamp;
use rouse_api::{
    ObjectKey,
    route::RouteKind,
    scaled_object::{group_of, named_route},
};
use serde_json::json;

use super::{
    Server, figures,
    question::{About, Group, Question, includes},
    wire::{self, Failure, Item, Reply},
};

impl Server {
    pub(super) async fn answer(&self, request: Request<()>) -> Result<Reply, Failure> {
        let user = self.front_proxy.identify(&request).ok_or(Failure::Unauthenticated)?;
        let no_path = || Failure::NotFound("there is no such path".into());
        let (group, segments) =
            Group::of(request.uri().path()).filter(|(group, _)| self.serves(*group)).ok_or_else(no_path)?;
        if request.method() != Method::GET {
            return Err(Failure::MethodNotAllowed);
        } else if segments.is_empty() {
            return Ok(wire::discovery(group));
        }
        let question = Question::parse(group, &segments, request.uri()).ok_or_else(no_path)?;
        self.access.check(user, question.attributes(group)).await?;

        if question.about == About::External && question.labels.contains_key(KEDA_LABEL) {
            return self
                .ask_keda(&question.namespace, request.uri().path_and_query().map_or("", |it| it.as_str()))
                .await;
        } else if !self.is_ready() {
            return Err(Failure::Unavailable("the server has not loaded its objects yet".into()));
        }
        let mut wanted = self.hpas.wanting(&question.namespace, &question.metric);
        wanted.retain(|it| {
            is_about(&it.metric().subject, &question) && includes(&it.metric().labels, &question.labels)
        });
        let items = match &question.about {
            _ if wanted.is_empty() => vec![self.of_route(&question)?],
            About::Pods { selector } => self.of_pods(&wanted, selector).await?,
            _ => vec![self.of_collector(wanted, &question).await?],
        };
        wire::list(group, &question.metric, items)
    }

    /// With our own token. The caller's right to this namespace has been checked.
    async fn ask_keda(&self, namespace: &str, path: &str) -> Result<Reply, Failure> {
        let adapter = self.config.keda_adapter.as_ref().ok_or_else(|| {
            Failure::NotFound(
                "this metric is KEDA's. Have an admin set metricsApi.external.keda.enabled".into(),
            )
        })?;
        let reply = self.collectors.get(namespace, &adapter.0, path, &self.config.keda_token_file).await;
        let reply =
            reply.map_err(|fault| Failure::Unavailable(format!("KEDA's metrics adapter: {fault}")))?;
        Ok(wire::reply(reply.status, reply.body))
    }

    fn of_route(&self, Question { namespace, metric, about, labels }: &Question) -> Result<Item, Failure> {
        let route = match about {
            About::External => named_route(|key| labels.get(key)),
            About::Object { resource, name } => RouteKind::ALL
                .into_iter()
                .find(|kind| figures::resource_name(*kind) == *resource)
                .map(|kind| (kind, &**name)),
            _ => None,
        };
        let (kind, name) = route.ok_or_else(|| {
            Failure::NotFound(format!("no HPA in namespace {namespace} has such a metric {metric}, and no route is named. {COLLECTORS}"))
        })?;
        let value = figures::of_route(&self.state, kind, &ObjectKey::new(namespace, name), metric)?;
        let object = json!({"apiVersion": kind.resource().api_version, "kind": kind.to_string(), "namespace": namespace, "name": name});
        Ok(Item { object, labels: labels.clone(), time: Timestamp::now(), value })
    }
}

fn is_about(subject: &Subject, question: &Question) -> bool {
    match (subject, &question.about) {
        (Subject::External, About::External) | (Subject::Pods, About::Pods { .. }) => true,
        (Subject::Object { kind, .. }, About::Namespace) => kind == "Namespace",
        (Subject::Object { api_version, kind, name }, About::Object { resource, name: asked }) => {
            // Without discovery, a plural is known only to start as its kind does.
            let ((plural, group), kind) =
                (resource.split_once('.').unwrap_or((resource, "")), kind.to_lowercase());
            let stem = kind.trim_end_matches('y');
            name == asked
                && group == group_of(api_version)
                && plural.strip_prefix(stem).is_some_and(|ending| ending.len() <= 3)
        }
        _ => false,
    }
}
