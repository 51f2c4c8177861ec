//! What went wrong on a connection to a pod, and what that says about the request.

use std::{error::Error as _, io};

use h2::Reason;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Http1(#[from] hyper::Error),
    /// This error is not transparent, because hyper looks among the sources for the code to reset the client's
    /// stream with.
    #[error("HTTP/2 error")]
    Http2(#[from] h2::Error),
}

impl Failure {
    /// HTTP/2 promises that the pod did nothing with such a request, so any method may be sent again
    /// (RFC 9113, section 8.7). Servers do this whenever they retire a connection.
    pub(super) fn is_refusal(&self) -> bool {
        let Self::Http2(error) = self else { return false };
        let harmless = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(harmless)
    }

    pub(super) fn is_close_without_reply(&self) -> bool {
        match self {
            Self::Http1(error) => {
                error.is_incomplete_message()
                    || error.is_canceled()
                    || error.source().is_some_and(|cause| cause.is::<io::Error>())
            }
            Self::Http2(error) => error.is_io() || error.is_go_away(),
        }
    }
}
