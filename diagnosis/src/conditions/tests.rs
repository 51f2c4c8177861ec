use std::sync::Arc;

use rouse_api::{
    burst,
    ownership::Refusal,
    route::{Catalog, HostPattern, Route, RouteKind},
};
use serde_json::json;

use super::{ReadyFacts, ScalableFacts, ScaledObjectFacts, ready, scalable};
use crate::{
    Finding,
    fixtures::{at, health, route, route_object, service},
    rules::{
        failed_wake::PodFacts,
        pod::{Health, StartHistory},
        service::ServiceFacts,
        workload::Diagnosis,
    },
};

#[track_caller]
fn assert_says(condition: Result<String, Finding>, reason: &str, part: &str) {
    let (found, message) = match condition {
        Ok(message) => ("Reconciled", message),
        Err(finding) => (finding.reason, finding.to_string()),
    };
    assert!(
        found == reason && message.contains(part),
        "expected {reason} with {part:?}; got {found}: {message}"
    );
}

#[test]
fn ready_reports_the_first_obstacle_that_the_namespace_has_no_way_around() {
    let web = route("shop", "web", json!({}));
    let twin = route("shop", "twin", json!({}));
    let foreign = route("blog", "web", json!({}));
    let ruleless = route("shop", "api", json!({"rules": []}));
    let leader = route("shop", "front", json!({"wakeWith": ["api", "apj"]}));
    let with_fallback =
        route("shop", "web", json!({"coldStart": {"fallback": {"service": {"name": "spare", "port": 80}}}}));
    let superseded = Route { kind: RouteKind::HttpScaledObject, ..leader.clone() };
    let empty = Catalog::default();
    let mut group = Catalog::default();
    for route in [&ruleless, &leader] {
        group.set(route.kind, &route.key, Some(Arc::new(route.clone())));
    }
    let service = service(json!({"ports": [{"port": 80}]}));
    let sound = || ReadyFacts {
        route: &web,
        catalog: &empty,
        refusal: None,
        lost_hosts: Vec::new(),
        shadowed_by: None,
        shared_host_warning: None,
        has_own_port: false,
        has_fleet: false,
        is_woken_by_another: false,
        target: ServiceFacts::Found(&service),
        fallback: None,
    };
    let refused = || ReadyFacts { refusal: Some(Refusal::CatchAll), ..sound() };
    let claimed = || ReadyFacts { lost_hosts: vec![&HostPattern::Any], ..sound() };
    let absent = ServiceFacts::Absent;
    for (facts, reason, part) in [
        (sound(), "Reconciled", "Requests go to port 80 of Service web."),
        (ReadyFacts { route: &superseded, catalog: &group, ..refused() }, "Reconciled", "does the routing"),
        (ReadyFacts { target: absent, ..refused() }, "HostNotAllowed", "every host"),
        (ReadyFacts { has_fleet: true, ..refused() }, "HostNotAllowed", "every host"),
        (ReadyFacts { has_own_port: true, ..refused() }, "Reconciled", "Warning: it is served in full only"),
        (claimed(), "HostClaimed", "claimed host"),
        (ReadyFacts { has_fleet: true, ..claimed() }, "Reconciled", "fleet. Another namespace claimed"),
        (
            ReadyFacts { has_own_port: true, target: absent, ..claimed() },
            "ServiceNotFound",
            "fleet. Another namespace claimed",
        ),
        (
            ReadyFacts { shadowed_by: Some(&foreign), ..sound() },
            "HostConflict",
            "Routes with precedence, such as InterceptorRoute blog/web, take every request that this one matches.",
        ),
        (ReadyFacts { shadowed_by: Some(&foreign), has_fleet: true, ..sound() }, "Reconciled", "blog/web"),
        (ReadyFacts { shadowed_by: Some(&twin), has_own_port: true, ..sound() }, "HostConflict", "shop/twin"),
        (ReadyFacts { shadowed_by: Some(&twin), target: absent, ..sound() }, "ServiceNotFound", "shop/web"),
        (ReadyFacts { route: &ruleless, ..sound() }, "NoRules", "matches no request. Add a rule"),
        (
            ReadyFacts { route: &ruleless, is_woken_by_another: true, ..sound() },
            "Reconciled",
            "wakes with others",
        ),
        (
            ReadyFacts { route: &leader, catalog: &group, ..sound() },
            "Reconciled",
            "web. Warning: spec.wakeWith names apj,",
        ),
        (
            ReadyFacts { route: &with_fallback, fallback: Some(absent), ..sound() },
            "Reconciled",
            "used. Service shop/spare",
        ),
        (ReadyFacts { shared_host_warning: Some("Shared."), ..sound() }, "Reconciled", " Warning: Shared."),
    ] {
        assert_says(ready(&facts), reason, part);
    }
}

