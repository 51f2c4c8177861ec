//! A request's target. `Uri` refuses some that clients send and servers accept, such as `/?q="a"`.

use http::{
    Uri,
    uri::{Authority, PathAndQuery, Scheme},
};
use percent_encoding::percent_encode_byte;

#[derive(Clone, Debug)]
pub struct Target(Form);

#[derive(Clone, Debug)]
enum Form {
    Text { authority: Option<Box<str>>, path_and_query: Box<str> },
    Uri(Uri),
}

impl Target {
    /// Takes a target as a request line has it. A fragment is dropped, because servers disagree on whether it is part
    /// of the path, and one of them would see another path than the one that was routed.
    pub(crate) fn new(text: &str) -> Self {
        let text = text.split_once('#').map_or(text, |(before, _)| before);
        let absolute = (!text.starts_with('/')).then(|| text.split_once("://")).flatten();
        let Some((_, rest)) = absolute.filter(|(scheme, _)| scheme.parse::<Scheme>().is_ok()) else {
            return Self(Form::Text { authority: None, path_and_query: text.into() });
        };
        let (authority, path_and_query) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        Self::with_slash(Some(authority), path_and_query)
    }

    /// `http://host?query` has an empty path, which no version of HTTP may send on.
    fn with_slash(authority: Option<&str>, path_and_query: &str) -> Self {
        let slash = if path_and_query.starts_with('/') { "" } else { "/" };
        let path_and_query = [slash, path_and_query].concat().into();
        Self(Form::Text { authority: authority.map(Into::into), path_and_query })
    }

    pub fn authority(&self) -> Option<&str> {
        match &self.0 {
            Form::Text { authority, .. } => authority.as_deref(),
            Form::Uri(uri) => uri.authority().map(Authority::as_str),
        }
    }

    pub fn path_and_query(&self) -> &str {
        match &self.0 {
            Form::Text { path_and_query, .. } => path_and_query,
            Form::Uri(uri) => uri.path_and_query().map_or("", PathAndQuery::as_str),
        }
    }

    pub fn path(&self) -> &str {
        match &self.0 {
            Form::Text { path_and_query: text, .. } => {
                &text[..text.bytes().position(|byte| byte == b'?').unwrap_or(text.len())]
            }
            Form::Uri(uri) => uri.path(),
        }
    }

    /// Returns the target as h2 takes it. `authority` is asked only if the target does not suit as it is.
    pub fn to_uri(&self, scheme: Scheme, authority: impl FnOnce() -> String) -> Result<Uri, http::Error> {
        if let Form::Uri(uri) = &self.0
            && uri.scheme() == Some(&scheme)
        {
            return Ok(uri.clone());
        }
        Uri::builder().scheme(scheme).authority(authority()).path_and_query(self.escaped()).build()
    }

    /// Escapes the few characters that `Uri` refuses, which a server decodes to the same target.
    fn escaped(&self) -> String {
        let path_length = self.path().len();
        let mut escaped = String::new();
        for (index, character) in self.path_and_query().char_indices() {
            match (character, index < path_length) {
                ('<' | '>', _) | ('`', true) | ('"', false) => {
                    escaped.push_str(percent_encode_byte(character as u8));
                }
                _ => escaped.push(character),
            }
        }
        escaped
    }
}

impl From<Uri> for Target {
    fn from(uri: Uri) -> Self {
        match uri.path_and_query().map(PathAndQuery::as_str) {
            Some(query) if query.starts_with('?') => {
                Self::with_slash(uri.authority().map(Authority::as_str), query)
            }
            _ => Self(Form::Uri(uri)),
        }
    }
}
