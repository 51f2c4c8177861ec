//! Runs a starting pod's own probes while callers wait for it, so that they need not wait for the kubelet's next.

mod prober;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub(crate) use prober::Prober;
pub use prober::WatchPod;
use rouse_api::ObjectKey;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::gate::{ConnectionPool, Services, StartingPod};

/// A task that has a result waits while this many are not yet applied.
const BACKLOG: usize = 64;

/// Says whether a Service's starting pod passes its probes.
pub(crate) struct Report {
    service: ObjectKey,
    pod: StartingPod,
    has_passed: bool,
}

/// Keeps a task for each pod that may be probed. A task that has ended stays, so that its pod is not tried again.
pub(crate) struct EarlyRelease {
    prober: Option<Arc<Prober>>,
    tasks: HashMap<ObjectKey, BTreeMap<StartingPod, AbortOnDropHandle<()>>>,
    sender: mpsc::Sender<Report>,
    reports: mpsc::Receiver<Report>,
}

impl EarlyRelease {
    /// Without a prober, every caller waits for the kubelet.
    pub(crate) fn new(prober: Option<Prober>) -> Self {
        let (sender, reports) = mpsc::channel(BACKLOG);
        Self { prober: prober.map(Arc::new), tasks: HashMap::new(), sender, reports }
    }

    /// Starts and stops tasks to suit the Services that have changed.
    pub(crate) fn follow<C: ConnectionPool>(&mut self, services: &mut Services<C>) {
        for (service, pods, held) in services.take_starting_pods() {
            let Some(prober) = &self.prober else { continue };
            let mut before = self.tasks.remove(&service).unwrap_or_default();
            for pod in pods {
                let start = || {
                    let run = prober.clone().follow(
                        service.clone(),
                        pod.clone(),
                        held.clone(),
                        self.sender.clone(),
                    );
                    AbortOnDropHandle::new(tokio::spawn(run))
                };
                let task = before.remove(&pod).unwrap_or_else(start);
                self.tasks.entry(service.clone()).or_default().insert(pod, task);
            }
            for pod in before.into_keys() {
                services.set_passed(service.clone(), pod.uid, false);
            }
        }
        services.refresh();
    }

    /// This is cancel-safe, and never returns `None`.
    pub(crate) async fn next(&mut self) -> Option<Report> {
        self.reports.recv().await
    }

    pub(crate) fn apply<C: ConnectionPool>(&self, report: Report, services: &mut Services<C>) {
        if self.tasks.get(&report.service).is_some_and(|tasks| tasks.contains_key(&report.pod)) {
            services.set_passed(report.service, report.pod.uid, report.has_passed);
            services.refresh();
        }
    }
}
