//! Puts the interceptors behind a user's Service, and gives the Service back.
//!
//! Each plan takes the next step that the stored objects call for, so a new leader finishes or undoes whatever the
//! last one began. `attach.rs` and `detach.rs` have the two orders of steps, in which no request is lost.

mod attach;
mod callers;
mod children;
mod detach;
mod slices;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::Client;
use rouse_api::{
    ObjectKey,
    attach::{Origin, is_diverted, is_marked},
    in_namespace,
    workload::WorkloadId,
};
use rouse_diagnosis::{
    Finding,
    attach::{Admission, Surroundings},
};
use rouse_platform::cluster::{attached, status::Verdict};
use tokio::time::Instant;

use crate::{
    model::{AttachEvent, Change, Children, Event, Key, Kind, Progress, Stage, verdict_of},
    store::Store,
    write::{ChildError, ChildWrites, Failure, Outcome, unless_outdated},
};

/// Neither a webhook that is back nor Kubernetes' own EndpointSlices cause an event, so these are tried again.
const WEBHOOK_RETRY: Duration = Duration::from_secs(1);
const ENDPOINTS_RETRY: Duration = Duration::from_millis(200);

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    if store.installation.attach.is_none() {
        return Vec::new();
    }
    let attachments = &store.attachments;
    let known = || attachments.progress.keys().cloned();
    let services: Vec<ObjectKey> = match change {
        Change::Attachable(services) => services.clone(),
        Change::Child { parents, .. } => {
            return parents.iter().filter(|it| matches!(it, Key::Attachment(_))).cloned().collect();
        }
        Change::Admin(Kind::EndpointSlice | Kind::Service) | Change::Keda | Change::Resync => {
            known().collect()
        }
        Change::Fleet { tenants, .. } => known().filter(|key| tenants.contains(&key.namespace)).collect(),
        Change::Workload(target) | Change::Hpa(target) => services_before(store, target),
        _ => Vec::new(),
    };
    let namespaces = BTreeSet::from_iter(services.iter().map(|key| key.namespace.clone()));
    let neighbours = namespaces.iter().flat_map(|namespace| in_namespace(&attachments.progress, namespace));
    let waiting = neighbours.filter(|(_, progress)| progress.awaits_callers).map(|(key, _)| key.clone());
    services.into_iter().chain(waiting).map(Key::Attachment).collect()
}

fn services_before(store: &Store, target: &WorkloadId) -> Vec<ObjectKey> {
    let workload = store.attachable_workload(target);
    workload
        .into_iter()
        .flat_map(|it| store.attachments.inventory.services_before(&target.key.namespace, it))
        .map(|(key, _)| key.clone())
        .collect()
}

/// All that both orders of steps start from.
struct Situation<'a> {
    store: &'a Store,
    key: &'a ObjectKey,
    /// This is `None` once the Service has been deleted.
    service: Option<&'a Arc<Service>>,
    stored: &'a Children,
    route: Arc<str>,
    now: Instant,
}

pub(crate) struct Plan {
    service: ObjectKey,
    writes: ChildWrites,
    /// The Service is to be attached, and some of its traffic passes through Rouse already.
    is_in_path: bool,
    step: Option<Step>,
    progress: Option<Progress>,
    requeue_after: Option<Duration>,
}

enum Step {
    /// Has the webhook add the key to the selector.
    Divert(Arc<Service>),
    Wake(Origin),
    Undivert,
    /// Makes these writes once Kubernetes lists so many pods for the Service again.
    Withdraw {
        ready_pods: usize,
        writes: ChildWrites,
    },
}

/// Returns `None` for a Service that nobody has asked for, and that has nothing left of being attached.
pub(crate) fn plan(store: &Store, key: &ObjectKey, now: Instant) -> Option<Plan> {
    let attachments = &store.attachments;
    let assessor = store.assessor();
    let situation = Situation {
        store,
        key,
        service: attachments.inventory.service(key),
        stored: store.children.of(&Key::Attachment(key.clone())),
        route: store.route_name(key),
        now,
    };
    if assessor.is_asked_for(key) {
        // Once it has been given back, a new attempt gets no further than the write that is refused.
        if let Some(before) =
            attachments.progress.get(key).filter(|it| it.is_refused && it.stage != Stage::Released)
        {
            let mut plan = detach::plan(&situation, Some(before.verdict.clone()));
            plan.progress.iter_mut().for_each(|progress| progress.is_refused = true);
            return Some(plan);
        }
        let admission = check_install(&situation).and_then(|()| assessor.assess(key));
        return Some(match admission.and_then(|admission| check_ports(&situation, admission)) {
            Ok(admission) => attach::plan(&situation, &admission)?,
            Err(finding) => detach::plan(&situation, Some(verdict_of(&finding))),
        });
    }
    let has_traces =
        situation.has_key_or_mark() || !situation.stored.is_empty() || attachments.recorded.contains_key(key);
    if has_traces {
        return Some(detach::plan(&situation, None));
    }
    attachments.progress.contains_key(key).then(|| Plan {
        service: key.clone(),
        writes: ChildWrites::default(),
        is_in_path: false,
        step: None,
        progress: None,
        requeue_after: None,
    })
}

