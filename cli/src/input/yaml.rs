//! Parses YAML into documents that remember the line of each field.

use std::{collections::VecDeque, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::problem::Problem;

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 500_000;

pub(super) struct Document(Spanned<Node>);

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

/// Returns the documents in `text`. Each item of a `kind: List` becomes a document of its own.
pub(super) fn parse(file: &str, text: &str) -> Result<Vec<Document>, Problem> {
    // The limit on a file's size bounds everything that this budget does not.
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_nodes: MAX_VALUES,
        max_events: 2 * MAX_VALUES,
        max_documents: MAX_VALUES,
        enforce_alias_anchor_ratio: false,
    };
    // Files that were joined with `cat` keep their byte order marks in the middle of the text.
    let text = separate_json_objects(&text.replace("\n\u{feff}", "\n"));
    let nodes =
        serde_saphyr::from_str_multiple_with_options(&text, serde_saphyr::options! { budget: budget });
    let mut nodes: VecDeque<Spanned<Node>> = nodes.map_err(|error| syntax_error(&error, file, &text))?;
    let mut documents = Vec::new();
    while let Some(mut node) = nodes.pop_front() {
        match node.value.take_list_items() {
            Some(items) => items.into_iter().rev().for_each(|item| nodes.push_front(item)),
            None if matches!(node.value, Node::Scalar(Value::Null)) => {}
            None => match node.value.invisible_in_key() {
                Some((line, character)) => return Err(invisible_problem(file, line, character)),
                None => documents.push(Document(node)),
            },
        }
    }
    Ok(documents)
}

/// kubectl and jq write JSON objects one after another, where YAML needs a marker between them.
/// The marker goes on the object's first line, so that line numbers do not change.
fn separate_json_objects(text: &str) -> String {
    let objects = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    if text.starts_with('{') && objects.collect::<Result<Vec<_>, _>>().is_ok() {
        text.replace("\n{", "\n--- {")
    } else {
        text.into()
    }
}

/// Rewords the parser's error for users, since its own advice is about the parser's options.
fn syntax_error(error: &serde_saphyr::Error, file: &str, text: &str) -> Problem {
    let line = error.location().map(|location| location.line());
    let message = error.without_snippet().to_string();
    // The parser may notice a wrong space only several lines later.
    let mut before = text.lines().zip(1..=line.unwrap_or(0));
    if let Some((number, character)) =
        before.find_map(|(text, number)| Some((number, invisible_character(text)?)))
    {
        return invisible_problem(file, number, character);
    }
    let faulty_line = line.and_then(|line| text.lines().nth(line.saturating_sub(1) as usize));
    let limits = ["budget breached", "alias replay", "recursion limit"];
    let is_limit = limits.iter().any(|limit| message.starts_with(limit));
    let message = if is_limit && (message.contains("Depth") || message.starts_with("recursion")) {
        format!("is nested more than {MAX_DEPTH} deep")
    } else if is_limit {
        format!("has more than {MAX_VALUES} values, or its aliases repeat too many")
    } else if faulty_line.is_some_and(|line| line.contains("{{")) {
        "looks like a template; pass the output of `helm template`".into()
    } else {
        message.replace(", set DuplicateKeyPolicy in Options if acceptable", "; is a `---` missing?")
    };
    Problem { file: file.into(), line, field: None, message }
}

/// Returns a character that looks like a space or like nothing, if it stands where YAML's structure depends on it: in
/// the indentation, in a plain key, or just after a key's colon or a list's dash.
fn invisible_character(line: &str) -> Option<char> {
    let rest = line.trim_start_matches([' ', '-']);
    let is_in_key = |it: char| it.is_ascii_alphanumeric() || "./_-".contains(it);
    let after_key = rest.trim_start_matches(is_in_key);
    after_key
        .strip_prefix(':')
        .map_or(after_key, |value| value.trim_start_matches(' '))
        .chars()
        .next()
        .filter(|it| is_invisible(*it))
}

fn is_invisible(character: char) -> bool {
    (!character.is_ascii() && character.is_whitespace())
        || matches!(character, '\u{200b}'..='\u{200d}' | '\u{2060}')
}

fn invisible_problem(file: &str, line: u64, character: char) -> Problem {
    let name = if character == '\u{a0}' { "a no-break space" } else { "an invisible character" };
    let message =
        format!("has {name} (U+{:04X}), as text from a web page may. Retype the line", u32::from(character));
    Problem { file: file.into(), line: Some(line), field: None, message }
}

impl Document {
    pub(super) fn to_json(&self) -> Value {
        self.0.value.to_json()
    }

    /// Returns the line of a field such as `spec.rules[0].hosts`, or of its nearest parent if it is absent.
    pub(super) fn line_of(&self, mut field: &str) -> u64 {
        let mut node = &self.0.value;
        let mut line = self.0.referenced.line();
        while let Some((child, child_line, rest)) = node.step(field.trim_start_matches('.')) {
            node = child;
            line = child_line;
            field = rest;
        }
        line
    }
}

impl Node {
    fn take_list_items(&mut self) -> Option<Vec<Spanned<Node>>> {
        let Some((Node::Scalar(Value::String(kind)), ..)) = self.step("kind") else { return None };
        let is_list = kind.ends_with("List");
        let Node::Map(entries) = self else { return None };
        match entries.iter_mut().find(|(key, _)| is_list && key.value == "items")? {
            (_, Node::List(items)) => Some(std::mem::take(items)),
            _ => None,
        }
    }

    /// Returns the child that a path starts with, its line and the rest of the path. A key may contain dots.
    fn step<'a>(&self, field: &'a str) -> Option<(&Node, u64, &'a str)> {
        match self {
            Node::Scalar(_) => None,
            Node::List(items) => {
                let (index, rest) = field.strip_prefix('[')?.split_once(']')?;
                let item = items.get(index.parse::<usize>().ok()?)?;
                Some((&item.value, item.referenced.line(), rest))
            }
            Node::Map(entries) => entries.iter().find_map(|(key, value)| {
                let rest = field.strip_prefix(&key.value)?;
                let is_whole_key = rest.is_empty() || rest.starts_with(['.', '[']);
                is_whole_key.then(|| (value, key.referenced.line(), rest))
            }),
        }
    }

    /// Returns the line of a key that has an invisible character, which YAML allows but no Kubernetes object has.
    fn invisible_in_key(&self) -> Option<(u64, char)> {
        match self {
            Node::Scalar(_) => None,
            Node::List(items) => items.iter().find_map(|item| item.value.invisible_in_key()),
            Node::Map(entries) => entries.iter().find_map(|(key, value)| {
                let found = key.value.chars().find(|it| is_invisible(*it));
                found.map(|character| (key.referenced.line(), character)).or_else(|| value.invisible_in_key())
            }),
        }
    }

    /// Null fields are left out, as the API server leaves them out.
    fn to_json(&self) -> Value {
        match self {
            Node::Scalar(value) => value.clone(),
            Node::List(items) => items.iter().map(|item| item.value.to_json()).collect(),
            Node::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| (key.value.clone(), value.to_json()));
                entries.filter(|(_, value)| !value.is_null()).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    /// kubectl reads `10.0` as a whole number too.
    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Scalar(if (value as i64) as f64 == value { (value as i64).into() } else { value.into() }))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
