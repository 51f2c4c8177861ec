//! A message's headers, which stay in the form that they came in until a peer needs the other.

mod lines;

use either::Either;
use http::{HeaderMap, HeaderName, HeaderValue};
pub(crate) use lines::{Lines, write_line, write_title_case_line};

/// Every name that these methods give out is in lower case.
#[derive(Clone, Debug)]
pub struct Headers(pub(crate) Form);

#[derive(Clone, Debug)]
pub(crate) enum Form {
    /// HTTP/1 headers keep their order and their spelling.
    Lines(Lines),
    /// h2 gives and takes a map.
    Map(HeaderMap),
}

impl Default for Headers {
    fn default() -> Self {
        HeaderMap::new().into()
    }
}

impl Headers {
    /// Returns the name and the value of each line.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        match &self.0 {
            Form::Lines(lines) => Either::Left(lines.iter()),
            Form::Map(map) => {
                Either::Right(map.iter().map(|(name, value)| (name.as_str().as_bytes(), value.as_bytes())))
            }
        }
    }

    #[inline]
    pub fn get_all<'a, 'name>(
        &'a self,
        name: &'name HeaderName,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'name> {
        match &self.0 {
            Form::Lines(lines) => Either::Left(lines.values(name.as_ref())),
            Form::Map(map) => Either::Right(map.get_all(name).into_iter().map(HeaderValue::as_bytes)),
        }
    }

    /// Returns the header's first line.
    pub fn get(&self, name: &HeaderName) -> Option<&[u8]> {
        match &self.0 {
            Form::Lines(lines) => lines.values(name.as_ref()).next(),
            Form::Map(map) => map.get(name).map(HeaderValue::as_bytes),
        }
    }

    /// Returns the header's first line if that is UTF-8.
    pub fn text(&self, name: &HeaderName) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    pub fn contains(&self, name: &HeaderName) -> bool {
        self.get(name).is_some()
    }

    /// Returns the items of a comma-separated header, over all its lines.
    #[inline]
    pub fn tokens<'a, 'name>(
        &'a self,
        name: &'name HeaderName,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'name> {
        self.get_all(name).flat_map(|line| line.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    }

    pub fn has_token(&self, name: &HeaderName, token: &str) -> bool {
        self.tokens(name).any(|other| other.eq_ignore_ascii_case(token.as_bytes()))
    }

    pub fn append(&mut self, name: HeaderName, value: HeaderValue) {
        match &mut self.0 {
            Form::Lines(lines) => lines.append(name.as_ref(), value.as_bytes()),
            Form::Map(map) => drop(map.append(name, value)),
        }
    }

    /// Leaves the header with this one line, which has the place and the spelling of its first.
    pub fn insert(&mut self, name: HeaderName, value: HeaderValue) {
        match &mut self.0 {
            Form::Lines(lines) => lines.insert(name.as_ref(), value.as_bytes()),
            Form::Map(map) => drop(map.insert(name, value)),
        }
    }

    pub fn remove(&mut self, name: &HeaderName) {
        match &mut self.0 {
            Form::Lines(lines) => lines.remove_where(|other| other == name.as_str().as_bytes()),
            Form::Map(map) => drop(map.remove(name)),
        }
    }

    pub fn remove_where(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        match &mut self.0 {
            Form::Lines(lines) => lines.remove_where(is_unwanted),
            Form::Map(map) => {
                let names = Vec::from_iter(map.keys().filter(|name| is_unwanted(name.as_ref())).cloned());
                for name in names {
                    map.remove(name);
                }
            }
        }
    }

    pub fn to_map(&self) -> HeaderMap {
        match &self.0 {
            Form::Lines(lines) => lines.to_map(),
            Form::Map(map) => map.clone(),
        }
    }
}

impl From<HeaderMap> for Headers {
    fn from(map: HeaderMap) -> Self {
        Self(Form::Map(map))
    }
}

impl From<Headers> for HeaderMap {
    fn from(headers: Headers) -> Self {
        match headers.0 {
            Form::Lines(lines) => lines.to_map(),
            Form::Map(map) => map,
        }
    }
}
