use std::collections::{BTreeMap, BTreeSet};

use rouse_api::scaled_object::ScalerRef;
use serde_json::{Value, from_value, json};

use super::{files::Files, *};
use crate::snapshot::Snapshot;

fn merged(mut base: Value, patch: Value) -> Value {
    let (true, Value::Object(fields)) = (base.is_object(), &patch) else { return patch };
    for (name, value) in fields {
        base[name] = merged(base[name].take(), value.clone());
    }
    base
}

fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    merged(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "shop", "name": name}}),
        fields,
    )
}

fn service(name: &str, fields: Value) -> Value {
    let spec =
        json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": "main"}]});
    object("v1", "Service", name, merged(json!({ "spec": spec }), fields))
}

fn workload(kind: &str, name: &str, fields: Value) -> Value {
    let containers = json!([{"ports": [{"name": "main", "containerPort": 8080}]}]);
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}});
    let api_version = if kind == "Rollout" { "argoproj.io/v1alpha1" } else { "apps/v1" };
    object(api_version, kind, name, merged(json!({"spec": {"template": template}}), fields))
}

fn labelled(value: &str) -> Value {
    json!({"metadata": {"labels": {SLEEP_LABEL: value}}})
}

/// Later objects replace the labelled namespace, the Service `web` and the Deployment `web`.
fn snapshot(objects: &[Value]) -> Snapshot {
    let base = [
        object("v1", "Namespace", "shop", labelled("true")),
        service("web", json!({})),
        workload("Deployment", "web", json!({})),
    ];
    let mut snapshot = Snapshot::default();
    for object in base.iter().chain(objects) {
        snapshot.add(
            (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()),
            from_value(object.clone()).unwrap(),
        );
    }
    snapshot
}

fn reason(objects: &[Value]) -> &'static str {
    let refusal = Files::new(&snapshot(objects)).refusal(&ObjectKey::new("shop", "web"));
    refusal.inspect(|finding| assert!(finding.fix.is_some())).map_or("", |finding| finding.reason)
}

#[test]
fn what_cannot_be_attached_safely_is_declined_with_a_fix() {
    let spec = |spec| service("web", json!({ "spec": spec }));
    let annotated = |annotations| service("web", json!({"metadata": {"annotations": annotations}}));
    let template =
        |metadata| workload("Deployment", "web", json!({"spec": {"template": {"metadata": metadata}}}));
    let no_deployment = template(json!({"labels": {"app": "other"}}));
    let replicated = workload("StatefulSet", "db", json!({"spec": {"replicas": 3}}));
    let retention = json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
    let forgetful = workload("StatefulSet", "db", json!({ "spec": retention }));
    let owner =
        json!([{"apiVersion": "x/v1", "kind": "Prometheus", "name": "main", "uid": "1", "controller": true}]);
    let target = json!({"kind": "Deployment", "name": "web"});
    let scaled_object = |route: &str| {
        let triggers = json!([{"type": "keda-http", "metadata": {"interceptorRoute": route}}]);
        object(
            "keda.sh/v1alpha1",
            "ScaledObject",
            "own",
            json!({"spec": {"scaleTargetRef": target, "triggers": triggers}}),
        )
    };
    let gateway = json!({"ingressClassName": "azure-application-gateway", "defaultBackend": {"service": {"name": "web"}}});
    let cases = [
        (vec![], ""),
        (vec![spec(json!({"clusterIP": "None"}))], "Headless"),
        (vec![spec(json!({"selector": null}))], "NoSelector"),
        (
            vec![spec(json!({"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}))],
            "UnsupportedProtocol",
        ),
        (vec![spec(json!({"externalTrafficPolicy": "Local"}))], "LocalTraffic"),
        (vec![spec(json!({"publishNotReadyAddresses": true}))], "NotReadyAddresses"),
        (vec![annotated(json!({"cloud.google.com/neg-status": "{}"}))], "LoadBalancer"),
        (vec![annotated(json!({"cloud.google.com/neg": "{}"}))], ""),
        (vec![object("networking.k8s.io/v1", "Ingress", "web", json!({ "spec": gateway }))], "LoadBalancer"),
        (vec![annotated(json!({"http.keda.sh/sleep-after": "soon"}))], "InvalidSetting"),
        (vec![service("web", labelled("yes"))], "InvalidSetting"),
        (vec![no_deployment.clone()], "NoWorkload"),
        (vec![workload("Deployment", "canary", json!({}))], "SeveralWorkloads"),
        (vec![template(json!({"annotations": {"linkerd.io/inject": "enabled"}}))], "ServiceMesh"),
        (
            vec![workload("Deployment", "web", json!({"metadata": {"ownerReferences": owner}}))],
            "ControlledWorkload",
        ),
        (vec![no_deployment.clone(), forgetful, service("web", labelled("true"))], "VolumesDeleted"),
        (vec![no_deployment.clone(), replicated.clone()], "ReplicatedStatefulSet"),
        (vec![no_deployment, replicated, service("web", labelled("true"))], ""),
        (
            vec![object(
                "autoscaling/v2",
                "HorizontalPodAutoscaler",
                "web",
                json!({"spec": {"scaleTargetRef": target}}),
            )],
            "OwnAutoscaler",
        ),
        (vec![scaled_object("other")], "OwnAutoscaler"),
        (vec![scaled_object("web")], ""),
        (vec![service("second", json!({}))], ""),
        (vec![service("second", labelled("false"))], "OtherService"),
        (
            vec![service("second", json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}]}}))],
            "OtherService",
        ),
        (vec![service("second", json!({"spec": {"clusterIP": "None"}}))], ""),
    ];
    for (objects, expected) in cases {
        assert_eq!(reason(&objects), expected, "{}", json!(objects));
    }
}

