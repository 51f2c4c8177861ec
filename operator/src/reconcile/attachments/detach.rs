//! The steps of giving a Service back, which are those of attaching in reverse. A Service that is declined from the
//! start has none of them left to take.

use std::time::Duration;

use rouse_api::{
    attach::{AttachedPort, Origin, SLEEP_LABEL, private_service},
    workload::WorkloadId,
};
use rouse_diagnosis::attach::Surroundings;
use rouse_platform::cluster::{
    attached::{RESTING_TIME, TERMINATING_TIME},
    status::Verdict,
};

use super::{Plan, Situation, Step, children, slices};
use crate::{
    model::{Authorship, Child, Children, Kind, Progress, Stage},
    write::ChildWrites,
};

/// Callers are held for this long while the workload starts. A Service whose pods never turn ready is then given back
/// all the same.
const WAKE_PATIENCE: Duration = Duration::from_secs(300);
const ENDPOINTS_PATIENCE: Duration = Duration::from_secs(60);

/// `refusal` is `None` if the Service is no longer asked for.
pub(super) fn plan(situation: &Situation<'_>, refusal: Option<Verdict>) -> Plan {
    let Situation { store, key, stored, .. } = *situation;
    let recorded = store.attachments.recorded.get(key).map_or(&[][..], |it| &it.ports);
    let stage = stage(situation, !recorded.is_empty());
    let time_left =
        |patience: Duration| patience.checked_sub(situation.time_at(stage)).filter(|left| !left.is_zero());
    let ready_pods = store.attachments.ready_pods(key).unwrap_or(0);

    let mut wanted = Children::new();
    // The route stays to say why the Service is declined. Without a workload, it writes no ScaledObject.
    if let Some(service) = situation.service.filter(|_| refusal.is_some() && store.own_route(key).is_none()) {
        wanted.extend([children::route(situation, service, None, None)]);
    }
    let stored_route = only(stored, |kind, _| kind == Kind::InterceptorRoute && !wanted.is_empty());
    let stored_slices = only(stored, |kind, _| kind == Kind::EndpointSlice);
    let mut writes = situation.writes(&wanted, &stored_route);
    let mut step = None;
    let mut requeue_after = None;
    match (stage, situation.service) {
        (Stage::Waking | Stage::AwaitingEndpoints, Some(service)) => {
            // The Service still depends on our slices, so they go on following the interceptors.
            let current = slices::plan(situation, service, recorded, false).slices;
            writes.0.extend(situation.writes(&current, &stored_slices).0);
            if stage == Stage::Waking {
                requeue_after = time_left(WAKE_PATIENCE);
                step = wake(situation, ready_pods, requeue_after.is_none());
            } else {
                let ready_pods = if time_left(ENDPOINTS_PATIENCE).is_some() { ready_pods.min(1) } else { 0 };
                let writes = situation.writes(&slices::terminating(&current), &stored_slices);
                step = Some(Step::Withdraw { ready_pods, writes });
            }
        }
        (Stage::Terminating, _) => {
            requeue_after = time_left(TERMINATING_TIME).filter(|_| situation.service.is_some());
            if requeue_after.is_none() {
                writes.0.extend(ChildWrites::delete(&stored_slices).0);
            }
        }
        (Stage::Resting, _) => requeue_after = time_left(RESTING_TIME),
        _ => {
            // A route that someone has added to is theirs to delete. It attaches nothing without the label.
            let is_ours =
                |child: &Child| Authorship::of("InterceptorRoute", child.metadata()) != Authorship::Amended;
            let unwanted = only(stored, |kind, child| {
                kind != Kind::InterceptorRoute || wanted.is_empty() && is_ours(child)
            });
            writes.0.extend(ChildWrites::delete(&unwanted).0);
        }
    }

    let verdict = match refusal {
        Some(verdict) => verdict,
        None if stage != Stage::Released => {
            Verdict::in_progress("Detaching", "The Service is being given back.")
        }
        None => Verdict::no(
            "NotLabelled",
            format!("The Service has no label {SLEEP_LABEL}=true. Add it, or delete this route."),
        ),
    };
    let is_listening = stage != Stage::Released && (stage != Stage::Resting || requeue_after.is_some());
    let ports = recorded.iter().filter(|_| is_listening).map(|port| AttachedPort { listener: 0, ..*port });
    let mut progress = Progress { ports: ports.collect(), ..situation.progress(stage, verdict) };
    // The held callers stay on the route that they are counted on.
    if let Some(attachment) =
        store.attachments.recorded.get(key).filter(|_| wanted.is_empty() && store.own_route(key).is_none())
    {
        progress.route = attachment.route.clone();
    }
    Plan { service: key.clone(), writes, is_in_path: false, step, progress: Some(progress), requeue_after }
}

fn stage(situation: &Situation<'_>, has_ports: bool) -> Stage {
    let mut slices = situation.stored.values().filter_map(Child::as_endpoint_slice).peekable();
    if situation.has_key_or_mark() {
        Stage::Waking
    } else if slices.peek().is_none() {
        if has_ports { Stage::Resting } else { Stage::Released }
    } else if situation.service.is_some() && slices.any(|slice| !slices::is_terminating(slice)) {
        Stage::AwaitingEndpoints
    } else {
        Stage::Terminating
    }
}

/// Returns the step towards a workload that runs and stays running, or `None` while there is only waiting to do.
fn wake(
    Situation { store, key, stored, .. }: &Situation<'_>,
    ready_pods: usize,
    is_overdue: bool,
) -> Option<Step> {
    let private = stored.get(&(Kind::Service, private_service(key)));
    let origin = private.and_then(|private| Origin::of_private_service(private.metadata()));
    let workload =
        origin.as_ref().and_then(|it| store.attachments.inventory.workload(key, it.kind, &it.name));
    let Some((origin, workload)) = origin.zip(workload).filter(|_| !is_overdue) else {
        // A workload of another kind is KEDA's to restore, when its ScaledObject is deleted.
        let is_starting =
            private.is_some_and(|it| Origin::of_private_service(it.metadata()).is_none()) && ready_pods == 0;
        return (is_overdue || !is_starting).then_some(Step::Undivert);
    };
    let target = WorkloadId::new(key, &workload.reference());
    if store
        .scaled_objects_on(&target)
        .any(|it| it.is_generated() && it.metadata.deletion_timestamp.is_none())
    {
        None
    } else if workload.replicas == 0 {
        Some(Step::Wake(origin))
    } else {
        (ready_pods > 0).then_some(Step::Undivert)
    }
}

fn only(children: &Children, keep: impl Fn(Kind, &Child) -> bool) -> Children {
    children
        .iter()
        .filter(|((kind, _), child)| keep(*kind, child))
        .map(|(id, child)| (id.clone(), child.clone()))
        .collect()
}
