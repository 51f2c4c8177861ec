//! Writes a head, and the framing of its body. The two always agree, whatever the headers say about a length.

use std::io::Write;

use http::{HeaderMap, StatusCode, Version};

use super::{Error, Framing};
use crate::{
    Headers, Request, Response,
    headers::{Form, write_line, write_title_case_line},
};

/// This leaves room for a first line and a small body, and for the lines of a map, whose size is not known.
const SPARE_BYTES: usize = 512;

/// Writes a request as HTTP/1.1. A body of unknown `length` is chunked.
pub fn write_request(out: &mut Vec<u8>, request: &Request, length: Option<u64>) -> Encoder {
    let target = request.target.path_and_query();
    reserve(out, &request.headers, target.len());
    out.extend_from_slice(request.method.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(target.as_bytes());
    out.extend_from_slice(b" HTTP/1.1\r\n");
    let framing = length.map_or(Framing::Chunked, Framing::Length);
    // A request that declares no length has no body, unlike a response.
    write_headers(out, &request.headers, framing, length != Some(0));
    Encoder(framing)
}

pub fn write_response(
    out: &mut Vec<u8>,
    version: Version,
    response: &Response<()>,
    framing: Framing,
) -> Encoder {
    let Response { status, reason, headers, .. } = response;
    reserve(out, headers, 0);
    out.extend_from_slice(if version == Version::HTTP_10 { b"HTTP/1.0 " } else { b"HTTP/1.1 " });
    out.extend_from_slice(status.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(reason.as_deref().or(status.canonical_reason()).unwrap_or_default().as_bytes());
    out.extend_from_slice(b"\r\n");
    // These statuses must not have a length at all (RFC 9110, section 8.6), and neither has a body that a close ends.
    let has_no_length = status.is_informational() || *status == StatusCode::NO_CONTENT;
    write_headers(out, headers, if has_no_length { Framing::UntilClose } else { framing }, true);
    Encoder(framing)
}

fn reserve(out: &mut Vec<u8>, headers: &Headers, more: usize) {
    let lines = if let Form::Lines(lines) = &headers.0 { lines.most_bytes() } else { 0 };
    out.reserve(lines + more + SPARE_BYTES);
}

fn write_headers(out: &mut Vec<u8>, headers: &Headers, framing: Framing, must_declare: bool) {
    let mut digits = itoa::Buffer::new();
    let mut length = if let Framing::Length(length) = framing { Some(digits.format(length)) } else { None };
    let is_framing = |name: &[u8]| match name {
        b"transfer-encoding" => true,
        b"content-length" => framing != Framing::Bodiless,
        _ => false,
    };
    let had_length = match &headers.0 {
        Form::Lines(lines) => {
            for (name, line) in lines.whole() {
                if !is_framing(name) {
                    out.extend_from_slice(line);
                } else if let Some(length) = length.take_if(|_| name == b"content-length") {
                    write_line(out, &line[..name.len()], length.as_bytes());
                }
            }
            false
        }
        Form::Map(map) => {
            for (name, value) in map.iter().filter(|(name, _)| !is_framing(name.as_ref())) {
                write_title_case_line(out, name.as_ref(), value.as_bytes());
            }
            map.contains_key(http::header::CONTENT_LENGTH)
        }
    };
    if let Some(length) = length.filter(|_| must_declare || had_length) {
        write_line(out, b"Content-Length", length.as_bytes());
    } else if framing == Framing::Chunked {
        out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
    }
    out.extend_from_slice(b"\r\n");
}

/// An encoder frames a body as its head has promised, and fails if the body breaks that promise.
#[derive(Debug)]
pub struct Encoder(Framing);

impl Encoder {
    /// Writes what has to precede `length` bytes of the body, and returns what has to follow them.
    pub fn frame(&mut self, out: &mut Vec<u8>, length: usize) -> Result<&'static [u8], Error> {
        match &mut self.0 {
            // An empty chunk would end the body.
            _ if length == 0 => {}
            Framing::Bodiless => return Err(Error::WrongLength),
            Framing::Length(left) => *left = left.checked_sub(length as u64).ok_or(Error::WrongLength)?,
            Framing::UntilClose => {}
            Framing::Chunked => {
                // Writing to a vector cannot fail.
                let _ = write!(out, "{length:X}\r\n");
                return Ok(b"\r\n");
            }
        }
        Ok(b"")
    }

    /// Ends the body. Only a chunked one can have trailers.
    pub fn end(&self, out: &mut Vec<u8>, trailers: Option<&HeaderMap>) -> Result<(), Error> {
        match self.0 {
            Framing::Length(1..) => return Err(Error::WrongLength),
            Framing::Chunked => {
                out.extend_from_slice(b"0\r\n");
                for (name, value) in trailers.into_iter().flatten() {
                    write_title_case_line(out, name.as_ref(), value.as_bytes());
                }
                out.extend_from_slice(b"\r\n");
            }
            _ => {}
        }
        Ok(())
    }
}
