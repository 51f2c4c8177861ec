//! Tests of the match table, by example and against a naive model.

use std::cmp::Reverse;

use http::{HeaderMap, HeaderName};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::route::{RouteKind, tests::object};

fn route(key: &str, created: u8, rules: Value) -> Arc<Route> {
    let spec = json!({
        "target": {"service": "web", "port": 80},
        "scalingMetric": {"concurrency": {"targetValue": 1}},
        "rules": rules,
    });
    Arc::new(Route::from_object(RouteKind::InterceptorRoute, &object(key, created, spec)).unwrap())
}

fn table(routes: impl IntoIterator<Item = Arc<Route>>) -> Table<Route> {
    let mut table = Table::default();
    for route in routes {
        table.insert(route);
    }
    table
}

fn find(table: &Table<Route>, host: &str, path: &str, headers: &[(&str, &str)]) -> String {
    let headers: HeaderMap = headers
        .iter()
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        .collect();
    match table.find(&RequestTarget::new(host, path, &headers), |_| true) {
        Ok(Some(route)) => route.key.to_string(),
        Ok(None) => "none".into(),
        Err(AmbiguousPath) => "ambiguous".into(),
    }
}

fn at(path: &str) -> Value {
    json!([{"paths": [{"value": path}]}])
}

#[test]
fn hosts_ignore_case_port_and_trailing_dot() {
    let table = table([route("a/app", 0, json!([{"hosts": ["App.Test:443", "[::1]"]}]))]);
    for host in ["app.test", "APP.test", "app.test.", "app.test.:8080", "[::1]:8080"] {
        assert_eq!(find(&table, host, "/", &[]), "a/app", "{host}");
    }
    assert_eq!(find(&table, "x.app.test", "/", &[]), "none");
}

#[test]
fn the_host_tier_outranks_the_path() {
    let table = table([
        route("a/exact", 0, json!([{"hosts": ["x.app.test"]}])),
        route("a/near", 0, json!([{"hosts": ["*.app.test"]}])),
        route("a/far", 0, json!([{"hosts": ["*.test"], "paths": [{"value": "/api"}]}])),
        route("a/any", 0, at("/api/v1")),
    ]);
    assert_eq!(find(&table, "x.app.test", "/api/v1", &[]), "a/exact");
    assert_eq!(find(&table, "y.z.app.test", "/api/v1", &[]), "a/near");
    assert_eq!(find(&table, "app.test", "/api/v1", &[]), "a/far");
    assert_eq!(find(&table, "test", "/api/v1", &[]), "a/any");
}

#[test]
fn paths_match_by_whole_decoded_segments() {
    let table = table([route("a/api", 0, at("api/v 1/"))]);
    for path in ["/api/v%201", "//api/v%201//", "/api%2Fv%201/x"] {
        assert_eq!(find(&table, "h", path, &[]), "a/api", "{path}");
    }
    for path in ["/api/v%2012", "/API/v%201", "/api//v%201", "/api"] {
        assert_eq!(find(&table, "h", path, &[]), "none", "{path}");
    }
}

#[test]
fn a_header_mismatch_falls_through_to_shorter_prefixes() {
    let canary = json!([{"paths": [{"value": "/api"}], "headers": [{"name": "X-Canary", "value": "1"}]}]);
    let table = table([route("a/canary", 0, canary), route("a/plain", 0, at("/"))]);
    assert_eq!(find(&table, "h", "/api", &[]), "a/plain");
    assert_eq!(find(&table, "h", "/api", &[("x-canary", "0, 1")]), "a/plain");
    assert_eq!(find(&table, "h", "/api", &[("x-canary", "0"), ("x-canary", "1")]), "a/canary");
}

#[test]
fn dot_segments_may_not_cross_routes() {
    let table = table([route("a/public", 0, at("/public")), route("b/rest", 0, at("/"))]);
    assert_eq!(find(&table, "h", "/public/a/../b", &[]), "a/public");
    assert_eq!(find(&table, "h", "/public/..a", &[]), "a/public");
    for path in [
        "/public/../admin",
        "/public/%2e%2E/admin",
        "/public/..%2fadmin",
        "/public//../admin",
        "/public/a%2fb/../../admin",
        "/./public",
    ] {
        assert_eq!(find(&table, "h", path, &[]), "ambiguous", "{path}");
    }
}

#[test]
fn the_older_claim_wins_in_either_order_and_shadows_the_other() {
    let old = route("a/old", 1, at("/x"));
    let new = route("b/new", 2, at("/x/"));
    for table in [table([old.clone(), new.clone()]), table([new.clone(), old.clone()])] {
        assert_eq!(find(&table, "h", "/x", &[]), "a/old");
        assert_eq!(table.shadowed_by(&new.key), Some(&old));
        assert_eq!(table.shadowed_by(&old.key), None);
    }
}

