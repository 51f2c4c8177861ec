//! Takes one number from a JSON document, with JSONPath and arithmetic.
//!
//! No RFC 9535 crate will do, because existing annotations use arithmetic and names such as `$.some-metric`. Tenants
//! write the queries, so the work that a query can cause is limited.

mod evaluate;
mod parse;
mod syntax;

use serde_json::Value;
pub(crate) use syntax::Aggregator;
use syntax::Expression;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Query(Expression);

impl Query {
    /// Parses a path without arithmetic, in which names may therefore have hyphens and spaces.
    pub(crate) fn path(text: &str) -> Result<Self, String> {
        parse::path(text).map(Self)
    }

    pub(crate) fn expression(text: &str) -> Result<Self, String> {
        parse::expression(text).map(Self)
    }

    /// Evaluates the query. An error quotes nothing from the document, since it ends up in an Event.
    pub(crate) fn number(&self, document: &Value, aggregator: Option<Aggregator>) -> Result<f64, String> {
        evaluate::number(&self.0, document, aggregator)
    }
}

#[cfg(test)]
mod tests;
