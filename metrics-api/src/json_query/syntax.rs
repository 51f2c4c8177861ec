//! The syntax tree of a query.

use serde_json::Value;

type Math = fn(f64) -> f64;

/// The functions of one number, by name.
pub(super) const MATH: [(&str, Math); 9] = [
    ("abs", f64::abs),
    ("ceil", f64::ceil),
    ("floor", f64::floor),
    ("round", f64::round),
    ("sqrt", f64::sqrt),
    ("exp", f64::exp),
    ("log", f64::ln),
    ("log2", f64::log2),
    ("log10", f64::log10),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Query(pub(super) Expression);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    Literal(Value),
    /// A path starts at the root, `$`, or else at the item that a filter is testing, `@`.
    Path {
        from_root: bool,
        steps: Vec<Step>,
    },
    Binary(Operator, Box<[Expression; 2]>),
    Call(Function, Box<Expression>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Name(String),
    /// A negative index counts from the end.
    Index(i64),
    Children,
    /// This step selects the node itself and every node below it.
    Descendants,
    Filter(Expression),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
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
pub(super) enum Function {
    /// This is an index into [`MATH`], because queries are compared and function pointers cannot be.
    Math(usize),
    First,
    Last,
    Length,
    Aggregate(Aggregator),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aggregator {
    Avg,
    Min,
    Max,
    Sum,
}

impl Aggregator {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [("avg", Self::Avg), ("min", Self::Min), ("max", Self::Max), ("sum", Self::Sum)];
        all.into_iter().find_map(|(known, aggregator)| (known == name).then_some(aggregator))
    }
}
