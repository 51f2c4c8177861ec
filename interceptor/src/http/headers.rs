//! What a gateway changes in headers (RFC 9110, section 7.6).

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{self, Entry},
};

pub(super) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const COLD_START: HeaderName = HeaderName::from_static("x-keda-http-cold-start");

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

fn is_hop_by_hop(name: &HeaderName) -> bool {
    static NAMES: [HeaderName; 8] = [
        header::CONNECTION,
        header::PROXY_AUTHENTICATE,
        header::PROXY_AUTHORIZATION,
        header::TE,
        header::TRANSFER_ENCODING,
        header::UPGRADE,
        HeaderName::from_static("keep-alive"),
        HeaderName::from_static("proxy-connection"),
    ];
    NAMES.contains(name)
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: Vec<HeaderName> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Removes the headers that concern one connection only. A protocol switch keeps `Connection` and `Upgrade`.
pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap, switching: bool) {
    // Most messages have no such header, or only say that the connection stays open.
    let mut present = headers.iter().filter(|(name, _)| is_hop_by_hop(name));
    match (present.next(), present.next()) {
        _ if switching => {}
        (None, _) => return,
        (Some((&header::CONNECTION, value)), None)
            if value.as_bytes().eq_ignore_ascii_case(b"keep-alive") =>
        {
            return drop(headers.remove(header::CONNECTION));
        }
        _ => {}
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
    host: &HeaderValue,
    client: Forwarded<'_>,
    upgrade: bool,
) {
    let takes_trailers = has_token(headers, &header::TE, "trailers");
    strip_hop_by_hop(headers, upgrade);
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    headers.remove(header::FORWARDED);
    if !client.is_trusted {
        // CGI and its heirs read an underscore as a dash.
        remove_where(headers, |name| {
            let name = name.as_str().replace('_', "-");
            name.starts_with("x-forwarded-") || name == "x-real-ip"
        });
    }
    if headers.append(X_FORWARDED_FOR, client.address.clone()) {
        join_lines(headers, X_FORWARDED_FOR, b", ");
    }
    headers.entry(X_FORWARDED_HOST).or_insert_with(|| host.clone());
    let scheme = if client.tls { "https" } else { "http" };
    headers.entry(X_FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
}

/// HTTP/1 tolerates a length that is repeated, or that comes with a 204. HTTP/2 clients do not.
pub(super) fn tidy_content_length<B>(response: &mut Response<B>) {
    if response.status() == StatusCode::NO_CONTENT {
        response.headers_mut().remove(header::CONTENT_LENGTH);
    }
    // hyper has checked that repeated lengths agree.
    let repeated = tokens(response.headers(), &header::CONTENT_LENGTH).nth(1).map(HeaderValue::from_bytes);
    if let Some(Ok(length)) = repeated {
        response.headers_mut().insert(header::CONTENT_LENGTH, length);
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
    headers.insert(COLD_START, HeaderValue::from_static(if cold { "true" } else { "false" }));
}

/// Returns the memory that a head takes. Its bytes count twice, because the buffer that they keep alive grows by
/// doubling.
pub(super) fn memory_cost(headers: &HeaderMap, target_length: usize) -> usize {
    // A field has an entry in the header map, and another in the map of spellings.
    const FIELD: usize = 350;
    let fields = headers.iter().map(|(name, value)| FIELD + 2 * (name.as_str().len() + value.len()));
    fields.sum::<usize>() + 2 * target_length
}
