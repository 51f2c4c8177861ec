//! Releases held callers to endpoints in order of arrival.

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

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::{
    AffinityKey, ConnectionPool, EndpointSet, Permit, Problem, Snapshot,
    affinity::PodQueues,
    endpoint,
    slow_start::{self, SlowStart},
};

/// Callers are released in the order of their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(u64);

impl Position {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

type Outcome<C> = Result<Permit<C>, Problem>;

#[derive(Default)]
pub(super) struct Queue<C: ConnectionPool> {
    waiting: BTreeMap<Position, (AffinityKey, oneshot::Sender<Outcome<C>>)>,
    /// Under session affinity, this has the same callers by pod.
    by_pod: Option<Box<PodQueues<C>>>,
    /// This rises each time that slow start begins again, so that answers to earlier callers do not count.
    generation: u64,
    slow_start: SlowStart,
    /// This many of the generation's callers have been released, and have neither been answered nor left.
    unanswered: usize,
    is_step_scheduled: bool,
}

impl<C: ConnectionPool> Queue<C> {
    /// Records that a released caller has been answered, or has left without an answer.
    pub(super) fn settle(&mut self, generation: u64, was_answered: bool) {
        if generation == self.generation {
            self.unanswered -= 1;
            if was_answered {
                self.slow_start.answered();
            }
        }
    }

    /// Returns whether everyone in the queue is waiting for other pods than this client's.
    pub(super) fn waits_only_for_other_pods(&self, snapshot: &Snapshot<C>, key: AffinityKey) -> bool {
        self.by_pod.as_ref().is_some_and(|queues| queues.are_for(&snapshot.ready) && queues.is_empty_for(key))
    }

    fn remove(&mut self, position: Position) -> Option<oneshot::Sender<Outcome<C>>> {
        if let Some(queues) = &mut self.by_pod {
            queues.leave(position);
        }
        self.waiting.remove(&position).map(|(_, sender)| sender)
    }

    fn restart(&mut self) {
        self.by_pod = None;
        self.generation += 1;
        self.slow_start = SlowStart::default();
        self.unanswered = 0;
    }
}

/// Lists the endpoint sets of one Service whose callers wait because of a cap. These sets count the same pods, so
/// the end of a caller in one of them can make room in another.
#[derive(Default)]
pub(crate) struct CappedQueues<C: ConnectionPool> {
    has_any: AtomicBool,
    sets: Mutex<Vec<Weak<EndpointSet<C>>>>,
}

impl<C: ConnectionPool> CappedQueues<C> {
    fn add(&self, set: &Arc<EndpointSet<C>>) {
        let set = Arc::downgrade(set);
        let mut sets = self.sets.lock();
        if !sets.iter().any(|other| other.ptr_eq(&set)) {
            sets.push(set);
        }
        self.has_any.store(true, SeqCst);
    }

    /// Has each set look for room. One that still finds none adds itself again.
    pub(super) fn release(&self) {
        if self.has_any.load(SeqCst) && self.has_any.swap(false, SeqCst) {
            let sets = std::mem::take(&mut *self.sets.lock());
            sets.iter().filter_map(Weak::upgrade).for_each(|set| set.release_queued());
        }
    }
}

impl<C: ConnectionPool> EndpointSet<C> {
    pub(crate) fn enqueue(self: &Arc<Self>, position: Position, key: AffinityKey) -> Ticket<'_, C> {
        let (sender, receiver) = oneshot::channel();
        let mut queue = self.lock_queue();
        queue.waiting.insert(position, (key, sender));
        if let Some(queues) = &mut queue.by_pod {
            queues.join(position, key);
        }
        self.has_queue.store(true, SeqCst);
        drop(queue);
        self.held.iter().for_each(|held| held.enter());
        // A pod may have come, or come free, since the caller last looked.
        self.release_queued();
        Ticket { set: self, position, receiver }
    }

