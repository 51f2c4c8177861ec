use std::time::Duration;

use rouse_api::{
    claims::{Host, claimed_elsewhere},
    ownership::HostOwnership,
    records::{Record, Sharing},
    route::HostPattern,
};
use rouse_diagnosis::rules::workload::Diagnosis;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{scaled_object::Write, *};
use crate::{
    config::Installation,
    fixtures::*,
    model::{Event, Examination},
};

fn plan_at(store: &Store, now: Instant) -> Plan {
    plan(store, RouteKind::InterceptorRoute, &key("shop/web"), now).unwrap()
}

fn plan_of(objects: &[Value]) -> Plan {
    plan_at(&store_with(objects), Instant::now())
}

fn web(spec: Value) -> Value {
    route("shop/web", spec)
}

#[test]
fn a_change_concerns_only_the_routes_that_depend_on_it() {
    let objects = [
        web(json!({"ingressService": {"name": "front"}})),
        route("shop/api", json!({"target": {"service": "api"}})),
        route("blog/web", json!({})),
        service("shop/web"),
        ingress_service("shop/front"),
        scaled_object("shop/by-hand", json!({})),
    ];
    let cases: [(_, &[&str]); 12] = [
        (None, &["blog/web", "shop/api", "shop/web"]),
        (Some(written(&service("shop/api"))), &["shop/api"]),
        (Some(written(&service("shop/other"))), &[]),
        (Some(written(&crashing_pod("shop/web-1", json!({"app": "web"})))), &["shop/web"]),
        (Some(written(&route("shop/new", json!({"wakeWith": ["api"]})))), &["shop/api", "shop/new"]),
        (
            Some(written(&route("news/web", json!({"rules": [{"hosts": ["blog.web.test"]}]})))),
            &["blog/web", "news/web"],
        ),
        (Some(deleted(&objects[5])), &["shop/web"]),
        (Some(written(&hpa("shop/own"))), &["shop/web"]),
        (Some(deleted(&objects[4])), &["shop/web"]),
        (Some(Event::Mirrored(key("shop/front"), Some(Ok(())))), &["shop/web"]),
        (Some(written(&proxy_service())), &["shop/web"]),
        (Some(port_of("shop", 2000)), &["shop/api", "shop/web"]),
    ];
    for (index, (event, routes)) in cases.into_iter().enumerate() {
        let expected = Vec::from_iter(routes.iter().map(|route| format!("interceptorroute {route}")));
        assert_eq!(concerned(store_with(&objects), event, concerns), expected, "case {index}");
    }
}

#[test]
fn the_conditions_name_what_the_store_knows_to_be_wrong() {
    let sound = [web(json!({})), service("shop/web"), scaled_object("shop/by-hand", json!({}))];
    let paused = json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "true"}}});
    let cases = [
        (written(&service("shop/other")), ["Reconciled", "Reconciled"]),
        (deleted(&sound[1]), ["ServiceNotFound", "Reconciled"]),
        (written(&ingress_service("shop/web")), ["ServiceLoop", "Reconciled"]),
        (written(&web(json!({"target": {"port": 81}}))), ["PortNotFound", "Reconciled"]),
        (written(&web(json!({"timeouts": {"request": "1d"}}))), ["InvalidSpec", "InvalidSpec"]),
        (deleted(&sound[2]), ["Reconciled", "NoScaledObject"]),
        (written(&scaled_object("shop/by-hand", paused)), ["Reconciled", "Paused"]),
        (written(&hpa("shop/own")), ["Reconciled", "AutoscalerConflict"]),
        (written(&scaled_object("shop/second", json!({}))), ["Reconciled", "AutoscalerConflict"]),
        (written(&crashing_pod("shop/web-1", json!({"app": "web"}))), ["Reconciled", "CrashLoop"]),
    ];
    for (event, expected) in cases {
        let mut store = store_with(&sound);
        store.apply(event);
        let plan = plan_at(&store, Instant::now());
        assert_eq!([plan.ready.reason, plan.scalable.unwrap().reason], expected);
    }
}

