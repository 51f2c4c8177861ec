//! JSONPath and arithmetic on it, for taking one number from a document.
//!
//! Annotations in use have names such as `$.some-metric` and expressions, which RFC 9535 has not.
//! And a tenant writes them, so the work that one can cause is limited.

mod evaluate;
mod parse;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Query(Expression);

#[derive(Clone, Debug, PartialEq)]
enum Expression {
    Literal(Value),
    /// From the root, `$`, or else from the item that a filter is looking at, `@`.
    Path {
        from_root: bool,
        steps: Vec<Step>,
    },
    Binary(Operator, Box<[Expression; 2]>),
    Call(Function, Box<Expression>),
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Name(String),
    /// From the end if negative.
    Index(i64),
    Children,
    /// The node itself, and all below it.
    Descendants,
    Filter(Expression),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    AtMost,
    AtLeast,
    Below,
    Above,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Abs,
    Ceil,
    Floor,
    Round,
    Sqrt,
    Exp,
    Log,
    Log2,
    Log10,
    First,
    Last,
    Length,
    Of(Aggregator),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregator {
    Avg,
    Min,
    Max,
    Sum,
}

impl Aggregator {
    pub fn named(name: &str) -> Option<Self> {
        let all = [("avg", Self::Avg), ("min", Self::Min), ("max", Self::Max), ("sum", Self::Sum)];
        all.into_iter().find_map(|(known, aggregator)| (known == name).then_some(aggregator))
    }
}

impl Query {
    /// A path alone, in which names may have hyphens and spaces.
    pub fn path(text: &str) -> Result<Self, String> {
        parse::path(text).map(Self)
    }

    pub fn expression(text: &str) -> Result<Self, String> {
        parse::expression(text).map(Self)
    }

    /// An error quotes nothing of the document.
    pub fn number(&self, document: &Value, aggregator: Option<Aggregator>) -> Result<f64, String> {
        evaluate::number(&self.0, document, aggregator)
    }
}

#[cfg(test)]
mod tests;
