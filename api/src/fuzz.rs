//! No text from a tenant or a client may make one of our parsers panic.

use http::HeaderMap;
use rouse_testkit::fuzz::run;
use serde_json::json;

use crate::{
    ObjectKey, duration,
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
fn scaler_addresses() {
    run(&["dns:///queue.shop.svc.cluster.local:9090", "[fd00::1]:80", "queue:1"], |text| {
        let object = json!({"metadata": {"name": "queue", "namespace": "shop"}, "spec": {"metadata": {"scalerAddress": text}}});
        let change =
            Change::Registration(ObjectKey::new("shop", "queue"), serde_json::from_value(object).ok());
        Directory::new("keda", &[]).apply(change);
    });
}
