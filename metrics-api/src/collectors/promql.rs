//! Confines a tenant's PromQL query to the series of its own namespace, and reads the query's result.

use std::panic::catch_unwind;

use promql_parser::{
    label::{MatchOp, Matcher},
    parser::{Expr, VectorSelector, parse},
};
use serde_json::Value;

const LABEL: &str = "namespace";
/// These limits bound the parser's work, and the depth of recursion in the parser and in this file.
const MAX_LENGTH: usize = 8 * 1024;
const MAX_OPERATORS: usize = 256;
const MAX_QUOTED_CHARS: usize = 300;

/// Returns the query with a matcher for `namespace` in every selector.
pub(super) fn confine(query: &str, namespace: &str) -> Result<String, String> {
    let operators = query.matches(['(', '[', '+', '-', '*', '/', '%', '^', '<', '>', '=']).count();
    let words = query.split(|c: char| !c.is_ascii_alphanumeric());
    let is_operator =
        |word: &&str| ["and", "or", "unless", "atan2"].iter().any(|it| word.to_lowercase().ends_with(it));
    if query.len() > MAX_LENGTH || operators + words.filter(is_operator).count() > MAX_OPERATORS {
        return Err(format!(
            "the query has more than {MAX_LENGTH} bytes, or {MAX_OPERATORS} operators and brackets"
        ));
    }
    // The parser panics on a duration that overflows.
    let parsed = catch_unwind(|| parse(query)).unwrap_or_else(|_| Err("a number is out of range".into()));
    let mut expression = parsed.map_err(|cause| format!("the query is not valid PromQL: {cause}"))?;
    confine_expression(&mut expression, &Matcher::new(MatchOp::Equal, LABEL, namespace))?;
    Ok(expression.to_string())
}

/// The match names every kind of node, so that a kind which the parser gains cannot be passed over.
fn confine_expression(expression: &mut Expr, matcher: &Matcher) -> Result<(), String> {
    let children: Vec<&mut Expr> = match expression {
        Expr::VectorSelector(selector) => return confine_selector(selector, matcher),
        Expr::MatrixSelector(matrix) => return confine_selector(&mut matrix.vs, matcher),
        Expr::NumberLiteral(_) | Expr::StringLiteral(_) => Vec::new(),
        Expr::Unary(unary) => vec![&mut unary.expr],
        Expr::Paren(inner) => vec![&mut inner.expr],
        Expr::Subquery(subquery) => vec![&mut subquery.expr],
        Expr::Binary(binary) => vec![&mut binary.lhs, &mut binary.rhs],
        Expr::Aggregate(aggregate) => {
            [&mut *aggregate.expr].into_iter().chain(aggregate.param.as_deref_mut()).collect()
        }
        Expr::Call(call) if call.func.name == "info" => {
            return Err("the query uses info(), which reads series that it does not select".into());
        }
        Expr::Call(call) => call.args.args.iter_mut().map(|argument| &mut **argument).collect(),
        Expr::Extension(_) => return Err("the query is not valid PromQL".into()),
    };
    children.into_iter().try_for_each(|child| confine_expression(child, matcher))
}

fn confine_selector(selector: &mut VectorSelector, matcher: &Matcher) -> Result<(), String> {
    if !selector.matchers.or_matchers.is_empty() {
        return Err("the query is not valid PromQL: a selector has `or` between its matchers".into());
    }
    let matchers = &mut selector.matchers.matchers;
    // A selector for another namespace is refused. Confined, it would match nothing, which `or vector(0)` turns into
    // zero.
    if let Some(other) = matchers.iter().find(|it| it.name == LABEL && !it.is_match(&matcher.value)) {
        return Err(format!(
            "the query selects {other}, and may read only its own namespace. An admin can lift that with \
             metricsApi.prometheus.unconfinedNamespaces"
        ));
    }
    if !matchers.contains(matcher) {
        matchers.push(matcher.clone());
    }
    Ok(())
}

/// Returns the one number in Prometheus's reply to a query.
pub(super) fn sole_value(reply: &Value) -> Result<f64, String> {
    if let Some(error) = reply["error"].as_str() {
        return Err(format!("Prometheus says: {}", error.chars().take(MAX_QUOTED_CHARS).collect::<String>()));
    }
    let sample = match reply["data"]["resultType"].as_str() {
        Some("scalar") => &reply["data"]["result"],
        Some("vector") => {
            let first = &reply["data"]["result"][0]["value"];
            // Series come in no fixed order, so the first of several would be an arbitrary one.
            let mut all = reply["data"]["result"].as_array().into_iter().flatten();
            if all.any(|series| series["value"][1] != first[1]) {
                return Err("the query gives several series that differ. Wrap it in sum() or max()".into());
            }
            first
        }
        _ => return Err("the query must give an instant vector or a scalar".into()),
    };
    let value =
        sample[1].as_str().and_then(|text| text.parse::<f64>().ok()).ok_or("the query has no result")?;
    if value.is_finite() { Ok(value) } else { Err(format!("the query gives {value}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_selector_gets_the_namespace() {
        for (query, selectors) in [
            ("scalar(vector(1))", 0),
            ("up # {}", 1),
            (r#"{__name__=~".+", path="\"} or up{a=\"\\"}"#, 1),
            (r#"up{namespace=~"shop|blog"}"#, 1),
            (
                "topk(scalar(a), sum by (b) (rate(c[1m] offset 5m))) / -(d) or max_over_time((e > 1)[5m:1m])",
                4,
            ),
            ("count_values(\"v\", a) * on (x) group_left (y) absent(b)", 2),
        ] {
            let confined = confine(query, "shop").unwrap();
            assert_eq!(confined.matches(r#"namespace="shop""#).count(), selectors, "{confined}");
            assert_eq!(confine(&confined, "shop").unwrap(), confined);
        }
    }

    #[test]
    fn what_cannot_be_confined_is_refused_with_its_cause() {
        for (query, cause) in [
            (r#"up{namespace="blog"}"#, "only its own namespace"),
            (r#"up{a="b" or c="d"}"#, "`or`"),
            ("sum(", "not valid PromQL"),
            ("up offset 1e30", "not valid PromQL"),
            ("info(up)", "info"),
            (&format!("{}up", "-".repeat(5_000)), "operators"),
        ] {
            let error = confine(query, "shop").unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        assert!(
            confine(&format!("{}up{}", "(".repeat(MAX_OPERATORS), ")".repeat(MAX_OPERATORS)), "shop").is_ok()
        );
    }

    #[test]
    fn fuzzed_queries_stay_confined_when_they_are_read_again() {
        let seeds = [
            r#"sum(rate(a{b="c\"",d=~'e'}[1m])) by (f) / scalar(g @ 1 offset -5m)"#,
            "{\"a.b\", c=`d`}[5m:]",
        ];
        rouse_testkit::fuzz::run(&seeds, |text| {
            let Ok(confined) = confine(text, "shop") else { return };
            // What does not parse again would be refused by Prometheus too.
            let Ok(again) = confine(&confined, "shop") else { return };
            assert_eq!(again.matches(LABEL).count(), confined.matches(LABEL).count(), "{text}");
        });
    }
}