#[test]
fn scalable_needs_one_working_scaled_object_and_pods_that_can_start() {
    let route = route("shop", "web", json!({}));
    let route = Route { burst: true, ..route };
    let object = route_object("shop", "web", json!({}), json!({}));
    let finding = |reason| Finding::new(reason, "It is so", "Fix it.");
    let crash = finding("CrashLoop");
    let fault = Diagnosis::Fault(finding("TargetNotFound"));
    let unknown = Diagnosis::Unknown("it hangs".into());
    let sound = || ScaledObjectFacts { name: "web", ..Default::default() };
    let by_keda = || ScaledObjectFacts { reported_by_keda: Some(finding("ScaledObjectNotReady")), ..sound() };
    let conflict = || ScaledObjectFacts { conflict: Some(finding("AutoscalerConflict")), ..by_keda() };
    let absent = || ScaledObjectFacts { workload: Some(&fault), ..conflict() };
    let adapter = || ScaledObjectFacts { adapter_fault: Some(finding("AdapterNotReady")), ..absent() };
    let with = |scaled_objects| ScalableFacts {
        route: &route,
        object: &object,
        scaled_objects,
        cannot_generate: None,
        pods: PodFacts::default(),
    };
    let taken = || Some(finding("ScaledObjectConflict"));
    let crashing = PodFacts { fault: Some(&crash), ..PodFacts::default() };
    let formula = Some(burst::Obstacle::Formula);
    for (facts, reason, part) in [
        (with(vec![]), "NoScaledObject", "Nothing will wake the workload. Set spec.workload, or"),
        (with(vec![]), "NoScaledObject", "interceptorRoute: web."),
        (with(vec![sound(), by_keda()]), "Reconciled", "ScaledObject web scales on this route."),
        (with(vec![by_keda()]), "ScaledObjectNotReady", "It is so. Fix it."),
        (with(vec![conflict()]), "AutoscalerConflict", ""),
        (with(vec![absent()]), "TargetNotFound", ""),
        (with(vec![adapter()]), "AdapterNotReady", ""),
        (with(vec![ScaledObjectFacts { paused: Some(finding("Paused")), ..adapter() }]), "Paused", ""),
        (
            with(vec![ScaledObjectFacts { workload: Some(&unknown), ..sound() }]),
            "Reconciled",
            "workload: it hangs.",
        ),
        (with(vec![ScaledObjectFacts { burst_obstacle: formula, ..sound() }]), "Reconciled", "no bursts"),
        (ScalableFacts { pods: crashing, ..with(vec![sound()]) }, "CrashLoop", ""),
        (ScalableFacts { cannot_generate: taken(), ..with(vec![]) }, "ScaledObjectConflict", ""),
        (
            ScalableFacts { cannot_generate: taken(), ..with(vec![sound()]) },
            "Reconciled",
            "Warning: It is so.",
        ),
    ] {
        assert_says(scalable(&facts), reason, part);
    }
}

#[test]
fn a_failed_wake_keeps_the_best_known_cause_until_the_app_has_started() {
    let route = route("shop", "web", json!({}));
    let crashing = || health(false, 1, json!({"waiting": {"reason": "CrashLoopBackOff"}})).unwrap();
    let unready = || health(false, 0, json!({"running": {}})).unwrap();
    let ready = || Health::Ready(at(9));
    let headline = "The wake at 2020-01-01T00:00:00Z failed, and none has succeeded since.";
    let stored_cause = format!("{headline} It was so.");
    let recovered = "A pod has turned ready since the wake at 2020-01-01T00:00:00Z failed.";
    for (failure, pods, stored, reason, part) in [
        ("NoPod", vec![], "", "WakeFailed", &*format!("{headline} No pod appeared")),
        ("NotReady", vec![unready()], "", "WakeFailed", "did not pass its readiness probe"),
        ("NotReady", vec![crashing(), unready()], "", "WakeFailed", "exit code 2"),
        ("NotReady", vec![unready()], &*stored_cause, "WakeFailed", &stored_cause),
        ("NotReady", vec![unready(), ready()], "", "Reconciled", recovered),
        ("NotReady", vec![], recovered, "Reconciled", recovered),
        ("Refused", vec![ready(), unready()], "", "WakeFailed", "Make the Service's targetPort"),
        ("Refused", vec![crashing(), ready()], "", "WakeFailed", "exit code 2"),
    ] {
        let wake = json!({"time": at(0), "method": "GET", "path": "/", "userAgent": "", "source": "", "failure": failure});
        let status = json!({"recentWakes": [wake], "conditions": [{"type": "Scalable", "message": stored}]});
        let mut history = StartHistory::default();
        for health in &pods {
            history.record(health, at(10));
        }
        let facts = ScalableFacts {
            route: &route,
            object: &route_object("shop", "web", json!({}), status),
            scaled_objects: vec![ScaledObjectFacts::default()],
            cannot_generate: None,
            pods: PodFacts { history: Some(&history), ..PodFacts::default() },
        };
        assert_says(scalable(&facts), reason, part);
    }
}
