//! The pods behind one destination, and the requests that wait for them.

mod affinity;
mod pod;
mod queue;
mod ramp;

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

pub(crate) use affinity::ClientKey;
use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
pub(crate) use pod::{Address, EndpointId, Pod};
pub(crate) use queue::{CappedQueues, Place};
use queue::{Episode, Queue};
use rouse_api::{
    ObjectKey,
    route::Destination,
    service::{AppProtocol, PortRef},
};
use tokio::{sync::Notify, time::Instant};

pub(crate) struct Backend {
    pub(crate) destination: Destination,
    view: ArcSwap<View>,
    queue: Mutex<Queue>,
    /// Whether `queue` has anyone in it, so that warm traffic need not lock it.
    queued: AtomicBool,
    emptied: Notify,
    capped: Arc<CappedQueues>,
}

/// What is known of a destination at one moment.
#[derive(Default)]
pub(crate) struct View {
    /// Those that are listed as ready.
    pub(crate) pods: Box<[Arc<Pod>]>,
    /// Most requests in flight to each.
    pub(crate) cap: usize,
    /// The addresses of those that are listed and not ready yet.
    pub(crate) starting: Box<[IpAddr]>,
    /// When it last lost a starting pod while none was ready.
    pub(crate) start_interrupted: Option<Instant>,
    /// When it last went from no listed pod to some.
    pub(crate) turned_ready: Option<Instant>,
    /// Each client is kept on one pod.
    pub(crate) has_affinity: bool,
    pub(crate) protocol: AppProtocol,
    pub(crate) problem: Option<Problem>,
}

impl View {
    /// Whether any of the ready pods has ever taken a connection.
    pub(crate) fn has_connected(&self) -> bool {
        self.pods.iter().any(|pod| pod.has_connected.load(SeqCst))
    }
}

/// Why no pod will do, however long a request waits.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("Service {0} does not exist or has no port {1}")]
    NoSuchPort(ObjectKey, PortRef),
    #[error("Service {0} is an ExternalName, and KEDA_HTTP_ALLOW_EXTERNAL_NAMES is false")]
    ExternalNamesOff(ObjectKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Usable,
    /// Pods are listed as ready, but none takes connections.
    Refusing,
    Starting,
    Absent,
}

impl Backend {
    pub(crate) fn new(destination: Destination, capped: Arc<CappedQueues>) -> Self {
        Self {
            destination,
            view: ArcSwap::default(),
            queue: Mutex::default(),
            queued: AtomicBool::new(false),
            emptied: Notify::new(),
            capped,
        }
    }

    /// The Service's name in DNS and in its pods' certificates.
    pub(crate) fn service_name(&self) -> String {
        format!("{}.{}", self.destination.service.name, self.destination.service.namespace)
    }

    /// Not to be held across an await.
    pub(crate) fn view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    pub(crate) fn update(self: &Arc<Self>, mut view: View) {
        let before = self.view.load_full();
        let turns_ready = before.pods.is_empty() && !view.pods.is_empty();
        view.turned_ready = turns_ready.then(Instant::now).or(before.turned_ready);
        let is_interrupted =
            view.pods.is_empty() && before.starting.first().is_some_and(|ip| !view.starting.contains(ip));
        view.start_interrupted = is_interrupted.then(Instant::now).or(before.start_interrupted);
        let turns_empty = !before.pods.is_empty() && view.pods.is_empty();
        self.view.store(Arc::new(view));
        if turns_empty {
            self.emptied.notify_waiters();
        }
        self.release_queued();
    }

    /// Returns once no pod is listed.
    pub(crate) async fn pods_gone(&self) {
        let emptied = self.emptied.notified();
        if !self.view().pods.is_empty() {
            emptied.await;
        }
    }

    pub(crate) fn presence(&self) -> Presence {
        let view = self.view();
        match &view.pods[..] {
            [] if !view.starting.is_empty() => Presence::Starting,
            [] => Presence::Absent,
            pods if pods.iter().any(|pod| pod.is_up()) => Presence::Usable,
            _ => Presence::Refusing,
        }
    }

    /// A pod that has room, unless other requests were waiting first.
    pub(crate) fn try_lease(self: &Arc<Self>, client: impl FnOnce() -> ClientKey) -> Option<Lease> {
        let view = self.view();
        if !self.queued.load(SeqCst) {
            return self.lease(&view, view.cap, client);
        }
        // One pod's clients may have filled the hold, so another's must get by without entering it.
        let client = view.has_affinity.then(client)?;
        let may_pass = self.queue.lock().waits_only_for_other_pods(&view, client);
        may_pass.then(|| self.lease(&view, view.cap, || client)).flatten()
    }

    /// A pod whatever the queue and the cap, for requests that are never held.
    pub(crate) fn lease_out_of_turn(self: &Arc<Self>, client: impl FnOnce() -> ClientKey) -> Option<Lease> {
        self.lease(&self.view(), usize::MAX, client)
    }

    fn lease(self: &Arc<Self>, view: &View, cap: usize, client: impl FnOnce() -> ClientKey) -> Option<Lease> {
        let pod = if view.has_affinity {
            client().choose(&view.pods).filter(|pod| pod.reserve(cap))
        } else {
            pod::choose(&view.pods, cap)
        };
        Some(self.lease_of(pod?, view))
    }

    /// Room on the pod must have been reserved.
    fn lease_of(self: &Arc<Self>, pod: &Arc<Pod>, view: &View) -> Lease {
        Lease { backend: self.clone(), pod: pod.clone(), protocol: view.protocol, episode: None }
    }
}

/// The right to have one request in flight to a pod.
pub(crate) struct Lease {
    pub(crate) backend: Arc<Backend>,
    pub(crate) pod: Arc<Pod>,
    pub(crate) protocol: AppProtocol,
    /// Set while the request has left the queue and the pod has not answered it.
    episode: Option<Episode>,
}

impl Lease {
    /// Changes to another of the backend's pods, and returns whether that is listed and has room.
    pub(crate) fn move_to(&mut self, pod: &Arc<Pod>) -> bool {
        if Arc::ptr_eq(&self.pod, pod) {
            return true;
        }
        let view = self.backend.view();
        let has_moved = view.pods.iter().any(|listed| Arc::ptr_eq(listed, pod)) && pod.reserve(view.cap);
        if has_moved {
            std::mem::replace(&mut self.pod, pod.clone()).release();
            self.backend.capped.release();
        }
        has_moved
    }

    /// Tells the queue that the pod sent response headers.
    pub(crate) fn answered(&mut self) {
        if let Some(episode) = self.episode.take() {
            self.backend.queue.lock().settle(episode, true);
            self.backend.release_queued();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pod.release();
        if let Some(episode) = self.episode {
            self.backend.queue.lock().settle(episode, false);
        }
        if self.backend.queued.load(SeqCst) {
            self.backend.release_queued();
        }
        self.backend.capped.release();
    }
}

#[cfg(test)]
pub(crate) mod tests;
