//! Takes one number from a JSON document, with JSONPath and arithmetic.
//!
//! No RFC 9535 crate will do, because existing annotations use arithmetic and names such as `$.some-metric`. Tenants
//! write the queries, so the work that a query can cause is limited.

mod evaluate;
mod parse;
mod syntax;

pub(crate) use syntax::{Aggregator, Query};

#[cfg(test)]
mod tests;