#[test]
fn a_refusal_stays_in_the_status_until_the_claim_to_its_host_is_recorded() {
    let host = HostPattern::Exact("shop.web.test".into());
    let ready = json!({"type": "Ready", "message": claimed_elsewhere(&[&host])});
    let refused = merged(web(json!({})), json!({"status": {"conditions": [ready]}}));
    let sharing = |hosts: &[&HostPattern]| {
        let hosts = hosts.iter().map(|host| Host::of(host)).collect();
        record(Record::Sharing(Sharing { everything: false, hosts }))
    };
    let begun = || record(Record::ClaimsBegun);
    let held_by = |namespace: &str| {
        record(Record::Claims { namespace: namespace.into(), held: [(Host::of(&host), None)].into() })
    };
    let list = HostOwnership::from_data(&[("shop".into(), host.to_string())].into());
    let cases = [
        (vec![], "HostClaimed"),
        (vec![held_by("blog")], "HostClaimed"),
        (vec![begun()], "HostClaimed"),
        (vec![begun(), held_by("blog")], "HostClaimed"),
        (vec![begun(), held_by("shop")], "Reconciled"),
        (vec![begun(), sharing(&[&host])], "Reconciled"),
        (vec![begun(), held_by("blog"), Event::HostOwnership(Some(list))], "Reconciled"),
        (vec![written(&web(json!({})))], "Reconciled"),
    ];
    for (index, (events, reason)) in cases.into_iter().enumerate() {
        let mut store = store_with(&[refused.clone(), service("shop/web")]);
        store.apply(sharing(&[]));
        store.apply(Event::Several(events));
        assert_eq!(plan_at(&store, Instant::now()).ready.reason, reason, "case {index}");
    }

    let pending = store_with(std::slice::from_ref(&refused));
    assert_eq!(concerned(pending, Some(held_by("shop")), concerns), ["interceptorroute shop/web"]);

    let without_records = Installation { records: None, ..installation() };
    let store = store_of(without_records, [written(&refused), written(&service("shop/web"))]);
    assert_eq!(plan_at(&store, Instant::now()).ready.reason, "Reconciled");
}

#[test]
fn the_stored_scalable_condition_is_kept_until_the_workload_has_been_examined() {
    let mut store = store_with(&[web(json!({})), scaled_object("shop/web", json!({}))]);
    assert!(plan_at(&store, Instant::now()).awaits_examination);
    let requirements = store.autoscalers.scaled_objects[&key("shop/web")].requirements.clone();
    let examination = Examination { requirements, diagnosis: Diagnosis::Sound, backoff: Duration::ZERO };
    store.apply(Event::Examined(key("shop/web"), Box::new(examination)));
    assert!(!plan_at(&store, Instant::now()).awaits_examination);
}

#[test]
fn a_crash_loop_without_a_readiness_probe_is_the_cause_of_the_refused_connections() {
    let crashing = crashing_pod("shop/web-1", json!({"app": "web"}));
    let mut ready = crashing.clone();
    ready["status"] = json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:09Z"}]});
    let wake = json!({"time": "2020-01-01T00:00:00Z", "method": "GET", "path": "/", "userAgent": "", "source": "", "failure": "Refused"});
    let route = merged(web(json!({})), json!({"status": {"recentWakes": [wake]}}));
    let mut store = store_with(&[
        route,
        service("shop/web"),
        scaled_object("shop/web", json!({})),
        crashing,
        ready.clone(),
    ]);
    store.apply(deleted(&ready));
    let scalable = plan_at(&store, Instant::now()).scalable.unwrap();
    assert!(scalable.reason == "WakeFailed" && scalable.message.contains("exit code 3"), "{scalable:?}");
}

