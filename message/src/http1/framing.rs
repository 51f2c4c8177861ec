//! Finds where a body ends (RFC 9112, sections 6 and 7).
//!
//! Requests are smuggled through proxies that see another end than their peer does. So whatever could be read in two
//! ways is an error here, even where the RFC names a winner.

use http::{HeaderMap, Method, StatusCode, Version, header};

use super::{Error, parse::parse_trailers};
use crate::{Headers, MAX_HEAD_BYTES, Request, Response};

/// The line before a chunk may be this long, with its extensions.
const MAX_SIZE_LINE_BYTES: usize = 4 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The response has no body whatever its headers say, as the one to a HEAD request does.
    Bodiless,
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    pub fn of_request(request: &Request) -> Result<Self, Error> {
        // A list of equal lengths is allowed but odd, and no client needs one.
        if request.headers.get_all(&header::CONTENT_LENGTH).any(|line| line.contains(&b',')) {
            return Err(Error::Length);
        }
        Ok(Self::declared(request.version, &request.headers)?.unwrap_or(Self::Length(0)))
    }

    pub fn of_response(method: &Method, response: &Response<Version>) -> Result<Self, Error> {
        if Self::is_bodiless(method, response.status) {
            return Ok(Self::Bodiless);
        }
        Ok(Self::declared(response.body, &response.headers)?.unwrap_or(Self::UntilClose))
    }

    pub fn is_bodiless(method: &Method, status: StatusCode) -> bool {
        method == Method::HEAD
            || status.is_informational()
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    }

    fn declared(version: Version, headers: &Headers) -> Result<Option<Self>, Error> {
        let length = declared_length(headers)?;
        if !headers.contains(&header::TRANSFER_ENCODING) {
            return Ok(length.map(Self::Length));
        }
        if length.is_some() {
            return Err(Error::TwoLengths);
        }
        let is = |name: &str, coding: &[u8]| coding.eq_ignore_ascii_case(name.as_bytes());
        let name = header::TRANSFER_ENCODING;
        let mut codings = headers.tokens(&name).rev();
        if version == Version::HTTP_10 || !codings.next().is_some_and(|last| is("chunked", last)) {
            return Err(Error::TransferEncoding);
        }
        let compresses = |coding| ["gzip", "deflate", "compress"].iter().any(|name| is(name, coding));
        match codings.map(compresses).min() {
            None => Ok(Some(Self::Chunked)),
            Some(true) => Err(Error::Compressed),
            Some(false) => Err(Error::TransferEncoding),
        }
    }
}

/// Returns the `Content-Length`, in any version of HTTP. It may be repeated, but has to be the same each time.
pub fn declared_length(headers: &Headers) -> Result<Option<u64>, Error> {
    let mut declared = None;
    for text in headers.tokens(&header::CONTENT_LENGTH) {
        let add_digit =
            |number: i64, &byte| number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into());
        // Many peers keep a length in a signed number.
        let length = text.iter().try_fold(0, add_digit).filter(|_| !text.is_empty()).ok_or(Error::Length)?;
        if declared.replace(length).is_some_and(|earlier| earlier != length) {
            return Err(Error::Length);
        }
    }
    Ok(declared.map(i64::unsigned_abs))
}

/// A decoder tells a body's bytes from its framing, and from the next message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decoder(State);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    Sized {
        left: u64,
    },
    UntilClose,
    ChunkSize,
    ChunkData {
        left: u64,
    },
    ChunkEnd,
    /// The trailers' first bytes, up to `checked`, are whole lines.
    Trailers {
        checked: usize,
    },
    #[default]
    Ended,
}

/// A step says what the first bytes of the input are. The caller has to drop those before the next step.
#[derive(Debug)]
pub enum Step {
    Data(usize),
    Framing(usize),
    Trailers(usize, Box<HeaderMap>),
    NeedsMore,
    Ended,
}

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        Self(match framing {
            Framing::Bodiless | Framing::Length(0) => State::Ended,
            Framing::Length(left) => State::Sized { left },
            Framing::Chunked => State::ChunkSize,
            Framing::UntilClose => State::UntilClose,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.0 == State::Ended
    }

    /// Returns how many bytes of the body are still to come, if that is known.
    pub fn left(&self) -> Option<u64> {
        match self.0 {
            State::Sized { left } => Some(left),
            State::Ended => Some(0),
            _ => None,
        }
    }

    /// Takes note that the peer has closed, and returns whether the body is whole.
    pub fn close(&mut self) -> bool {
        if self.0 == State::UntilClose {
            self.0 = State::Ended;
        }
        self.has_ended()
    }

    /// Looks at the bytes that have arrived and have not been part of an earlier step.
    pub fn step(&mut self, input: &[u8]) -> Result<Step, Error> {
        let available = input.len() as u64;
        let (state, step) = match self.0 {
            State::Ended => return Ok(Step::Ended),
            _ if input.is_empty() => return Ok(Step::NeedsMore),
            State::UntilClose => return Ok(Step::Data(input.len())),
            State::Sized { left } if left > available => {
                (State::Sized { left: left - available }, Step::Data(input.len()))
            }
            State::Sized { left } => (State::Ended, Step::Data(left as usize)),
            State::ChunkData { left } if left > available => {
                (State::ChunkData { left: left - available }, Step::Data(input.len()))
            }
            State::ChunkData { left } => (State::ChunkEnd, Step::Data(left as usize)),
            State::ChunkEnd => match input {
                [b'\r', b'\n', ..] => (State::ChunkSize, Step::Framing(2)),
                [b'\r'] => return Ok(Step::NeedsMore),
                _ => return Err(Error::Chunk),
            },
            State::ChunkSize => {
                let Some(line) = first_line(input, MAX_SIZE_LINE_BYTES)? else { return Ok(Step::NeedsMore) };
                match chunk_size(line)? {
                    0 => (State::Trailers { checked: 0 }, Step::Framing(line.len())),
                    left => (State::ChunkData { left }, Step::Framing(line.len())),
                }
            }
            State::Trailers { checked } => trailers(input, checked)?,
        };
        self.0 = state;
        Ok(step)
    }
}

/// Returns the first line with its end, which within a body has to be CRLF.
fn first_line(input: &[u8], limit: usize) -> Result<Option<&[u8]>, Error> {
    match memchr::memchr(b'\n', &input[..input.len().min(limit)]) {
        Some(end) if input[..end].ends_with(b"\r") => Ok(Some(&input[..=end])),
        None if input.len() < limit => Ok(None),
        _ => Err(Error::Chunk),
    }
}

fn chunk_size(line: &[u8]) -> Result<u64, Error> {
    // httparse would take a line without digits for the last chunk, and lets an extension have any byte.
    let is_plain = line.first().is_some_and(u8::is_ascii_hexdigit)
        && line[..line.len() - 2].iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control());
    match httparse::parse_chunk_size(line) {
        Ok(httparse::Status::Complete((_, size))) if is_plain && i64::try_from(size).is_ok() => Ok(size),
        _ => Err(Error::Chunk),
    }
}

fn trailers(input: &[u8], mut checked: usize) -> Result<(State, Step), Error> {
    while let Some(line) = first_line(&input[checked..], MAX_HEAD_BYTES - checked)? {
        checked += line.len();
        match line {
            b"\r\n" if checked == line.len() => return Ok((State::Ended, Step::Framing(checked))),
            b"\r\n" => {
                let trailers = Box::new(parse_trailers(&input[..checked])?.into());
                return Ok((State::Ended, Step::Trailers(checked, trailers)));
            }
            _ => {}
        }
    }
    Ok((State::Trailers { checked }, Step::NeedsMore))
}
