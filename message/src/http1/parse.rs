//! Turns the bytes of a head into a message.

use std::mem::MaybeUninit;

use http::{Method, StatusCode, Version};
use httparse::{ParserConfig, Status};

use super::Error;
use crate::{
    Headers, MAX_HEAD_BYTES, MAX_HEADERS, Request, Response, Target,
    headers::{Form, Lines},
};

/// These are the longest target and the longest name that h2 can take.
const MAX_TARGET_BYTES: usize = u16::MAX as usize - 1;
const MAX_NAME_BYTES: usize = u16::MAX as usize;

/// Returns a request and the length of its head, or `None` if that has not arrived whole.
pub fn parse_request(bytes: &[u8]) -> Result<Option<(Request, usize)>, Error> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut []);
    let status = ParserConfig::default()
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .parse_request_with_uninit_headers(&mut parsed, within_limit(bytes), &mut headers)?;
    let (Status::Complete(length), Some(method), Some(target)) = (status, parsed.method, parsed.path) else {
        return needs_more(bytes);
    };
    if target.len() > MAX_TARGET_BYTES {
        return Err(Error::TargetTooLong);
    }
    let request = Request {
        method: Method::from_bytes(method.as_bytes()).map_err(|_| httparse::Error::Token)?,
        target: Target::new(target),
        version: version(parsed.version),
        headers: Headers(Form::Lines(lines(parsed.headers)?)),
    };
    Ok(Some((request, length)))
}

/// Returns a response and the length of its head, or `None` if that has not arrived whole. The version stands in for
/// the body, because it is needed to find that.
pub fn parse_response(bytes: &[u8]) -> Result<Option<(Response<Version>, usize)>, Error> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    // RFC 9112, sections 5.1 and 5.2, let a proxy mend both of these faults in a response.
    let status = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut parsed, within_limit(bytes), &mut headers)?;
    let (Status::Complete(length), Some(code)) = (status, parsed.code) else { return needs_more(bytes) };
    let status = StatusCode::from_u16(code).map_err(|_| httparse::Error::Status)?;
    let mut lines = lines(parsed.headers)?;
    let usual_line_ends = parsed.headers.len() + 2;
    if memchr::memchr_iter(b'\n', &bytes[..length]).count() > usual_line_ends {
        lines.unfold();
    }
    let response = Response {
        status,
        reason: parsed.reason.filter(|reason| Some(*reason) != status.canonical_reason()).map(Into::into),
        headers: Headers(Form::Lines(lines)),
        body: version(parsed.version),
    };
    Ok(Some((response, length)))
}

/// Parses a whole block of trailers, with its empty line.
pub(super) fn parse_trailers(block: &[u8]) -> Result<Headers, Error> {
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    match httparse::parse_headers(block, &mut headers)? {
        Status::Complete((length, parsed)) if length == block.len() => {
            Ok(Headers(Form::Lines(lines(parsed)?)))
        }
        _ => Err(Error::Chunk),
    }
}

fn within_limit(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(MAX_HEAD_BYTES)]
}

fn needs_more<T>(bytes: &[u8]) -> Result<Option<T>, Error> {
    if bytes.len() < MAX_HEAD_BYTES { Ok(None) } else { Err(Error::TooLarge) }
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}

fn lines(parsed: &[httparse::Header<'_>]) -> Result<Lines, Error> {
    if parsed.iter().any(|header| header.name.len() > MAX_NAME_BYTES) {
        return Err(Error::TooLarge);
    }
    Ok(Lines::new(parsed))
}

/// Watches a growing head for its end, so that one which trickles in is not parsed again for each piece.
#[derive(Default)]
pub struct HeadEnd {
    searched: usize,
}

impl HeadEnd {
    /// Returns whether parsing is worth trying. The first bytes always are, so that nonsense is refused at once.
    pub fn may_have_come(&mut self, bytes: &[u8]) -> bool {
        let searched = std::mem::replace(&mut self.searched, bytes.len());
        let has_empty_line = || {
            let new = &bytes[searched.saturating_sub(2).min(bytes.len())..];
            memchr::memchr_iter(b'\n', new)
                .any(|end| matches!(new[end + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
        };
        !bytes.is_empty() && (searched == 0 || bytes.len() >= MAX_HEAD_BYTES || has_empty_line())
    }
}