/// Declines what this install cannot serve, however sound the Service is.
fn check_install(Situation { store, key, service, .. }: &Situation<'_>) -> Result<(), Finding> {
    let installation = &store.installation;
    let namespace = &*key.namespace;
    let keda =
        store.keda_namespace().or(installation.keda_account.as_ref().map(|account| &*account.namespace));
    if namespace == "kube-system" || *namespace == *installation.namespace || Some(namespace) == keda {
        let message = format!("Waking an app depends on what runs in namespace {namespace}");
        return Err(Finding::new("SystemNamespace", message, "Move the app to another."));
    }
    if store.fleets_for(namespace).next().is_some() {
        let message =
            format!("Namespace {namespace} has a fleet of its own, and only the shared interceptors attach");
        return Err(Finding::new("Fleet", message, "Use a route with an ingressService."));
    }
    let families =
        service.and_then(|service| service.spec.as_ref()?.ip_families.as_ref()).into_iter().flatten();
    let served =
        Vec::from_iter(store.admin.slices_of(&installation.admin_service).map(|slice| &slice.address_type));
    match families.into_iter().find(|family| !served.is_empty() && !served.contains(family)) {
        Some(family) => {
            let message = format!(
                "Service {} has an {family} address, and the interceptors are listed with none",
                key.name
            );
            Err(Finding::new("AddressFamily", message, "Give it only the cluster's first address family."))
        }
        None => Ok(()),
    }
}

fn check_ports<'a>(
    Situation { store, key, .. }: &Situation<'_>,
    admission: Admission<'a>,
) -> Result<Admission<'a>, Finding> {
    let recorded = store.attachments.recorded.get(*key).map_or(&[][..], |it| &it.ports);
    let lacking =
        admission.ports.iter().filter(|wanted| recorded.iter().all(|port| port.port != wanted.port)).count();
    let range_size =
        store.installation.attach.as_ref().map_or(0, |it| (it.ports.first..=it.ports.last).len());
    if lacking > 0 && lacking > store.attachments.room_for(&key.namespace, range_size) {
        let message = "The interceptors have no port left for this namespace";
        return Err(Finding::new("NoPortLeft", message, "Ask an admin to widen attach.ports."));
    }
    Ok(admission)
}

impl Situation<'_> {
    fn has_key_or_mark(&self) -> bool {
        self.service.is_some_and(|service| is_marked(service) || is_diverted(service))
    }

    /// Returns how long the Service has been at this stage.
    fn time_at(&self, stage: Stage) -> Duration {
        self.now - self.since(stage)
    }

    fn since(&self, stage: Stage) -> Instant {
        let before = self.store.attachments.progress.get(self.key).filter(|progress| progress.stage == stage);
        before.map_or(self.now, |progress| progress.since)
    }

    fn writes(&self, wanted: &Children, stored: &Children) -> ChildWrites {
        ChildWrites::new(
            &Key::Attachment(self.key.clone()),
            &self.store.installation.namespace,
            wanted,
            stored,
        )
    }

    fn progress(&self, stage: Stage, verdict: Verdict) -> Progress {
        let route = self.route.clone();
        Progress {
            route,
            verdict,
            ports: Vec::new(),
            sleep_group: Vec::new(),
            awaits_callers: false,
            is_refused: false,
            stage,
            since: self.since(stage),
        }
    }
}

impl Plan {
    pub(crate) async fn apply(mut self, client: &Client) -> Result<Outcome, Failure> {
        let written = self.writes.apply_each(client).await;
        if let Err(error) = &written {
            self.note_failure(error);
        }
        // Attaching has a step only in a plan without writes, and no refusal may hold up giving a Service back.
        let stepped = self.take_step(client).await;
        let failure = written.map_err(Failure::from).and(stepped).err();
        let learned = Some(Event::Attach(AttachEvent::Progress(self.service, self.progress.map(Box::new))));
        Ok(Outcome { learned, requeue_after: self.requeue_after, failure })
    }

    fn note_failure(&mut self, error: &ChildError) {
        let Some(progress) = self.progress.as_mut().filter(|progress| !progress.is_refused) else { return };
        let (ChildError::Api((kind, _), _) | ChildError::NameTaken((kind, _))) = error;
        let carries_traffic = matches!(kind, Kind::Service | Kind::NetworkPolicy);
        progress.is_refused = self.is_in_path && carries_traffic && error.explain().is_some();
        progress.verdict = error.verdict();
    }

    fn report(&mut self, verdict: Verdict) {
        if let Some(progress) = &mut self.progress {
            progress.verdict = verdict;
        }
    }

    async fn take_step(&mut self, client: &Client) -> Result<(), Failure> {
        match self.step.take() {
            None => {}
            Some(Step::Divert(service)) => {
                let diverted = attached::divert(client, &service).await;
                let has_key = unless_outdated("annotate the Service", diverted)?;
                if has_key == Some(false) {
                    let message = "The API server does not call the operator's webhook, so the Service still leads to \
                                   its pods too. Ask an admin to let it reach the operator on registrations.webhookPort.";
                    self.report(Verdict::no("WebhookUnreachable", message));
                    self.requeue_after = Some(WEBHOOK_RETRY);
                }
            }
            Some(Step::Wake(origin)) => {
                let woken = attached::wake(client, &self.service.namespace, &origin).await;
                unless_outdated("wake the workload", woken)?;
            }
            Some(Step::Undivert) => {
                unless_outdated("restore the selector", attached::undivert(client, &self.service).await)?;
            }
            Some(Step::Withdraw { ready_pods, writes }) => {
                let listed = attached::ready_pods(client, &self.service).await;
                if listed.map_err(|error| Failure::Api("list the Service's endpoints", error))? >= ready_pods
                {
                    writes.apply(client).await?;
                } else {
                    self.requeue_after = Some(ENDPOINTS_RETRY);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
