//! Keeps the raw bytes of the HTTP/1 head that hyper is reading.
//!
//! Given both `Content-Length` and `Transfer-Encoding`, hyper drops the first and leaves no trace.
//! Such a request is how smuggling starts, so we look at the bytes in order to refuse it. Nothing
//! here validates: hyper does, and ends the connection on whatever it does not accept.

use http::Request;
use hyper::body::Body;

use crate::limits::MAX_HEAD_BYTES;

/// A recorder that grew past this gives its memory back.
const KEPT_CAPACITY: usize = 2 * 1024;

#[derive(Default)]
pub(super) struct HeadRecorder {
    bytes: Vec<u8>,
    position: Position,
}

/// This is what only the bytes of a head show.
#[derive(Clone, Copy, Default)]
pub(crate) struct RawHead {
    /// The length may have been declared by both `Content-Length` and `Transfer-Encoding`.
    pub(crate) has_ambiguous_length: bool,
    /// Every header's name is spelt as hyper would write it anyway.
    pub(crate) is_title_case: bool,
}

/// The position says what the next byte from the client belongs to.
#[derive(Clone, Copy, Default)]
enum Position {
    #[default]
    Head,
    Body {
        left: u64,
    },
    ChunkSize {
        size: u64,
        digits_ended: bool,
    },
    /// A chunk includes the line end that follows it.
    Chunk {
        left: u64,
    },
    Trailers {
        line_is_empty: bool,
    },
    /// The connection is not, or no longer, HTTP/1.
    Off,
}

const FIRST_CHUNK: Position = Position::ChunkSize { size: 0, digits_ended: false };

impl Position {
    /// Moves past the part of `data` that is body, and returns the rest.
    fn skip_body<'a>(&mut self, mut data: &'a [u8]) -> &'a [u8] {
        while let Some(&byte) = data.first() {
            let used = match *self {
                Self::Head => break,
                Self::Off => data.len(),
                Self::Body { left } | Self::Chunk { left } => left.min(data.len() as u64) as usize,
                _ => 1,
            };
            data = &data[used..];
            *self = match (*self, byte) {
                (Self::Body { left }, _) if left > used as u64 => Self::Body { left: left - used as u64 },
                (Self::Chunk { left }, _) if left > used as u64 => Self::Chunk { left: left - used as u64 },
                (Self::Body { .. }, _) | (Self::Trailers { line_is_empty: true }, b'\n') => Self::Head,
                (Self::Chunk { .. }, _) => FIRST_CHUNK,
                (Self::ChunkSize { size: 0, .. } | Self::Trailers { .. }, b'\n') => {
                    Self::Trailers { line_is_empty: true }
                }
                (Self::ChunkSize { size, .. }, b'\n') => Self::Chunk { left: size.saturating_add(2) },
                (Self::ChunkSize { size, digits_ended: false }, _) => match char::from(byte).to_digit(16) {
                    Some(digit) => {
                        Self::ChunkSize { size: size << 4 | u64::from(digit), digits_ended: false }
                    }
                    None => Self::ChunkSize { size, digits_ended: true },
                },
                (Self::Trailers { .. }, _) if byte != b'\r' => Self::Trailers { line_is_empty: false },
                (unchanged, _) => unchanged,
            };
        }
        data
    }
}

impl HeadRecorder {
    pub(super) fn record(&mut self, data: &[u8]) {
        self.bytes.extend_from_slice(self.position.skip_body(data));
        // hyper never buffers this much for a head, so these bytes belong to something else.
        if self.bytes.len() > 4 * MAX_HEAD_BYTES {
            self.stop();
        }
    }

    /// Moves past the head of an HTTP/1 request.
    pub(super) fn take_head<B: Body>(&mut self, request: &Request<B>) -> RawHead {
        let recorded = self.bytes.trim_ascii_start();
        let length = request.body().size_hint().exact();
        let Some((head, after)) = head_length(recorded).map(|length| recorded.split_at(length)) else {
            self.stop();
            return RawHead { has_ambiguous_length: length.is_none(), is_title_case: false };
        };
        let has_ambiguous_length = length.is_none() && has_content_length(head);
        let raw = RawHead { has_ambiguous_length, is_title_case: is_title_case(head) };
        self.position = match length {
            Some(0) => Position::Head,
            Some(left) => Position::Body { left },
            None => FIRST_CHUNK,
        };
        let consumed = self.bytes.len() - self.position.skip_body(after).len();
        self.bytes.drain(..consumed);
        self.bytes.shrink_to(KEPT_CAPACITY);
        raw
    }

    /// Returns whether part of a head has arrived.
    pub(super) fn is_mid_head(&self) -> bool {
        !self.bytes.trim_ascii_start().is_empty()
    }

    pub(super) fn is_between_requests(&self) -> bool {
        matches!(self.position, Position::Head) && self.bytes.is_empty()
    }

    /// Returns the memory that an unfinished head takes here, and again in hyper.
    pub(super) fn cost(&self) -> usize {
        2 * self.bytes.capacity().saturating_sub(KEPT_CAPACITY)
    }

    pub(super) fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    pub(super) fn stop(&mut self) {
        *self = Self { bytes: Vec::new(), position: Position::Off };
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

fn is_title_case(head: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', head).all(|line_end| {
        let mut previous = b'-';
        head[line_end + 1..].iter().take_while(|&&byte| byte != b':' && byte != b'\n').all(|&byte| {
            let is_initial = std::mem::replace(&mut previous, byte) == b'-';
            if is_initial { !byte.is_ascii_lowercase() } else { !byte.is_ascii_uppercase() }
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_bytes_leave_the_same_tape_however_they_are_split() {
        rouse_testkit::fuzz::run(
            &["3;a=f\r\n0\r\n\r\nffffffffffffffff\r\n", "1\r\nx\r\n0\r\nA: b\r\n\r\nGET / HTTP/1.1\r\n\r\n"],
            |text| {
                let [whole, split] = [usize::MAX, 3].map(|size| {
                    let mut recorder = HeadRecorder { bytes: Vec::new(), position: FIRST_CHUNK };
                    text.as_bytes().chunks(size).for_each(|data| recorder.record(data));
                    recorder.take_head(&Request::new(String::new()));
                    recorder.bytes
                });
                assert_eq!(whole, split);
            },
        );
    }

    #[test]
    fn only_the_names_of_headers_decide_whether_a_head_is_in_title_case() {
        let with = |line: &str| {
            is_title_case(format!("GET /a-b HTTP/1.1\r\nHost: A-b\r\n{line}\r\n\r\n").as_bytes())
        };
        assert!(["X-B3-Span_id: aB", "A:", "3d-Mode: x"].into_iter().all(with));
        assert!(!["accept: a", "ETag: a", "X-id: a", "TE: a"].into_iter().any(with));
    }

    #[test]
    fn the_next_head_is_found_however_a_chunked_body_is_split() {
        let stream = b"3;a=f\r\n0\r\n\r\nA \r\n0123456789\r\n00\r\nName: value\r\n\r\nGET /";
        for size in 1..=stream.len() {
            let mut recorder = HeadRecorder { bytes: Vec::new(), position: FIRST_CHUNK };
            stream.chunks(size).for_each(|data| recorder.record(data));
            assert_eq!(recorder.bytes, b"GET /", "in pieces of {size}");
        }
    }
}
