//! Gives the work that requests depend on its own queues and slots, so that slower work cannot delay it.

use std::time::Duration;

use tokio::time::Instant;

use super::work_queue::WorkQueue;
use crate::model::{Key, digest};

/// Every key is queued again at this interval, to make up for a change that no reconciler took to concern it.
pub(super) const RESYNC_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Scheduler {
    /// This work decides whether requests reach an interceptor and a route.
    traffic: WorkQueue,
    /// An interceptor's rollout queues every attached Service, which must not hold up the rest.
    attachments: WorkQueue,
    /// Held requests wait for this work. It is apart from `traffic`, whose probes can take seconds.
    wakes: WorkQueue,
    background: WorkQueue,
}

impl Scheduler {
    pub(super) fn queue_of(&mut self, key: &Key) -> &mut WorkQueue {
        match key {
            Key::Endpoints(_) | Key::Ports | Key::Claims | Key::AttachedPorts | Key::Listeners => {
                &mut self.traffic
            }
            Key::Attachment(_) => &mut self.attachments,
            Key::Adapter(_) | Key::KedaPolicies => &mut self.wakes,
            _ => &mut self.background,
        }
    }

    /// Queues the key once within the next interval. Each key has a fixed offset, which spreads the load.
    pub(super) fn resync(&mut self, key: Key) {
        let offset = Duration::from_millis(digest(&key) % RESYNC_INTERVAL.as_millis() as u64);
        self.queue_of(&key).add_at(key, Instant::now() + offset);
    }

    /// This method is cancel-safe.
    pub(super) async fn next(&mut self) -> Key {
        tokio::select! {
            biased;
            key = self.traffic.next() => key,
            key = self.wakes.next() => key,
            key = self.attachments.next() => key,
            key = self.background.next() => key,
        }
    }

    /// Queues again every key that was in progress, after its work has been dropped.
    pub(super) fn requeue_running(&mut self) {
        self.traffic.requeue_running();
        self.wakes.requeue_running();
        self.attachments.requeue_running();
        self.background.requeue_running();
    }
}
