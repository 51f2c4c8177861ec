//! The syntax tree of a query.

use serde_json::Value;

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
