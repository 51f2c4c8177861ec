//! What a gateway changes in headers (RFC 9110, section 7.6).

use std::collections::HashSet;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use rouse_message::{Headers, Response};

use super::header_summary::{HeaderSummary, describes_the_client, is_hop_by_hop};

pub(super) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const COLD_START: HeaderName = HeaderName::from_static("x-keda-http-cold-start");

const HTTP: HeaderValue = HeaderValue::from_static("http");
const HTTPS: HeaderValue = HeaderValue::from_static("https");
const TRUE: HeaderValue = HeaderValue::from_static("true");
const FALSE: HeaderValue = HeaderValue::from_static("false");

/// These are the values of [`EXTERNAL_HOP`](rouse_platform::endpoint::EXTERNAL_HOP). Only the first, if it comes
/// back, shows a loop.
pub(super) const TO_EXTERNAL_NAME: HeaderValue = HeaderValue::from_static("1");
pub(super) const TO_ADMIN_PORT: HeaderValue = HeaderValue::from_static("pod");

/// Removes the headers that concern one connection only. A protocol switch keeps `Connection` and `Upgrade`.
pub(super) fn strip_hop_by_hop(headers: &mut Headers, switching: bool) {
    strip_hop_by_hop_but(headers, switching, &[]);
}

fn strip_hop_by_hop_but(headers: &mut Headers, switching: bool, kept: &[u8]) {
    let is_a_name = |option: &&[u8]| !option.eq_ignore_ascii_case(b"keep-alive");
    let named: HashSet<_> =
        headers.tokens(&header::CONNECTION).filter(is_a_name).map(<[u8]>::to_ascii_lowercase).collect();
    headers.remove_where(|name| match name {
        b"upgrade" | b"connection" => !switching,
        b"host" => false,
        _ => name != kept && (is_hop_by_hop(name) || named.contains(name)),
    });
    if switching {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// Removes what must not be in trailers. Some servers merge those into the head, after we have judged that.
pub(super) fn strip_trailers(trailers: &mut HeaderMap) {
    let is_unwanted = |name: &[u8]| {
        is_hop_by_hop(name)
            || describes_the_client(name)
            || matches!(name, b"content-length" | b"host" | b"forwarded")
    };
    let mut headers = Headers::from(std::mem::take(trailers));
    headers.remove_where(is_unwanted);
    *trailers = headers.into();
}

/// What the forwarding headers say about the peer that sent a request.
#[derive(Clone, Copy)]
pub(super) struct Forwarded<'a> {
    pub(super) address: &'a HeaderValue,
    /// The peer's own forwarding headers are passed on.
    pub(super) is_trusted: bool,
    pub(super) tls: bool,
}

pub(super) fn rewrite_request(
    headers: &mut Headers,
    summary: &HeaderSummary,
    host: &HeaderValue,
    client: Forwarded<'_>,
    upgrade: bool,
) {
    if !upgrade && !summary.has_other_hop_by_hop {
        strip_usual_hop_by_hop(headers, summary);
    } else if headers.has_token(&header::TE, "trailers") {
        strip_hop_by_hop_but(headers, upgrade, b"te");
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    } else {
        strip_hop_by_hop(headers, upgrade);
    }
    merge_lengths(headers, summary);
    let scheme = if client.tls { HTTPS } else { HTTP };
    if !summary.has_forwarding {
        headers.append(X_FORWARDED_FOR, client.address.clone());
        headers.append(X_FORWARDED_HOST, host.clone());
        headers.append(X_FORWARDED_PROTO, scheme);
        return;
    }
    headers.remove(&header::FORWARDED);
    if !client.is_trusted {
        headers.remove_where(describes_the_client);
    }
    headers.append(X_FORWARDED_FOR, client.address.clone());
    join_lines(headers, X_FORWARDED_FOR, b", ");
    for (name, value) in [(X_FORWARDED_HOST, host), (X_FORWARDED_PROTO, &scheme)] {
        if !headers.contains(&name) {
            headers.append(name, value.clone());
        }
    }
}

pub(super) fn rewrite_response<B>(response: &mut Response<B>, summary: &HeaderSummary) {
    let Response { status, headers, .. } = response;
    let is_switching = *status == StatusCode::SWITCHING_PROTOCOLS;
    if is_switching || summary.has_other_hop_by_hop {
        strip_hop_by_hop(headers, is_switching);
    } else {
        strip_usual_hop_by_hop(headers, summary);
    }
    // HTTP/1 tolerates a length that comes with these statuses. HTTP/2 clients do not.
    if *status == StatusCode::NO_CONTENT || status.is_informational() {
        headers.remove(&header::CONTENT_LENGTH);
    }
    merge_lengths(headers, summary);
}

fn strip_usual_hop_by_hop(headers: &mut Headers, summary: &HeaderSummary) {
    if summary.has_connection {
        headers.remove(&header::CONNECTION);
    }
    if summary.has_transfer_encoding {
        headers.remove(&header::TRANSFER_ENCODING);
    }
}

/// HTTP/2 peers refuse a length that is repeated. A body's lengths have been found to agree by now.
fn merge_lengths(headers: &mut Headers, summary: &HeaderSummary) {
    if !summary.repeats_length {
        return;
    }
    let first = headers.tokens(&header::CONTENT_LENGTH).next().map(HeaderValue::from_bytes);
    if let Some(Ok(length)) = first {
        headers.insert(header::CONTENT_LENGTH, length);
    }
}

/// Folds a header's lines into one.
pub(super) fn join_lines(headers: &mut Headers, name: HeaderName, separator: &[u8]) {
    if headers.get_all(&name).nth(1).is_some() {
        let joined = Vec::from_iter(headers.get_all(&name)).join(separator);
        if let Ok(joined) = HeaderValue::try_from(joined) {
            headers.insert(name, joined);
        }
    }
}

pub(super) fn mark_cold_start(headers: &mut Headers, cold: bool) {
    headers.insert(COLD_START, if cold { TRUE } else { FALSE });
}
