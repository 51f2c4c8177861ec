//! The links that start a pod: the ScaledObject, its HPA and the workload.

use rouse_api::{
    ObjectKey,
    scaled_object::{DEFAULT_MAX_REPLICAS, is_annotated},
};

use super::{
    facts::{RouteFacts, Scaling},
    link::{Outcome, State},
};
use crate::{
    finding::CREATE_IT,
    rules::{
        failed_wake::WAKE_FAILED,
        scaled_object::{self as rules, Autoscaler},
    },
    snapshot::{HPA, SCALED_OBJECT},
    status::{self, false_condition},
    text::count,
};

/// Other links report these reasons of the `Scalable` condition. Any other reason is about the workload.
const REPORTED_ELSEWHERE: [&str; 4] = ["Paused", "ScaledObjectNotReady", "NoScaledObject", WAKE_FAILED];

pub(super) fn scaled_object(facts: &RouteFacts<'_>) -> Outcome {
    let snapshot = facts.snapshot;
    let Some(Scaling { object, generated_from, spec }) = &facts.scaling else {
        // The operator may know more, such as that KEDA is not installed.
        let reported = facts.false_condition("Scalable").map(|condition| condition.message.to_owned());
        let fix = reported.or(rules::missing(facts.route).fix).unwrap_or_default();
        return facts.absent(SCALED_OBJECT, rules::MISSING.into(), &fix);
    };
    let key = ObjectKey::of(&object.metadata);
    let name = &key.name;
    let workload = &spec.scale_target_ref;
    let route_triggers = || spec.triggers.iter().filter(|trigger| trigger.route().is_some());
    if let Some((_, finding)) = generated_from.and_then(|kind| spec.obstacle(kind, object)) {
        let message = format!("the operator cannot write it, because of {}", finding.field);
        Outcome::broken(message, finding.to_string())
    } else if generated_from.is_some() && snapshot.get(SCALED_OBJECT, &key).is_some() {
        let message = format!("ScaledObject {key} takes the name of the one that this route would get");
        Outcome::broken(message, "Rename it, or give it a trigger for this route.")
    } else if let Some(finding) = rules::paused(object) {
        Outcome { state: State::Paused, ..finding.into() }
    } else if let Some(other) = snapshot.other_autoscaler(Autoscaler::ScaledObject, &key, workload) {
        let message = format!("ScaledObjects {name} and {other} both scale {}", workload.name);
        Outcome::broken(message, "Write one ScaledObject with a trigger for each route.")
    } else if route_triggers().any(|trigger| trigger.lacks_address()) {
        let message = format!("a trigger of ScaledObject {name} has no scalerAddress");
        Outcome::broken(message, "Add it, or use the type keda-http.")
    } else if let Some(message) = rules::not_ready(object).filter(|_| !facts.lacks_workload()) {
        let fix = "The log of KEDA's operator has the detail. If it gets no metrics, see that scalers run and \
                   that it can reach scalerAddress.";
        Outcome::broken(message, fix)
    } else if snapshot.is_live && object.data["status"]["conditions"].is_null() {
        let message = format!("KEDA has not looked at ScaledObject {name}");
        Outcome::broken(message, "See that KEDA's operator runs, and watches this namespace.")
    } else {
        let origin = if generated_from.is_some() { ", which the operator writes" } else { "" };
        let min = spec.min_replica_count.unwrap_or(0);
        let max = spec.max_replica_count.unwrap_or(DEFAULT_MAX_REPLICAS);
        let mut message = format!("{name}{origin}, from {min} to {max} replicas");
        if route_triggers().all(|trigger| trigger.kind == "external") {
            message += ". It wakes only at KEDA's next poll; external-push would not wait";
        }
        Outcome::ok(message)
    }
}

pub(super) fn hpa(facts: &RouteFacts<'_>, Scaling { object, spec, .. }: &Scaling<'_>) -> Outcome {
    let own = ObjectKey::of(&object.metadata);
    let workload = &spec.scale_target_ref;
    let adopted = spec.advanced.horizontal_pod_autoscaler_config.name.as_deref();
    let adopted = adopted.filter(|_| is_annotated(object, "scaledobject.keda.sh/transfer-hpa-ownership"));
    let other = facts.snapshot.other_autoscaler(Autoscaler::Hpa, &own, workload);
    if let Some(other) = other.filter(|other| Some(*other) != adopted) {
        let message = format!("HPA {other} scales {} too", workload.name);
        return Outcome::broken(message, "Delete it, since KEDA writes one of its own.");
    } else if !facts.snapshot.is_live {
        return Outcome::ok("KEDA writes it");
    } else if facts.lacks_workload() {
        return Outcome::new(State::Unknown, "KEDA writes it once the workload exists");
    }
    let usual_name = format!("keda-hpa-{}", own.name);
    let key = own.sibling(object.data["status"]["hpaName"].as_str().unwrap_or(&usual_name));
    let Some(hpa) = facts.snapshot.get(HPA, &key) else {
        let fix = "Read the log of KEDA's operator, which writes it.";
        return facts.absent(HPA, format!("HPA {key} does not exist"), fix);
    };
    // `ScalingDisabled` is no fault: every HPA reports it while its workload has no replicas.
    let mut faults =
        ["AbleToScale", "ScalingActive"].into_iter().filter_map(|kind| false_condition(hpa, kind));
    match faults.find(|fault| fault.reason != "ScalingDisabled") {
        Some(fault) => Outcome::broken(
            format!("HPA {} says: {}", key.name, fault.message),
            "The app wakes but cannot grow. Check KEDA's metrics adapter, and the workload's selector.",
        ),
        None => Outcome::ok(&*key.name),
    }
}

pub(super) fn workload(facts: &RouteFacts<'_>, Scaling { spec, .. }: &Scaling<'_>) -> Outcome {
    let kind = spec.scale_target_ref.version_and_kind();
    let key = facts.route.key.sibling(&spec.scale_target_ref.name);
    if let Some(condition) = facts.false_condition("Scalable")
        && !REPORTED_ELSEWHERE.contains(&condition.reason)
        && !facts.lacks_workload()
    {
        return condition.into();
    }
    let Some(workload) = facts.workload() else {
        return facts.absent(kind, facts.snapshot.absence(kind, &key), CREATE_IT);
    };
    let name = format!("{} {}", kind.1, key.name);
    let mut conditions = status::conditions(workload);
    if let Some(failure) = conditions.find(|it| it.kind == "ReplicaFailure" && it.status == "True") {
        return Outcome::broken(format!("{name} cannot create pods"), failure.message);
    }
    let ready = workload.data["status"]["readyReplicas"].as_u64().unwrap_or(0);
    match workload.data["spec"]["replicas"].as_u64().filter(|_| facts.snapshot.is_live) {
        Some(0) if facts.held_requests() > 0 => Outcome::broken(
            format!("{name} has no replicas although requests are held"),
            "KEDA has not acted. See that its operator runs, and can reach scalerAddress through the NetworkPolicies.",
        ),
        Some(replicas) => Outcome::ok(format!("{name}: {}, {ready} ready", count(replicas, "replica"))),
        None => Outcome::ok(name),
    }
}
