//! Puts a request's host and path into the form that patterns are compared with.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};

/// No DNS name is longer than this, and the limit bounds the work that a host of many labels can cause.
const LONGEST_SUFFIX: usize = 253;

/// A request's headers, in whatever form its reader keeps them.
pub trait HeaderLines: Sync {
    /// Returns whether the header has a line, which has to equal `value` if that is given.
    fn has_line(&self, name: &HeaderName, value: Option<&str>) -> bool;
}

impl HeaderLines for HeaderMap {
    fn has_line(&self, name: &HeaderName, value: Option<&str>) -> bool {
        self.get_all(name).iter().any(|line| value.is_none_or(|value| line == value))
    }
}

/// The parts of a request that routes match on.
pub struct RequestTarget<'a> {
    host: Cow<'a, str>,
    decoded: Cow<'a, [u8]>,
    /// The paths that a backend could arrive at by resolving `.` and `..`. The list is empty without such segments.
    pub(crate) resolved: Vec<Vec<u8>>,
    pub(crate) headers: &'a dyn HeaderLines,
    pub(crate) model: Model<&'a str>,
}

/// What is known of the model that a request's body names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Model<S> {
    /// Every rule's models match, so that the body is read only if such a rule would win.
    #[default]
    Unread,
    Absent,
    Named(S),
}

impl Model<String> {
    pub fn as_deref(&self) -> Model<&str> {
        match self {
            Self::Unread => Model::Unread,
            Self::Absent => Model::Absent,
            Self::Named(name) => Model::Named(name),
        }
    }
}

impl<S> From<Option<S>> for Model<S> {
    fn from(name: Option<S>) -> Self {
        name.map_or(Self::Absent, Self::Named)
    }
}

impl<'a> RequestTarget<'a> {
    /// Takes an `authority`, which may have a port, and the `path` as it was sent, without the query.
    pub fn new(authority: &'a str, path: &'a str, headers: &'a dyn HeaderLines) -> Self {
        let decoded = decode(path.as_bytes());
        let mut resolved = Vec::new();
        if decoded.contains(&b'.') && segments(&decoded).any(|segment| segment == b"." || segment == b"..") {
            // Backends differ on whether `%2F` separates and on whether `//` is one slash or two.
            let split_before_decoding: Vec<_> = segments(path.as_bytes()).map(decode).collect();
            for merge_slashes in [false, true] {
                resolved.push(resolve(segments(&decoded), merge_slashes));
                resolved.push(resolve(split_before_decoding.iter().map(|segment| &**segment), merge_slashes));
            }
        }
        Self { host: normalize_host(authority), decoded, resolved, headers, model: Model::Unread }
    }

    pub fn with_model(self, model: Model<&'a str>) -> Self {
        Self { model, ..self }
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// Returns the percent-decoded path without its outer slashes.
    pub fn path(&self) -> &[u8] {
        trim_slashes(&self.decoded)
    }
}

/// Returns what follows the `*` of each wildcard that covers `host`, narrowest first.
pub(crate) fn wildcard_suffixes(host: &str) -> impl Iterator<Item = &str> {
    let dots = host.match_indices('.').map(|(dot, _)| dot);
    dots.filter(|&dot| dot > 0 && host.len() - dot <= LONGEST_SUFFIX).map(|dot| &host[dot..])
}

fn decode(bytes: &[u8]) -> Cow<'_, [u8]> {
    if bytes.contains(&b'%') { percent_encoding::percent_decode(bytes).into() } else { bytes.into() }
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

fn resolve<'a>(segments: impl Iterator<Item = &'a [u8]>, merge_slashes: bool) -> Vec<u8> {
    let mut kept = Vec::new();
    for segment in segments {
        match segment {
            b"." => {}
            b"" if merge_slashes => {}
            b".." => drop(kept.pop()),
            segment => kept.push(segment),
        }
    }
    trim_slashes(&kept.join(&b'/')).to_vec()
}

/// Drops the port, an IPv6 literal's brackets and a trailing dot, and lowers the case.
pub(crate) fn normalize_host(authority: &str) -> Cow<'_, str> {
    if authority.bytes().all(|byte| byte != b':' && byte != b'[' && !byte.is_ascii_uppercase()) {
        return authority.strip_suffix('.').unwrap_or(authority).into();
    }
    let host = match authority.strip_prefix('[') {
        Some(literal) => literal.split_once(']').map_or(authority, |(address, _)| address),
        // Text with several colons is a bare IPv6 address, as a route's host pattern may be.
        None => match authority.split_once(':') {
            Some((host, port)) if !port.contains(':') => host,
            _ => authority,
        },
    };
    let host = host.strip_suffix('.').unwrap_or(host);
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    }
}

pub(crate) fn trim_slashes(mut path: &[u8]) -> &[u8] {
    while let [b'/', rest @ ..] | [rest @ .., b'/'] = path {
        path = rest;
    }
    path
}

/// Returns whether the first `length` bytes of the path are whole segments.
pub(crate) fn ends_segment(path: &[u8], length: usize) -> bool {
    length == 0 || path.get(length).is_none_or(|&byte| byte == b'/')
}

pub(crate) fn is_segment_prefix(prefix: &[u8], path: &[u8]) -> bool {
    path.starts_with(prefix) && ends_segment(path, prefix.len())
}
