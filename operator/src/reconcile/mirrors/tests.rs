use serde_json::{Value, json};

use super::*;
use crate::{config::Installation, fixtures::*};

/// Without records, a namespace has no port of its own, and pods are listed without a probe.
fn store_without_records(objects: &[Value]) -> Store {
    store_of(Installation { records: None, ..installation() }, objects.iter().map(written))
}

fn copy() -> Value {
    let store = store_without_records(&[ingress_service("shop/front"), admin_slice("proxy", true)]);
    stored(&plan(&store, &key("shop/front")).writes()).remove(0)
}

#[test]
fn a_change_concerns_the_ingress_services_whose_endpoints_it_can_move() {
    let objects = [ingress_service("shop/front"), ingress_service("blog/front"), copy()];
    let cases: [(_, &[&str]); 6] = [
        (None, &["endpointslice blog/front", "endpointslice shop/front"]),
        (
            Some(written(&admin_slice("proxy", true))),
            &["endpointslice blog/front", "endpointslice shop/front"],
        ),
        (Some(port_of("blog", 2000)), &["endpointslice blog/front"]),
        (Some(deleted(&objects[1])), &["endpointslice blog/front"]),
        (Some(deleted(&objects[2])), &["endpointslice shop/front"]),
        (Some(written(&service("shop/web"))), &[]),
    ];
    for (event, expected) in cases {
        assert_eq!(concerned(store_with(&objects), event, concerns), expected);
    }
    assert_eq!(concerned(store_with(&[copy()]), None, concerns), ["endpointslice shop/front"]);
}

/// Earlier releases wrote this name and this digest. If they changed, an upgrade would rewrite every slice.
#[test]
fn a_slice_is_copied_as_earlier_releases_did() {
    let store = store_without_records(&[ingress_service("shop/front"), admin_slice("proxy", true)]);
    let writes = plan(&store, &key("shop/front")).writes();
    let expected = json!({
        "metadata": {
            "labels": {
                "kubernetes.io/service-name": "front",
                "http.keda.sh/ingress-service": "true",
                "endpointslice.kubernetes.io/managed-by": "rouse-operator",
            },
            "annotations": {"http.keda.sh/copied-from": "proxy", "http.keda.sh/digest": "203e0f5932e463d9"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": "front", "uid": "uid-front"}],
        },
        "addressType": "IPv4",
        "ports": [{"name": "proxy", "port": 8080, "protocol": "TCP"}],
        "endpoints": [{"addresses": ["127.0.0.1"], "conditions": {"ready": true}, "nodeName": "node"}],
    });
    assert_eq!(summary(&writes), ["create EndpointSlice shop/front-036dc8b9"]);
    assert_eq!(manifests(&writes), [expected]);
}

#[test]
fn the_copies_follow_the_interceptors_and_the_service() {
    let front = ingress_service("shop/front");
    let cases: [(&[Value], &[&str], _); 4] = [
        (&[copy(), front.clone(), admin_slice("proxy", true)], &[], Some(Ok(()))),
        (&[copy(), front.clone(), admin_slice("proxy", false)], &["update"], Some(Err("NoEndpoints"))),
        (&[copy(), front], &["delete"], Some(Err("NoEndpoints"))),
        (&[copy(), admin_slice("proxy", true)], &["delete"], None),
    ];
    for (objects, verbs, result) in cases {
        let plan = plan(&store_without_records(objects), &key("shop/front"));
        assert_eq!(Vec::from_iter(summary(&plan.writes()).iter().map(|line| &line[..6])), verbs);
        assert_eq!(plan.result().map(|result| result.map_err(|verdict| verdict.reason)), result);
    }
}

#[test]
fn with_records_a_new_pod_is_not_listed_until_it_has_been_probed_but_a_listed_one_stays() {
    let objects = [ingress_service("shop/front"), admin_slice("proxy", true)];
    let cases = [
        (vec![], None),
        (vec![port_of("shop", 2000)], Some(Err("NoEndpoints"))),
        (vec![port_of("shop", 2000), written(&copy())], Some(Ok(()))),
    ];
    for (events, result) in cases {
        let plan =
            plan(&store_of(installation(), objects.iter().map(written).chain(events)), &key("shop/front"));
        assert!(plan.writes().is_empty());
        assert_eq!(plan.result().map(|result| result.map_err(|verdict| verdict.reason)), result);
    }
}
