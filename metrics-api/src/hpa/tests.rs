use std::time::Duration;

use serde_json::{Value, json};

use super::*;

fn read(annotations: &[(&str, &str)], metrics: Value) -> Metrics {
    let annotations: Labels =
        annotations.iter().map(|(name, value)| (format!("metric-config.{name}"), (*value).into())).collect();
    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 2, "metrics": metrics});
    Metrics::of(
        &serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap(),
    )
}

fn external(name: &str, labels: Value) -> Value {
    json!({"type": "External", "external": {"metric": {"name": name, "selector": {"matchLabels": labels}}, "target": {"type": "Value"}}})
}

fn object(name: &str, api_version: &str, kind: &str) -> Value {
    let described = json!({"apiVersion": api_version, "kind": kind, "name": "web"});
    json!({"type": "Object", "object": {"metric": {"name": name}, "describedObject": described, "target": {"type": "Value"}}})
}

fn pods(name: &str) -> Value {
    json!({"type": "Pods", "pods": {"metric": {"name": name}, "target": {"type": "AverageValue"}}})
}

fn querying(query: &str, seconds: u64) -> Result<Collector, String> {
    let source = Box::new(Source::Prometheus { query: query.into(), server: Server::Default });
    Ok(Collector::Polled { source, interval: Duration::from_secs(seconds) })
}

#[test]
fn both_grammars_and_a_dotted_name_give_a_collector() {
    let found = read(
        &[
            ("external.orders.total.prometheus/query", "up\n"),
            ("external.orders.total.prometheus/interval", "30s"),
            ("external.prometheus-query.prometheus/first", "a"),
            ("external.prometheus-query.prometheus/second", "b"),
            ("external.http.json/endpoint", "http://web/stats"),
            ("external.http.json/json-key", "$.a"),
            ("object.load.prometheus/query", "c"),
            ("object.load.prometheus/per-replica", ""),
        ],
        json!([
            external("orders.total", json!({"type": "prometheus"})),
            external("prometheus-query", json!({"query-name": "first"})),
            external("prometheus-query", json!({"query-name": "second"})),
            object("load", "v1", "Service"),
            external("http", json!({})),
        ]),
    );
    assert_eq!(found.faults, [""; 0]);
    let collectors = Vec::from_iter(found.metrics.iter().map(|metric| metric.collector.clone()));
    assert_eq!(
        collectors[..4],
        [querying("up", 30), querying("a", 60), querying("b", 60), querying("c", 60)]
    );
    assert!(
        matches!(&collectors[4], Ok(Collector::Polled { source, .. }) if matches!(**source, Source::Endpoint { .. }))
    );
    assert!(found.metrics[3].per_replica.is_some() && found.metrics[0].per_replica.is_none());
}

#[test]
fn routes_and_kedas_metrics_need_no_collector() {
    let metrics = json!([
        object("concurrency", "http.keda.sh/v1beta1", "InterceptorRoute"),
        external("concurrency", json!({"interceptorRoute": "web"})),
        external("s0-cron", json!({KEDA_LABEL: "web"})),
    ]);
    assert_eq!(read(&[], metrics), Metrics::default());
}

#[test]
fn each_mistake_is_named_with_its_annotation() {
    let typed = |name| external("m", json!({ "type": name }));
    let query = ("external.m.prometheus/query", "up");
    let key = ("pods.m.json-path/json-key", "$.a");
    for (annotations, metric, fault) in [
        (&[][..], typed("prometheus"), "annotation metric-config.external.m.prometheus/query: is missing"),
        (&[], external("m", json!({})), "nothing says how to collect it"),
        (&[query], typed("promethues"), "metric m: there is no collector \"promethues\""),
        (&[query, ("external.m.prometheus/interval", "30")], typed("prometheus"), "prometheus/interval: "),
        (
            &[query, ("external.m.prometheus/intervall", "30s")],
            typed("prometheus"),
            "intervall: has no effect",
        ),
        (&[query, ("external.m.json-path/endpoint", "a")], typed("prometheus"), "also has the collector"),
        (&[query], pods("m"), "has no external metric named m"),
        (&[("external.prometheus/query", "up")], pods("m"), "write it as"),
        (&[("pod.m.json-path/port", "80")], pods("m"), "write it as"),
        (
            &[("pods.m.prometheus/query", "up")],
            pods("m"),
            "pods.m.prometheus/query: there is no collector \"prometheus\" for",
        ),
        (&[key], pods("m"), "json-path/port: is missing"),
        (&[("external.m.json-path/endpoint", "http://a:hush@b/")], typed("json-path"), "cannot have a user"),
        (&[("external.m.json-path/endpoint", "file:///a")], typed("json-path"), "must be a URL"),
        (&[], external("sqs-queue-length", json!({})), "out of scope"),
        (&[], object("m", "zalando.org/v1", "ScalingSchedule"), "out of scope"),
    ] {
        let Metrics { metrics, mut faults } = read(annotations, json!([metric]));
        faults.extend(metrics.into_iter().filter_map(|metric| metric.collector.err()));
        assert!(
            faults.iter().any(|found| found.contains(fault) && !found.contains("hush")),
            "{fault}: {faults:?}"
        );
    }
}

#[test]
fn a_trigger_has_the_same_keys_and_refuses_others() {
    let parse = |more: &[(&str, &str)]| {
        let base =
            [("scalerAddress", "a:1"), ("collector", "prometheus"), ("query", "up"), ("threshold", "2.5")];
        Trigger::parse(base.iter().chain(more).map(|(key, value)| ((*key).into(), (*value).into())).collect())
    };
    assert_eq!(parse(&[]).map(|trigger| trigger.collector), querying("up", 60));
    assert!(parse(&[("treshold", "1")]).unwrap_err().starts_with("metadata.treshold: is not one of"));
    assert!(parse(&[("threshold", "NaN")]).unwrap_err().starts_with("metadata.threshold"));
    assert!(parse(&[("collector", "zmon")]).unwrap_err().contains("out of scope"));
}
