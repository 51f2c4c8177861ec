//! Reads which metrics a HorizontalPodAutoscaler asks for, and which collectors its annotations give them. Nothing here
//! does I/O, so `rouse check` uses it too.

mod annotations;
mod collector;
mod keys;
mod trigger;

use std::collections::BTreeMap;

use annotations::Group;
pub(crate) use collector::{Collector, Json, LONGEST_TIMEOUT, Pods, Server, Source};
use collector::{OUT_OF_SCOPE, unknown_collector};
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, MetricSpec};
use keys::Keys;
use kube::ResourceExt;
use rouse_api::scaled_object::{WorkloadRef, group_of, named_route};
pub use trigger::Trigger;

/// KEDA puts this label in the selector of each of its metrics.
pub(crate) const KEDA_LABEL: &str = "scaledobject.keda.sh/name";
/// Errors end with this list, so that the docs of another version cannot mislead their reader.
pub(crate) const COLLECTORS_HINT: &str = concat!(
    "Rouse ",
    env!("CARGO_PKG_VERSION"),
    " has the collectors prometheus (External and Object metrics), json-path (External and Pods) and \
     requests-per-second (External)"
);

/// kube-metrics-adapter once chose an External metric's collector by these names.
const LEGACY_NAMES: [(&str, &str); 5] = [
    ("prometheus-query", "prometheus"),
    ("http", "json-path"),
    ("flux-query", "influxdb"),
    ("zmon-check", "zmon"),
    ("sqs-queue-length", "sqs-queue-length"),
];

pub(crate) type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Subject {
    External,
    Object { api_version: String, kind: String, name: String },
    Pods,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub(crate) subject: Subject,
    pub(crate) name: String,
    pub(crate) labels: Labels,
    /// The metric's collector, or an error that names the annotation at fault and the fix.
    pub collector: Result<Collector, String>,
    /// The value is divided by the replicas of this workload.
    pub(crate) per_replica: Option<WorkloadRef>,
    /// The common prefix of the metric's annotations. A metric without any may be meant for another adapter.
    pub annotations: Option<String>,
}

/// An HPA's metrics, without those that need no collector: resources, routes' own figures, and KEDA's metrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metrics {
    pub metrics: Vec<Metric>,
    /// Each fault names an annotation that has no effect.
    pub faults: Vec<String>,
}

impl Metrics {
    pub fn of(hpa: &HorizontalPodAutoscaler) -> Self {
        let Some(spec) = &hpa.spec else { return Self::default() };
        let (mut groups, mut faults) = annotations::group(hpa.annotations());
        let target = &spec.scale_target_ref;
        let workload = WorkloadRef {
            api_version: target.api_version.clone(),
            kind: Some(target.kind.clone()),
            name: target.name.clone(),
        };
        let metrics =
            spec.metrics.iter().flatten().filter_map(|it| Metric::of(it, &workload, &mut groups)).collect();
        faults.extend(groups.iter().flat_map(Group::faults));
        Self { metrics, faults }
    }
}

impl Subject {
    /// Returns the TYPE that an annotation has for this subject.
    fn kind(&self) -> &'static str {
        match self {
            Self::External => "external",
            Self::Object { .. } => "object",
            Self::Pods => "pods",
        }
    }
}

impl Metric {
    fn of(spec: &MetricSpec, workload: &WorkloadRef, groups: &mut [Group]) -> Option<Self> {
        let (subject, metric) = match spec {
            MetricSpec { external: Some(source), .. } => (Subject::External, &source.metric),
            MetricSpec { pods: Some(source), .. } => (Subject::Pods, &source.metric),
            MetricSpec { object: Some(source), .. } => {
                let object = source.described_object.clone();
                let api_version = object.api_version.unwrap_or_default();
                (Subject::Object { api_version, kind: object.kind, name: object.name }, &source.metric)
            }
            _ => return None,
        };
        let labels = metric.selector.as_ref().and_then(|it| it.match_labels.clone()).unwrap_or_default();
        let configures_it = |group: &&mut Group| {
            group.kind == subject.kind() && group.metric.eq_ignore_ascii_case(&metric.name)
        };
        let mut own: Vec<_> = groups.iter_mut().filter(configures_it).collect();
        for group in &mut own {
            group.is_claimed = true;
        }
        let names_route = match &subject {
            Subject::Object { api_version, .. } => group_of(api_version) == "http.keda.sh",
            Subject::External => named_route(|key| labels.get(key)).is_some(),
            Subject::Pods => false,
        };
        if labels.contains_key(KEDA_LABEL) || names_route && own.is_empty() {
            return None;
        }
        let annotations = own.first().map(|group| group.prefix());
        let mut metric = Self {
            subject,
            name: metric.name.clone(),
            labels,
            collector: Err(String::new()),
            per_replica: None,
            annotations,
        };
        metric.collector = match &mut own[..] {
            [] => metric.read_collector(None, workload),
            [group] => metric.read_collector(Some(group), workload),
            [first, second, ..] => Err(format!(
                "{}...: the metric also has the collector {}. Keep one",
                first.prefix(),
                second.collector
            )),
        };
        Some(metric)
    }

    fn read_collector(
        &mut self,
        group: Option<&mut Group>,
        workload: &WorkloadRef,
    ) -> Result<Collector, String> {
        let name = self.collector_name(group.as_deref())?;
        let default_prefix = || annotations::prefix(self.subject.kind(), &self.name, &name);
        let prefix = self.annotations.clone().unwrap_or_else(default_prefix);
        let is_pods = self.subject == Subject::Pods;
        let mut values = if is_pods { Labels::new() } else { self.labels.clone() };
        values.extend(group.iter().flat_map(|group| group.values.clone()));
        let keys = Keys::new(prefix, values);
        let collector = Collector::parse(&name, &keys, is_pods.then(|| Pods::Of(workload.clone())));
        let is_object = matches!(self.subject, Subject::Object { .. });
        let collector = collector.filter(|_| !is_object || name == "prometheus").ok_or_else(|| {
            let place = match group.as_ref().and_then(|group| group.values.keys().next()) {
                Some(key) if self.labels.get("type") != Some(&name) || is_object || is_pods => {
                    keys.fault(key, "")
                }
                _ => format!("metric {}: ", self.name),
            };
            place + &unknown_collector(&name, is_object || is_pods)
        })??;
        self.per_replica = (is_object && keys.get("per-replica").is_some()).then(|| workload.clone());
        if let Some(group) = group {
            group.read.get_or_insert_default().extend(keys.read());
            // kube-metrics-adapter long documented `json` as the collector's name, so that name is not reported.
            group.overruled_by =
                Some(name).filter(|name| *name != group.collector && group.collector != "json");
        }
        Ok(collector)
    }

    fn collector_name(&self, group: Option<&Group>) -> Result<String, String> {
        let annotated = group.map(|group| group.collector.as_str());
        let legacy =
            LEGACY_NAMES.into_iter().find_map(|(metric, name)| (metric == self.name).then_some(name));
        let name = match &self.subject {
            Subject::External => self.labels.get("type").map(String::as_str).or(legacy).or(annotated),
            Subject::Object { kind, .. } => annotated.or(OUT_OF_SCOPE.into_iter().find(|it| it == kind)),
            Subject::Pods => annotated,
        };
        name.map(String::from).ok_or_else(|| {
            let example = annotations::prefix(self.subject.kind(), &self.name, "COLLECTOR");
            format!("metric {}: nothing says how to collect it. Add an {example}KEY", self.name)
        })
    }
}

#[cfg(test)]
mod tests;
