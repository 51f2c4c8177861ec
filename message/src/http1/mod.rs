//! Reads and writes HTTP/1 (RFC 9112).
//!
//! No framing is copied from one peer to the other. [`Framing`] and [`Decoder`] find a body's bytes, and [`Encoder`]
//! frames them anew, so that both peers see the boundaries that we saw.

mod framing;
mod parse;
#[cfg(test)]
mod tests;
mod write;

pub use framing::{Decoder, Framing, Step, declared_length};
use http::{StatusCode, Version, header};
pub use parse::{HeadEnd, parse_request, parse_response};
pub use write::{Encoder, write_request, write_response};

use crate::Headers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Syntax(#[from] httparse::Error),
    #[error("a head or a block of trailers is past its limit")]
    TooLarge,
    #[error("the target is past its limit")]
    TargetTooLong,
    #[error("there is both a Content-Length and a Transfer-Encoding")]
    TwoLengths,
    #[error("the Content-Length is not one number")]
    Length,
    #[error("the Transfer-Encoding is ambiguous")]
    TransferEncoding,
    #[error("there is a transfer coding other than chunked")]
    Compressed,
    #[error("a chunk is malformed")]
    Chunk,
    #[error("the body does not have its declared length")]
    WrongLength,
}

impl Error {
    /// Returns the status that refuses a request with this error.
    pub fn status(self) -> StatusCode {
        match self {
            Self::TooLarge | Self::Syntax(httparse::Error::TooManyHeaders) => {
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
            }
            Self::TargetTooLong => StatusCode::URI_TOO_LONG,
            Self::Compressed => StatusCode::NOT_IMPLEMENTED,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

/// Returns whether the sender of a message lets another follow on its connection (RFC 9112, section 9.3).
pub fn keeps_alive(version: Version, headers: &Headers) -> bool {
    let mut keeps_alive = version == Version::HTTP_11;
    for option in headers.tokens(&header::CONNECTION) {
        if option.eq_ignore_ascii_case(b"close") {
            return false;
        }
        keeps_alive = keeps_alive || option.eq_ignore_ascii_case(b"keep-alive");
    }
    keeps_alive
}
