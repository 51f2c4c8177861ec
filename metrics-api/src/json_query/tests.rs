use serde_json::{Value, json};

use super::*;

fn document() -> Value {
    let queues = json!([{"name": "a", "depth": 2}, {"name": "b", "depth": 10}, {"name": "c"}]);
    json!({"some-metric": {"value": 1.5}, "active processes": 3, "total": 8, "loads": [1, 2, 6], "queues": queues, "none": [], "codes": {"200": 4}})
}

#[test]
fn a_path_finds_one_number_or_aggregates_several() {
    for (path, aggregator, expected) in [
        ("$.some-metric.value", "", 1.5),
        ("$['active processes']", "", 3.0),
        ("$.loads[-1]", "", 6.0),
        ("$.loads.length", "", 3.0),
        ("$.loads.1", "", 2.0),
        ("$.codes[200]", "", 4.0),
        ("$.active processes", "", 3.0),
        ("$.queues.[*].depth", "max", 10.0),
        ("$.loads", "avg", 3.0),
        ("$.total", "max", 8.0),
        ("$.queues[*].depth", "min", 2.0),
        ("$..depth", "sum", 12.0),
        ("$.queues[?(@.name == 'b')].depth", "", 10.0),
        ("$.queues[?(@.depth < 5 && @.name != \"b\")].depth", "", 2.0),
    ] {
        assert_eq!(
            Query::path(path).unwrap().number(&document(), Aggregator::named(aggregator)),
            Ok(expected),
            "{path}"
        );
    }
}

#[test]
fn an_expression_follows_the_usual_precedence() {
    for (text, expected) in [
        ("ceil($['active processes'] / $['total'] * 100)", 38.0),
        ("$.total-2 - 1", 5.0),
        ("last($.loads) - log2($.total) + length($.queues[?(@.depth > 99)])", 3.0),
        ("-2 ** 2 + 2 ** 3 ** 2 % 10", -2.0),
        ("(1 + 2) * -max($.loads)", -18.0),
        ("length($.none) + length($.queues[?(@.depth)])", 2.0),
    ] {
        assert_eq!(Query::expression(text).unwrap().number(&document(), None), Ok(expected), "{text}");
    }
}

#[test]
fn what_is_missing_is_an_error_and_never_zero() {
    for (text, fault) in [
        ("$.absent", "matches nothing"),
        ("sum($.none)", "matches nothing"),
        ("length($.absent)", "matches nothing"),
        ("length($.absent[*])", "matches nothing"),
        ("length($.total)", "not a list"),
        ("$.absent + 1", "matches nothing"),
        ("$.loads[-9223372036854775808]", "matches nothing"),
        ("$.loads", "Give an aggregator"),
        ("$.queues[0].name", "not a number"),
        ("$.total / 0", "dividing by zero"),
    ] {
        let found = Query::expression(text).unwrap().number(&document(), None).unwrap_err();
        assert!(found.contains(fault), "{text}: {found}");
    }
}

#[test]
fn bad_syntax_is_pointed_at_and_work_is_bounded() {
    for (text, fault) in [
        ("$.loads[1:2]", "\":2]\" where ] should come"),
        ("tan(1)", "one of the functions"),
        ("$['a", "never closed"),
        ("1 +", "ends where a path"),
        (&"(".repeat(100), "nested"),
        (&"1+".repeat(300), "longer"),
    ] {
        let found = Query::expression(text).unwrap_err();
        assert!(found.contains(fault), "{text}: {found}");
    }
    assert!(Query::path("queue.length").unwrap_err().contains("where $ should come"));
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let found = Query::path(&format!("${}", "..*".repeat(20))).unwrap().number(&deep, Some(Aggregator::Sum));
    assert!(found.unwrap_err().contains("too much work"));
}
