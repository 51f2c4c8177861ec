//! How the pods behind each Service have been starting.

use std::collections::BTreeSet;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rouse_api::ObjectKey;

use super::{Cache, in_namespace};
use crate::{
    controller::Key,
    pods::{Health, Sighting},
};

/// A container in a crash loop runs for a moment between its faults.
const BETWEEN_RESTARTS: SignedDuration = SignedDuration::from_secs(10);

/// It outlives the pods, which are often gone by the time that anyone asks why a wake failed.
#[derive(Default)]
pub(crate) struct Starts {
    /// Why a pod last kept a client waiting, and when that was last known to be so.
    pub(crate) last_obstacle: Option<Obstacle>,
    pub(crate) last_ready: Option<Timestamp>,
}

pub(crate) struct Obstacle {
    pub(crate) message: String,
    pub(crate) seen: Timestamp,
    /// A pod that is merely not ready may be starting, so a fault says more.
    pub(crate) is_fault: bool,
}

impl Cache {
    pub(super) fn set_pod(&mut self, key: ObjectKey, pod: Option<Box<Sighting>>) -> BTreeSet<Key> {
        let before = self.unready_pods.remove(&key);
        let mut concerned = BTreeSet::new();
        if before != pod {
            let has_fault = before.iter().chain(&pod).any(|pod| pod.fault().is_some());
            for sighting in before.iter().chain(&pod) {
                let services = in_namespace(&self.services, &key.namespace);
                for (service, _) in services.filter(|(_, entry)| sighting.is_selected_by(&entry.selector)) {
                    if self.starts.entry(service.clone()).or_default().note(&sighting.health) || has_fault {
                        concerned.extend(self.users_of(service));
                    }
                }
            }
            let fleets = self.fleets.keys().filter(|fleet| has_fault && fleet.namespace == key.namespace);
            concerned.extend(fleets.cloned().map(Key::Fleet));
        }
        let unready = pod.filter(|pod| !matches!(pod.health, Health::Ready(_)));
        self.unready_pods.extend(unready.map(|pod| (key, pod)));
        concerned
    }
}

impl Starts {
    /// Returns whether a pod has newly turned ready.
    fn note(&mut self, health: &Health) -> bool {
        let (message, is_fault) = match health {
            Health::Ready(since) if self.last_ready >= Some(*since) => return false,
            Health::Ready(since) => {
                // Without a readiness probe, a container in a crash loop is ready each time that it starts.
                self.last_obstacle.take_if(|obstacle| !obstacle.is_fault);
                self.last_ready = Some(*since);
                return true;
            }
            Health::Unready(message) => (message, false),
            Health::Faulty(verdict) => (&verdict.message, true),
        };
        let seen = Timestamp::now();
        let hides_fault = self.last_obstacle.as_ref().is_some_and(|last| {
            last.is_fault && !is_fault && seen.duration_since(last.seen) < BETWEEN_RESTARTS
        });
        if !hides_fault {
            self.last_obstacle = Some(Obstacle { message: message.clone(), seen, is_fault });
        }
        false
    }
}
