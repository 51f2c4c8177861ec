//! Tests of which namespace gets a host's requests.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::route::RouteKind;

const NAMESPACES: [&str; 3] = ["shop", "site", "thief"];

fn host(text: &str) -> Host {
    Host::of(&HostPattern::new(text))
}

fn route(namespace: &str, host: &str) -> Route {
    let spec = json!({
        "target": {"service": "web", "port": 80},
        "rules": [{"hosts": [host]}],
        "scalingMetric": {"concurrency": {"targetValue": 1}},
    });
    let object = json!({"metadata": {"namespace": namespace, "name": "web"}, "spec": spec});
    Route::from_object(RouteKind::InterceptorRoute, &serde_json::from_value(object).unwrap()).unwrap()
}

/// Builds claims from a namespace, a host and the second of the claim, which is `None` if it predates the records.
fn recorded(list: &[(&str, &str, Option<i64>)]) -> Claims {
    let mut claims = Claims::default();
    claims.apply(&Record::ClaimsBegun);
    for &(namespace, pattern, second) in list {
        claims.add_route(&route(namespace, pattern));
        claims.grant(&namespace.into(), &host(pattern), second.map(|it| Timestamp::from_second(it).unwrap()));
    }
    claims
}

fn allowed(claims: &Claims, host: &str) -> Vec<&'static str> {
    NAMESPACES.into_iter().filter(|namespace| claims.allows(namespace, host, false)).collect()
}

#[test]
fn the_narrowest_record_owns_a_host_and_naming_it_gains_nothing() {
    let mut claims = recorded(&[("shop", "shop.a.test", Some(1)), ("site", "*.a.test", Some(2))]);
    for pattern in ["shop.a.test", "www.a.test", "*.b.a.test"] {
        claims.add_route(&route("thief", pattern));
        assert!(!claims.is_open_to("thief", &host(pattern)), "{pattern}");
    }
    assert_eq!(allowed(&claims, "shop.a.test"), ["shop"]);
    assert_eq!(allowed(&claims, "www.a.test"), ["site"]);
    assert_eq!(allowed(&claims, "x.b.a.test"), ["site"]);
    assert!(claims.is_open_to("site", &host("www.a.test")) && claims.is_open_to("thief", &host("a.test")));
}

#[test]
fn a_host_without_a_record_is_served_only_while_one_namespace_names_it() {
    let mut claims = recorded(&[("site", "*", Some(1))]);
    claims.add_route(&route("shop", "shop.test"));
    assert_eq!(allowed(&claims, "shop.test"), ["shop"]);
    claims.add_route(&route("thief", "shop.test"));
    assert_eq!(allowed(&claims, "shop.test"), [""; 0]);
    claims.remove_route(&route("thief", "shop.test"));
    assert_eq!(allowed(&claims, "shop.test"), ["shop"]);
}

#[test]
fn the_catch_all_has_one_owner_and_reserves_no_name() {
    let claims = recorded(&[("site", "*", Some(1)), ("shop", "shop.test", Some(2))]);
    assert_eq!(allowed(&claims, "other.test"), ["site"]);
    assert_eq!(allowed(&claims, "shop.test"), ["shop"]);
    assert!(claims.is_open_to("thief", &host("other.test")) && !claims.is_open_to("thief", &host("*")));
}

#[test]
fn what_was_shared_before_the_records_stays_shared_and_gains_no_member() {
    let claims = recorded(&[("shop", "shop.test", None), ("site", "*", None), ("shop", "new.test", Some(1))]);
    assert_eq!(allowed(&claims, "shop.test"), ["shop", "site"]);
    assert_eq!(allowed(&claims, "new.test"), ["shop"]);
}

#[test]
fn of_two_records_for_one_host_the_earlier_counts() {
    let claims = recorded(&[("thief", "shop.test", Some(2)), ("shop", "shop.test", Some(1))]);
    assert_eq!(allowed(&claims, "shop.test"), ["shop"]);
}

#[test]
fn a_shared_wildcard_leaves_each_name_below_it_to_its_first_claim() {
    let mut claims = recorded(&[("site", "*.a.test", Some(1)), ("shop", "shop.a.test", Some(2))]);
    claims.apply(&Record::Sharing(Sharing { everything: false, hosts: [host("*.a.test")].into() }));
    assert_eq!(allowed(&claims, "www.a.test"), NAMESPACES);
    assert_eq!(allowed(&claims, "shop.a.test"), ["shop"]);
    assert!(claims.is_open_to("thief", &host("www.a.test")));
}

#[test]
fn an_old_catch_all_does_not_let_its_namespace_take_a_path_of_anothers_host() {
    let mut claims =
        recorded(&[("shop", "shop.a.test", None), ("site", "*.a.test", None), ("thief", "*", None)]);
    assert_eq!(allowed(&claims, "shop.a.test"), NAMESPACES);
    for (pattern, host, rightful) in [
        ("shop.a.test", "shop.a.test", &["shop", "site"][..]),
        ("*.a.test", "shop.a.test", &["shop", "site"]),
        ("www.a.test", "www.a.test", &["site"]),
    ] {
        claims.add_route(&route("thief", pattern));
        assert_eq!(allowed(&claims, host), rightful, "{pattern}");
        claims.remove_route(&route("thief", pattern));
    }
}

#[test]
fn a_wildcard_over_names_that_no_one_party_owns_reserves_none_of_them() {
    for (wildcard, name) in [
        ("*.com", "shop.com"),
        ("*.co.uk", "www.shop.co.uk"),
        ("*.svc.cluster.local", "web.shop.svc.cluster.local"),
    ] {
        let mut claims = recorded(&[("thief", wildcard, Some(1))]);
        assert_eq!(allowed(&claims, name), ["thief"]);
        assert!(
            claims.is_open_to("shop", &host(name)) && !claims.is_open_to("shop", &host(wildcard)),
            "{name}"
        );
        claims.add_route(&route("shop", name));
        assert_eq!(allowed(&claims, name), ["shop"]);
    }
}

#[test]
fn a_claim_with_a_time_shows_that_the_records_have_begun_although_their_marker_is_lost() {
    let mut claims = Claims::default();
    let mut record = |namespace: &str, time| {
        let held = [(host(&format!("{namespace}.test")), time)].into();
        claims.apply(&Record::Claims { namespace: namespace.into(), held });
        claims.is_enforced()
    };
    assert_eq!([record("site", None), record("shop", Some(Timestamp::UNIX_EPOCH))], [false, true]);
    assert_eq!(allowed(&claims, "shop.test"), ["shop"]);
}
