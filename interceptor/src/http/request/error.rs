//! Why a request failed, and the one place where that becomes a response.

use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use rouse_api::{ObjectKey, table::AmbiguousPath};

use super::Payload;
use crate::{
    gate::{Problem, Refusal, demand::StartProgress},
    http::{request_body::BodyFault, upstream::SendError},
    limits::MAX_HEADERS,
    net::ConnectError,
    observe::client_closed_request,
};

const DEFAULT_RETRY_SECONDS: u64 = 5;

/// Returns the seconds that the start still needs, unless it is overdue or there is nothing to go by.
pub(super) fn retry_after(progress: StartProgress) -> HeaderValue {
    let left = progress.typical.and_then(|typical| typical.checked_sub(progress.elapsed));
    left.map_or(DEFAULT_RETRY_SECONDS, |left| left.as_secs() + 1).into()
}

/// The messages are for logs. Clients learn only the status.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the request has {0}")]
    Malformed(&'static str),
    #[error("the request has more than {MAX_HEADERS} headers")]
    TooManyHeaders,
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error(transparent)]
    AmbiguousPath(#[from] AmbiguousPath),
    #[error("no route matches")]
    NoRoute,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("ConfigMap {0} does not exist, lacks the response-body label, or has no key {1:?}")]
    NoBody(ObjectKey, String),
    #[error("{}", Refusal::HoldFull)]
    HoldFull(StartProgress),
    #[error("{}", Refusal::Unreachable)]
    Unreachable(#[source] Option<Box<SendError>>),
    #[error("the request timeout passed")]
    RequestTimeout,
    #[error("an ExternalName leads back to an interceptor")]
    Loop,
    #[error(transparent)]
    Send(#[from] SendError),
    #[error("the pod's response cannot be relayed: {0}")]
    BadResponse(&'static str),
}

impl Error {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) | Self::AmbiguousPath(_) => StatusCode::BAD_REQUEST,
            Self::TooManyHeaders => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::Unsupported(_) => StatusCode::NOT_IMPLEMENTED,
            Self::NoRoute => StatusCode::NOT_FOUND,
            Self::NoBody(..) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::HoldFull(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Unreachable(_) | Self::RequestTimeout => StatusCode::GATEWAY_TIMEOUT,
            Self::Loop => StatusCode::LOOP_DETECTED,
            Self::BadResponse(_) => StatusCode::BAD_GATEWAY,
            Self::Refused(refusal) => match refusal {
                Refusal::Destination(Problem::NoSuchPort(..)) => StatusCode::INTERNAL_SERVER_ERROR,
                Refusal::Destination(Problem::ExternalNamesOff(_)) => StatusCode::BAD_GATEWAY,
                Refusal::HoldFull | Refusal::Overloaded | Refusal::ShuttingDown => {
                    StatusCode::SERVICE_UNAVAILABLE
                }
                Refusal::NoPodReady(_) | Refusal::Unreachable => StatusCode::GATEWAY_TIMEOUT,
            },
            Self::Send(error) => match error {
                SendError::Body(BodyFault::Malformed) => StatusCode::BAD_REQUEST,
                SendError::Body(BodyFault::Stalled) => StatusCode::REQUEST_TIMEOUT,
                SendError::Body(BodyFault::Abandoned) => client_closed_request(),
                SendError::Body(BodyFault::Unread) | SendError::HeaderTimeout(..) => {
                    StatusCode::GATEWAY_TIMEOUT
                }
                SendError::Unsent(_, ConnectError::Tls(cause))
                    if cause.kind() == std::io::ErrorKind::TimedOut =>
                {
                    StatusCode::GATEWAY_TIMEOUT
                }
                SendError::Unsent(..) | SendError::Exchange(..) => StatusCode::BAD_GATEWAY,
            },
        }
    }

    pub(super) fn to_response(&self, grpc: bool) -> Response<Payload> {
        let status = self.status();
        let phrase = match self {
            Self::HoldFull(_) => "too many pending requests",
            _ => status.canonical_reason().unwrap_or("Client Closed Request"),
        };
        if grpc {
            // With no body, these headers are the call's trailers too.
            let mut response = Payload::response(StatusCode::OK, "");
            let headers = response.headers_mut();
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            headers.insert("grpc-status", HeaderValue::from(grpc_code(status) as i32));
            headers.insert("grpc-message", HeaderValue::from_static(phrase));
            return response;
        }
        let mut response = Payload::response(status, format!("{phrase}\n"));
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            let progress =
                if let Self::HoldFull(progress) = self { *progress } else { StartProgress::default() };
            headers.insert(header::RETRY_AFTER, retry_after(progress));
        }
        if matches!(self, Self::Malformed(_) | Self::Unsupported(_) | Self::Send(SendError::Body(_))) {
            // What follows on this connection may not start where we think.
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

impl From<BodyFault> for Error {
    fn from(fault: BodyFault) -> Self {
        Self::Send(SendError::Body(fault))
    }
}

pub(super) fn is_grpc<B>(request: &Request<B>) -> bool {
    let subtype =
        || request.headers().get(header::CONTENT_TYPE)?.as_bytes().strip_prefix(b"application/grpc");
    request.version() == Version::HTTP_2 && matches!(subtype(), Some([] | [b'+' | b';', ..]))
}

fn grpc_code(status: StatusCode) -> tonic::Code {
    use tonic::Code;
    match status.as_u16() {
        404 | 501 => Code::Unimplemented,
        408 | 504 => Code::DeadlineExceeded,
        431 => Code::ResourceExhausted,
        499 => Code::Cancelled,
        502 | 503 => Code::Unavailable,
        _ => Code::Internal,
    }
}
