//! Tests of how objects of both kinds are validated and converted to routes.

use serde_json::{Value, json};

use super::*;

pub(crate) fn object(key: &str, created: u8, spec: Value) -> DynamicObject {
    let (namespace, name) = key.split_once('/').unwrap();
    let created = format!("2026-01-01T00:00:{created:02}Z");
    let metadata = json!({"namespace": namespace, "name": name, "creationTimestamp": created});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn fold(kind: RouteKind, mut base: Value, extra: Value) -> Result<Route, InvalidRoute> {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    Route::from_object(kind, &object("shop/web", 0, base))
}

fn interceptor_route(extra: Value) -> Result<Route, InvalidRoute> {
    let base = json!({
        "target": {"service": "web", "port": 80},
        "scalingMetric": {"concurrency": {"targetValue": 5}},
    });
    fold(RouteKind::InterceptorRoute, base, extra)
}

fn http_scaled_object(extra: Value) -> Result<Route, InvalidRoute> {
    fold(RouteKind::HttpScaledObject, json!({"scaleTargetRef": {"service": "web", "port": 80}}), extra)
}

fn fields(findings: &[FieldFinding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.field.as_str()).collect()
}

#[test]
fn a_bare_http_scaled_object_matches_everything_and_an_interceptor_route_nothing() {
    let route = http_scaled_object(json!({})).unwrap();
    assert!(route.rules[0].matches("any.test", b"any/path", &HeaderMap::new()));
    assert_eq!(route.metrics, Metrics { concurrency: Some(100), rate: None });
    assert_eq!(interceptor_route(json!({})).unwrap().rules, []);
}

#[test]
fn an_http_scaled_object_prefers_rate_then_concurrency_then_pending_requests() {
    let metrics = |metric: Value| {
        http_scaled_object(json!({"targetPendingRequests": 7, "scalingMetric": metric})).unwrap().metrics
    };
    assert_eq!(metrics(json!({})).concurrency, Some(7));
    assert_eq!(metrics(json!({"concurrency": {"targetValue": 3}})).concurrency, Some(3));
    let both = metrics(json!({"concurrency": {}, "requestRate": {"window": "0s"}}));
    let rate =
        RateMetric { target: 100, window: Duration::from_secs(60), granularity: Duration::from_secs(1) };
    assert_eq!(both, Metrics { concurrency: None, rate: Some(rate) });
}

#[test]
fn zero_inherits_on_one_kind_and_disables_on_the_other() {
    let old = http_scaled_object(json!({"timeouts": {"responseHeader": "0s"}})).unwrap();
    let new = interceptor_route(json!({"timeouts": {"responseHeader": "0s"}})).unwrap();
    assert_eq!(old.timeouts.response_header, None);
    assert_eq!(new.timeouts.response_header, Some(Duration::ZERO));
}

#[test]
fn a_positive_failover_timeout_replaces_condition_wait() {
    let readiness = |seconds: Value| {
        let failover = json!({"service": "spare", "port": 80, "timeoutSeconds": seconds});
        let spec = json!({"timeouts": {"conditionWait": "9s"}, "coldStartTimeoutFailoverRef": failover});
        http_scaled_object(spec).unwrap().timeouts.readiness.unwrap().as_secs()
    };
    assert_eq!([readiness(json!(4)), readiness(json!(null)), readiness(json!(0))], [4, 30, 9]);
}

#[test]
fn every_error_is_reported_with_its_field() {
    let invalid = interceptor_route(json!({
        "target": {"service": "web", "port": 70000},
        "timeouts": {"request": "1d"},
        "scalingMetric": {},
    }));
    let expected = ["spec.target.port", "spec.timeouts.request", "spec.scalingMetric"];
    assert_eq!(fields(&invalid.unwrap_err().0), expected);

    let mistyped = interceptor_route(json!({"rules": [{}, {"hosts": "one.test"}]}));
    assert_eq!(fields(&mistyped.unwrap_err().0), ["spec.rules[1].hosts"]);
}

#[test]
fn a_broken_optional_part_leaves_the_rest_working() {
    let failover = json!({"service": "spare", "port": 0});
    let route =
        http_scaled_object(json!({"host": "old.test", "coldStartTimeoutFailoverRef": failover})).unwrap();
    assert_eq!(route.cold_start.fallback, None);
    assert_eq!(fields(&route.warnings), ["spec.host", "spec.coldStartTimeoutFailoverRef.port"]);

    let route = interceptor_route(json!({"rules": [{"headers": [{"name": "a b"}]}, {}]})).unwrap();
    assert_eq!(route.rules.len(), 1);
    assert_eq!(fields(&route.warnings), ["spec.rules[0].headers[0].name"]);
}

#[test]
fn a_local_reply_cannot_set_framing_or_inject_lines() {
    let headers = json!({"Content-Length": "1", "X-Bad": "a\r\nb: c", "X-Good": "yes"});
    let response = json!({"statusCode": 101, "headers": headers});
    let route = interceptor_route(json!({"coldStart": {"placeholder": {"response": response}}})).unwrap();
    let placeholder = route.cold_start.placeholder.unwrap();
    assert_eq!(placeholder.status, StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(placeholder.headers.keys().collect::<Vec<_>>(), ["x-good"]);
    assert_eq!(route.warnings.len(), 3);
}

#[test]
fn one_route_cannot_fill_the_shared_table() {
    let hosts: Vec<String> = (0..101).map(|n| format!("{n}.test")).collect();
    let paths: Vec<String> = (0..100).map(|n| format!("/{n}")).collect();
    let invalid = http_scaled_object(json!({"hosts": hosts, "pathPrefixes": paths})).unwrap_err();
    assert!(invalid.to_string().contains("10100 host and path pairs"), "{invalid}");
}

#[test]
fn an_interceptor_route_serves_in_place_of_its_namesake() {
    let old = Arc::new(http_scaled_object(json!({"scalingMetric": {"requestRate": {}}})).unwrap());
    let new = Arc::new(interceptor_route(json!({})).unwrap());
    let key = old.key.clone();
    let mut catalog = Catalog::default();
    assert!(catalog.set(new.kind, &key, Some(new.clone())));
    assert!(catalog.set(old.kind, &key, Some(old.clone())));
    assert!(!catalog.set(old.kind, &key, Some(old.clone())));
    assert_eq!(catalog.serving(&key), Some(&new));
    assert_eq!(catalog.rate_window(&key), Duration::from_secs(60));
    catalog.set(new.kind, &key, None);
    assert_eq!(catalog.serving(&key), Some(&old));
}
