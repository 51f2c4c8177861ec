use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::*;
use crate::{fixtures::*, write::ChildWrites};

fn fleet(path: &str, fields: Value) -> Value {
    let defaults =
        json!({"metadata": {"finalizers": ["http.keda.sh/hand-back"]}, "spec": {"watchNamespace": "shop"}});
    object("HTTPScalingComponents", path, merged(defaults, fields))
}

fn step_after(seconds: u64, objects: &[Value]) -> Option<Step> {
    let store = store_with(objects);
    Some(plan(&store, &key("rouse/own"), Instant::now() + Duration::from_secs(seconds))?.step)
}

fn writes_of(objects: &[Value]) -> ChildWrites {
    let Some(Step::Update { writes, .. }) = step_after(0, objects) else { panic!("no update") };
    writes
}

fn children() -> Vec<Value> {
    stored(&writes_of(&[fleet("rouse/own", json!({}))]))
}

#[test]
fn a_change_concerns_the_fleets_of_its_namespace() {
    let objects =
        [fleet("rouse/own", json!({})), fleet("rouse/other", json!({"spec": {"watchNamespace": "blog"}}))];
    let cases: [(_, &[&str]); 7] = [
        (None, &["other", "own"]),
        (Some(written(&admin_slice("proxy", true))), &["other", "own"]),
        (Some(written(&fleet("rouse/second", json!({})))), &["own", "second"]),
        (Some(written(&scaled_object("shop/web", json!({})))), &["own"]),
        (Some(written(&ingress_service("blog/front"))), &["other"]),
        (Some(written(&crashing_pod("rouse/own-1", json!({})))), &["other", "own"]),
        (Some(written(&service("shop/web"))), &[]),
    ];
    for (event, fleets) in cases {
        let expected =
            Vec::from_iter(fleets.iter().map(|name| format!("httpscalingcomponents rouse/{name}")));
        assert_eq!(concerned(store_with(&objects), event, concerns), expected);
    }
    assert_eq!(concerned(store_with(&children()), None, concerns), ["httpscalingcomponents rouse/own"]);
}

#[test]
fn a_label_that_can_name_no_fleet_concerns_none() {
    let role =
        |fleet| object("Role", "shop/rouse-fleet-x", json!({"metadata": {"labels": {FLEET_LABEL: fleet}}}));
    assert_eq!(concerned(store_with(&[role("x")]), None, concerns), ["httpscalingcomponents rouse/x"]);
    assert_eq!(concerned(store_with(&[role("")]), None, concerns), [""; 0]);
}

#[test]
fn a_new_fleet_gets_its_rights_before_its_pods_and_then_needs_no_write() {
    let mut objects = vec![fleet("rouse/own", json!({}))];
    let expected = [
        "Role rouse/own-external-scaler",
        "Role rouse/own-interceptor",
        "Role shop/rouse-fleet-own-external-scaler",
        "Role shop/rouse-fleet-own-interceptor",
        "RoleBinding rouse/own-external-scaler",
        "RoleBinding rouse/own-interceptor",
        "RoleBinding shop/rouse-fleet-own-external-scaler",
        "RoleBinding shop/rouse-fleet-own-interceptor",
        "ServiceAccount rouse/own-external-scaler",
        "ServiceAccount rouse/own-interceptor",
        "Service rouse/own-external-scaler",
        "Service rouse/own-interceptor-admin",
        "Service rouse/own-interceptor-metrics",
        "Service rouse/own-interceptor-proxy",
        "PodDisruptionBudget rouse/own-external-scaler",
        "PodDisruptionBudget rouse/own-interceptor",
        "Deployment rouse/own-external-scaler",
        "Deployment rouse/own-interceptor",
    ];
    assert_eq!(summary(&writes_of(&objects)), expected.map(|child| format!("create {child}")));
    objects.extend(children());
    assert!(writes_of(&objects).is_empty());
    objects.push(fleet("rouse/own", json!({"spec": {"interceptor": {"replicas": 5}}})));
    assert_eq!(summary(&writes_of(&objects)), ["update Deployment rouse/own-interceptor"]);
}

#[test]
fn the_next_step_depends_on_the_phase_the_pods_and_the_users() {
    let own = |fields| fleet("rouse/own", fields);
    let deleted_in = |phase: &str| {
        own(json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}, "status": {"phase": phase}}))
    };
    let pods = |service| {
        merged(admin_slice(service, true), json!({"metadata": {"labels": {"http.keda.sh/fleet": "own"}}}))
    };
    let running = |fleet| vec![fleet, pods("own-interceptor-proxy"), pods("own-external-scaler")];
    let exclusive = own(json!({"spec": {"exclusive": true}, "status": {"phase": "Serving"}}));
    let trigger =
        json!({"type": "external", "metadata": {"scalerAddress": "own-external-scaler.rouse.svc:9090"}});
    let user = scaled_object("shop/web", json!({"spec": {"triggers": [trigger]}}));
    let cases = [
        (0, vec![], "nothing"),
        (0, children(), "delete 18 orphans"),
        (0, vec![own(json!({"metadata": {"finalizers": []}}))], "finalizer true"),
        (0, vec![own(json!({}))], "Starting, 18 writes"),
        (
            0,
            vec![own(json!({"spec": {"scaler": {"settings": {"WATCH_NAMESPACE": "*"}}}}))],
            "InvalidSpec, 0 writes",
        ),
        (
            0,
            vec![own(json!({"metadata": {"finalizers": []}})), fleet("rouse/first", json!({}))],
            "Duplicate, 0 writes",
        ),
        (0, running(own(json!({}))), "Serving, 18 writes"),
        (0, running(exclusive.clone()), "Serving, 18 writes"),
        (6, running(exclusive), "Exclusive, 18 writes"),
        (6, vec![deleted_in("Leaving"), user], "InUse, 0 writes"),
        (6, vec![deleted_in("Leaving")], "Stopping, 0 writes"),
        (0, [children(), vec![deleted_in("Stopping")]].concat(), "Stopping, 2 writes"),
        (0, vec![deleted_in("Stopping")], "finalizer false"),
    ];
    for (seconds, objects, expected) in cases {
        let found = match step_after(seconds, &objects) {
            None => "nothing".into(),
            Some(Step::DeleteOrphans { writes, .. }) => format!("delete {} orphans", writes.0.len()),
            Some(Step::SetFinalizer { is_wanted, .. }) => format!("finalizer {is_wanted}"),
            Some(Step::Update { ready, writes, .. }) => {
                format!("{}, {} writes", ready.reason, writes.0.len())
            }
        };
        assert_eq!(found, expected);
    }
}
