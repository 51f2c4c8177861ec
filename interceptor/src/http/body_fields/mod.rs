//! Finds the fields `model` and `stream` in a body that is still arriving. Nothing here does I/O or validates.

mod form;
mod json;
#[cfg(test)]
mod tests;

use form::FormScanner;
use json::JsonScanner;
use mime_guess::mime::{self, Mime};

/// No rule can have a name this long, so a longer one is cut without matching another.
const MAX_VALUE_BYTES: usize = 2 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Scanned {
    Found(Value),
    Absent,
    NeedsMore,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Value {
    Text(String),
    Flag(bool),
    Other,
}

/// A scanner looks for one field, and goes on where it stopped each time that it is shown a longer start of the body.
pub(super) enum Scanner {
    Json(JsonScanner),
    Form(Box<FormScanner>),
}

impl Scanner {
    /// All but a multipart form is taken for JSON, since servers accept that under any type, such as curl's default.
    pub(super) fn new(content_type: Option<&str>, name: &'static str) -> Self {
        let content_type = content_type.and_then(|it| it.parse::<Mime>().ok());
        let form = content_type.filter(|it| it.essence_str() == mime::MULTIPART_FORM_DATA.essence_str());
        match form.as_ref().and_then(|form| form.get_param(mime::BOUNDARY)) {
            Some(boundary) => Self::Form(Box::new(FormScanner::new(boundary.as_str(), name))),
            None => Self::Json(JsonScanner::new(name)),
        }
    }

    pub(super) fn scan(&mut self, body: &[u8]) -> Scanned {
        match self {
            Self::Json(scanner) => scanner.scan(body),
            Self::Form(scanner) => scanner.scan(body),
        }
    }
}
