//! Finds the headers that a gateway acts on. Most messages have few of them, and one pass over a head costs less
//! than a lookup for each.

use http::{HeaderMap, HeaderName, Request, header};

/// A field has an entry in the header map, and another in the map of spellings.
const FIELD_COST: usize = 350;

#[derive(Clone, Copy, Default)]
pub(crate) struct HeaderSummary {
    /// The head takes this much memory. Its bytes count twice, because the buffer that they keep alive grows by
    /// doubling.
    pub(crate) cost: usize,
    pub(super) has_connection: bool,
    /// A `Connection` line says nothing but `close`.
    pub(super) says_close: bool,
    pub(super) has_transfer_encoding: bool,
    /// The head has a hop-by-hop header besides `Transfer-Encoding`, a request's `TE: trailers`, and a `Connection`
    /// that says only whether it stays open.
    pub(super) has_other_hop_by_hop: bool,
    pub(super) has_forwarding: bool,
    pub(super) has_authorization: bool,
    pub(super) has_length: bool,
    pub(super) repeats_length: bool,
}

impl HeaderSummary {
    pub(super) fn of_request<B>(request: &Request<B>) -> Self {
        let target_length = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
        let summary = Self::of(request.headers(), true);
        Self { cost: summary.cost + 2 * target_length, ..summary }
    }

    pub(super) fn of_response(headers: &HeaderMap) -> Self {
        Self::of(headers, false)
    }

    fn of(headers: &HeaderMap, is_request: bool) -> Self {
        let mut summary = Self::default();
        let mut takes_trailers = false;
        for (name, value) in headers {
            let value = value.as_bytes();
            summary.cost += FIELD_COST + 2 * (name.as_str().len() + value.len());
            match *name {
                header::CONNECTION => {
                    let says_close = value.eq_ignore_ascii_case(b"close");
                    summary.has_connection = true;
                    summary.says_close |= says_close;
                    summary.has_other_hop_by_hop |= !says_close && !value.eq_ignore_ascii_case(b"keep-alive");
                }
                header::TRANSFER_ENCODING => summary.has_transfer_encoding = true,
                header::TE if is_request && value == b"trailers" && !takes_trailers => takes_trailers = true,
                header::AUTHORIZATION => summary.has_authorization = true,
                header::CONTENT_LENGTH => {
                    summary.repeats_length |= summary.has_length || value.contains(&b',');
                    summary.has_length = true;
                }
                header::FORWARDED => summary.has_forwarding = true,
                // `Connection: close` names this header too.
                _ if is_hop_by_hop(name) || name.as_str() == "close" => summary.has_other_hop_by_hop = true,
                _ => summary.has_forwarding |= is_request && describes_the_client(name),
            }
        }
        summary
    }
}

pub(super) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Returns whether this is `X-Real-IP` or an `X-Forwarded-` header. CGI and its heirs read an underscore as a dash.
pub(super) fn describes_the_client(name: &HeaderName) -> bool {
    let [b'x', b'-' | b'_', rest @ ..] = name.as_str().as_bytes() else { return false };
    matches!(rest.strip_prefix(b"forwarded"), Some([b'-' | b'_', ..]))
        || matches!(rest, b"real-ip" | b"real_ip")
}
