//! Responses that the interceptor gives in a pod's place.

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use rouse_api::route::{LocalReply, ReplyBody};
use rouse_message::{Request, Response};

use super::{Error, Outcome, Payload};
use crate::http::{headers::strip_hop_by_hop, routes::Routes};

/// Returns a placeholder or a static route's response. A path that names no file gets `missing` in place of a
/// success.
pub(super) fn respond(reply: &LocalReply, path: &str, routes: &Routes, missing: StatusCode) -> Outcome {
    let (body, file_name) = match &reply.body {
        ReplyBody::Inline(body) => (Bytes::from_owner(body.clone()), None),
        ReplyBody::ConfigMap { name, key } => {
            let from_path = percent_encoding::percent_decode_str(path.strip_prefix('/').unwrap_or(path));
            let wanted = key.clone().unwrap_or_else(|| from_path.decode_utf8_lossy().into_owned());
            let wanted = if wanted.is_empty() { "index.html".to_owned() } else { wanted };
            match routes.bodies.get(name).map(|bodies| bodies.get(&wanted).cloned()) {
                Some(Some(body)) => (body, Some(wanted)),
                Some(None) if key.is_none() && reply.status.is_success() => {
                    let mut response = Payload::response(missing, Bytes::new());
                    for name in [header::RETRY_AFTER, header::REFRESH] {
                        if let Some(value) = reply.headers.get(&name) {
                            response.headers.insert(name, value.clone());
                        }
                    }
                    return Ok(response);
                }
                Some(None) if key.is_none() => (Bytes::new(), None),
                _ => return Err(Error::NoBody(name.clone(), wanted)),
            }
        }
    };
    let mut headers = reply.headers.clone();
    if !body.is_empty() {
        let by_extension = || file_name.as_deref().and_then(type_by_extension);
        headers.entry(header::CONTENT_TYPE).or_insert_with(|| by_extension().unwrap_or_else(|| sniff(&body)));
    }
    let has_body = !matches!(reply.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let mut response = Payload::response(reply.status, if has_body { body } else { Bytes::new() });
    response.headers = headers.into();
    strip_hop_by_hop(&mut response.headers, false);
    Ok(response)
}

pub(super) fn health(ready: bool) -> Response<Payload> {
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Payload::response(status, status.canonical_reason().unwrap_or_default())
}

/// Returns the answer to a request that may not wake its app. A cache must not give it to a visitor who may.
pub(super) fn not_woken() -> Response<Payload> {
    let mut response =
        Payload::response(StatusCode::SERVICE_UNAVAILABLE, "This request does not wake the app.\n");
    let headers = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
        (header::CACHE_CONTROL, "no-store"),
        (header::RETRY_AFTER, "3600"),
    ];
    for (name, value) in headers {
        response.headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Spends one of a request's `Max-Forwards`, or answers it if none is left (RFC 9110, section 7.6.2).
pub(super) fn last_hop(request: &mut Request) -> Option<Response<Payload>> {
    let status = match request.method {
        Method::OPTIONS => StatusCode::OK,
        // Echoing a request would show its credentials to whoever made the client send it.
        Method::TRACE => StatusCode::METHOD_NOT_ALLOWED,
        _ => return None,
    };
    let Some(left) = request.headers.text(&header::MAX_FORWARDS)?.parse::<u64>().ok()?.checked_sub(1) else {
        return Some(Payload::response(status, Bytes::new()));
    };
    request.headers.insert(header::MAX_FORWARDS, left.into());
    None
}

fn type_by_extension(file_name: &str) -> Option<HeaderValue> {
    let essence = mime_guess::from_path(file_name).first_raw()?;
    let charset = if essence.starts_with("text/") { "; charset=utf-8" } else { "" };
    format!("{essence}{charset}").try_into().ok()
}

/// Bodies come from manifests, so they are always text.
fn sniff(body: &[u8]) -> HeaderValue {
    HeaderValue::from_static(if infer::text::is_html(body) {
        "text/html; charset=utf-8"
    } else if infer::text::is_xml(body) {
        "text/xml; charset=utf-8"
    } else {
        "text/plain; charset=utf-8"
    })
}
