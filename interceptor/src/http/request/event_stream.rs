//! Keeps a streaming request alive with SSE comments while it is held, and then relays its pod's events.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::Frame;
use rouse_message::Response;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{ResponseBody, error};
use crate::http::headers;

const EVENT_STREAM: &str = "text/event-stream";
const COMMENT: &str = ": waiting for the model to start\n\n";
const MAX_ERROR_BYTES: usize = 16 * 1024;

enum State {
    Held(AbortOnDropHandle<Response<ResponseBody>>),
    Relaying(ResponseBody),
    Ended,
}

/// A response that comes within the first `interval` is passed on as it is, with its own status.
pub(super) async fn keep_alive(
    response: impl Future<Output = Response<ResponseBody>> + Send + 'static,
    interval: Duration,
    marks_cold_start: bool,
) -> Response<ResponseBody> {
    // The request has a task of its own, because a server does not poll a body that its client is not reading.
    let mut held = AbortOnDropHandle::new(tokio::spawn(response));
    let state = match timeout(interval, &mut held).await {
        Ok(Ok(response)) => return response,
        Ok(Err(_)) => State::Ended,
        Err(_) => State::Held(held),
    };
    let chunks =
        stream::iter([Bytes::from(COMMENT)]).chain(stream::unfold(state, move |state| state.next(interval)));
    let body = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))));
    let mut response = Response::new(StatusCode::OK, ResponseBody::boxed(body.boxed_unsync()));
    let headers = &mut response.headers;
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // nginx would otherwise keep the comments until its buffer was full.
    headers.insert(HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"));
    if marks_cold_start {
        headers::mark_cold_start(headers, true);
    }
    response
}

impl State {
    async fn next(mut self, interval: Duration) -> Option<(Bytes, Self)> {
        loop {
            self = match self {
                Self::Held(mut held) => match timeout(interval, &mut held).await {
                    Err(_) => return Some((Bytes::from(COMMENT), Self::Held(held))),
                    Ok(Ok(response)) if is_event_stream(&response) => Self::Relaying(response.body),
                    Ok(response) => return Some((event(&error_of(response.ok()?).await), Self::Ended)),
                },
                Self::Relaying(mut body) => match body.frame().await?.map(Frame::into_data) {
                    Ok(Ok(chunk)) => return Some((chunk, Self::Relaying(body))),
                    Ok(Err(_trailers)) => Self::Ended,
                    Err(error) => return Some((event(&error.to_json()), Self::Ended)),
                },
                Self::Ended => return None,
            };
        }
    }
}

fn is_event_stream<B>(response: &Response<B>) -> bool {
    let content_type = response.headers.text(&header::CONTENT_TYPE);
    response.status == StatusCode::OK
        && content_type.is_some_and(|it| it.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

/// Returns the response's own error if that has OpenAI's shape, and otherwise one with its text.
async fn error_of(response: Response<ResponseBody>) -> Value {
    let status = response.status;
    let body = Limited::new(response.body, MAX_ERROR_BYTES).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    match serde_json::from_slice::<Value>(&body) {
        Ok(parsed) if parsed["error"].is_object() => json!({"error": parsed["error"]}),
        _ => {
            let message =
                format!("the server answered {status}, with no stream: {}", String::from_utf8_lossy(&body));
            error::openai_shape(status, message.trim_end())
        }
    }
}

/// The leading blank line ends any event that the pod has left unfinished.
fn event(data: &Value) -> Bytes {
    format!("\n\ndata: {data}\n\n").into()
}
