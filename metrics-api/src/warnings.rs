//! Warning Events on HPAs. An Event's name follows from what it says, so replicas write it once between them.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use parking_lot::Mutex;
use rouse_platform::cluster::events;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

const COMPONENT: &str = "rouse-metrics-api";
const BACKLOG: usize = 1_024;
const MAX_AT_ONCE: usize = 8;
const REPEAT_AFTER: Duration = Duration::from_secs(600);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Warning {
    id: u64,
    object: ObjectReference,
    reason: &'static str,
    message: String,
}

pub(super) struct Warnings {
    queue: mpsc::Sender<Warning>,
    sent: Mutex<HashMap<u64, Instant>>,
}

impl Warnings {
    pub(super) fn new() -> (Self, mpsc::Receiver<Warning>) {
        let (queue, receiver) = mpsc::channel(BACKLOG);
        (Self { queue, sent: Mutex::default() }, receiver)
    }

    /// The rest go out the next time.
    pub(super) fn invalid(&self, object: &ObjectReference, messages: impl Iterator<Item = String>) {
        let sent =
            messages.filter(|message| self.send(object, "InvalidMetricConfig", message, message.clone()));
        sent.take(MAX_AT_ONCE).for_each(drop);
    }

    pub(super) fn unavailable(&self, object: &ObjectReference, place: &str, fault: &str) {
        // Ages and ports differ between two reports of one failure.
        let gist = place.to_owned() + &fault.replace(|it: char| it.is_ascii_digit(), "");
        self.send(object, "MetricUnavailable", &gist, format!("{place}: {fault}."));
    }

    /// Returns whether it is new, and has found room.
    fn send(&self, object: &ObjectReference, reason: &'static str, gist: &str, message: String) -> bool {
        let (id, mut sent) = (
            BuildHasherDefault::<DefaultHasher>::new().hash_one((&object.uid, reason, gist)),
            self.sent.lock(),
        );
        !sent.contains_key(&id)
            && self.queue.try_send(Warning { id, object: object.clone(), reason, message }).is_ok()
            && sent.insert(id, Instant::now()).is_none()
    }

    pub(super) fn sweep(&self) {
        self.sent.lock().retain(|_, at| at.elapsed() < REPEAT_AFTER);
    }
}

pub(super) async fn write(client: &Client, mut queue: mpsc::Receiver<Warning>) -> Infallible {
    while let Some(Warning { id, object, reason, message }) = queue.recv().await {
        let _ =
            timeout(WRITE_TIMEOUT, events::warn_once(client, COMPONENT, object, id, reason, &message)).await;
    }
    std::future::pending().await
}
