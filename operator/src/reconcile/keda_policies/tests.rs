use serde_json::Value;

use super::*;
use crate::{fixtures::*, model::Event};

fn keda_service(path: &str) -> Value {
    merged(service(path), json!({"spec": {"ports": [{"name": "metricsservice", "port": 9666}]}}))
}

fn policy(ports: &str, ingress: &Value) -> Value {
    let fields = json!({"metadata": {"annotations": {PORT_ANNOTATION: ports}}, "spec": {"ingress": ingress}});
    object("NetworkPolicy", "rouse/scaler", fields)
}

fn store_with_keda(objects: &[Value]) -> Store {
    store_of(installation(), objects.iter().map(written).chain([Event::KedaNamespace(Some("keda".into()))]))
}

#[test]
fn only_kedas_services_and_the_policies_concern_it() {
    let cases = [
        (None, 1),
        (Some(written(&keda_service("keda/operator"))), 1),
        (Some(written(&policy("9090", &json!([])))), 1),
        (Some(written(&keda_service("shop/operator"))), 0),
    ];
    for (event, count) in cases {
        assert_eq!(concerned(store_with_keda(&[]), event, concerns), vec!["networkpolicy"; count]);
    }
}

#[test]
fn a_policy_admits_kedas_operator_and_never_everyone() {
    let peer = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "keda"}},
        "podSelector": {"matchLabels": {"app": "operator"}},
    });
    let rules = json!([{"from": [peer], "ports": [{"port": 9090, "protocol": "TCP"}]}]);
    let none = json!([]);
    let cases = [
        (keda_service("keda/operator"), policy("9090", &none), Some(&rules)),
        (keda_service("keda/operator"), policy("9090", &rules), Some(&none)),
        (keda_service("keda/operator"), policy("http", &none), Some(&none)),
        (keda_service("shop/operator"), policy("9090", &none), None),
        (service("keda/other"), policy("9090", &none), None),
    ];
    for (service, policy, expected) in cases {
        let plan = plan(&store_with_keda(&[service, policy]));
        let written = plan.map(|plan| Value::from_iter(plan.0.iter().map(|(_, rule)| json!(rule))));
        assert_eq!(written.as_ref(), expected);
    }
}
