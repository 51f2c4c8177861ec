//! Why a request failed, and the one place where that becomes a response.

use http::{HeaderName, HeaderValue, StatusCode, Version, header};
use rouse_api::{ObjectKey, table::AmbiguousPath};
use rouse_message::{Request, Response, http1};
use serde_json::{Value, json};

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

/// The kind of client decides how it is told of an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Text,
    Grpc,
    OpenAi,
}

pub(super) fn openai_shape(status: StatusCode, message: &str) -> Value {
    let kind = if status.is_client_error() { "invalid_request_error" } else { "server_error" };
    json!({"error": {"message": message, "type": kind, "param": null, "code": null}})
}

/// The messages are for logs. Clients learn nothing of the cluster from an error.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the request has {0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Framing(http1::Error),
    #[error("the request has more than {MAX_HEADERS} headers")]
    TooManyHeaders,
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error(transparent)]
    AmbiguousPath(#[from] AmbiguousPath),
    #[error("no route matches")]
    NoRoute,
    #[error("the model {0:?} does not exist")]
    NoSuchModel(String),
    #[error("the request names no model; give one as the top-level `model` of a JSON body, or in a form")]
    NoModel,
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
            Self::Malformed(_) | Self::AmbiguousPath(_) | Self::NoModel => StatusCode::BAD_REQUEST,
            Self::Framing(error) => error.status(),
            Self::TooManyHeaders => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::Unsupported(_) => StatusCode::NOT_IMPLEMENTED,
            Self::NoRoute | Self::NoSuchModel(_) => StatusCode::NOT_FOUND,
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
                SendError::Body(BodyFault::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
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

    fn phrase(&self) -> &'static str {
        match self {
            Self::HoldFull(_) => "too many pending requests",
            _ => self.status().canonical_reason().unwrap_or("Client Closed Request"),
        }
    }

    /// The message says more than the status only of what the client itself has sent.
    pub(super) fn to_json(&self) -> Value {
        let message = match self {
            Self::NoSuchModel(_) | Self::NoModel | Self::Send(SendError::Body(BodyFault::TooLarge)) => {
                self.to_string()
            }
            Self::Refused(Refusal::NoPodReady(_)) => "the model did not start in time".into(),
            _ => self.phrase().into(),
        };
        let mut body = openai_shape(self.status(), &message);
        if matches!(self, Self::NoSuchModel(_)) {
            body["error"]["param"] = "model".into();
            body["error"]["code"] = "model_not_found".into();
        }
        body
    }

    pub(super) fn to_response(&self, format: Format) -> Response<Payload> {
        let status = self.status();
        let phrase = self.phrase();
        if format == Format::Grpc {
            // With no body, these headers are the call's trailers too.
            let mut response = Payload::response(StatusCode::OK, "");
            let headers = &mut response.headers;
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            headers
                .insert(HeaderName::from_static("grpc-status"), HeaderValue::from(grpc_code(status) as i32));
            headers.insert(HeaderName::from_static("grpc-message"), HeaderValue::from_static(phrase));
            return response;
        }
        let (content_type, body) = if format == Format::OpenAi || matches!(self, Self::NoSuchModel(_)) {
            ("application/json", self.to_json().to_string())
        } else {
            ("text/plain; charset=utf-8", format!("{phrase}\n"))
        };
        let mut response = Payload::response(status, body);
        let headers = &mut response.headers;
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            let progress =
                if let Self::HoldFull(progress) = self { *progress } else { StartProgress::default() };
            headers.insert(header::RETRY_AFTER, retry_after(progress));
        }
        response
    }

    /// Returns whether the next request on an HTTP/1 connection might not start where we think.
    pub(super) fn spoils_connection(&self) -> bool {
        matches!(
            self,
            Self::Malformed(_) | Self::Framing(_) | Self::Unsupported(_) | Self::Send(SendError::Body(_))
        )
    }
}

impl From<BodyFault> for Error {
    fn from(fault: BodyFault) -> Self {
        Self::Send(SendError::Body(fault))
    }
}

pub(super) fn is_grpc(request: &Request) -> bool {
    let subtype = || request.headers.get(&header::CONTENT_TYPE)?.strip_prefix(b"application/grpc");
    request.version == Version::HTTP_2 && matches!(subtype(), Some([] | [b'+' | b';', ..]))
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
