//! Keeps the raw bytes of the HTTP/1 head that hyper is reading.
//!
//! Given both `Content-Length` and `Transfer-Encoding`, hyper drops the first and leaves no trace.
//! Such a request is how smuggling starts, so we look at the bytes in order to refuse it.

use http::{Request, Version, header};
use hyper::body::Body;

use crate::limits::MAX_HEAD_BYTES;

/// A tape that grew past this gives its memory back.
const KEPT_CAPACITY: usize = 2 * 1024;

#[derive(Default)]
pub(super) struct HeadTape {
    bytes: Vec<u8>,
    position: Position,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// The next head starts after this many bytes of body.
    Known {
        skip: u64,
    },
    /// Finding the next head would take parsing a body. It is taken to come after the response.
    Lost,
    Http2,
}

impl Default for Position {
    fn default() -> Self {
        Self::Known { skip: 0 }
    }
}

impl HeadTape {
    pub(super) fn record(&mut self, data: &[u8]) {
        let Position::Known { skip } = &mut self.position else { return };
        let skipped = data.len().min((*skip).try_into().unwrap_or(usize::MAX));
        *skip -= skipped as u64;
        self.bytes.extend_from_slice(&data[skipped..]);
        if self.bytes.len() > 2 * MAX_HEAD_BYTES {
            self.stop(Position::Lost);
        }
    }

    /// Moves past the head of `request`, and returns whether it declared its length in both ways.
    pub(super) fn take_head<B: Body>(&mut self, request: &Request<B>) -> bool {
        if request.version() == Version::HTTP_2 {
            self.stop(Position::Http2);
            return false;
        }
        let start = self.bytes.len() - self.bytes.trim_ascii_start().len();
        let rest = &self.bytes[start..];
        let head = head_length(rest).filter(|_| rest.starts_with(request.method().as_str().as_bytes()));
        let length = request.body().size_hint().exact();
        let ambiguous = length.is_none() && head.is_some_and(|head| has_content_length(&rest[..head]));
        match (head, length) {
            (Some(head), Some(length)) if !request.headers().contains_key(header::UPGRADE) => {
                let taped_body = length.min((rest.len() - head) as u64);
                self.bytes.drain(..start + head + taped_body as usize);
                self.bytes.shrink_to(KEPT_CAPACITY);
                self.position = Position::Known { skip: length - taped_body };
            }
            _ => self.stop(Position::Lost),
        }
        ambiguous
    }

    pub(super) fn request_ended(&mut self) {
        if self.position == Position::Lost {
            self.position = Position::default();
        }
    }

    /// Whether part of a head has arrived.
    pub(super) fn is_mid_head(&self) -> bool {
        !self.bytes.trim_ascii_start().is_empty()
    }

    fn stop(&mut self, position: Position) {
        *self = Self { bytes: Vec::new(), position };
    }
}

fn head_length(bytes: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'\n', bytes).find_map(|end| match bytes[end + 1..] {
        [b'\n', ..] => Some(end + 2),
        [b'\r', b'\n', ..] => Some(end + 3),
        _ => None,
    })
}

fn has_content_length(head: &[u8]) -> bool {
    const NAME: &[u8] = b"content-length:";
    head.split(|&byte| byte == b'\n')
        .any(|line| line.get(..NAME.len()).is_some_and(|name| name.eq_ignore_ascii_case(NAME)))
}