#[test]
fn a_namespaces_label_passes_over_services_that_are_no_way_in() {
    let mut snapshot = snapshot(&[
        service("headless", json!({"spec": {"clusterIP": "None"}})),
        service("exporter", json!({"spec": {"ports": [{"name": "metrics", "port": 9100}]}})),
        service("outside", json!({"spec": {"type": "ExternalName"}})),
        service("exempt", merged(labelled("false"), json!({"spec": {"selector": {"app": "other"}}}))),
    ]);
    files::add_generated_routes(&mut snapshot);
    assert_eq!(Vec::from_iter(snapshot.catalog.keys().map(ToString::to_string)), ["shop/web"]);
}

#[test]
fn a_service_for_http_metrics_is_attached_beside_another_of_its_workload_and_passed_over_alone() {
    let routes = |objects: &[Value]| {
        let mut snapshot = snapshot(objects);
        files::add_generated_routes(&mut snapshot);
        Vec::from_iter(snapshot.catalog.keys().map(|key| key.name.to_string()).collect::<BTreeSet<_>>())
    };
    let ports = json!({"spec": {"ports": [{"name": "http-metrics", "port": 3100}]}});
    assert_eq!(routes(&[service("loki", ports.clone())]), ["loki", "web"]);
    assert_eq!(routes(&[service("web", ports.clone())]), [""; 0]);
    assert_eq!(reason(&[service("web", merged(ports.clone(), labelled("true")))]), "");
    assert_eq!(reason(&[service("loki", merged(ports, labelled("false")))]), "OtherService");
}

#[test]
fn a_rollout_stands_for_the_deployment_that_it_takes_its_template_from() {
    let rollout = workload(
        "Rollout",
        "web",
        json!({"spec": {"template": {"metadata": {"labels": null}}, "workloadRef": {"name": "web"}}}),
    );
    let hashed = service("web", json!({"spec": {"selector": {"rollouts-pod-template-hash": "abc"}}}));
    let mut snapshot = snapshot(&[rollout, hashed]);
    files::add_generated_routes(&mut snapshot);
    let route =
        snapshot.route_object(rouse_api::route::RouteKind::InterceptorRoute, &ObjectKey::new("shop", "web"));
    assert_eq!(route.unwrap().data["spec"]["workload"]["kind"], "Rollout");
}

/// Each policy is its namespace and its spec. The interceptors run in `rouse`, on ports 10000 to 14999.
fn access(policies: &[(&str, Value)]) -> Result<Access, String> {
    let mut inventory = Inventory::default();
    for name in ["shop", "rouse", "other"] {
        inventory.set_namespace(
            name.into(),
            from_value(json!({"labels": {"kubernetes.io/metadata.name": name}})).unwrap(),
        );
    }
    for (index, (namespace, spec)) in policies.iter().enumerate() {
        inventory
            .set_policy(ObjectKey::new(namespace, &format!("p{index}")), from_value(spec.clone()).unwrap());
    }
    let labels = BTreeMap::from([("app".into(), "interceptor".into())]);
    let interceptors = Interceptors {
        namespace: "rouse",
        labels: &labels,
        ports: 10_000..=14_999,
        scaler: &ScalerRef::default(),
    };
    let workload = Workload::new(
        WorkloadKind::Deployment,
        from_value(workload("Deployment", "web", json!({}))).unwrap(),
    );
    let service = from_value(service("web", json!({}))).unwrap();
    let key = ObjectKey::new("shop", "web");
    policies::Review::new(&inventory, &key, &service, Some(&workload), Some(interceptors))
        .run()
        .map_err(|it| it.to_string())
}

