//! No text from a tenant may make one of our parsers panic.

use rouse_testkit::fuzz::run;
use serde_json::json;

use crate::{
    hpa,
    json_query::{Aggregator, Query},
};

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
