//! What a gateway changes in headers (RFC 9110, section 7.6).

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{self, Entry},
};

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

/// Returns the items of a comma-separated header, over all its lines.
pub(super) fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

pub(super) fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|other| other.eq_ignore_ascii_case(token.as_bytes()))
}

/// Returns whether `Transfer-Encoding` says anything but a single `chunked`, the only coding that hyper undoes.
pub(super) fn has_transfer_coding(headers: &HeaderMap) -> bool {
    let mut codings = tokens(headers, &header::TRANSFER_ENCODING).filter(|coding| !coding.is_empty());
    codings.next().is_some_and(|first| !first.eq_ignore_ascii_case(b"chunked")) || codings.next().is_some()
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: Vec<HeaderName> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Removes the headers that concern one connection only. A protocol switch keeps `Connection` and `Upgrade`.
pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap, switching: bool) {
    if !switching && !headers.keys().any(is_hop_by_hop) {
        return;
    }
    let options = tokens(headers, &header::CONNECTION);
    let named = options.filter(|option| !option.eq_ignore_ascii_case(b"keep-alive"));
    let named: Vec<HeaderName> = named.filter_map(|option| HeaderName::from_bytes(option).ok()).collect();
    remove_where(headers, |name| match *name {
        header::UPGRADE => !switching,
        header::HOST => false,
        _ => is_hop_by_hop(name) || named.contains(name),
    });
    if switching {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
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
    headers: &mut HeaderMap,
    summary: &HeaderSummary,
    host: &HeaderValue,
    client: Forwarded<'_>,
    upgrade: bool,
) {
    if upgrade || summary.has_other_hop_by_hop {
        let takes_trailers = has_token(headers, &header::TE, "trailers");
        strip_hop_by_hop(headers, upgrade);
        if takes_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
    } else {
        strip_usual_hop_by_hop(headers, summary);
    }
    let scheme = if client.tls { HTTPS } else { HTTP };
    if !summary.has_forwarding {
        headers.append(X_FORWARDED_FOR, client.address.clone());
        headers.append(X_FORWARDED_HOST, host.clone());
        headers.append(X_FORWARDED_PROTO, scheme);
        return;
    }
    headers.remove(header::FORWARDED);
    if !client.is_trusted {
        remove_where(headers, describes_the_client);
    }
    if headers.append(X_FORWARDED_FOR, client.address.clone()) {
        join_lines(headers, X_FORWARDED_FOR, b", ");
    }
    headers.entry(X_FORWARDED_HOST).or_insert_with(|| host.clone());
    headers.entry(X_FORWARDED_PROTO).or_insert(scheme);
}

pub(super) fn rewrite_response<B>(response: &mut Response<B>, summary: &HeaderSummary) {
    let status = response.status();
    let headers = response.headers_mut();
    let is_switching = status == StatusCode::SWITCHING_PROTOCOLS;
    if is_switching || summary.has_other_hop_by_hop {
        strip_hop_by_hop(headers, is_switching);
    } else {
        strip_usual_hop_by_hop(headers, summary);
    }
    // HTTP/1 tolerates a length that comes with a 204, or that is repeated. HTTP/2 clients do not.
    if status == StatusCode::NO_CONTENT {
        headers.remove(header::CONTENT_LENGTH);
    } else if summary.repeats_length {
        // hyper has checked that repeated lengths agree.
        let first = tokens(headers, &header::CONTENT_LENGTH).next().map(HeaderValue::from_bytes);
        if let Some(Ok(length)) = first {
            headers.insert(header::CONTENT_LENGTH, length);
        }
    }
}

fn strip_usual_hop_by_hop(headers: &mut HeaderMap, summary: &HeaderSummary) {
    if summary.has_connection {
        headers.remove(header::CONNECTION);
    }
    if summary.has_transfer_encoding {
        headers.remove(header::TRANSFER_ENCODING);
    }
}

/// Folds a header's lines into one.
pub(super) fn join_lines(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    let Entry::Occupied(mut lines) = headers.entry(name) else { return };
    if lines.iter().nth(1).is_some() {
        let joined = lines.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator);
        if let Ok(joined) = HeaderValue::try_from(joined) {
            lines.insert(joined);
        }
    }
}

pub(super) fn mark_cold_start(headers: &mut HeaderMap, cold: bool) {
    headers.insert(COLD_START, if cold { TRUE } else { FALSE });
}
