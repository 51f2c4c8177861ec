//! Follows one starting pod: watches it while callers wait, runs its probes, and gives way to the kubelet.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::future::join_all;
use rouse_api::{
    ObjectKey,
    probes::{ContainerProbes, Probe, Probes, Verdict},
};
use rouse_platform::{probe, source::Feed};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::Report;
use crate::{
    budget::{Account, Budget, Cost},
    gate::{HeldCallers, StartingPod},
    net::{Address, AdminPods, DialCache, Dialer},
};

/// All interceptors together run one of a container's probes at most once in this time.
const SHARED_INTERVAL: Duration = Duration::from_millis(50);
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// A pod that has passed is probed this often, until the kubelet agrees. The same goes for looking at the hold.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// This pays for the watch's connection, the pod's JSON and the probes' connections.
const COST: Cost = Cost { bytes: 256 * 1024, descriptors: 4 };

/// Starts a watch on one pod, which ends when its feed is dropped.
pub type WatchPod = Box<dyn Fn(&ObjectKey) -> Feed<Verdict> + Send + Sync>;

pub(crate) struct Prober {
    pub(crate) watch_pod: WatchPod,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) admin_pods: Arc<AdminPods>,
    pub(crate) budget: Arc<Budget>,
}

/// The state of following one pod.
struct Follower {
    prober: Arc<Prober>,
    service: ObjectKey,
    pod: StartingPod,
    held: Arc<HeldCallers>,
    reports: mpsc::Sender<Report>,
}

#[derive(PartialEq)]
enum End {
    /// Nobody waits any more, or a container has started again.
    ForNow,
    ForGood,
}

/// This is how far one container has got.
struct Progress<'a> {
    startup: Option<&'a Probe>,
    readiness: Option<&'a Probe>,
    successes: u32,
}

impl Prober {
    pub(super) async fn follow(
        self: Arc<Self>,
        service: ObjectKey,
        pod: StartingPod,
        held: Arc<HeldCallers>,
        reports: mpsc::Sender<Report>,
    ) {
        let share = self.budget.share_of(&service.namespace);
        let follower = Follower { prober: self, service, pod, held, reports };
        loop {
            follower.held.until_any().await;
            if share.admits(COST) {
                let _account = Account::open(share.clone(), COST);
                // The watch is boxed, because most pods start while nobody waits.
                let end = Box::pin(follower.watch()).await;
                follower.report(false).await;
                if end == End::ForGood {
                    return;
                }
            }
            sleep(RECHECK_INTERVAL).await;
        }
    }
}

impl Follower {
    async fn report(&self, has_passed: bool) {
        // Sending fails only while the process stops.
        let _ = self
            .reports
            .send(Report { service: self.service.clone(), pod: self.pod.clone(), has_passed })
            .await;
    }

    async fn watch(&self) -> End {
        let mut feed = (self.prober.watch_pod)(&self.service.sibling(&self.pod.name));
        let probes = loop {
            match timeout(RECHECK_INTERVAL, feed.next()).await.map(|mut batch| batch.pop()) {
                Ok(Some(Verdict::Probe(probes))) => break probes,
                Ok(Some(Verdict::LeaveToKubelet) | None) => return End::ForGood,
                _ if self.held.is_empty() => return End::ForNow,
                _ => {}
            }
        };
        // Whoever writes a slice chooses its names and addresses, so they have to be this very pod's.
        if probes.uid != *self.pod.uid || !probes.addresses.contains(&self.pod.ip) {
            return End::ForGood;
        }
        let until_changed = async {
            loop {
                match feed.next().await.pop() {
                    Some(Verdict::Probe(now)) if now.restarts == probes.restarts && now.uid == probes.uid => {
                    }
                    Some(Verdict::LeaveToKubelet) => return End::ForGood,
                    _ => return End::ForNow,
                }
            }
        };
        tokio::select! {
            biased;
            end = until_changed => end,
            end = self.vouch(&probes) => end,
        }
    }

    /// Reports the pod once it passes. Returns when it no longer does, or the kubelet should have agreed.
    async fn vouch(&self, probes: &Probes) -> End {
        // Delays count from now and not from the container's start, which is by another node's clock.
        let seen = Instant::now();
        let mut containers = Vec::from_iter(probes.containers.iter().map(Progress::new));
        while !self.round(&mut containers, seen).await {
            sleep(self.interval()).await;
            if self.held.is_empty() {
                return End::ForNow;
            }
        }
        self.report(true).await;
        let until_failed = async {
            loop {
                sleep(self.interval().max(RECHECK_INTERVAL)).await;
                if !self.round(&mut containers, seen).await {
                    return;
                }
            }
        };
        let _ = timeout(probes.kubelets_time(), until_failed).await;
        End::ForGood
    }

    fn interval(&self) -> Duration {
        let interceptors = self.prober.admin_pods.most_in_a_slice().try_into().unwrap_or(u32::MAX);
        SHARED_INTERVAL.saturating_mul(interceptors).max(MIN_INTERVAL)
    }

    /// Runs the probes that are due, and returns whether every container is ready.
    async fn round(&self, containers: &mut [Progress<'_>], seen: Instant) -> bool {
        !join_all(containers.iter_mut().map(|container| self.advance(container, seen))).await.contains(&false)
    }

    async fn advance(&self, container: &mut Progress<'_>, seen: Instant) -> bool {
        if let Some(startup) = container.startup {
            if !self.passes(startup, seen).await {
                return false;
            }
            container.startup = None;
        }
        let Some(readiness) = container.readiness else { return true };
        container.successes =
            if self.passes(readiness, seen).await { container.successes.saturating_add(1) } else { 0 };
        container.successes >= readiness.success_threshold
    }

    async fn passes(&self, probe: &Probe, seen: Instant) -> bool {
        let address = Address::Pod { address: SocketAddr::new(self.pod.ip, probe.port), other_family: None };
        let attempt = async {
            let Ok(stream) = self.prober.dialer.dial(&address, &DialCache::default(), false).await else {
                return false;
            };
            probe::passes(&probe.action, stream).await
        };
        seen.elapsed() >= probe.initial_delay && timeout(probe.timeout, attempt).await == Ok(true)
    }
}

impl<'a> Progress<'a> {
    fn new(probes: &'a ContainerProbes) -> Self {
        Self { startup: probes.startup.as_ref(), readiness: probes.readiness.as_ref(), successes: 0 }
    }
}