#[test]
fn the_operator_writes_only_a_scaled_object_that_is_its_own() {
    let asks = web(json!({"workload": {"name": "web"}}));
    let Some(Write::Apply(generated)) = plan_of(std::slice::from_ref(&asks)).scaled_object else {
        panic!("no apply")
    };
    let ours = object("ScaledObject", "shop/web", json!(generated));
    let found_asleep = merged(ours.clone(), json!({"status": {"originalReplicaCount": 0}}));
    let edited = merged(ours.clone(), json!({"spec": {"maxReplicaCount": 9}}));
    let manager =
        json!({"manager": "kubectl", "operation": "Apply", "fieldsV1": {"f:spec": {"f:triggers": {}}}});
    let taken_over = merged(ours.clone(), json!({"metadata": {"managedFields": [manager]}}));
    let cases = [
        (&asks, &ours, 0, "nothing"),
        (&asks, &edited, 0, "apply"),
        (&web(json!({})), &found_asleep, 4, "restore to one"),
        (&asks, &taken_over, 0, "patch"),
        (&asks, &scaled_object("shop/web", json!({})), 0, "nothing"),
        (&web(json!({})), &ours, 2, "nothing"),
        (&web(json!({})), &ours, 4, "delete"),
        (&web(json!({})), &taken_over, 4, "patch"),
    ];
    for (index, (route, stored, seconds, expected)) in cases.into_iter().enumerate() {
        let plan = plan_at(
            &store_with(&[route.clone(), stored.clone()]),
            Instant::now() + Duration::from_secs(seconds),
        );
        let write = match plan.scaled_object {
            None => "nothing",
            Some(Write::Apply(_)) => "apply",
            Some(Write::Patch(_)) => "patch",
            Some(Write::Delete(..)) => "delete",
            Some(Write::RestoreToOne) => "restore to one",
        };
        assert_eq!(write, expected, "case {index}");
        assert_eq!(plan.requeue_after.is_some(), seconds == 2, "case {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_hpa_with_the_wrong_targets_is_refreshed_every_thirty_seconds() {
    let status = json!({"status": {"conditions": [{"type": "Ready", "observedGeneration": 1}]}});
    let stored = scaled_object("shop/web", json!({"status": {"hpaName": "keda-hpa-web"}}));
    let mut store = store_with(&[merged(web(json!({})), status), stored, hpa("shop/keda-hpa-web")]);
    store.apply(Event::HpasRefreshed(vec![key("shop/keda-hpa-web")]));
    for (seconds, refreshes, next) in [(10, 0, 20), (31, 1, 30)] {
        let plan = plan_at(&store, Instant::now() + Duration::from_secs(seconds));
        assert_eq!(plan.stale_hpas.len(), refreshes);
        assert_eq!(plan.requeue_after, Some(Duration::from_secs(next)));
    }
}

/// The digest is the one that earlier releases wrote. If it changed, an upgrade would rewrite every Service.
#[test]
fn an_ingress_service_is_generated_as_earlier_releases_did() {
    let plan = plan_of(&[
        web(json!({"ingressService": {"name": "front", "type": "LoadBalancer"}})),
        proxy_service(),
    ]);
    let expected = json!({
        "metadata": {
            "labels": {"http.keda.sh/ingress-service": "true"},
            "annotations": {"http.keda.sh/sets-traffic-policy": "true", "http.keda.sh/digest": "85538b0c806afaf2"},
            "ownerReferences": owned_by_route(),
        },
        "spec": {
            "type": "LoadBalancer",
            "externalTrafficPolicy": "Local",
            "ports": [{"name": "proxy", "port": 8080, "appProtocol": "http"}],
        },
    });
    assert_eq!(manifests(&plan.ingress_service), [expected]);
}

#[test]
fn an_ingress_service_follows_the_route() {
    let asks = |name: &str| web(json!({"ingressService": {"name": name}}));
    let front = stored(&plan_of(&[asks("front"), proxy_service()]).ingress_service).remove(0);
    let edited = merged(front.clone(), json!({"spec": {"ports": [{"port": 81}]}}));
    let cases: [(&[Value], &[&str], _); 5] = [
        (&[asks("front"), proxy_service(), front.clone()], &[], "pending"),
        (&[asks("front"), proxy_service(), edited], &["update Service shop/front"], "pending"),
        (
            &[asks("back"), proxy_service(), front.clone()],
            &["create Service shop/back", "delete Service shop/front"],
            "pending",
        ),
        (&[web(json!({})), proxy_service(), front.clone()], &["delete Service shop/front"], "unwanted"),
        (&[asks("front"), front], &[], "InterceptorNotFound"),
    ];
    for (objects, writes, wired) in cases {
        let plan = plan_of(objects);
        assert_eq!(summary(&plan.ingress_service), writes);
        let found = match plan.wired {
            Wired::Unwanted => "unwanted",
            Wired::Pending => "pending",
            Wired::Known(verdict) => verdict.reason,
        };
        assert_eq!(found, wired);
    }
}
