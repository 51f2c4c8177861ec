//! Keeps the right number of each workload's processes running, and tells the user about it.

use std::{collections::BTreeMap, sync::Arc};

use rouse_api::ObjectKey;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tonic::transport::Channel;

use super::{
    autoscaler::Autoscaler,
    manifests::{Manifests, Program, Scaling, Workload},
    process::{Replica, ReplicaEvent},
};
use crate::output::say;

#[derive(Clone)]
struct Context {
    scaler: Channel,
    events: mpsc::Sender<ReplicaEvent>,
    tasks: TaskTracker,
}

/// Runs a task for each workload in the manifests, and passes each change of a workload on to its task.
pub(super) struct Workloads {
    /// Each workload has its spec, and the signal that it is to forget its recent demand.
    specs: BTreeMap<ObjectKey, (watch::Sender<Workload>, Arc<Notify>)>,
    context: Context,
}

impl Workloads {
    pub(super) fn new(scaler: Channel, events: mpsc::Sender<ReplicaEvent>) -> Self {
        Self { specs: BTreeMap::new(), context: Context { scaler, events, tasks: TaskTracker::new() } }
    }

    pub(super) fn update(&mut self, manifests: &Manifests) {
        self.specs.retain(|key, _| manifests.workloads.contains_key(key));
        for (key, spec) in &manifests.workloads {
            let (sender, _) = self.specs.entry(key.clone()).or_insert_with(|| {
                let (sender, receiver) = watch::channel(spec.clone());
                let sent_to_sleep = Arc::new(Notify::new());
                self.context.tasks.spawn(run(
                    key.clone(),
                    receiver,
                    sent_to_sleep.clone(),
                    self.context.clone(),
                ));
                (sender, sent_to_sleep)
            });
            sender.send_if_modified(|current| std::mem::replace(current, spec.clone()) != *spec);
        }
    }

    pub(super) fn skip_cooldown(&self, key: &ObjectKey) {
        if let Some((_, sent_to_sleep)) = self.specs.get(key) {
            sent_to_sleep.notify_one();
        }
    }

    pub(super) async fn stop(self) {
        drop(self.specs);
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }
}

/// Runs one workload until the sender of `specs` is dropped, and then stops its processes.
async fn run(
    key: ObjectKey,
    mut specs: watch::Receiver<Workload>,
    sent_to_sleep: Arc<Notify>,
    context: Context,
) {
    let program = specs.borrow().program.clone();
    let mut replicas = Replicas { key, program, context, running: Vec::new() };
    loop {
        let Workload { program, scaling } = specs.borrow_and_update().clone();
        replicas.set_program(program);
        tokio::select! {
            never = replicas.follow(scaling, &sent_to_sleep) => never,
            changed = specs.changed() => if changed.is_err() { return },
        }
    }
}

struct Replicas {
    key: ObjectKey,
    program: Arc<Program>,
    context: Context,
    /// Dropping one of these guards stops that replica's process.
    running: Vec<DropGuard>,
}

impl Replicas {
    async fn follow(&mut self, scaling: Scaling, sent_to_sleep: &Notify) -> ! {
        match scaling {
            Scaling::Fixed(count) => self.scale_to(count),
            Scaling::OnDemand(spec) => {
                let mut autoscaler =
                    Autoscaler::new(self.context.scaler.clone(), &self.key, &spec, self.running.len());
                loop {
                    tokio::select! {
                        count = autoscaler.next() => self.scale_to(count),
                        () = sent_to_sleep.notified() => autoscaler.skip_cooldown(),
                    }
                }
            }
        }
        std::future::pending().await
    }

    fn set_program(&mut self, program: Arc<Program>) {
        if std::mem::replace(&mut self.program, program) != self.program && !self.running.is_empty() {
            say(format_args!("{} restarts, because its manifest changed", self.key));
            self.running = (0..self.running.len()).map(|_| self.start(false)).collect();
        }
    }

    fn scale_to(&mut self, count: usize) {
        match (self.running.len(), count) {
            (before, after) if before == after => return,
            (0, after) => say(format_args!("{} is waking: 0 → {after}", self.key)),
            (before, 0) => say(format_args!("{} is going to sleep: {before} → 0", self.key)),
            (before, after) => say(format_args!("{} is scaling: {before} → {after}", self.key)),
        }
        self.running.truncate(count);
        while self.running.len() < count {
            self.running.push(self.start(self.running.is_empty()));
        }
    }

    fn start(&self, announce: bool) -> DropGuard {
        let stop = CancellationToken::new();
        let replica =
            Replica::new(self.key.clone(), self.program.clone(), self.context.events.clone(), announce);
        self.context.tasks.spawn(replica.run(stop.clone()));
        stop.drop_guard()
    }
}
