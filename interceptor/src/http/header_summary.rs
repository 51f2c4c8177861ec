//! Finds the headers that a gateway acts on. Most messages have few of them, and one pass over a head costs less
//! than a lookup for each.

use rouse_message::{Headers, Request};

/// A field takes at most this much besides its bytes, which is when it is in two maps on its way to an HTTP/2 peer.
const FIELD_COST: usize = 350;

#[derive(Clone, Copy, Default)]
pub(crate) struct HeaderSummary {
    /// The head takes this much memory. Its bytes count twice, because they are copied to be sent.
    pub(crate) cost: usize,
    pub(super) count: usize,
    pub(super) has_connection: bool,
    pub(super) has_transfer_encoding: bool,
    /// The head has a hop-by-hop header besides `Transfer-Encoding`, a request's `TE: trailers`, and a `Connection`
    /// that says only whether it stays open.
    pub(super) has_other_hop_by_hop: bool,
    pub(super) has_forwarding: bool,
    pub(super) has_authorization: bool,
    pub(super) expects_continue: bool,
    pub(super) has_grpc_timeout: bool,
    has_length: bool,
    pub(super) repeats_length: bool,
}

impl HeaderSummary {
    pub(super) fn of_request(request: &Request) -> Self {
        let summary = Self::of(&request.headers, true);
        Self { cost: summary.cost + 2 * request.target.path_and_query().len(), ..summary }
    }

    pub(super) fn of_response(headers: &Headers) -> Self {
        Self::of(headers, false)
    }

    fn of(headers: &Headers, is_request: bool) -> Self {
        let mut summary = Self::default();
        let mut takes_trailers = false;
        for (name, value) in headers.iter() {
            summary.count += 1;
            summary.cost += FIELD_COST + 2 * (name.len() + value.len());
            match name {
                b"connection" => {
                    summary.has_connection = true;
                    summary.has_other_hop_by_hop |=
                        !value.eq_ignore_ascii_case(b"close") && !value.eq_ignore_ascii_case(b"keep-alive");
                }
                b"transfer-encoding" => summary.has_transfer_encoding = true,
                b"te" if is_request && value == b"trailers" && !takes_trailers => takes_trailers = true,
                b"authorization" => summary.has_authorization = true,
                b"expect" => summary.expects_continue |= value.eq_ignore_ascii_case(b"100-continue"),
                b"grpc-timeout" => summary.has_grpc_timeout = true,
                b"content-length" => {
                    summary.repeats_length |= summary.has_length || value.contains(&b',');
                    summary.has_length = true;
                }
                b"forwarded" => summary.has_forwarding = true,
                // `Connection: close` names this header too.
                _ if is_hop_by_hop(name) || name == b"close" => summary.has_other_hop_by_hop = true,
                _ => summary.has_forwarding |= is_request && describes_the_client(name),
            }
        }
        summary
    }
}

pub(super) fn is_hop_by_hop(name: &[u8]) -> bool {
    matches!(
        name,
        b"connection"
            | b"keep-alive"
            | b"proxy-authenticate"
            | b"proxy-authorization"
            | b"proxy-connection"
            | b"te"
            | b"transfer-encoding"
            | b"upgrade"
    )
}

/// Returns whether this is `X-Real-IP` or an `X-Forwarded-` header. CGI and its heirs read an underscore as a dash.
pub(super) fn describes_the_client(name: &[u8]) -> bool {
    let [b'x', b'-' | b'_', rest @ ..] = name else { return false };
    matches!(rest.strip_prefix(b"forwarded"), Some([b'-' | b'_', ..]))
        || matches!(rest, b"real-ip" | b"real_ip")
}