#[test]
fn a_rule_with_models_outranks_one_without_and_is_shadowed_only_by_one_that_has_them_all() {
    let any = route("a/any", 0, json!([{"headers": [{"name": "a"}]}, {}]));
    let both = route("a/both", 1, json!([{"models": ["x", "y"]}]));
    let same = route("a/same", 2, json!([{"models": ["y"]}]));
    let more = route("a/more", 2, json!([{"models": ["y", "z"]}]));
    let table = table([any.clone(), both.clone(), same.clone(), more.clone()]);
    let headers = HeaderMap::from_iter([(HeaderName::from_static("a"), 1.into())]);
    for (model, expected) in [(Some("y"), &both), (Some("z"), &more), (Some("Y"), &any), (None, &any)] {
        let target = RequestTarget::new("h", "/", &headers).with_model(model.into());
        assert_eq!(table.find(&target, |_| true), Ok(Some(expected)), "{model:?}");
    }
    assert_eq!(
        [&any, &both, &same, &more].map(|it| table.shadowed_by(&it.key)),
        [None, None, Some(&both), None]
    );
}

#[test]
fn a_route_with_one_live_rule_is_not_shadowed() {
    let two_paths = route("b/paths", 2, json!([{"paths": [{"value": "/x"}, {"value": "/y"}]}]));
    let header = route("b/header", 2, json!([{"paths": [{"value": "/x"}], "headers": [{"name": "a"}]}]));
    let table = table([route("a/old", 1, at("/x")), two_paths.clone(), header.clone()]);
    assert_eq!(table.shadowed_by(&two_paths.key), None);
    assert_eq!(table.shadowed_by(&header.key), None);
}

#[derive(Clone, Debug)]
struct ModelRule {
    hosts: Vec<&'static str>,
    paths: Vec<&'static str>,
    headers: Vec<(&'static str, Option<&'static str>)>,
}

impl ModelRule {
    fn to_json(&self) -> Value {
        let paths: Vec<Value> = self.paths.iter().map(|path| json!({"value": path})).collect();
        let headers: Vec<Value> =
            self.headers.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        json!({"hosts": self.hosts, "paths": paths, "headers": headers})
    }

    /// Returns how specific the match is, worked out on the raw strings and with none of the table's code.
    fn score(&self, host: &str, path: &str, headers: &[(&str, &str)]) -> Option<[usize; 4]> {
        let segments =
            |path: &str| path.split('/').filter(|s| !s.is_empty()).map(String::from).collect::<Vec<_>>();
        let host_score = |pattern: &&str| match pattern.strip_prefix('*') {
            Some(suffix) => host.ends_with(suffix).then_some(suffix.len()),
            None => (*pattern == host).then_some(usize::MAX),
        };
        let path_score =
            |prefix: &&str| segments(path).starts_with(&segments(prefix)).then_some(segments(prefix).len());
        let holds = |(name, value): &(&str, Option<&str>)| {
            headers.iter().any(|line| line.0 == *name && value.is_none_or(|value| value == line.1))
        };
        self.headers.iter().all(holds).then_some([
            if self.hosts.is_empty() { 0 } else { self.hosts.iter().filter_map(host_score).max()? },
            if self.paths.is_empty() { 0 } else { self.paths.iter().filter_map(path_score).max()? },
            self.headers.len(),
            self.headers.iter().filter(|(_, value)| value.is_some()).count(),
        ])
    }
}

fn model_rule() -> impl Strategy<Value = ModelRule> {
    let hosts = vec(select(&["*", "a.test", "b.a.test", "*.test", "*.a.test"][..]), 0..6);
    let paths = vec(select(&["/", "/a", "/a/", "/a/b", "/ab", "/b"][..]), 0..6);
    let headers = vec((select(&["x", "y"][..]), select(&[None, Some(""), Some("1")][..])), 0..3);
    (hosts, paths, headers).prop_map(|(hosts, paths, headers)| ModelRule { hosts, paths, headers })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_table_agrees_with_a_naive_model_after_any_edits(
        edits in vec((
            select(&["a/a", "a/b", "b/a", "c/c"][..]),
            prop::option::weighted(0.8, (0..3u8, vec(model_rule(), 0..3))),
        ), 1..12),
        requests in vec((
            select(&["test", "a.test", "b.a.test", "c.b.a.test", "other"][..]),
            select(&["/", "/a", "/a/b/c", "/ab", "/b/", "/c"][..]),
            vec((select(&["x", "y"][..]), select(&["", "1", "2"][..])), 0..3),
        ), 16),
    ) {
        let mut table = Table::default();
        let mut model = HashMap::new();
        for (key, edit) in edits {
            match edit {
                Some((created, rules)) => {
                    table.insert(route(key, created, rules.iter().map(ModelRule::to_json).collect()));
                    model.insert(key, (created, rules));
                }
                None => {
                    table.remove(&ObjectKey::parse(key).unwrap());
                    model.remove(key);
                }
            }
        }
        for (host, path, headers) in requests {
            let best = model.iter().filter_map(|(key, (created, rules))| {
                let score = rules.iter().filter_map(|rule| rule.score(host, path, &headers)).max()?;
                Some((score, Reverse(created), *key))
            });
            let expected = best.max().map_or("none", |(_, _, key)| key);
            prop_assert_eq!(find(&table, host, path, &headers), expected);
        }
        for key in model.keys() {
            table.remove(&ObjectKey::parse(key).unwrap());
        }
        prop_assert!(table.exact.is_empty() && table.suffixes.is_empty() && table.any.is_empty());
    }
}
