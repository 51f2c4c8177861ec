//! Examines whether KEDA can scale a ScaledObject's workload, and hands the diagnosis to the store.
//!
//! Workloads are not watched, since that would take rights to every kind. Each is examined when its
//! ScaledObject or its HPA changes, and again after a pause.

mod probe;

use std::time::Duration;

use kube::{
    Client,
    api::{DeleteParams, Preconditions},
};
use probe::Probe;
use rouse_api::{ObjectKey, scaled_object};
use rouse_diagnosis::rules::workload::Diagnosis;

use crate::{
    model::{Change, Event, Examination, Key},
    store::{Discovery, Store},
    write::{self, Failure, Outcome, unless_outdated},
};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_FAULT_BACKOFF: Duration = Duration::from_secs(15);
const INTERVAL_WHEN_SOUND: Duration = Duration::from_secs(3_600);

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    let autoscalers = &store.autoscalers;
    match change {
        Change::ScaledObject { key, affects_diagnosis: true, .. } => vec![Key::Workload(key.clone())],
        Change::Hpa(workload) => {
            autoscalers.scaled_objects_by_target.get(workload).cloned().map(Key::Workload).collect()
        }
        // An examination costs several requests, and a workload that has had one already has its own timer.
        Change::Resync => {
            let unexamined = autoscalers.scaled_objects.keys().filter(|key| store.awaits_examination(key));
            unexamined.cloned().map(Key::Workload).collect()
        }
        _ => Vec::new(),
    }
}

pub(crate) struct Plan {
    scaled_object: ObjectKey,
    probe: Probe,
    backoff: Duration,
    /// Once the workload's fault is gone, the ScaledObject is deleted, and its parent creates it again. KEDA
    /// backs off for up to 17 minutes from one that it has never accepted, but takes a new one at once.
    recreate: Option<Preconditions>,
}

/// Returns `None` for a ScaledObject that Rouse has nothing to do with.
pub(crate) fn plan(store: &Store, key: &ObjectKey) -> Option<Plan> {
    let stored =
        store.autoscalers.scaled_objects.get(key).filter(|_| store.installation.diagnose_workloads)?;
    if !stored.is_generated() && stored.routes().next().is_none() {
        return None;
    }
    let before = store.autoscalers.examination(key);
    let had_fault = before.is_some_and(|it| matches!(it.diagnosis, Diagnosis::Fault(_)));
    let is_stuck = had_fault && stored.is_generated() && stored.hpa.is_none() && !stored.is_edited;
    let keda_account = store.installation.keda_account.clone();
    Some(Plan {
        scaled_object: key.clone(),
        probe: Probe { keda_account, requirements: stored.requirements.clone() },
        backoff: before.map_or(FIRST_BACKOFF, |it| it.backoff),
        recreate: is_stuck.then(|| write::preconditions(&stored.metadata)),
    })
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client, discovery: &Discovery) -> Result<Outcome, Failure> {
        let Self { scaled_object: key, probe, backoff, recreate } = self;
        let diagnosis = probe.examine(client, discovery).await.unwrap_or_else(Diagnosis::Unknown);
        if let Some(preconditions) = recreate
            && matches!(diagnosis, Diagnosis::Sound | Diagnosis::TooEarly)
        {
            let api = write::api(client, &scaled_object::resource(), &key.namespace);
            let deleted = api.delete(&key.name, &DeleteParams::default().preconditions(preconditions)).await;
            unless_outdated("replace the ScaledObject", deleted)?;
        }
        let (pause, backoff) = match diagnosis {
            Diagnosis::Sound => (INTERVAL_WHEN_SOUND.mul_f32(0.5 + fastrand::f32()), FIRST_BACKOFF),
            Diagnosis::TooEarly => (FIRST_BACKOFF, FIRST_BACKOFF),
            Diagnosis::Unknown(_) => (backoff, INTERVAL_WHEN_SOUND.min(backoff * 2)),
            Diagnosis::Fault(_) => (MAX_FAULT_BACKOFF.min(backoff), MAX_FAULT_BACKOFF.min(backoff * 2)),
        };
        let examination = Box::new(Examination { requirements: probe.requirements, diagnosis, backoff });
        Ok(Outcome { requeue_after: Some(pause), ..Outcome::learning(Event::Examined(key, examination)) })
    }
}

#[cfg(test)]
mod tests;
