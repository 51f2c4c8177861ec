//! From a request to its reply, top to bottom: who asks, whether they may, and the value.

use futures::future::join_all;
use http::{Method, Request};
use k8s_openapi::jiff::Timestamp;
use rouse_api::{
    ObjectKey,
    hpa::{COLLECTORS, Collector, KEDA_LABEL, Labels, Subject},
    route::RouteKind,
    scaled_object::{group_of, named_route},
};
use serde_json::{Value, json};

use super::{
    Server, figures,
    hpas::Wanted,
    question::{About, Group, Question, equalities},
    wire::{self, Failure, Item, Reply},
};
use crate::collectors::{Owner, Sample, Values};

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

    /// A question does not say which HPA it is for, and an HPA sums what it gets. So there must be one answer.
    async fn of_collector(&self, mut wanted: Vec<Wanted>, question: &Question) -> Result<Item, Failure> {
        if wanted.iter().any(|it| it.metric().labels == question.labels) {
            wanted.retain(|it| it.metric().labels == question.labels);
        }
        let first = &wanted[0];
        let metric = first.metric();
        let differs = |other: &&Wanted| {
            other.metric().collector != metric.collector || other.metric().per_replica != metric.per_replica
        };
        if let Some(other) = wanted.iter().find(differs) {
            let (one, other) = (&first.hpa.key.name, &other.hpa.key.name);
            let fault = format!(
                "HPAs {one} and {other} collect this metric in different ways. Give them different names or labels"
            );
            let all_alike = wanted.iter().all(|it| it.metric().labels == metric.labels);
            return Err(if all_alike { self.failure(&wanted, &fault) } else { Failure::Unavailable(fault) });
        }
        let collector = metric
            .collector
            .as_ref()
            .map_err(|fault| Failure::Unavailable(format!("{fault}. {COLLECTORS}")))?;
        let (time, mut value) = self
            .total(&Owner::Hpa(first.hpa.key.clone()), collector)
            .await
            .map_err(|fault| self.failure(&wanted, &fault))?;
        if let Some(workload) = &metric.per_replica {
            let replicas = self.collectors.replicas(&question.namespace, workload).await;
            value /= replicas.map_err(|fault| self.failure(&wanted, &fault))?;
        }
        let object = match &metric.subject {
            Subject::Object { api_version, kind, name } => {
                json!({"apiVersion": api_version, "kind": kind, "namespace": question.namespace, "name": name})
            }
            _ => Value::Null,
        };
        Ok(Item { object, labels: metric.labels.clone(), time, value })
    }

    /// Several HPAs may use one name, each for its own pods. One that cannot be read is left out, which
    /// an HPA takes cautiously.
    async fn of_pods(&self, wanted: &[Wanted], selector: &str) -> Result<Vec<Item>, Failure> {
        let samples = join_all(wanted.iter().map(async |it| match it.metric().collector.as_ref()? {
            Collector::Polled { source, interval } => {
                self.collectors.sample(&Owner::Hpa(it.hpa.key.clone()), source, *interval).await
            }
            Collector::HostRate { .. } => Err("this is no collector for pods".into()),
        }))
        .await;
        let is_exact =
            |sample: &Sample| matches!(&sample.values, Values::Pods { selector: own, .. } if own == selector);
        let exact = samples.iter().position(|sample| sample.as_deref().is_ok_and(is_exact));
        let labels = equalities(selector).collect::<Option<Labels>>();
        let (mut items, mut failure) = (Vec::new(), None);
        for (_, (it, sample)) in
            wanted.iter().zip(&samples).enumerate().filter(|(index, _)| exact.is_none_or(|it| it == *index))
        {
            let mut fail = |fault: &str| failure = Some(self.failure(std::slice::from_ref(it), fault));
            match sample.as_deref() {
                Err(fault) if it.metric().collector.is_err() => {
                    failure = Some(Failure::Unavailable(format!("{fault}. {COLLECTORS}")))
                }
                Err(fault) => fail(fault),
                Ok(Sample { time, values: Values::Pods { pods, fault, .. } }) => {
                    fault.iter().for_each(|fault| fail(fault));
                    let selected = pods.iter().filter(|pod| {
                        exact.is_some() || labels.as_ref().is_some_and(|it| includes(&pod.labels, it))
                    });
                    items.extend(selected.map(|pod| Item {
                        object: json!({"apiVersion": "v1", "kind": "Pod", "namespace": &*it.hpa.key.namespace, "name": pod.name}),
                        labels: it.metric().labels.clone(),
                        time: *time,
                        value: pod.value,
                    }));
                }
                Ok(_) => {}
            }
        }
        if items.is_empty() {
            Err(failure.unwrap_or(Failure::Unavailable("no ready pod has this metric".into())))
        } else {
            Ok(items)
        }
    }

    /// A collector's one value, which for pods is their sum.
    pub(super) async fn total(
        &self,
        owner: &Owner,
        collector: &Collector,
    ) -> Result<(Timestamp, f64), String> {
        let (Owner::Hpa(key) | Owner::ScaledObject(key)) = owner;
        let sample = match collector {
            Collector::HostRate { hostnames, share } => {
                return Ok((
                    Timestamp::now(),
                    figures::of_hosts(&self.state, &key.namespace, hostnames)? * share,
                ));
            }
            Collector::Polled { source, interval } => {
                self.collectors.sample(owner, source, *interval).await?
            }
        };
        match &sample.values {
            Values::One(value) => Ok((sample.time, *value)),
            // A pod that is missing from a sum would count as zero.
            Values::Pods { fault: Some(fault), .. } => Err(fault.clone()),
            Values::Pods { pods, selector, .. } if pods.is_empty() => {
                Err(format!("{selector} selects no ready pod"))
            }
            Values::Pods { pods, .. } => Ok((sample.time, pods.iter().map(|pod| pod.value).sum())),
        }
    }

    /// Tells the HPAs' owners as well as the caller.
    fn failure(&self, wanted: &[Wanted], fault: &str) -> Failure {
        for it in wanted {
            self.warnings.unavailable(&it.hpa.reference, &it.place(), fault);
        }
        Failure::Unavailable(fault.into())
    }
}

fn includes(all: &Labels, some: &Labels) -> bool {
    some.iter().all(|(key, value)| all.get(key) == Some(value))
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
