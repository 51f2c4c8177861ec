//! The values of the collectors that HPAs configure.

use crate::hpa::{COLLECTORS, Collector, Labels, Subject};
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Server, figures,
    hpas::Wanted,
    question::{Question, equalities, includes},
    wire::{Failure, Item},
};
use crate::collectors::{Owner, Sample, Values};

impl Server {
    /// A question does not say which HPA it is for, and an HPA sums what it gets. So there must be one answer.
    pub(super) async fn of_collector(
        &self,
        mut wanted: Vec<Wanted>,
        question: &Question,
    ) -> Result<Item, Failure> {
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
    pub(super) async fn of_pods(&self, wanted: &[Wanted], selector: &str) -> Result<Vec<Item>, Failure> {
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
