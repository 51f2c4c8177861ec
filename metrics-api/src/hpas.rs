//! The HPAs that ask for collectors, and what is wrong with them.

use std::{collections::BTreeMap, sync::Arc};

use crate::hpa::{COLLECTORS, Collector, Metric, Metrics, Subject};
use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::ObjectReference};
use kube::Resource;
use parking_lot::RwLock;
use rouse_api::ObjectKey;

use super::{Server, question::Group};

pub(super) struct Hpa {
    pub(super) key: ObjectKey,
    pub(super) reference: ObjectReference,
    pub(super) metrics: Metrics,
}

impl Hpa {
    /// Returns `None` for one that has nothing to do with collectors.
    pub(super) fn of(object: HorizontalPodAutoscaler) -> Option<Self> {
        let metrics = Some(Metrics::of(&object)).filter(|metrics| *metrics != Metrics::default())?;

        Some(Self { key: ObjectKey::of(&object.metadata), reference: object.object_ref(&()), metrics })
    }
}

/// One metric of one HPA.
pub(super) struct Wanted {
    pub(super) hpa: Arc<Hpa>,
    index: usize,
}

impl Wanted {
    pub(super) fn metric(&self) -> &Metric {
        &self.hpa.metrics.metrics[self.index]
    }

    /// Where its user should look.
    pub(super) fn place(&self) -> String {
        let Metric { annotations, name, .. } = self.metric();
        annotations.as_ref().map_or_else(|| format!("metric {name}"), |prefix| format!("{prefix}*"))
    }
}

#[derive(Default)]
pub(super) struct Hpas(RwLock<BTreeMap<ObjectKey, Arc<Hpa>>>);

impl Hpas {
    pub(super) fn wanting(&self, namespace: &str, name: &str) -> Vec<Wanted> {
        let all = self.0.read();
        let hpas =
            all.range(ObjectKey::new(namespace, "")..).take_while(|(key, _)| *key.namespace == *namespace);
        // Clients put an External metric's name in lower case.
        hpas.flat_map(|(_, hpa)| metrics_of(hpa))
            .filter(|it| it.metric().name.eq_ignore_ascii_case(name))
            .collect()
    }
}

fn metrics_of(hpa: &Arc<Hpa>) -> impl Iterator<Item = Wanted> {
    (0..hpa.metrics.metrics.len()).map(|index| Wanted { hpa: hpa.clone(), index })
}

impl Server {
    pub(super) fn set_hpa(&self, key: ObjectKey, hpa: Option<Hpa>) {
        let hpa = hpa.map(Arc::new);
        let before = match hpa.clone() {
            Some(hpa) => self.hpas.0.write().insert(key.clone(), hpa),
            None => self.hpas.0.write().remove(&key),
        };
        let essence = |hpa: &Arc<Hpa>| (hpa.reference.uid.clone(), hpa.metrics.clone());
        if before.as_ref().map(essence) != hpa.as_ref().map(essence) {
            self.collectors.forget(&key);
            hpa.iter().for_each(|hpa| self.report(hpa));
        }
    }

    /// Events expire, and faults may not.
    pub(super) fn report_all(&self) {
        self.hpas.0.read().values().for_each(|hpa| self.report(hpa));
    }

    fn report(&self, hpa: &Arc<Hpa>) {
        let faults = metrics_of(hpa)
            .filter_map(|wanted| self.fault(&wanted))
            .chain(hpa.metrics.faults.iter().cloned());
        self.warnings.invalid(&hpa.reference, faults.map(|fault| format!("{fault}. {COLLECTORS}.")));
    }

    fn fault(&self, wanted: &Wanted) -> Option<String> {
        let metric = wanted.metric();
        let (group, switch) = match metric.subject {
            Subject::External => (Group::External, "external"),
            _ => (Group::Custom, "custom"),
        };
        match &metric.collector {
            _ if !self.serves(group) && metric.annotations.is_none() => None,
            Err(fault) => Some(fault.clone()),
            Ok(_) if !self.serves(group) => Some(format!(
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
