//! An error or a warning, with its place in a file.

use std::fmt;

use serde::Serialize;

use crate::output::printable;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Problem {
    pub(super) file: String,
    pub(super) line: Option<u64>,
    pub(super) field: Option<String>,
    pub(super) message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let field = self.field.as_ref().map(|field| format!(": {field}")).unwrap_or_default();
        f.write_str(&printable(&format!("{}{line}{field}: {}", self.file, self.message)))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("invalid manifests:{}", String::from_iter(.0.iter().map(|problem| format!("\n  {problem}"))))]
pub(crate) struct Problems(pub(crate) Vec<Problem>);
