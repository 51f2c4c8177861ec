//! The result of `rouse explain`, and its form as text.

use std::fmt;

use rouse_api::{ObjectKey, route::RouteKind};
use rouse_diagnosis::chain::Link;
use serde::Serialize;

use crate::output::printable;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    pub(super) winner: Option<Candidate>,
    /// What the client gets, if the app does not answer the request.
    pub(super) answer: Option<String>,
    pub(super) nearly_matched: Vec<Candidate>,
    pub(super) chain: Vec<Link>,
    /// Where the time of the last wake went.
    pub(super) last_wake: Option<String>,
    pub(super) sleep: Vec<String>,
    pub(super) warnings: Vec<String>,
}

/// A route, and the reason that it gets the request or does not.
#[derive(Serialize)]
pub(super) struct Candidate {
    kind: String,
    pub(super) route: String,
    reason: String,
}

impl Candidate {
    pub(super) fn new(kind: RouteKind, key: &ObjectKey, reason: impl Into<String>) -> Self {
        Self { kind: kind.to_string(), route: key.to_string(), reason: reason.into() }
    }
}

impl Explanation {
    /// Returns the name and the fix of the first link that keeps the app from waking.
    fn first_fix(&self) -> Option<(&str, &str)> {
        self.chain.iter().find_map(|link| Some((link.name, link.outcome.fix.as_deref()?)))
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.winner.is_some() && self.first_fix().is_none()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Candidate { kind, route, reason }) = &self.winner {
            writeln!(f, "{}", printable(&format!("{kind} {route} wins: {reason}.")))?;
        }
        if let Some(answer) = &self.answer {
            let full_stop = if answer.ends_with('?') { "" } else { "." };
            writeln!(f, "The client gets {}{full_stop}", printable(answer))?;
        }
        let near = self.nearly_matched.iter().map(|it| format!("{} {}: {}", it.kind, it.route, it.reason));
        let links = self.chain.iter().map(|Link { name, outcome, .. }| {
            // The derived `Display` ignores a width.
            let mark = outcome.state.to_string();
            format!("{mark:9}{name:14}{}", outcome.message)
        });
        let sections = [
            ("Nearly matched", near.collect()),
            ("Waking", links.collect()),
            ("Fix this first", Vec::from_iter(self.first_fix().map(|(name, fix)| format!("{name}: {fix}")))),
            ("Where the time went", Vec::from_iter(self.last_wake.clone())),
            ("Sleeping", self.sleep.clone()),
            ("Warnings", self.warnings.clone()),
        ];
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(f, "\n{title}")?;
            lines.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
        }
        Ok(())
    }
}
