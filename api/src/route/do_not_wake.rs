//! The requests that may not wake a route, such as those of crawlers and scanners.

use super::{Findings, Rule};
use crate::{crd, request::RequestTarget};

/// Only this much of a `User-Agent` is searched, which bounds the work that one request can cause.
const MAX_USER_AGENT: usize = 512;

/// A request matches if it meets every condition. An empty list is no condition.
#[derive(Clone, Debug, PartialEq)]
pub struct DoNotWake {
    paths: Rule,
    methods: Vec<String>,
    /// These are in lower case.
    user_agents: Vec<String>,
}

impl DoNotWake {
    pub(super) fn fold(field: &str, given: crd::DoNotWakeRule, findings: &mut Findings) -> Option<Self> {
        let paths = given.paths.unwrap_or_default();
        let methods = given.methods.unwrap_or_default();
        let user_agents =
            Vec::from_iter(given.user_agents.iter().flatten().map(|it| it.to_ascii_lowercase()));
        if paths.is_empty() && methods.is_empty() && user_agents.is_empty() {
            findings.warn(field, "has no paths, methods or userAgents, and is ignored");
            return None;
        }
        let paths = Rule::fold(field, &[], paths.iter().map(|path| path.value.as_str()), &[], findings)?;
        Some(Self { paths, methods, user_agents })
    }

    /// `user_agent` is empty for a request that has none.
    pub fn any_matches(rules: &[Self], target: &RequestTarget<'_>, method: &str, user_agent: &[u8]) -> bool {
        let user_agent = &user_agent[..user_agent.len().min(MAX_USER_AGENT)];
        let user_agent = String::from_utf8_lossy(user_agent).to_ascii_lowercase();
        let is_named =
            |part: &String| if part.is_empty() { user_agent.is_empty() } else { user_agent.contains(part) };
        rules.iter().any(|Self { paths, methods, user_agents }| {
            (methods.is_empty() || methods.iter().any(|named| named.eq_ignore_ascii_case(method)))
                && (user_agents.is_empty() || user_agents.iter().any(is_named))
                && target.satisfies(paths)
        })
    }
}
