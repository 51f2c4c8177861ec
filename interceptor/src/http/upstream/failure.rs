//! What went wrong on a connection to a pod, and what that says about the request.

use h2::Reason;
use rouse_message::http1;

use crate::http::{request_body::BodyFault, wire::ReadError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Http1(#[from] ReadError),
    /// This error is not transparent, because the code to reset the client's stream with is looked for among sources.
    #[error("HTTP/2 error")]
    Http2(#[from] h2::Error),
    #[error("HTTP/2 cannot carry the request's target")]
    Target(#[source] http::Error),
    #[error("the upload broke off after the response had begun")]
    Upload(#[source] BodyFault),
    #[error("the connection closed in the middle of a head")]
    CutHead,
    #[error("the pod switched protocols before it had the whole request")]
    EarlySwitch,
}

impl From<http1::Error> for Failure {
    fn from(error: http1::Error) -> Self {
        Self::Http1(error.into())
    }
}

impl Failure {
    /// HTTP/2 promises that the pod did nothing with such a request, so any method may be sent again
    /// (RFC 9113, section 8.7). Servers do this whenever they retire a connection.
    pub(super) fn is_refusal(&self) -> bool {
        let Self::Http2(error) = self else { return false };
        let harmless = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(harmless)
    }

    /// Returns whether the socket has closed or failed.
    pub(super) fn is_closed(&self) -> bool {
        match self {
            Self::Http1(error) => !matches!(error, ReadError::Malformed(_)),
            Self::Http2(error) => error.is_io(),
            _ => false,
        }
    }

    pub(super) fn is_close_without_reply(&self) -> bool {
        self.is_closed() || matches!(self, Self::Http2(error) if error.is_go_away())
    }
}
