//! Follows the replicas of workloads, and keeps how long each has had none.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use rouse_api::{ObjectKey, attach::WorkloadKind, scaled_object::WorkloadRef, workload::WorkloadId};
use rouse_platform::{
    cluster::{Quota, Scope, Watch},
    source::Feed,
};
use serde::Deserialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::pod_requests::{PodRequests, PodSpec};
use crate::writer::{
    api::{Scale, WRITE_INTERVAL, with_timeout},
    scaled_objects::ScaledObjects,
};

#[derive(Default)]
pub(super) struct Workloads {
    known: Mutex<HashMap<WorkloadId, Workload>>,
    synced: CancellationToken,
}

/// What has happened to a workload since it was last asked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Activity {
    pub(super) asleep_seconds: u64,
    pub(super) wakes: u64,
    pub(super) requests: PodRequests,
}

#[derive(Default)]
struct Workload {
    /// The workload has no replicas, and its sleep has been added to `activity` up to this time.
    asleep_since: Option<Timestamp>,
    activity: Activity,
    /// A Rollout may take its pod template from this Deployment.
    template_from: Option<WorkloadId>,
}

#[derive(Deserialize)]
struct WorkloadObject {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<i32>,
    template: Template,
    workload_ref: Option<WorkloadRef>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: PodSpec,
}

impl Workloads {
    pub(super) async fn until_synced(&self) {
        self.synced.cancelled().await;
    }

    /// Returns `None` for a workload that is not known to exist.
    pub(super) fn take(&self, id: &WorkloadId, now: Timestamp) -> Option<Activity> {
        let mut known = self.known.lock();
        let workload = known.get_mut(id)?;
        workload.set(workload.asleep_since.is_some(), now);
        let activity = workload.activity;
        workload.activity = Activity { requests: activity.requests, ..Activity::default() };
        let template = workload.template_from.clone().and_then(|id| known.get(&id));
        Some(Activity { requests: template.map_or(activity.requests, |it| it.activity.requests), ..activity })
    }

    /// Watches the kinds that have a pod template.
    pub(super) async fn follow(&self, client: &Client, scope: &Scope) -> Infallible {
        let mut feed = Feed::default();
        for kind in WorkloadKind::ALL {
            let watch = Watch::new(client, kind.resource()).optional().quota(Quota::workloads());
            watch.feed(&mut feed, scope, move |key, object: Option<WorkloadObject>| {
                let summary = object.map(|WorkloadObject { spec }| {
                    let template_from =
                        spec.workload_ref.map(|it| id_of(WorkloadKind::Deployment, key.sibling(&it.name)));
                    (spec.replicas == Some(0), spec.template.spec.requests(), template_from)
                });
                (id_of(kind, key), summary)
            });
        }
        loop {
            let changes = feed.next().await;
            let mut known = self.known.lock();
            for (id, summary) in changes {
                let Some((is_asleep, requests, template_from)) = summary else {
                    known.remove(&id);
                    continue;
                };
                let workload = known.entry(id).or_default();
                workload.set(is_asleep, Timestamp::now());
                workload.activity.requests = requests;
                workload.template_from = template_from;
            }
            if feed.is_synced() {
                self.synced.cancel();
            }
        }
    }

    /// Reads the `/scale` of every other kind, which cannot be watched and says nothing of requests.
    pub(super) async fn poll_other_kinds(
        &self,
        client: &Client,
        objects: &ScaledObjects,
        pause: Duration,
    ) -> Infallible {
        let watched = WorkloadKind::ALL.map(WorkloadKind::resource);
        let is_watched =
            |id: &WorkloadId| watched.iter().any(|it| it.group == id.group && it.kind == id.kind);
        objects.until_synced().await;
        loop {
            let others: Vec<_> = (objects.lock().values())
                .filter(|object| !is_watched(&object.workload))
                .filter_map(|object| Some((object.workload.clone(), object.resource.clone()?)))
                .collect();
            let mut found = HashSet::new();
            for (id, resource) in others {
                let read =
                    async { Ok(Scale::read(client, &id.key, &resource, &id.key.name).await?.replicas) };
                if let Ok(replicas) = with_timeout(read).await {
                    self.known.lock().entry(id.clone()).or_default().set(replicas == 0, Timestamp::now());
                    found.insert(id);
                }
                sleep(WRITE_INTERVAL).await;
            }
            self.known.lock().retain(|id, _| is_watched(id) || found.contains(id));
            sleep(pause).await;
        }
    }
}

fn id_of(kind: WorkloadKind, key: ObjectKey) -> WorkloadId {
    let resource = kind.resource();
    WorkloadId { group: resource.group, kind: resource.kind, key }
}

impl Workload {
    /// Times are cut to whole seconds before they are subtracted, so that no rounding adds up.
    fn set(&mut self, is_asleep: bool, now: Timestamp) {
        if let Some(since) = std::mem::replace(&mut self.asleep_since, is_asleep.then_some(now)) {
            self.activity.asleep_seconds += u64::try_from(now.as_second() - since.as_second()).unwrap_or(0);
            self.activity.wakes += u64::from(!is_asleep);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_between_two_samples_is_counted_and_only_once() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let id = id_of(WorkloadKind::Deployment, ObjectKey::new("shop", "web"));
        let workloads = Workloads::default();
        for (is_asleep, second) in [(false, 0), (true, 1), (true, 2), (false, 3), (true, 4)] {
            workloads.known.lock().entry(id.clone()).or_default().set(is_asleep, at(second));
        }
        let taken =
            [5, 5, 10].map(|second| workloads.take(&id, at(second)).map(|it| (it.asleep_seconds, it.wakes)));
        assert_eq!(taken, [Some((3, 1)), Some((0, 0)), Some((5, 0))]);
    }
}
