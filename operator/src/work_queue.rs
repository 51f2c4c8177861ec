//! The objects that need reconciling.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    hash::Hash,
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Also how long it can take to notice that KEDA has been installed.
const LAST_RETRY: Duration = Duration::from_secs(15);

/// First in, first out. A key is queued at most once and is never handed out twice at a time, so
/// the queue is bounded by the number of objects.
pub(crate) struct WorkQueue<K> {
    order: VecDeque<K>,
    /// In `order`, or to go there when its current run ends.
    dirty: HashSet<K>,
    running: HashSet<K>,
    retries: BTreeSet<(Instant, K)>,
    appointments: HashMap<K, Instant>,
    /// The last pause of each failing key, and when it ends.
    backoff: HashMap<K, (Duration, Instant)>,
}

impl<K: Clone + Hash + Ord> WorkQueue<K> {
    pub(crate) fn new() -> Self {
        Self {
            order: VecDeque::new(),
            dirty: HashSet::new(),
            running: HashSet::new(),
            retries: BTreeSet::new(),
            appointments: HashMap::new(),
            backoff: HashMap::new(),
        }
    }

    pub(crate) fn add(&mut self, key: K) {
        if self.dirty.insert(key.clone()) && !self.running.contains(&key) {
            self.order.push_back(key);
        }
    }

    /// Replaces any earlier such request for the key.
    pub(crate) fn add_at(&mut self, key: K, due: Instant) {
        if let Some(before) = self.appointments.insert(key.clone(), due) {
            self.retries.remove(&(before, key.clone()));
        }
        self.retries.insert((due, key));
    }

    /// Cancel-safe. The caller must report back through [`finish`](Self::finish).
    pub(crate) async fn next(&mut self) -> K {
        loop {
            while self.retries.first().is_some_and(|(due, _)| *due <= Instant::now()) {
                let Some((due, key)) = self.retries.pop_first() else { break };
                if self.appointments.get(&key) == Some(&due) {
                    self.appointments.remove(&key);
                }
                self.add(key);
            }
            if let Some(key) = self.order.pop_front() {
                self.dirty.remove(&key);
                self.running.insert(key.clone());
                return key;
            }
            match self.retries.first() {
                Some(&(due, _)) => sleep_until(due).await,
                None => std::future::pending().await,
            }
        }
    }

    pub(crate) fn finish(&mut self, key: K, succeeded: bool) {
        self.running.remove(&key);
        let last_pause = self.backoff.remove(&key).map(|(pause, due)| {
            self.retries.remove(&(due, key.clone()));
            pause
        });
        if !succeeded {
            let pause = last_pause.map_or(FIRST_RETRY, |pause| LAST_RETRY.min(pause * 2));
            let due = Instant::now() + pause;
            self.backoff.insert(key.clone(), (pause, due));
            self.retries.insert((due, key.clone()));
        }
        if self.dirty.contains(&key) {
            self.order.push_back(key);
        }
    }

    /// Queues again everything that was handed out, after its work has been abandoned.
    pub(crate) fn abandon(&mut self) {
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

    #[tokio::test]
    async fn a_key_that_changes_while_it_runs_runs_once_more() {
        let mut queue = WorkQueue::new();
        ["a", "b", "a"].into_iter().for_each(|key| queue.add(key));
        assert_eq!([queue.next().await, queue.next().await], ["a", "b"]);
        ["a", "a"].into_iter().for_each(|key| queue.add(key));
        assert_eq!(queue.next().now_or_never(), None);
        queue.finish("a", true);
        assert_eq!([queue.next().now_or_never(), queue.next().now_or_never()], [Some("a"), None]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_until_one_success() {
        let mut queue = WorkQueue::new();
        let mut pauses = Vec::new();
        queue.add("a");
        for succeeded in [false, false, false, true, false, false] {
            let start = Instant::now();
            queue.next().await;
            pauses.push(start.elapsed().as_millis());
            queue.finish("a", succeeded);
            if succeeded {
                queue.add("a");
            }
        }
        assert_eq!(pauses, [0, 100, 200, 400, 0, 100]);
    }
}