    pub(super) fn lock_queue(&self) -> MappedMutexGuard<'_, Queue<C>> {
        MutexGuard::map(self.queue.lock(), |queue| &mut **queue.get_or_insert_default())
    }

    pub(super) fn has_queue(&self) -> bool {
        self.has_queue.load(SeqCst)
    }

    /// Hands out as many permits as the endpoints and slow start allow.
    pub(super) fn release_queued(self: &Arc<Self>) {
        let mut released = Vec::new();
        let Ok(mut queue) = MutexGuard::try_map(self.queue.lock(), Option::as_deref_mut) else { return };
        let snapshot = self.snapshot();
        let pods_up = snapshot.ready.iter().filter(|endpoint| endpoint.is_up()).count();
        // The set registers before it looks for room, so that a caller which ends meanwhile is not missed.
        if snapshot.cap < usize::MAX && !snapshot.ready.is_empty() && !queue.waiting.is_empty() {
            self.capped.add(self);
        }
        while let Some(&first) = queue.waiting.keys().next() {
            let (position, outcome) = if let Some(problem) = &snapshot.problem {
                (first, Err(problem.clone()))
            } else if queue.unanswered >= queue.slow_start.window().saturating_mul(pods_up) {
                if pods_up > 0 && !std::mem::replace(&mut queue.is_step_scheduled, true) {
                    tokio::spawn(self.clone().step_slow_start());
                }
                break;
            } else {
                let Some((position, mut permit)) = self.permit_for_next(&mut queue, &snapshot) else { break };
                permit.generation = Some(queue.generation);
                queue.unanswered += 1;
                (position, Ok(permit))
            };
            released.push((queue.remove(position), outcome));
        }
        if queue.waiting.is_empty() || pods_up == 0 {
            queue.restart();
        }
        self.has_queue.store(!queue.waiting.is_empty(), SeqCst);
        // The lock is released first, because a permit that nobody takes locks the queue as it drops.
        drop(queue);
        for (waiter, outcome) in released {
            if let Some(sender) = waiter {
                let _ = sender.send(outcome);
            }
        }
    }

    /// Finds the earliest caller whose endpoint has room.
    fn permit_for_next(
        self: &Arc<Self>,
        queue: &mut Queue<C>,
        snapshot: &Snapshot<C>,
    ) -> Option<(Position, Permit<C>)> {
        let Queue { waiting, by_pod, .. } = queue;
        by_pod.take_if(|queues| !snapshot.has_affinity || !queues.are_for(&snapshot.ready));
        let (position, endpoint) = if snapshot.has_affinity {
            let callers = waiting.iter().map(|(&position, &(key, _))| (position, key));
            by_pod
                .get_or_insert_with(|| Box::new(PodQueues::new(&snapshot.ready, callers)))
                .reserve(snapshot.cap)?
        } else {
            (*waiting.keys().next()?, endpoint::choose(&snapshot.ready, snapshot.cap)?)
        };
        Some((position, Permit::new(self, endpoint, snapshot.protocol)))
    }

    async fn step_slow_start(self: Arc<Self>) {
        tokio::time::sleep(slow_start::STEP).await;
        {
            let mut queue = self.lock_queue();
            let waiting = queue.waiting.len();
            queue.slow_start.step(waiting, self.snapshot().ready.len());
            queue.is_step_scheduled = false;
        }
        self.release_queued();
    }
}

/// Dropping a ticket leaves the queue.
pub(crate) struct Ticket<'a, C: ConnectionPool> {
    set: &'a EndpointSet<C>,
    position: Position,
    receiver: oneshot::Receiver<Outcome<C>>,
}

impl<C: ConnectionPool> Ticket<'_, C> {
    /// Waits for the caller's turn. This is cancel-safe.
    pub(crate) async fn outcome(&mut self) -> Outcome<C> {
        (&mut self.receiver).await.expect("a sender is dropped only after it has sent, or by its own ticket")
    }
}

impl<C: ConnectionPool> Drop for Ticket<'_, C> {
    fn drop(&mut self) {
        self.set.held.iter().for_each(|held| held.leave());
        let mut queue = self.set.lock_queue();
        if queue.remove(self.position).is_some() && queue.waiting.is_empty() {
            queue.restart();
            self.set.has_queue.store(false, SeqCst);
        }
    }
}