fn ingress(rules: Value) -> Value {
    json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": rules})
}

fn egress(rules: Value) -> Value {
    json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": rules})
}

#[test]
fn the_interceptors_port_admits_only_those_whom_the_pod_admits_on_its_own() {
    let fence = ("rouse", ingress(json!([{"ports": [{"port": 8080}, {"port": 20_000, "endPort": 29_999}]}])));
    let callers = |rules| {
        let access = access(&[fence.clone(), ("shop", ingress(rules))]).unwrap();
        (json!(access.callers[0]), access.pods_to_open.is_some())
    };
    let front = json!({"podSelector": {"matchLabels": {"app": "front"}}});
    let in_shop = merged(
        front.clone(),
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}}),
    );
    let office = json!({"ipBlock": {"cidr": "192.0.2.0/24"}});
    assert_eq!(callers(json!([])), (json!([]), true));
    for port in [json!(8080), json!("main")] {
        assert_eq!(
            callers(json!([{"from": [front, office], "ports": [{"port": port}]}])),
            (json!([in_shop, office]), true)
        );
    }
    assert_eq!(
        callers(json!([{"from": [front], "ports": [{"port": 80}, {"port": 8080, "protocol": "UDP"}]}])),
        (json!([]), true)
    );
    assert_eq!(callers(json!([{"ports": [{"port": 8000, "endPort": 9000}]}])), (Value::Null, false));
    assert_eq!(access(&[fence]), Ok(Access { callers: vec![None], pods_to_open: None }));
    assert_eq!(access(&[]), Ok(Access::default()));
}

#[test]
fn isolated_pods_are_declined_while_anyone_can_reach_the_interceptors_ports() {
    let isolated = ("shop", ingress(json!([])));
    assert!(access(std::slice::from_ref(&isolated)).is_err());
    for rule in [json!({"from": [{"podSelector": {}}]}), json!({"ports": [{"port": 1, "endPort": 10_000}]})] {
        assert!(access(&[isolated.clone(), ("rouse", ingress(json!([rule])))]).is_err());
    }
}

#[test]
fn an_egress_policy_is_declined_until_it_has_the_rule_that_is_printed() {
    let to_shop = json!([{"to": [{"namespaceSelector": {}}], "ports": [{"port": 8080}]}]);
    for (namespace, rules) in [("shop", json!([])), ("other", to_shop)] {
        let limit = (namespace, egress(rules));
        let message = access(std::slice::from_ref(&limit)).unwrap_err();
        let rule: Value = serde_json::from_str(&message[message.find('{').unwrap()..]).unwrap();
        assert!(access(&[limit, (namespace, egress(json!([rule])))]).is_ok(), "{message}");
    }
    assert!(
        access(&[("other", egress(json!([{"to": [{"namespaceSelector": {}}], "ports": [{"port": 53}]}])))])
            .is_ok()
    );
    assert!(access(&[("rouse", egress(json!([{"to": [{"podSelector": {}}]}])))]).is_err());
}

#[test]
fn a_misplaced_or_misspelt_key_draws_a_warning() {
    for (metadata, expected) in [
        (json!({"labels": {SLEEP_LABEL: "true"}, "annotations": {"http.keda.sh/sleep-after": "1m"}}), ""),
        (json!({"annotations": {SLEEP_LABEL: "true"}}), "has no effect, because it has to be a label"),
        (
            json!({"labels": {"http.keda.sh/sleep-after": "1m"}}),
            "has no effect, because it has to be an annotation",
        ),
        (
            json!({"annotations": {"http.keda.sh/sleepafter": "1m"}}),
            "is not known; did you mean http.keda.sh/sleep-after?",
        ),
    ] {
        let snapshot = snapshot(&[service("web", json!({ "metadata": metadata }))]);
        let warnings = Files::new(&snapshot).review_service(&ObjectKey::new("shop", "web")).warnings;
        assert_eq!(warnings.first().map_or("", |warning| &warning.message), expected);
    }
}
