//! One rule of a route, with its patterns in the form that requests are compared in.

use std::{fmt, sync::Arc};

use http::HeaderName;

use super::Findings;
use crate::{
    crd::HeaderCondition,
    request::{HeaderLines, Model, RequestTarget, is_segment_prefix, normalize_host, trim_slashes},
};

/// A rule's hosts and paths multiply, and finding a route's conflicts takes time for every pair.
const MAX_PAIRS_PER_ROUTE: usize = 10_000;

/// A rule matches a request when one host, one path, all headers and its model do. `hosts` and `paths` are never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub hosts: Vec<HostPattern>,
    /// Path prefixes without their outer slashes, sorted. The empty prefix matches every path.
    pub paths: Vec<Arc<[u8]>>,
    pub headers: Arc<[HeaderMatch]>,
    /// The names are sorted. Without any, the body does not matter.
    pub models: Box<[Box<str>]>,
}

/// How a request compares with a rule: the most specific matching host and prefix, and the first unmet header.
pub struct Fit<'a> {
    pub rule: &'a Rule,
    pub host: Option<&'a HostPattern>,
    pub prefix: Option<&'a [u8]>,
    pub unmet: Option<&'a HeaderMatch>,
    pub takes_model: bool,
}

impl RequestTarget<'_> {
    pub fn fit<'r>(&self, rule: &'r Rule) -> Fit<'r> {
        let hosts = rule.hosts.iter().filter(|pattern| pattern.matches(self.host()));
        let prefixes =
            rule.paths.iter().map(|path| &**path).filter(|prefix| is_segment_prefix(prefix, self.path()));
        Fit {
            rule,
            host: hosts.max_by_key(|pattern| pattern.specificity()),
            prefix: prefixes.max_by_key(|prefix| prefix.len()),
            unmet: rule.headers.iter().find(|header| !header.matches(self.headers)),
            takes_model: rule.takes(self.model),
        }
    }

    /// Returns whether the request matches the rule, however its dot segments are read.
    pub fn satisfies(&self, rule: &Rule) -> bool {
        let mut readings = [self.path()].into_iter().chain(self.resolved.iter().map(Vec::as_slice));
        rule.takes(self.model) && readings.all(|path| rule.matches(self.host(), path, self.headers))
    }
}

impl Rule {
    pub(super) fn matches(&self, host: &str, path: &[u8], headers: &dyn HeaderLines) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
            && self.paths.iter().any(|prefix| is_segment_prefix(prefix, path))
            && self.headers.iter().all(|header| header.matches(headers))
    }

    pub(crate) fn takes(&self, model: Model<&str>) -> bool {
        self.models.is_empty()
            || match model {
                Model::Unread => true,
                Model::Absent => false,
                Model::Named(name) => self.models.binary_search_by(|other| (**other).cmp(name)).is_ok(),
            }
    }

    /// Returns whether this rule's headers and models admit every request that those of `other` do.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let takes_all = || other.models.iter().all(|name| self.takes(Model::Named(name)));
        self.headers.iter().all(|wanted| other.headers.iter().any(|header| header.implies(wanted)))
            && (self.models.is_empty() || !other.models.is_empty() && takes_all())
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
        Some(Self { hosts, paths, headers, models: Box::default() })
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum HostPattern {
    Exact(Arc<str>),
    /// The part after `*`, leading dot included.
    #[display("*{_0}")]
    Suffix(Arc<str>),
    #[display("*")]
    Any,
}

impl HostPattern {
    pub(crate) fn new(pattern: &str) -> Self {
        match &*normalize_host(pattern) {
            "" | "*" => Self::Any,
            host if host.starts_with("*.") => Self::Suffix(host[1..].into()),
            host => Self::Exact(host.into()),
        }
    }

    /// Ranks the patterns that match one host. The highest value wins.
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
    /// The value that one line of the header must equal. With `None`, the header only has to be present.
    pub value: Option<Box<str>>,
}

impl fmt::Display for HeaderMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}: {value}", self.name),
            None => f.write_str(self.name.as_str()),
        }
    }
}

impl HeaderMatch {
    pub(crate) fn matches(&self, headers: &dyn HeaderLines) -> bool {
        headers.has_line(&self.name, self.value.as_deref())
    }

    /// Returns whether every request that satisfies `self` also satisfies `other`.
    fn implies(&self, other: &Self) -> bool {
        self.name == other.name && (other.value.is_none() || self.value == other.value)
    }
}
