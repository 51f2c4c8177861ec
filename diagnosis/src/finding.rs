//! The result of a rule: what is wrong with a route, and how to fix it.

use std::fmt;

pub(crate) const CREATE_IT: &str = "Create it, or name another.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The reason of the condition that reports this finding, such as `PortNotFound`.
    pub reason: &'static str,
    pub message: String,
    /// This is `None` when the message was worded elsewhere, and holds its own advice.
    pub fix: Option<String>,
}

impl Finding {
    pub fn new(reason: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { reason, message: message.into(), fix: Some(fix.into()) }
    }

    /// Returns a finding that is displayed as `text`, with nothing added.
    pub fn verbatim(reason: &'static str, text: impl fmt::Display) -> Self {
        Self { reason, message: text.to_string(), fix: None }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(f, "{}. {fix}", self.message.trim_end_matches('.')),
            None => f.write_str(&self.message),
        }
    }
}
