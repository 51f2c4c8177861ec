//! Parses a query by precedence climbing.

use serde_json::json;

use super::syntax::{Aggregator, Expression, Function, MATH, Operator, Query, Step};

/// These two limits together bound the depth of the tree.
const MAX_BYTES: usize = 512;
const MAX_NESTING: usize = 32;

/// Each operator has its sign and its binding power. A longer sign is listed before any sign that it starts with.
const OPERATORS: [(&str, Operator, u8); 14] = [
    ("||", Operator::Or, 1),
    ("&&", Operator::And, 2),
    ("==", Operator::Equal, 3),
    ("!=", Operator::Unequal, 3),
    ("<=", Operator::AtMost, 3),
    (">=", Operator::AtLeast, 3),
    ("<", Operator::Below, 3),
    (">", Operator::Above, 3),
    ("+", Operator::Add, 4),
    ("-", Operator::Subtract, 4),
    ("**", Operator::Power, 6),
    ("*", Operator::Multiply, 5),
    ("/", Operator::Divide, 5),
    ("%", Operator::Remainder, 5),
];
const NEGATION_POWER: u8 = 5;

impl Query {
    /// Parses a path without arithmetic, in which names may therefore have hyphens and spaces.
    pub(crate) fn path(text: &str) -> Result<Self, String> {
        parse_all(text, |parser| {
            parser.expect("$")?;
            Ok(Expression::Path { from_root: true, steps: parser.steps(true)? })
        })
    }

    pub(crate) fn expression(text: &str) -> Result<Self, String> {
        parse_all(text, |parser| parser.expression(0))
    }
}

fn parse_all(text: &str, read: fn(&mut Parser) -> Result<Expression, String>) -> Result<Query, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("is longer than {MAX_BYTES} bytes"));
    }
    let mut parser = Parser { rest: text, nesting: 0 };
    let expression = read(&mut parser)?;
    if parser.rest.trim().is_empty() { Ok(Query(expression)) } else { Err(parser.expected("the end")) }
}

struct Parser<'a> {
    rest: &'a str,
    nesting: usize,
}

impl<'a> Parser<'a> {
    /// Parses an expression whose operators all bind more tightly than `power`.
    fn expression(&mut self, power: u8) -> Result<Expression, String> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(format!("is nested more than {MAX_NESTING} deep"));
        }
        let mut left = self.operand()?;
        while let Some(&(sign, operator, own)) =
            OPERATORS.iter().find(|(sign, ..)| self.rest.trim_start().starts_with(sign))
            && own > power
        {
            self.expect(sign)?;
            // Only powers group from the right.
            let right = self.expression(own - u8::from(operator == Operator::Power))?;
            left = Expression::Binary(operator, Box::new([left, right]));
        }
        self.nesting -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expression, String> {
        if let Some(start) = ["$", "@"].into_iter().find(|start| self.eat(start)) {
            return Ok(Expression::Path { from_root: start == "$", steps: self.steps(false)? });
        }
        if self.eat("-") {
            let operands = [Expression::Literal(json!(0)), self.expression(NEGATION_POWER)?];
            return Ok(Expression::Binary(Operator::Subtract, Box::new(operands)));
        }
        if self.rest.trim_start().starts_with('(') {
            return self.parenthesised();
        }
        if let Some(text) = self.quoted()? {
            return Ok(Expression::Literal(text.into()));
        }
        let word = self.take(|it| it.is_ascii_alphanumeric() || it == '.');
        let function = match word {
            "first" => Function::First,
            "last" => Function::Last,
            "length" => Function::Length,
            "" => return Err(self.expected("a path, a number or a function")),
            _ if let Some(index) = MATH.iter().position(|(name, _)| *name == word) => Function::Math(index),
            _ if let Some(aggregator) = Aggregator::named(word) => Function::Aggregate(aggregator),
            _ if let Ok(literal) = serde_json::from_str(word) => return Ok(Expression::Literal(literal)),
            _ => {
                let math = MATH.map(|(name, _)| name).join(", ");
                let known = format!("{math}, first, last, length, avg, min, max and sum");
                return Err(format!("{word:?} is neither a number nor one of the functions {known}"));
            }
        };
        Ok(Expression::Call(function, Box::new(self.parenthesised()?)))
    }

    fn parenthesised(&mut self) -> Result<Expression, String> {
        self.expect("(")?;
        let inner = self.expression(0)?;
        self.expect(")").map(|()| inner)
    }

    fn steps(&mut self, hyphens: bool) -> Result<Vec<Step>, String> {
        let mut steps = Vec::new();
        loop {
            let descends = self.eat("..");
            if descends {
                steps.push(Step::Descendants);
            }
            let dotted = descends || self.eat(".");
            steps.push(if self.eat("[") {
                let step = self.bracketed()?;
                self.expect("]").map(|()| step)?
            } else if !dotted {
                return Ok(steps);
            } else if self.eat("*") {
                Step::Children
            } else {
                let is_in_name =
                    |it: char| it.is_alphanumeric() || it == '_' || hyphens && "-:/ ".contains(it);
                match self.take(is_in_name).trim_end() {
                    "" => return Err(self.expected("a name")),
                    name => Step::Name(name.into()),
                }
            });
        }
    }

    fn bracketed(&mut self) -> Result<Step, String> {
        if self.eat("*") {
            return Ok(Step::Children);
        }
        if self.eat("?") {
            return self.expression(0).map(Step::Filter);
        }
        if let Some(name) = self.quoted()? {
            return Ok(Step::Name(name.into()));
        }
        let index = self.take(|it| it.is_ascii_digit() || it == '-').parse();
        index.map(Step::Index).map_err(|_| self.expected("an index, a quoted name, * or a filter"))
    }

    fn quoted(&mut self) -> Result<Option<&'a str>, String> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.eat(quote)) else { return Ok(None) };
        let (text, rest) = self.rest.split_once(quote).ok_or("has a quote that is never closed")?;
        self.rest = rest;
        Ok(Some(text))
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(wanted);
        &text[..text.len() - self.rest.len()]
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<(), String> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(sign)) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("ends where {what} should come"),
            rest => format!("has {rest:?} where {what} should come"),
        }
    }
}
