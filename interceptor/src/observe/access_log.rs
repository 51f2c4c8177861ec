//! Lines in the combined log format.

use std::{fmt::Write, net::IpAddr};

use http::{StatusCode, header};
use k8s_openapi::jiff::Timestamp;
use rouse_message::Request;

/// A field is cut off at this length, which bounds the memory of the log queue.
const MAX_FIELD_BYTES: usize = 2 * 1024;

/// An entry has the parts of a line that come before and after the response's status and size.
pub(super) struct Entry {
    request: String,
    agent: String,
}

impl Entry {
    pub(super) fn new(client: IpAddr, request: &Request) -> Self {
        let header = |name| escape(request.headers.get(&name).unwrap_or(b"-"));
        let method = escape(request.method.as_str().as_bytes());
        let target = escape(request.target.path_and_query().as_bytes());
        let time = Timestamp::now().strftime("%d/%b/%Y:%H:%M:%S %z");
        Self {
            request: format!("{client} - - [{time}] \"{method} {target} {:?}\"", request.version),
            agent: format!("\"{}\" \"{}\"", header(header::REFERER), header(header::USER_AGENT)),
        }
    }

    pub(super) fn finish(self, status: StatusCode, bytes: u64) -> String {
        format!("{} {} {bytes} {}\n", self.request, status.as_str(), self.agent)
    }
}

/// Escapes every byte that could end a field or a line, or steer a terminal.
fn escape(bytes: &[u8]) -> String {
    bytes.iter().take(MAX_FIELD_BYTES).fold(String::new(), |mut text, &byte| {
        match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => drop(write!(text, "\\x{byte:02X}")),
            _ => text.push(byte.into()),
        }
        text
    })
}
