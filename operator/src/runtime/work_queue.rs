//! A queue of keys to reconcile, with timers, retries and a limit on how many keys are in progress.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use crate::model::Key;

/// At most this many keys of one queue are in progress.
pub(super) const SLOTS: usize = 8;

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// This is also the longest that it can take to notice that KEDA has been installed.
const MAX_RETRY: Duration = Duration::from_secs(15);

/// Keys leave in the order in which they came. A key is queued at most once and is never handed out twice at
/// a time, so the queue is bounded by the number of objects.
#[derive(Default)]
pub(super) struct WorkQueue {
    order: VecDeque<Key>,
    /// These keys are in `order`, or will go there when their current run ends.
    dirty: HashSet<Key>,
    running: HashSet<Key>,
    /// Each key is queued when its time comes.
    timers: BTreeSet<(Instant, Key)>,
    /// Maps each key to the time that [`Self::requeue_at`] last set for it.
    requeues: HashMap<Key, Instant>,
    /// Maps each failing key to its last pause, and to the time at which that pause ends.
    backoff: HashMap<Key, (Duration, Instant)>,
}

impl WorkQueue {
    pub(super) fn add(&mut self, key: Key) {
        if self.dirty.insert(key.clone()) && !self.running.contains(&key) {
            self.order.push_back(key);
        }
    }

    /// Sets a timer that leaves the key's other timers alone.
    pub(super) fn add_at(&mut self, key: Key, due: Instant) {
        self.timers.insert((due, key));
    }

    /// Sets a timer that replaces the one from the last call for this key.
    pub(super) fn requeue_at(&mut self, key: Key, due: Instant) {
        if let Some(before) = self.requeues.insert(key.clone(), due) {
            self.timers.remove(&(before, key.clone()));
        }
        self.add_at(key, due);
    }

    /// Waits for a key and a free slot, which stays taken until [`Self::finish`]. This method is cancel-safe.
    pub(super) async fn next(&mut self) -> Key {
        loop {
            while self.timers.first().is_some_and(|(due, _)| *due <= Instant::now()) {
                let Some((due, key)) = self.timers.pop_first() else { break };
                if self.requeues.get(&key) == Some(&due) {
                    self.requeues.remove(&key);
                }
                self.add(key);
            }
            if self.running.len() < SLOTS
                && let Some(key) = self.order.pop_front()
            {
                self.dirty.remove(&key);
                self.running.insert(key.clone());
                return key;
            }
            match self.timers.first() {
                Some(&(due, _)) => sleep_until(due).await,
                None => std::future::pending().await,
            }
        }
    }

    pub(super) fn finish(&mut self, key: Key, succeeded: bool) {
        self.running.remove(&key);
        let last_pause = self.backoff.remove(&key).map(|(pause, due)| {
            self.timers.remove(&(due, key.clone()));
            pause
        });
        if !succeeded {
            let pause = last_pause.map_or(FIRST_RETRY, |pause| MAX_RETRY.min(pause * 2));
            let due = Instant::now() + pause;
            self.backoff.insert(key.clone(), (pause, due));
            self.timers.insert((due, key.clone()));
        }
        if self.dirty.contains(&key) {
            self.order.push_back(key);
        }
    }

    /// Queues again everything that was handed out, after its work has been abandoned.
    pub(super) fn requeue_running(&mut self) {
        for key in std::mem::take(&mut self.running) {
            self.dirty.insert(key.clone());
            self.order.push_back(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const A: Key = Key::Claims;
    const B: Key = Key::Ports;

    #[tokio::test]
    async fn a_key_that_changes_while_it_runs_runs_once_more() {
        let mut queue = WorkQueue::default();
        for key in [A, B, A] {
            queue.add(key);
        }
        assert_eq!([queue.next().await, queue.next().await], [A, B]);
        queue.add(A);
        queue.add(A);
        assert_eq!(queue.next().now_or_never(), None);
        queue.finish(A, true);
        assert_eq!([queue.next().now_or_never(), queue.next().now_or_never()], [Some(A), None]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_until_one_success() {
        let mut queue = WorkQueue::default();
        let mut pauses = Vec::new();
        queue.add(A);
        for succeeded in [false, false, false, true, false, false] {
            let start = Instant::now();
            queue.next().await;
            pauses.push(start.elapsed().as_millis());
            queue.finish(A, succeeded);
            if succeeded {
                queue.add(A);
            }
        }
        assert_eq!(pauses, [0, 100, 200, 400, 0, 100]);
    }
}
