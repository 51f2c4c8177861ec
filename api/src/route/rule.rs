//! One rule of a route, with its patterns in the form that requests are compared in.

use std::{fmt, sync::Arc};

use http::{HeaderMap, HeaderName};

use super::Findings;
use crate::{
    crd::HeaderCondition,
    table::{is_prefix, normalize_host, trim_slashes},
};

/// A rule's hosts and paths multiply, and finding a route's conflicts takes time for every pair.
const MAX_PAIRS_PER_ROUTE: usize = 10_000;

/// Matches when one host, one path and all headers do. `hosts` and `paths` are never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub hosts: Vec<HostPattern>,
    /// Prefixes without their outer slashes. They are sorted, and the empty one matches every path.
    pub paths: Vec<Arc<[u8]>>,
    pub headers: Arc<[HeaderMatch]>,
}

/// The parts of a rule that a request meets. Of hosts and prefixes, the closest.
pub struct Fit<'a> {
    pub rule: &'a Rule,
    pub host: Option<&'a HostPattern>,
    pub prefix: Option<&'a [u8]>,
    pub unmet: Option<&'a HeaderMatch>,
}

impl Rule {
    /// `host` and `path` are in the forms that [`RequestTarget`](crate::table::RequestTarget) holds.
    pub(crate) fn fit(&self, host: &str, path: &[u8], headers: &HeaderMap) -> Fit<'_> {
        Fit {
            rule: self,
            host: self.hosts.iter().filter(|pattern| pattern.matches(host)).max_by_key(|it| it.specificity()),
            prefix: self
                .paths
                .iter()
                .map(|it| &**it)
                .filter(|prefix| is_prefix(prefix, path))
                .max_by_key(|it| it.len()),
            unmet: self.headers.iter().find(|header| !header.matches(headers)),
        }
    }

    pub(crate) fn matches(&self, host: &str, path: &[u8], headers: &HeaderMap) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
            && self.paths.iter().any(|prefix| is_prefix(prefix, path))
            && self.headers.iter().all(|header| header.matches(headers))
    }

    /// Returns `None` for a rule that no request can satisfy.
    pub(super) fn fold<'a>(
        field: &str,
        hosts: &[String],
        paths: impl Iterator<Item = &'a str>,
        headers: &[HeaderCondition],
        findings: &mut Findings,
    ) -> Option<Self> {
        for (index, host) in hosts.iter().enumerate() {
            if host.contains('/') || host.strip_prefix("*.").unwrap_or(host).contains('*') && host != "*" {
                let message = format!("{host:?} matches no request; write a name, *.suffix or *");
                findings.warn(format!("{field}.hosts[{index}]"), message);
            }
        }
        let hosts = distinct_or(hosts.iter().map(|host| HostPattern::new(host)), HostPattern::Any);
        let paths = distinct_or(paths.map(|path| trim_slashes(path.as_bytes()).into()), Arc::default());
        let headers = findings.optional("the rule", |findings| {
            let fold = |(index, header): (usize, &HeaderCondition)| {
                let name = HeaderName::try_from(&header.name).map_err(|_| {
                    let message = format!("{:?} is not a header name", header.name);
                    findings.error(format!("{field}.headers[{index}].name"), message);
                });
                Some(HeaderMatch { name: name.ok()?, value: header.value.as_deref().map(Into::into) })
            };
            headers.iter().enumerate().filter_map(fold).collect()
        })?;
        Some(Self { hosts, paths, headers })
    }

    pub(super) fn check_size(field: &str, rules: &[Self], findings: &mut Findings) {
        let pairs: usize = rules.iter().map(|rule| rule.hosts.len() * rule.paths.len()).sum();
        if pairs > MAX_PAIRS_PER_ROUTE {
            let message = format!("{pairs} host and path pairs exceed the limit of {MAX_PAIRS_PER_ROUTE}");
            findings.error(field, message);
        }
    }
}

fn distinct_or<T: Ord>(items: impl Iterator<Item = T>, default: T) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_unstable();
    items.dedup();
    if items.is_empty() { vec![default] } else { items }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostPattern {
    Exact(Arc<str>),
    /// The part after `*`, leading dot included.
    Suffix(Arc<str>),
    Any,
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Suffix(suffix) => write!(f, "*{suffix}"),
            Self::Any => f.write_str("*"),
        }
    }
}

impl HostPattern {
    pub(crate) fn new(pattern: &str) -> Self {
        match &*normalize_host(pattern) {
            "" | "*" => Self::Any,
            host if host.starts_with("*.") => Self::Suffix(host[1..].into()),
            host => Self::Exact(host.into()),
        }
    }

    /// Of two that match one host, the higher wins.
    pub fn specificity(&self) -> usize {
        match self {
            Self::Exact(_) => usize::MAX,
            Self::Suffix(suffix) => suffix.len(),
            Self::Any => 0,
        }
    }

    fn matches(&self, host: &str) -> bool {
        match self {
            Self::Exact(name) => **name == *host,
            Self::Suffix(suffix) => host.len() > suffix.len() && host.ends_with(&**suffix),
            Self::Any => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderMatch {
    pub name: HeaderName,
    /// `None` asks only for presence.
    pub value: Option<Box<str>>,
}

impl fmt::Display for HeaderMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_str())?;
        self.value.iter().try_for_each(|value| write!(f, ": {value}"))
    }
}

impl HeaderMatch {
    pub(crate) fn matches(&self, headers: &HeaderMap) -> bool {
        let mut lines = headers.get_all(&self.name).iter();
        lines.any(|line| self.value.as_deref().is_none_or(|value| line.as_bytes() == value.as_bytes()))
    }

    /// Whether every request that satisfies `self` also satisfies `other`.
    pub(crate) fn implies(&self, other: &Self) -> bool {
        self.name == other.name && (other.value.is_none() || self.value == other.value)
    }
}
