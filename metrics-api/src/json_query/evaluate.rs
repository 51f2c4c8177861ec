//! Evaluates a query on a document, within a limit on the work.

use std::borrow::Cow;

use serde_json::{Number, Value, json};

use super::syntax::{Aggregator, Expression, Function, MATH, Operator, Query, Step};

/// The work is limited because each `..` can multiply the nodes by the document's depth, and each filter by its size.
const MAX_STEPS: usize = 500_000;

type Nodes<'a> = Vec<Cow<'a, Value>>;

impl Query {
    /// Evaluates the query. An error quotes nothing from the document, since it ends up in an Event.
    pub(crate) fn number(&self, root: &Value, aggregator: Option<Aggregator>) -> Result<f64, String> {
        let mut evaluator = Evaluator { root, steps: 0 };
        let nodes = evaluator.evaluate(&self.0, root)?;
        match aggregator {
            Some(aggregator) => evaluator.aggregate(aggregator, &nodes),
            None => single(&nodes),
        }
    }
}

struct Evaluator<'a> {
    root: &'a Value,
    steps: usize,
}

impl<'a> Evaluator<'a> {
    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err("takes too much work on this document".into()) } else { Ok(()) }
    }

    fn evaluate(&mut self, expression: &'a Expression, item: &'a Value) -> Result<Nodes<'a>, String> {
        self.spend(1)?;
        let value = match expression {
            Expression::Literal(value) => return Ok(vec![Cow::Borrowed(value)]),
            Expression::Path { from_root, steps } => {
                let start = vec![Cow::Borrowed(if *from_root { self.root } else { item })];
                return steps.iter().try_fold(start, |nodes, step| self.follow(step, nodes));
            }
            Expression::Binary(operator, operands) => {
                let left = self.evaluate(&operands[0], item)?;
                let right = self.evaluate(&operands[1], item)?;
                combine(*operator, &left, &right)?
            }
            Expression::Call(function, argument) => {
                if let (Function::Length, Expression::Path { from_root, steps }) = (function, &**argument) {
                    self.require_collection(if *from_root { self.root } else { item }, steps)?;
                }
                let nodes = self.evaluate(argument, item)?;
                finite(self.call(*function, &nodes)?)?
            }
        };
        Ok(vec![Cow::Owned(value)])
    }

    /// Fails if the collection that `length()` counts in is missing, which would otherwise read as zero. A filter on
    /// that collection may still match nothing.
    fn require_collection(&mut self, start: &'a Value, steps: &'a [Step]) -> Result<(), String> {
        let mut definite = steps.iter().take_while(|step| matches!(step, Step::Name(_) | Step::Index(_)));
        let is_whole = definite.clone().count() == steps.len();
        match &definite.try_fold(vec![Cow::Borrowed(start)], |nodes, step| self.follow(step, nodes))?[..] {
            [] => Err("matches nothing".into()),
            [node] if node.is_array() || node.is_object() && !is_whole => Ok(()),
            _ => Err("takes the length of something that is not a list".into()),
        }
    }

    fn follow(&mut self, step: &'a Step, nodes: Nodes<'a>) -> Result<Nodes<'a>, String> {
        let mut found = Vec::new();
        for node in nodes {
            // A computed value, such as a length, has no children.
            let Cow::Borrowed(node) = node else { continue };
            let before = found.len();
            match (step, node) {
                (Step::Name(name), Value::Array(items)) if name == "length" => {
                    found.push(Cow::Owned(items.len().into()))
                }
                (Step::Name(name), Value::Array(items)) => found
                    .extend(name.parse().ok().and_then(|index: usize| items.get(index)).map(Cow::Borrowed)),
                (Step::Name(name), _) => found.extend(node.get(name).map(Cow::Borrowed)),
                (Step::Index(index), Value::Array(items)) => {
                    let index = usize::try_from(if *index < 0 { index + items.len() as i64 } else { *index });
                    found.extend(index.ok().and_then(|index| items.get(index)).map(Cow::Borrowed));
                }
                (Step::Index(index), _) => found.extend(node.get(index.to_string()).map(Cow::Borrowed)),
                (Step::Children, _) => found.extend(children(node).map(Cow::Borrowed)),
                (Step::Descendants, _) => {
                    let mut unseen = vec![node];
                    while let Some(next) = unseen.pop() {
                        unseen.extend(children(next));
                        found.push(Cow::Borrowed(next));
                    }
                }
                (Step::Filter(test), _) => {
                    for child in children(node) {
                        if is_true(&self.evaluate(test, child)?) {
                            found.push(Cow::Borrowed(child));
                        }
                    }
                }
            }
            self.spend(1 + found.len() - before)?;
        }
        Ok(found)
    }

    fn call(&mut self, function: Function, nodes: &[Cow<Value>]) -> Result<f64, String> {
        Ok(match function {
            Function::Math(index) => single(nodes).map(MATH[index].1)?,
            Function::First => numeric(self.items(nodes)?.first().ok_or("matches nothing")?)?,
            Function::Last => numeric(self.items(nodes)?.last().ok_or("matches nothing")?)?,
            Function::Length => self.items(nodes)?.len() as f64,
            Function::Aggregate(aggregator) => self.aggregate(aggregator, nodes)?,
        })
    }

    /// Returns the nodes or, if there is only one and it is a list, its items.
    fn items<'n>(&mut self, nodes: &'n [Cow<Value>]) -> Result<Vec<&'n Value>, String> {
        let items: Vec<_> = match nodes {
            [only] if only.is_array() => children(only).collect(),
            _ => nodes.iter().map(|node| &**node).collect(),
        };
        self.spend(items.len()).map(|()| items)
    }

    fn aggregate(&mut self, aggregator: Aggregator, nodes: &[Cow<Value>]) -> Result<f64, String> {
        let numbers = self.items(nodes)?.into_iter().map(numeric).collect::<Result<Vec<_>, _>>()?;
        let combined = numbers.iter().copied().reduce(match aggregator {
            Aggregator::Min => f64::min,
            Aggregator::Max => f64::max,
            Aggregator::Sum | Aggregator::Avg => |sum, number| sum + number,
        });
        let divisor = if aggregator == Aggregator::Avg { numbers.len() } else { 1 };
        Ok(combined.ok_or("matches nothing")? / divisor as f64)
    }
}

