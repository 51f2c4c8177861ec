use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, from_value, json};

use super::{
    Protocol::{Http, Tcp},
    *,
};

fn service(annotations: Value, spec: Value) -> Service {
    from_value(json!({"metadata": {"name": "web", "annotations": annotations}, "spec": spec})).unwrap()
}

fn protocol(port: Value, annotations: Value, ingress_annotations: Option<Value>) -> Protocol {
    let service = service(annotations, json!({}));
    let backend = json!({"service": {"name": "web", "port": {"number": port["port"]}}});
    let ingress =
        |annotations| json!({"metadata": {"annotations": annotations}, "spec": {"defaultBackend": backend}});
    let backends = ingress_annotations.map(|it| IngressBackend::all_of(&from_value(ingress(it)).unwrap()));
    let annotated = Settings::of(&service.metadata).unwrap().protocol;
    Protocol::of(&from_value(port).unwrap(), &service, annotated, &Vec::from_iter(backends.iter().flatten()))
}

#[test]
fn a_port_is_http_only_if_something_says_so() {
    for (name, expected) in [
        ("http", Http),
        ("http-api", Http),
        ("grpc", Http),
        ("web", Http),
        ("metrics", Http),
        ("", Tcp),
        ("postgres", Tcp),
        ("websocket", Tcp),
        ("https", Tcp),
        ("https-metrics", Tcp),
        ("grpc-tls", Tcp),
    ] {
        assert_eq!(protocol(json!({"name": name, "port": 80}), json!({}), None), expected, "{name}");
    }
    for (app_protocol, expected) in
        [("kubernetes.io/h2c", Http), ("HTTP", Http), ("https", Tcp), ("mysql", Tcp)]
    {
        let port = json!({"name": "http", "port": 80, "appProtocol": app_protocol});
        assert_eq!(protocol(port, json!({}), None), expected, "{app_protocol}");
    }
    assert_eq!(protocol(json!({"port": 443}), json!({PROTOCOL: "http"}), None), Http);
    assert_eq!(protocol(json!({"name": "http", "port": 80}), json!({PROTOCOL: " TCP"}), None), Tcp);
    assert_eq!(protocol(json!({"name": "https", "port": 443}), json!({PROTOCOL: "http"}), None), Tcp);
}

#[test]
fn an_ingress_makes_a_port_http_unless_it_may_speak_tls_to_it() {
    let https = json!({"nginx.ingress.kubernetes.io/backend-protocol": "HTTPS"});
    let traefik = json!({"traefik.ingress.kubernetes.io/service.serversscheme": "https"});
    assert_eq!(protocol(json!({"port": 3000}), json!({}), Some(json!({}))), Http);
    assert_eq!(protocol(json!({"port": 443}), json!({}), Some(json!({}))), Tcp);
    assert_eq!(protocol(json!({"name": "web", "port": 3000}), json!({}), Some(https)), Tcp);
    assert_eq!(protocol(json!({"port": 3000}), traefik, Some(json!({}))), Tcp);
}

#[test]
fn the_key_follows_the_annotation_and_a_copy_loses_both() {
    let operations = |is_marked: bool, selector: Value, is_new| {
        let annotations = if is_marked { json!({ATTACHED: "true"}) } else { json!({}) };
        let patch = admission_patch(&service(annotations, json!({ "selector": selector })), is_new);
        Vec::from_iter(patch.iter().map(|it| format!("{} {}", it["op"], it["path"]).replace('"', "")))
    };
    let key = "/spec/selector/http.keda.sh~1attached";
    let own = json!({"app": "web"});
    let diverted = json!({"app": "web", ATTACHED: "true"});
    assert_eq!(operations(true, own.clone(), false), [format!("add {key}")]);
    assert_eq!(operations(false, diverted.clone(), false), [format!("remove {key}")]);
    assert_eq!(operations(true, json!({ATTACHED: "true"}), false), [format!("remove {key}")]);
    assert_eq!(operations(true, diverted.clone(), true).len(), 2);
    for (is_marked, selector) in [(true, diverted), (false, own), (true, Value::Null)] {
        assert_eq!(operations(is_marked, selector, false), [""; 0]);
    }
}

#[test]
fn a_short_sleep_after_counts_as_the_linger_time() {
    let settings = Settings::of(&service(json!({SLEEP_AFTER: "1s"}), json!({})).metadata).unwrap();
    assert_eq!(settings.sleep_after(), Duration::from_secs(30));
}

#[test]
fn a_services_settings_win_and_a_bad_one_names_its_field() {
    let read = |annotations| Settings::of(&service(annotations, json!({})).metadata);
    let namespace = read(json!({SLEEP_AFTER: "1h", MAX_REPLICAS: "4", PROTOCOL: "http"})).unwrap();
    let settings = read(json!({SLEEP_AFTER: "15m"})).unwrap().or(namespace);
    assert_eq!(settings.sleep_after(), Duration::from_secs(900));
    assert_eq!((settings.max_replicas, settings.protocol), (Some(4), None));
    for (name, value) in [
        (SLEEP_AFTER, "15"),
        (SLEEP_AFTER, "-1m"),
        (MAX_REPLICAS, "0"),
        (PROTOCOL, "udp"),
        (LEARN_CHAINS, "no"),
    ] {
        assert_eq!(read(json!({ name: value })).unwrap_err().field, format!("metadata.annotations.{name}"));
    }
}

#[test]
fn long_names_get_private_services_that_are_valid_and_distinct() {
    let private = |name: &str| private_service(&ObjectKey::new("shop", name)).name;
    assert_eq!(&*private("web"), "web-rouse");
    let [one, other] = ["a", "b"].map(|end| private(&format!("{}{end}", "x".repeat(62))));
    assert!(one != other && one.len() == 63);
}
