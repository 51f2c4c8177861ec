//! Describes a request for the record of who woke a route.

use http::header;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use rouse_api::crd::Wake;

use super::Exchange;

const MAX_METHOD: usize = 16;
const MAX_TEXT: usize = 160;

pub(super) fn describe(exchange: &Exchange) -> Wake {
    let outbound = &exchange.outbound;
    let agent = outbound.headers().get(header::USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    Wake {
        time: Time(Timestamp::now()),
        method: printable(outbound.method().as_str().as_bytes(), MAX_METHOD),
        path: printable(outbound.path().as_bytes(), MAX_TEXT),
        user_agent: printable(agent, MAX_TEXT),
        source: exchange.origin().to_string(),
        via: None,
        start_milliseconds: None,
        failure: None,
        irregular: false,
    }
}

/// It comes from anyone, and ends up in operators' terminals.
fn printable(text: &[u8], limit: usize) -> String {
    text.iter()
        .take(limit)
        .map(|&byte| if (b' '..=b'~').contains(&byte) { byte.into() } else { '?' })
        .collect()
}
