//! Releases held requests to pods in order of arrival.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    Backend, ClientKey, Lease, Problem, View,
    affinity::Lines,
    pod,
    ramp::{self, Ramp},
};

/// A request's position in line. It keeps it when it has to wait again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(u64);

impl Place {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Counts the times that the ramp has started over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Episode(u64);

type Outcome = Result<Lease, Problem>;

#[derive(Default)]
pub(super) struct Queue {
    waiting: BTreeMap<Place, (ClientKey, oneshot::Sender<Outcome>)>,
    /// Under session affinity, this has the same requests by pod.
    lines: Option<Box<Lines>>,
    episode: Episode,
    ramp: Ramp,
    unanswered: usize,
    step_scheduled: bool,
}

impl Queue {
    pub(super) fn settle(&mut self, episode: Episode, answered: bool) {
        if episode == self.episode {
            self.unanswered -= 1;
            if answered {
                self.ramp.answered();
            }
        }
    }

    /// Whether all who are waiting are waiting for other pods than this client's.
    pub(super) fn waits_only_for_other_pods(&self, view: &View, client: ClientKey) -> bool {
        self.lines
            .as_ref()
            .is_some_and(|lines| lines.are_for(&view.pods) && !lines.is_anyone_waiting_with(client))
    }

    fn remove(&mut self, place: Place) -> Option<oneshot::Sender<Outcome>> {
        if let Some(lines) = &mut self.lines {
            lines.leave(place);
        }
        self.waiting.remove(&place).map(|(_, sender)| sender)
    }

    fn start_over(&mut self) {
        self.lines = None;
        (self.episode, self.ramp, self.unanswered) = (Episode(self.episode.0 + 1), Ramp::default(), 0);
    }
}

/// One Service's backends whose requests wait for a cap. They count the same pods, so any request's end can make room.
#[derive(Default)]
pub(crate) struct CappedQueues {
    has_any: AtomicBool,
    backends: Mutex<Vec<Weak<Backend>>>,
}

impl CappedQueues {
    fn add(&self, backend: &Arc<Backend>) {
        let backend = Arc::downgrade(backend);
        let mut backends = self.backends.lock();
        if !backends.iter().any(|other| other.ptr_eq(&backend)) {
            backends.push(backend);
        }
        self.has_any.store(true, SeqCst);
    }

    /// A backend that still finds no room adds itself again.
    pub(super) fn release(&self) {
        if self.has_any.load(SeqCst) && self.has_any.swap(false, SeqCst) {
            let backends = std::mem::take(&mut *self.backends.lock());
            backends.iter().filter_map(Weak::upgrade).for_each(|backend| backend.release_queued());
        }
    }
}

impl Backend {
    /// Waits in line for a pod. Dropping the future leaves the line.
    pub(crate) async fn wait(self: &Arc<Self>, place: Place, client: ClientKey) -> Outcome {
        let (sender, receiver) = oneshot::channel();
        let mut ticket = Ticket { backend: self, place, receiver };
        {
            let mut queue = self.queue.lock();
            queue.waiting.insert(place, (client, sender));
            if let Some(lines) = &mut queue.lines {
                lines.join(place, client);
            }
            self.queued.store(true, SeqCst);
        }
        // A pod may have come, or come free, since the caller last looked.
        self.release_queued();
        match (&mut ticket.receiver).await {
            Ok(outcome) => outcome,
            Err(_) => unreachable!("a sender is dropped only after it has sent, or by its own ticket"),
        }
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.queued.load(SeqCst)
    }

    /// Hands out as many leases as the pods and the ramp allow.
    pub(crate) fn release_queued(self: &Arc<Self>) {
        let mut released = Vec::new();
        let mut queue = self.queue.lock();
        let view = self.view();
        let pods_up = view.pods.iter().filter(|pod| pod.is_up()).count();
        // This comes before looking for room, so that a request which ends meanwhile is not missed.
        if view.cap < usize::MAX && !view.pods.is_empty() && !queue.waiting.is_empty() {
            self.capped.add(self);
        }
        while let Some(&first) = queue.waiting.keys().next() {
            let (place, outcome) = if let Some(problem) = &view.problem {
                (first, Err(problem.clone()))
            } else if queue.unanswered >= queue.ramp.window.saturating_mul(pods_up) {
                if pods_up > 0 && !std::mem::replace(&mut queue.step_scheduled, true) {
                    tokio::spawn(self.clone().step_ramp());
                }
                break;
            } else {
                let Some((place, mut lease)) = self.lease_for_next(&mut queue, &view) else { break };
                lease.episode = Some(queue.episode);
                queue.unanswered += 1;
                (place, Ok(lease))
            };
            released.push((queue.remove(place), outcome));
        }
        if queue.waiting.is_empty() || pods_up == 0 {
            queue.start_over();
        }
        self.queued.store(!queue.waiting.is_empty(), SeqCst);
        // A lease that nobody takes is dropped, which locks the queue.
        drop(queue);
        for (waiter, outcome) in released {
            if let Some(sender) = waiter {
                let _ = sender.send(outcome);
            }
        }
    }

    /// Finds the earliest request whose pod has room.
    fn lease_for_next(self: &Arc<Self>, queue: &mut Queue, view: &View) -> Option<(Place, Lease)> {
        let Queue { waiting, lines, .. } = queue;
        lines.take_if(|lines| !view.has_affinity || !lines.are_for(&view.pods));
        let (place, pod) = if view.has_affinity {
            let clients = waiting.iter().map(|(&place, &(client, _))| (place, client));
            lines.get_or_insert_with(|| Box::new(Lines::new(&view.pods, clients))).reserve(view.cap)?
        } else {
            (*waiting.keys().next()?, pod::choose(&view.pods, view.cap)?)
        };
        Some((place, self.lease_of(pod, view)))
    }

    async fn step_ramp(self: Arc<Self>) {
        tokio::time::sleep(ramp::STEP).await;
        {
            let mut queue = self.queue.lock();
            let waiting = queue.waiting.len();
            queue.ramp.step(waiting, self.view().pods.len());
            queue.step_scheduled = false;
        }
        self.release_queued();
    }
}

struct Ticket<'a> {
    backend: &'a Backend,
    place: Place,
    receiver: oneshot::Receiver<Outcome>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut queue = self.backend.queue.lock();
        if queue.remove(self.place).is_some() && queue.waiting.is_empty() {
            queue.start_over();
            self.backend.queued.store(false, SeqCst);
        }
    }
}
