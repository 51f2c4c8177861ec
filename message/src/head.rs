//! Requests and responses. Unlike those of the `http` crate, they keep all that an HTTP/1 peer has written.

use http::{Method, StatusCode, Version};

use crate::{Headers, Target};

/// A request's head. Its body travels apart, because the head may be sent to several pods in turn.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub target: Target,
    pub version: Version,
    pub headers: Headers,
}

impl From<http::request::Parts> for Request {
    fn from(parts: http::request::Parts) -> Self {
        Self {
            method: parts.method,
            target: parts.uri.into(),
            version: parts.version,
            headers: parts.headers.into(),
        }
    }
}

#[derive(Debug)]
pub struct Response<B> {
    pub status: StatusCode,
    /// The reason phrase is kept only if it is not the status's usual one.
    pub reason: Option<Box<str>>,
    pub headers: Headers,
    pub body: B,
}

impl<B> Response<B> {
    pub fn new(status: StatusCode, body: B) -> Self {
        Self { status, reason: None, headers: Headers::default(), body }
    }

    /// Returns whether another response to the same request will follow this one.
    pub fn is_interim(&self) -> bool {
        self.status.is_informational() && self.status != StatusCode::SWITCHING_PROTOCOLS
    }

    pub fn map<C>(self, change: impl FnOnce(B) -> C) -> Response<C> {
        Response { status: self.status, reason: self.reason, headers: self.headers, body: change(self.body) }
    }

    pub fn into_parts(self) -> (Response<()>, B) {
        let Self { status, reason, headers, body } = self;
        (Response { status, reason, headers, body: () }, body)
    }
}

impl<B> From<http::Response<B>> for Response<B> {
    fn from(response: http::Response<B>) -> Self {
        let (parts, body) = response.into_parts();
        Self { status: parts.status, reason: None, headers: parts.headers.into(), body }
    }
}

impl<B> From<Response<B>> for http::Response<B> {
    fn from(response: Response<B>) -> Self {
        let mut converted = Self::new(response.body);
        *converted.status_mut() = response.status;
        *converted.headers_mut() = response.headers.into();
        converted
    }
}
