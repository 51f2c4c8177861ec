use rouse_testkit::manifests::merged;
use serde_json::{Value, from_value, json};

use super::*;

const STARTED: &str = "2026-01-01T00:00:10Z";

fn running(name: &str, fields: Value) -> Value {
    merged(json!({"name": name, "state": {"running": {"startedAt": STARTED}}}), fields)
}

fn verdict(container: Value, fields: Value) -> Verdict {
    let container =
        merged(json!({"name": "app", "ports": [{"name": "main", "containerPort": 8080}]}), container);
    let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": STARTED});
    let status = json!({"conditions": [condition], "containerStatuses": [running("app", json!({}))]});
    let pod = json!({"metadata": {}, "spec": {"containers": [container]}, "status": status});
    from_value::<Pod>(merged(pod, fields)).unwrap().verdict()
}

#[test]
fn a_pod_is_probed_only_where_that_means_the_same_as_the_kubelets_verdict() {
    let tcp = json!({"readinessProbe": {"tcpSocket": {"port": 1}}});
    let exec = json!({"exec": {"command": ["true"]}});
    let sidecar = |fields| json!([merged(json!({"name": "mesh", "restartPolicy": "Always"}), fields)]);
    let fallen = json!([{"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T00:00:11Z"}]);
    let waiting = json!([{"name": "app", "state": {"waiting": {}}}]);
    let none = || json!({});
    for (container, fields, expected) in [
        (tcp.clone(), none(), "Probe"),
        (json!({"livenessProbe": exec}), none(), "Probe"),
        (tcp.clone(), json!({"spec": {"initContainers": [{"name": "migrate"}]}}), "Probe"),
        (tcp.clone(), json!({"status": {"containerStatuses": waiting}}), "Wait"),
        (tcp.clone(), json!({"spec": {"initContainers": sidecar(none())}}), "Wait"),
        (tcp.clone(), json!({"spec": {"initContainers": sidecar(json!({"readinessProbe": exec}))}}), "Leave"),
        (json!({"readinessProbe": exec}), none(), "Leave"),
        (json!({"startupProbe": exec}), none(), "Leave"),
        (json!({"readinessProbe": {"httpGet": {"port": 1, "host": "db"}}}), none(), "Leave"),
        (json!({"readinessProbe": {"tcpSocket": {"port": 1, "host": "db"}}}), none(), "Leave"),
        (json!({"readinessProbe": {"tcpSocket": {"port": "absent"}}}), none(), "Leave"),
        (tcp.clone(), json!({"spec": {"readinessGates": [{"conditionType": "a"}]}}), "Leave"),
        (tcp.clone(), json!({"spec": {"hostNetwork": true}}), "Leave"),
        (tcp.clone(), json!({"metadata": {"deletionTimestamp": STARTED}}), "Leave"),
        (tcp.clone(), json!({"status": {"conditions": fallen}}), "Leave"),
        (
            tcp.clone(),
            json!({"status": {"containerStatuses": [running("app", json!({"ready": true}))]}}),
            "Leave",
        ),
    ] {
        let found = format!("{:?}", verdict(container.clone(), fields.clone()));
        assert!(found.starts_with(expected), "{container} {fields}: {found}");
    }
}

#[test]
fn a_probe_has_the_kubelets_defaults_and_a_startup_probe_that_it_has_seen_pass_is_left_out() {
    let get = json!({"port": "main", "path": "ready?a", "scheme": "HTTPS", "httpHeaders": [{"name": "A", "value": "b"}]});
    let container = json!({
        "startupProbe": {"grpc": {"port": 9000}, "periodSeconds": 2, "initialDelaySeconds": 7},
        "readinessProbe": {"httpGet": get, "successThreshold": 2},
    });
    let Verdict::Probe(probes) = verdict(container.clone(), json!({})) else { panic!("it is not probed") };
    let ContainerProbes { startup: Some(startup), readiness: Some(readiness) } = &probes.containers[0] else {
        panic!("{probes:?}")
    };
    assert_eq!((startup.port, startup.initial_delay.as_secs(), readiness.port), (9000, 7, 8080));
    let headers = vec![("A".into(), "b".into())];
    assert_eq!(readiness.action, Action::Http { tls: true, path: "/ready?a".into(), headers });
    assert_eq!(probes.kubelets_time().as_secs(), 3 + 2 * 11 + 5);

    let started = json!({"status": {"containerStatuses": [running("app", json!({"started": true}))]}});
    assert!(matches!(verdict(container, started), Verdict::Probe(it) if it.containers[0].startup.is_none()));
}
