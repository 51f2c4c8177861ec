//! No text from a tenant or a client may make one of our parsers panic.

use http::HeaderMap;
use rouse_testkit::fuzz::run;
use serde_json::json;

use crate::{
    ObjectKey,
    duck::FieldPath,
    duration, hpa,
    json_query::{Aggregator, Query},
    registration::{Change, Directory},
    table::RequestTarget,
};

#[test]
fn durations() {
    run(&["1h30m", "0.5s", "250ms", "0", "1.000000001µs", "2562047h47m16.854775807s"], |text| {
        if let Ok(duration) = duration::parse(text) {
            assert!(std::time::Instant::now().checked_add(duration).is_some());
        }
    });
}

#[test]
fn json_queries() {
    let document = json!({"a": [1, 2.5, {"b": -3, "c": "x"}], "d-e": {"0": 1e308, "f": null}});
    let samples = [
        "$.a[-1].b",
        "$..[?(@.b < 0 && @.c == 'x')].b",
        "$['d-e'].*",
        "ceil(-$.a[0] ** 2 / length($.a)) % 3",
        "last($.a.[*])",
    ];
    run(&samples, |text| {
        for query in [Query::path(text), Query::expression(text)].into_iter().flatten() {
            let _ = [None, Some(Aggregator::Avg)].map(|aggregator| query.number(&document, aggregator));
        }
    });
}

#[test]
fn request_targets() {
    let headers = HeaderMap::new();
    run(&["A.test.:80/a/%2e%2E/b%2Fc//", "[::1]:8080/./x", "::1/%"], |text| {
        let (host, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        let target = RequestTarget::new(host, path, &headers);
        assert!(
            !target.path().starts_with(b"/") && !target.host().contains(|it: char| it.is_ascii_uppercase())
        );
    });
}

#[test]
fn field_paths() {
    run(&[".spec.replicas", ".status.a-b.c"], |text| drop(FieldPath::parse("path", text)));
}

#[test]
fn scaler_addresses() {
    run(&["dns:///queue.shop.svc.cluster.local:9090", "[fd00::1]:80", "queue:1"], |text| {
        let object = json!({"metadata": {"name": "queue", "namespace": "shop"}, "spec": {"metadata": {"scalerAddress": text}}});
        let change =
            Change::Registration(ObjectKey::new("shop", "queue"), serde_json::from_value(object).ok());
        Directory::new("keda", &[]).apply(change);
    });
}

#[test]
fn hpa_annotations() {
    let samples = [
        "metric-config.external.m.prometheus/query=up\nmetric-config.external.m.prometheus/prometheus-server=http://a:1/b",
        "metric-config.pods.m.json-path/port=80\nmetric-config.pods.m.json-path/json-key=$.a\nmetric-config.pods.m.json-path/raw-query=a=b",
        "metric-config.external.m.requests-per-second/hostnames=a.test,b\nmetric-config.external.m.requests-per-second/weight=5",
    ];
    let metric = json!({"metric": {"name": "m"}, "target": {"type": "Value"}});
    let metrics = json!([{"type": "External", "external": metric}, {"type": "Pods", "pods": metric}]);
    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 1, "metrics": metrics});
    run(&samples, |text| {
        let annotations = serde_json::Value::from_iter(text.lines().filter_map(|line| line.split_once('=')));
        let object =
            serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap();
        assert_eq!(hpa::Metrics::of(&object).metrics.len(), 2);
    });
}