fn combine(operator: Operator, left: &[Cow<Value>], right: &[Cow<Value>]) -> Result<Value, String> {
    let numbers = || Ok::<_, String>((single(left)?, single(right)?));
    // A comparison with a missing field is false rather than an error, so that a filter skips such items.
    let compare = |holds: fn(&f64, &f64) -> bool| json!(numbers().is_ok_and(|(a, b)| holds(&a, &b)));
    let calculate = |with: fn(f64, f64) -> f64| numbers().and_then(|(a, b)| finite(with(a, b)));
    let equal = || match (left, right) {
        ([a], [b]) if a.is_number() => a.as_f64() == b.as_f64(),
        ([a], [b]) => !a.is_array() && !a.is_object() && a == b,
        _ => false,
    };
    match operator {
        Operator::Or => Ok(json!(is_true(left) || is_true(right))),
        Operator::And => Ok(json!(is_true(left) && is_true(right))),
        Operator::Equal => Ok(json!(equal())),
        Operator::Unequal => Ok(json!(!equal())),
        Operator::AtMost => Ok(compare(f64::le)),
        Operator::AtLeast => Ok(compare(f64::ge)),
        Operator::Below => Ok(compare(f64::lt)),
        Operator::Above => Ok(compare(f64::gt)),
        Operator::Add => calculate(|a, b| a + b),
        Operator::Subtract => calculate(|a, b| a - b),
        Operator::Multiply => calculate(|a, b| a * b),
        Operator::Divide => calculate(|a, b| a / b),
        Operator::Remainder => calculate(|a, b| a % b),
        Operator::Power => calculate(f64::powf),
    }
}

fn children(node: &Value) -> impl Iterator<Item = &Value> {
    let fields = node.as_object().into_iter().flat_map(|fields| fields.values());
    node.as_array().into_iter().flatten().chain(fields)
}

fn is_true(nodes: &[Cow<Value>]) -> bool {
    nodes.first().is_some_and(|node| !matches!(**node, Value::Null | Value::Bool(false)))
}

fn single(nodes: &[Cow<Value>]) -> Result<f64, String> {
    match nodes {
        [] => Err("matches nothing".into()),
        [only] if !only.is_array() => numeric(only),
        _ => Err("matches several values. Give an aggregator".into()),
    }
}

fn numeric(node: &Value) -> Result<f64, String> {
    node.as_f64().ok_or_else(|| "matches something that is not a number".into())
}

fn finite(number: f64) -> Result<Value, String> {
    let number = Number::from_f64(number).ok_or("has no finite result, as when dividing by zero")?;
    Ok(Value::Number(number))
}
