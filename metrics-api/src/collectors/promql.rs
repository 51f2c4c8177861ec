//! Confines a tenant's query to the series of its own namespace.

use std::panic::catch_unwind;

use promql_parser::{
    label::{MatchOp, Matcher},
    parser::{Expr, VectorSelector, parse},
};

const LABEL: &str = "namespace";
/// These limits bound the parser's work, and the depth to which it and we recurse.
const MAX_LENGTH: usize = 8 * 1024;
const MAX_OPERATORS: usize = 256;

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

/// This names every kind of node, so that a kind which the parser gains cannot be passed over.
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
    // An empty result would read as a metric that is missing, or with `or vector(0)` as zero.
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
