//! Objects for this crate's tests.

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use rouse_api::{
    route::{Route, RouteKind},
    service::Service,
};
use serde_json::{Value, from_value, json};

use crate::rules::pod::Health;

/// Returns an InterceptorRoute for port 80 of the Service `web`. The fields of `spec` replace its own.
pub(crate) fn route_object(namespace: &str, name: &str, spec: Value, status: Value) -> DynamicObject {
    let mut whole = json!({
        "target": {"service": "web", "port": 80},
        "rules": [{"hosts": ["shop.test"]}],
        "scalingMetric": {"concurrency": {"targetValue": 1}},
    });
    whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    from_value(json!({"metadata": {"namespace": namespace, "name": name}, "spec": whole, "status": status}))
        .unwrap()
}

pub(crate) fn route(namespace: &str, name: &str, spec: Value) -> Route {
    Route::from_object(RouteKind::InterceptorRoute, &route_object(namespace, name, spec, json!({}))).unwrap()
}

pub(crate) fn service(spec: Value) -> Service {
    Service::from_object(from_value(json!({ "spec": spec })).unwrap())
}

/// Returns a time this many seconds after the start of 2020.
pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_577_836_800 + second).unwrap()
}

/// Returns the health of the pod `web-1`, whose one container last ended with exit code 2.
pub(crate) fn health(ready: bool, restarts: i32, state: Value) -> Option<Health> {
    let container = json!({
        "name": "app", "image": "shop:7", "imageID": "", "ready": ready, "restartCount": restarts,
        "state": state, "lastState": {"terminated": {"exitCode": 2}},
    });
    Health::of("web-1", &from_value(json!({"containerStatuses": [container]})).unwrap())
}
