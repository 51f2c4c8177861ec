//! One link of the chain, and the outcome of checking it.

use serde::Serialize;

use crate::{Finding, status::StoredCondition};

/// The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// The object could not be read, or is still changing.
    Unknown,
    /// The link is probably wrong, but can work.
    Doubtful,
    /// The object is not in the files, though it may exist elsewhere.
    #[display("MISSING")]
    Missing,
    #[display("PAUSED")]
    Paused,
    #[display("BROKEN")]
    Broken,
}

#[derive(Serialize)]
pub struct Link {
    pub name: &'static str,
    /// The route's field that `rouse check` points to when the link is at fault.
    #[serde(skip)]
    pub(crate) field: &'static str,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize)]
pub struct Outcome {
    pub state: State,
    #[serde(rename = "finding")]
    pub message: String,
    /// Only a link that keeps the app from waking has a fix.
    pub fix: Option<String>,
}

impl Outcome {
    pub(super) fn new(state: State, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), fix: None }
    }

    pub(super) fn ok(message: impl Into<String>) -> Self {
        Self::new(State::Ok, message)
    }

    pub(super) fn broken(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { state: State::Broken, message: message.into(), fix: Some(fix.into()) }
    }
}

impl From<Finding> for Outcome {
    fn from(Finding { message, fix, .. }: Finding) -> Self {
        Self { state: State::Broken, message, fix }
    }
}

/// The message of a route's false condition has its fix in it.
impl From<StoredCondition<'_>> for Outcome {
    fn from(condition: StoredCondition<'_>) -> Self {
        Self::broken(format!("the operator reports {}", condition.reason), condition.message)
    }
}
