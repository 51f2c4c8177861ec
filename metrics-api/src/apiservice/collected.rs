//! Answers queries for the metrics that HPAs configure collectors for.

use futures::future::join_all;
use serde_json::{Value, json};

use super::{
    ApiService,
    query::{Query, equalities, includes},
    response::{Failure, Item},
};
use crate::{
    autoscalers::HpaMetric,
    collectors::{Owner, Sample, Values},
    hpa::{COLLECTORS_HINT, Collector, Labels, Subject},
};

impl ApiService {
    /// Returns the value of an External or Object metric, for which `wanted` has at least one candidate. A query does
    /// not say which HPA it is for, and an HPA sums what it gets, so all candidates must agree on one collector.
    pub(super) async fn collected_value(
        &self,
        mut wanted: Vec<HpaMetric>,
        query: &Query,
    ) -> Result<Item, Failure> {
        if wanted.iter().any(|it| it.metric().labels == query.labels) {
            wanted.retain(|it| it.metric().labels == query.labels);
        }
        let first = &wanted[0];
        let metric = first.metric();
        let differs = |other: &&HpaMetric| {
            other.metric().collector != metric.collector || other.metric().per_replica != metric.per_replica
        };
        if let Some(other) = wanted.iter().find(differs) {
            let one = &first.hpa.key.name;
            let other = &other.hpa.key.name;
            let fault = format!(
                "HPAs {one} and {other} collect this metric in different ways. Give them different names or labels"
            );
            let all_alike = wanted.iter().all(|it| it.metric().labels == metric.labels);
            return Err(if all_alike { self.failure(&wanted, &fault) } else { Failure::Unavailable(fault) });
        }
        let collector = metric.collector.as_ref().map_err(|fault| misconfigured(fault))?;
        let total = self.collectors.total(&Owner::Hpa(first.hpa.key.clone()), collector).await;
        let (time, mut value) = total.map_err(|fault| self.failure(&wanted, &fault))?;
        if let Some(workload) = &metric.per_replica {
            let replicas = self.collectors.replicas(&query.namespace, workload).await;
            value /= replicas.map_err(|fault| self.failure(&wanted, &fault))?;
        }
        let object = match &metric.subject {
            Subject::Object { api_version, kind, name } => {
                json!({"apiVersion": api_version, "kind": kind, "namespace": query.namespace, "name": name})
            }
            _ => Value::Null,
        };
        Ok(Item { object, labels: metric.labels.clone(), time, value })
    }

    /// Returns a value for each pod. Several HPAs may use one metric name, each for its own pods. A pod that cannot be
    /// read is left out, and the HPA then scales cautiously.
    pub(super) async fn pod_values(
        &self,
        wanted: &[HpaMetric],
        selector: &str,
    ) -> Result<Vec<Item>, Failure> {
        let samples = join_all(wanted.iter().map(async |it| match it.metric().collector.as_ref()? {
            Collector::Polled { source, interval } => {
                self.collectors.sample(&Owner::Hpa(it.hpa.key.clone()), source, *interval).await
            }
            Collector::HostRate { .. } => Err("this is no collector for pods".into()),
        }))
        .await;
        // An HPA asks with its workload's own selector. Any other selector is matched against the pods' labels.
        let is_exact =
            |sample: &Sample| matches!(&sample.values, Values::Pods { selector: own, .. } if own == selector);
        let exact = samples.iter().position(|sample| sample.as_deref().is_ok_and(is_exact));
        let labels = equalities(selector).collect::<Option<Labels>>();
        let mut items = Vec::new();
        let mut failure = None;
        for (index, (it, sample)) in wanted.iter().zip(&samples).enumerate() {
            if exact.is_some_and(|exact| exact != index) {
                continue;
            }
            match sample.as_deref() {
                Err(fault) if it.metric().collector.is_err() => failure = Some(misconfigured(fault)),
                Err(fault) => failure = Some(self.failure([it], fault)),
                Ok(Sample { time, values: Values::Pods { pods, fault, .. } }) => {
                    if let Some(fault) = fault {
                        failure = Some(self.failure([it], fault));
                    }
                    let selected = pods.iter().filter(|(pod, _)| {
                        exact.is_some() || labels.as_ref().is_some_and(|it| includes(&pod.labels, it))
                    });
                    items.extend(selected.map(|(pod, value)| Item {
                        object: json!({"apiVersion": "v1", "kind": "Pod", "namespace": &*it.hpa.key.namespace, "name": pod.name}),
                        labels: it.metric().labels.clone(),
                        time: *time,
                        value: *value,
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

    /// Returns the failure for the caller, and also reports it in an Event on each HPA.
    fn failure<'a>(&self, wanted: impl IntoIterator<Item = &'a HpaMetric>, fault: &str) -> Failure {
        for it in wanted {
            self.autoscalers.report_unavailable(it, fault);
        }
        Failure::Unavailable(fault.into())
    }
}

fn misconfigured(fault: &str) -> Failure {
    Failure::Unavailable(format!("{fault}. {COLLECTORS_HINT}"))
}
