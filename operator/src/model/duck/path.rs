//! Paths to the fields of an object whose kind is not known in advance.

use std::fmt;

use serde_json::{Value, json};

const MAX_DEPTH: usize = 16;

/// A field in the notation of a CRD's `/scale`, such as `.spec.replicas`. It cannot enter a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath(Vec<String>);

impl FieldPath {
    /// The first dot is optional. The message of an error starts with `setting`.
    pub fn parse(setting: &str, text: &str) -> Result<Self, String> {
        let names: Vec<_> = text.strip_prefix('.').unwrap_or(text).split('.').map(String::from).collect();
        let is_name = |name: &String| {
            !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
        };
        if names.len() > MAX_DEPTH || !names.iter().all(is_name) {
            return Err(format!("{setting}: {text:?} is not a path like .spec.replicas"));
        }
        Ok(Self(names))
    }

    pub(super) fn parse_writable(setting: &str, text: &str) -> Result<Self, String> {
        let path = Self::parse(setting, text)?;
        match &path.0[..] {
            [first, _, ..] if first == "spec" => Ok(path),
            _ => Err(format!("{setting}: only a field under .spec can be written, and not {path}")),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Returns null if the field is absent.
    pub(super) fn get<'a>(&self, object: &'a Value) -> &'a Value {
        self.names().fold(object, |parent, name| &parent[name])
    }

    pub(super) fn set(&self, object: &mut Value, value: Value) {
        let mut field = object;
        for name in self.names() {
            if !field.is_object() {
                *field = json!({});
            }
            field = &mut field[name];
        }
        *field = value;
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names().try_for_each(|name| write!(f, ".{name}"))
    }
}
