//! The key under which claims to a host, a wildcard or the catch-all are recorded.

use std::{borrow::Borrow, fmt, sync::Arc};

use crate::{request::wildcard_suffixes, route::HostPattern};

const LONGEST_DNS_NAME: usize = 253;
pub(crate) const CATCH_ALL: &str = "";

/// A host pattern as text, so that the parts of a request's host can be looked up without a copy.
///
/// A wildcard is its suffix with the leading dot, and the catch-all is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(Arc<str>);

impl Host {
    pub fn of(pattern: &HostPattern) -> Self {
        match pattern {
            HostPattern::Exact(text) | HostPattern::Suffix(text) => Self(text.clone()),
            HostPattern::Any => Self(CATCH_ALL.into()),
        }
    }

    /// Reads a host from a record. Normalising the text again could turn it into another namespace's host.
    pub(crate) fn from_record(text: &str) -> Self {
        Self(text.strip_prefix('*').unwrap_or(text).into())
    }

    /// Returns whether a record can store this host, which is true of every DNS name and IP address.
    pub fn is_recordable(&self) -> bool {
        self.0.len() <= LONGEST_DNS_NAME && self.0.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'*')
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.starts_with('.')
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Returns `host` and then the suffix of each wildcard that covers it, narrowest first.
pub(crate) fn covering(host: &str) -> impl Iterator<Item = &str> {
    [host].into_iter().chain(wildcard_suffixes(host))
}

/// Returns whether `pattern` is a wildcard over unrelated parties' names, as `*.com` and `*.svc.cluster.local` are.
pub(crate) fn is_public_wildcard(pattern: &str) -> bool {
    pattern.strip_prefix('.').is_some_and(|suffix| {
        ["cluster.local", "svc.cluster.local"].contains(&suffix) || psl::suffix_str(suffix) == Some(suffix)
    })
}

impl Borrow<str> for Host {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let star = if self.0.is_empty() || self.is_wildcard() { "*" } else { "" };
        write!(f, "{star}{}", self.0)
    }
}
