//! Keeps the HPAs that ask for collectors, and tells their owners what is wrong with them.

pub(crate) mod warnings;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::ObjectReference};
use kube::Resource;
use parking_lot::RwLock;
use rouse_api::ObjectKey;
use warnings::Warnings;

use crate::{
    collectors::Collectors,
    config::{Config, Group},
    hpa::{COLLECTORS_HINT, Collector, Metric, Metrics, Subject},
};

pub(crate) struct Hpa {
    pub(crate) key: ObjectKey,
    reference: ObjectReference,
    metrics: Metrics,
}

impl Hpa {
    /// Returns `None` for an HPA that has nothing to do with collectors.
    pub(crate) fn of(object: HorizontalPodAutoscaler) -> Option<Arc<Self>> {
        let metrics = Some(Metrics::of(&object)).filter(|metrics| *metrics != Metrics::default())?;
        let key = ObjectKey::of(&object.metadata);
        Some(Arc::new(Self { key, reference: object.object_ref(&()), metrics }))
    }

    fn metrics(self: &Arc<Self>) -> impl Iterator<Item = HpaMetric> {
        (0..self.metrics.metrics.len()).map(|index| HpaMetric { hpa: self.clone(), index })
    }
}

/// One metric of one HPA.
pub(crate) struct HpaMetric {
    pub(crate) hpa: Arc<Hpa>,
    index: usize,
}

impl HpaMetric {
    pub(crate) fn metric(&self) -> &Metric {
        &self.hpa.metrics.metrics[self.index]
    }

    /// Names the annotations, or else the metric, that the user should look at.
    fn place(&self) -> String {
        let Metric { annotations, name, .. } = self.metric();
        annotations.as_ref().map_or_else(|| format!("metric {name}"), |prefix| format!("{prefix}*"))
    }
}

pub(crate) struct Autoscalers {
    hpas: RwLock<BTreeMap<ObjectKey, Arc<Hpa>>>,
    config: Arc<Config>,
    collectors: Arc<Collectors>,
    warnings: Warnings,
}

impl Autoscalers {
    pub(crate) fn new(config: Arc<Config>, collectors: Arc<Collectors>, warnings: Warnings) -> Self {
        Self { hpas: RwLock::default(), config, collectors, warnings }
    }

    pub(crate) fn metrics_named(&self, namespace: &str, name: &str) -> Vec<HpaMetric> {
        let all = self.hpas.read();
        // Case is ignored because clients put an External metric's name in lower case.
        let metrics = rouse_api::in_namespace(&all, namespace).flat_map(|(_, hpa)| hpa.metrics());
        metrics.filter(|it| it.metric().name.eq_ignore_ascii_case(name)).collect()
    }

    pub(crate) fn set(&self, key: ObjectKey, hpa: Option<Arc<Hpa>>) {
        let before = match hpa.clone() {
            Some(hpa) => self.hpas.write().insert(key.clone(), hpa),
            None => self.hpas.write().remove(&key),
        };
        // Most changes are to an HPA's status, and must not restart its polls.
        let identity = |hpa: &Arc<Hpa>| (hpa.reference.uid.clone(), hpa.metrics.clone());
        if before.as_ref().map(identity) != hpa.as_ref().map(identity) {
            self.collectors.stop_polls_of(&key);
            if let Some(hpa) = &hpa {
                self.report_faults(hpa);
            }
        }
    }

    /// Reports every HPA's faults again, because an Event expires while its fault may last.
    pub(crate) fn repeat_warnings(&self) {
        self.warnings.forget_old();
        self.hpas.read().values().for_each(|hpa| self.report_faults(hpa));
    }

    pub(crate) fn report_unavailable(&self, metric: &HpaMetric, fault: &str) {
        self.warnings.unavailable(&metric.hpa.reference, &metric.place(), fault);
    }

    fn report_faults(&self, hpa: &Arc<Hpa>) {
        let faults = hpa.metrics().filter_map(|it| self.fault(&it)).chain(hpa.metrics.faults.iter().cloned());
        self.warnings.invalid(&hpa.reference, faults.map(|fault| format!("{fault}. {COLLECTORS_HINT}.")));
    }

    fn fault(&self, wanted: &HpaMetric) -> Option<String> {
        let metric = wanted.metric();
        let (group, switch) = match metric.subject {
            Subject::External => (Group::External, "external"),
            _ => (Group::Custom, "custom"),
        };
        match &metric.collector {
            // The metric is probably meant for another adapter.
            _ if !self.config.serves(group) && metric.annotations.is_none() => None,
            Err(fault) => Some(fault.clone()),
            Ok(_) if !self.config.serves(group) => Some(format!(
                "{}: Rouse does not serve {} here. Have an admin set metricsApi.{switch}.enabled, or use another type of metric",
                wanted.place(),
                group.api_version()
            )),
            Ok(Collector::Polled { source, .. }) => {
                self.collectors.check(source).err().map(|fault| format!("{}: {fault}", wanted.place()))
            }
            Ok(Collector::HostRate { .. }) => None,
        }
    }
}
