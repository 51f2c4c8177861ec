//! Writes warning Events on HPAs. An Event's name is a hash of what it says, so all replicas together write it once.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use k8s_openapi::api::core::v1::{Event, ObjectReference};
use kube::Client;
use parking_lot::Mutex;
use rouse_platform::cluster::events::{self, Severity};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

const COMPONENT: &str = "rouse-metrics-api";
const BACKLOG: usize = 1_024;
const MAX_AT_ONCE: usize = 8;
const REPEAT_AFTER: Duration = Duration::from_secs(600);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Warnings {
    queue: mpsc::Sender<Event>,
    sent: Mutex<HashMap<u64, Instant>>,
}

impl Warnings {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Event>) {
        let (queue, receiver) = mpsc::channel(BACKLOG);
        (Self { queue, sent: Mutex::default() }, receiver)
    }

    /// Reports mistakes in an HPA's configuration. Only a few new ones go out at once, and the rest on later calls.
    pub(super) fn invalid(&self, object: &ObjectReference, messages: impl Iterator<Item = String>) {
        let mut sent = 0;
        for message in messages {
            sent += usize::from(self.send(object, "InvalidMetricConfig", &message, &message));
            if sent == MAX_AT_ONCE {
                break;
            }
        }
    }

    pub(super) fn unavailable(&self, object: &ObjectReference, place: &str, fault: &str) {
        // Digits are left out of the identity, because ages and ports differ between two reports of one failure.
        let identity = place.to_owned() + &fault.replace(|it: char| it.is_ascii_digit(), "");
        self.send(object, "MetricUnavailable", &identity, &format!("{place}: {fault}."));
    }

    /// Queues a warning. Returns false if one with this identity was sent recently, or if the queue is full.
    fn send(&self, object: &ObjectReference, reason: &str, identity: &str, message: &str) -> bool {
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((&object.uid, reason, identity));
        let mut sent = self.sent.lock();
        if sent.contains_key(&id) {
            return false;
        }
        let Ok(slot) = self.queue.try_reserve() else { return false };
        let mut event = events::new(COMPONENT, object.clone(), Severity::Warning, reason, message);
        event.metadata.name = Some(format!("{COMPONENT}-{id:016x}"));
        slot.send(event);
        sent.insert(id, Instant::now());
        true
    }

    pub(super) fn forget_old(&self) {
        self.sent.lock().retain(|_, at| at.elapsed() < REPEAT_AFTER);
    }
}

pub(crate) async fn write(client: &Client, mut queue: mpsc::Receiver<Event>) -> Infallible {
    while let Some(event) = queue.recv().await {
        let _ = timeout(WRITE_TIMEOUT, events::create(client, event)).await;
    }
    std::future::pending().await
}
