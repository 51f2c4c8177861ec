//! Examines whether KEDA can scale a ScaledObject's workload, and hands the diagnosis to the store.
//!
//! Workloads are not watched, since that would take rights to every kind. Each is examined when its
//! ScaledObject or its HPA changes, and again after a pause.

use std::time::Duration;

use k8s_openapi::{
    api::authorization::v1::{LocalSubjectAccessReview, ResourceAttributes, SubjectAccessReviewSpec},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use rouse_api::{ObjectKey, is_dns_name, scaled_object};
use rouse_diagnosis::rules::workload::{Diagnosis, Lookup, Workload};
use rouse_platform::describe;

use crate::{
    model::{Change, Event, Examination, Key, ScaleRequirements},
    store::{DiscoveredKind, Discovery, Store},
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
    requirements: ScaleRequirements,
    keda_account: Option<ObjectKey>,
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
    Some(Plan {
        scaled_object: key.clone(),
        requirements: stored.requirements.clone(),
        keda_account: store.installation.keda_account.clone(),
        backoff: before.map_or(FIRST_BACKOFF, |it| it.backoff),
        recreate: is_stuck.then(|| write::preconditions(&stored.metadata)),
    })
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client, discovery: &Discovery) -> Result<Outcome, Failure> {
        let diagnosis = self.examine(client, discovery).await.unwrap_or_else(Diagnosis::Unknown);
        let Self { scaled_object: key, requirements, backoff, recreate, .. } = self;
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
        let examination = Box::new(Examination { requirements, diagnosis, backoff });
        Ok(Outcome { requeue_after: Some(pause), ..Outcome::learning(Event::Examined(key, examination)) })
    }

    /// Makes the requests that KEDA and the HPA will make. An error says why the workload cannot be examined.
    async fn examine(&self, client: &Client, discovery: &Discovery) -> Result<Diagnosis, String> {
        let ScaleRequirements { target, api_version, fewest_replicas, can_grow } = &self.requirements;
        let kind = discovery.kind(client, api_version, &target.kind).await?;
        let lookup = match &kind {
            Some(kind) => self.look_up(client, kind).await.map_err(|error| describe(&error))?,
            None => Lookup::KindNotFound,
        };
        let workload = Workload {
            api_version,
            kind: &target.kind,
            name: &target.key.name,
            fewest_replicas: *fewest_replicas,
            can_grow: *can_grow,
            schema: kind.as_ref().and_then(|kind| kind.schema.as_ref()),
        };
        Ok(workload.diagnose(&lookup, Timestamp::now()))
    }

    async fn look_up(&self, client: &Client, kind: &DiscoveredKind) -> kube::Result<Lookup> {
        let key = &self.requirements.target.key;
        if !kind.has_scale {
            return Ok(Lookup::NoScaleSubresource);
        }
        if let Some(forbidden) = self.missing_right(client, &kind.resource).await {
            return Ok(forbidden);
        }
        // A user wrote the name, and it is about to become part of a path.
        if !is_dns_name(&key.name) {
            return Ok(Lookup::ObjectNotFound);
        }
        match write::api(client, &kind.resource, &key.namespace).get_scale(&key.name).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Lookup::ObjectNotFound),
            Err(kube::Error::Api(it)) if it.code == 500 && it.message.contains("spec replicas field") => {
                Ok(Lookup::ReplicasUnset)
            }
            scale => Ok(Lookup::Found(Box::new(scale?))),
        }
    }

    /// The operator checks KEDA's rights, because KEDA only writes to its log when it may not use `/scale`.
    async fn missing_right(&self, client: &Client, resource: &ApiResource) -> Option<Lookup> {
        for (verb, subresource) in [("update", "scale"), ("get", "scale"), ("get", "")] {
            if self.keda_may(client, verb, resource, subresource).await? {
                continue;
            }
            // An account that may not even watch ScaledObjects is not KEDA's, so its rights mean nothing.
            if !self.keda_may(client, "watch", &scaled_object::resource(), "").await? {
                return None;
            }
            return Some(Lookup::Forbidden {
                account: self.keda_account.clone()?,
                verb,
                group: resource.group.clone(),
                resource: format!("{}/{subresource}", resource.plural).trim_end_matches('/').into(),
            });
        }
        None
    }

    /// Returns `None` if KEDA's account is not known, or the API server does not answer the question.
    async fn keda_may(
        &self,
        client: &Client,
        verb: &str,
        resource: &ApiResource,
        subresource: &str,
    ) -> Option<bool> {
        let account = self.keda_account.as_ref()?;
        let key = &self.requirements.target.key;
        let namespace = Some(key.namespace.to_string());
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{}:{}", account.namespace, account.name)),
            groups: Some(vec![
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{}", account.namespace),
                "system:authenticated".into(),
            ]),
            resource_attributes: Some(ResourceAttributes {
                namespace: namespace.clone(),
                verb: Some(verb.into()),
                group: Some(resource.group.clone()),
                resource: Some(resource.plural.clone()),
                subresource: Some(subresource.into()),
                name: Some(key.name.to_string()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let metadata = ObjectMeta { namespace, ..ObjectMeta::default() };
        let review = LocalSubjectAccessReview { metadata, spec, status: None };
        let reviews = Api::namespaced(client.clone(), &key.namespace);
        Some(reviews.create(&PostParams::default(), &review).await.ok()?.status?.allowed)
    }
}

#[cfg(test)]
mod tests;
