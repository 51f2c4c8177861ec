//! Examines a workload, and decides when to look again.

use std::time::Duration;

use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, Preconditions},
};
use rouse_api::{ObjectKey, scaled_object};

use super::{Diagnosis, Discovery, Examination, probe::Probe};
use crate::{
    cache::{Cache, Event},
    controller::{Failure, Outcome, unless_outdated},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(15);
const PAUSE_WHEN_SOUND: Duration = Duration::from_secs(3_600);

/// Returns `None` for a ScaledObject that Rouse has nothing to do with.
pub(crate) fn examine<'a>(
    cache: &Cache,
    key: &ObjectKey,
    client: &'a Client,
    discovery: &'a Discovery,
) -> Option<impl Future<Output = Result<Outcome, Failure>> + use<'a>> {
    let stored = cache.scaled_objects.get(key).filter(|_| cache.installation.diagnose_workloads)?;
    let generated = stored.is_generated();
    if !generated && stored.routes(key).next().is_none() {
        return None;
    }
    let before = cache.autoscalers.examinations.get(key).filter(|it| it.subject == stored.subject);
    let had_fault = before.is_some_and(|it| matches!(it.diagnosis, Diagnosis::Fault(_)));
    let pause = before.map_or(FIRST_PAUSE, |it| it.pause);
    // KEDA backs off for up to 17 minutes from one that it has never accepted, and takes a new one at once.
    let stuck =
        (generated && had_fault && stored.hpa.is_none() && !stored.is_edited).then(|| stored.preconditions());
    let keda_account = cache.installation.keda_account.clone();
    let (key, probe) =
        (key.clone(), Probe { client, discovery, keda_account, subject: stored.subject.clone() });
    Some(async move {
        let diagnosis = probe.run().await;
        if let Some(preconditions) =
            stuck.filter(|_| matches!(diagnosis, Diagnosis::Sound | Diagnosis::TooEarly))
        {
            discard(client, &key, preconditions).await?;
        }
        let (again_in, pause) = match diagnosis {
            Diagnosis::Sound => (PAUSE_WHEN_SOUND.mul_f32(0.5 + fastrand::f32()), FIRST_PAUSE),
            Diagnosis::TooEarly => (FIRST_PAUSE, FIRST_PAUSE),
            Diagnosis::Unknown(_) => (pause, PAUSE_WHEN_SOUND.min(pause * 2)),
            Diagnosis::Fault(_) => (LAST_PAUSE.min(pause), LAST_PAUSE.min(pause * 2)),
        };
        let examination = Box::new(Examination { subject: probe.subject, diagnosis, pause });
        Ok(Outcome {
            learned: Some(Event::Examined(key, examination)),
            again_in: Some(again_in),
            failure: None,
        })
    })
}

/// Its parent then writes it again.
async fn discard(client: &Client, key: &ObjectKey, preconditions: Preconditions) -> Result<(), Failure> {
    let api =
        Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, &scaled_object::resource());
    let deleted = api.delete(&key.name, &DeleteParams::default().preconditions(preconditions)).await;
    unless_outdated("replace the ScaledObject", deleted).map(drop)
}
