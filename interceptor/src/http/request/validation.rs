//! Refuses requests that can be parsed, but that a gateway must not pass on.

use http::{Method, Version, header};

use super::{Error, Exchange};
use crate::limits::MAX_HEADERS;

pub(super) fn check(exchange: &mut Exchange) -> Result<(), Error> {
    let request = &exchange.outbound.request;
    let active = &exchange.in_flight.active;
    if request.method == Method::CONNECT {
        return Err(Error::Unsupported("CONNECT"));
    }
    if active.headers.count > MAX_HEADERS {
        return Err(Error::TooManyHeaders);
    }
    if let Some(error) = active.framing_error {
        return Err(Error::Framing(error));
    }

    let name = header::HOST;
    let mut hosts = request.headers.get_all(&name);
    let host = hosts.next();
    let target_host = request.target.authority().map(str::as_bytes);
    if hosts.next().is_some() {
        return Err(Error::Malformed("more than one Host"));
    }
    if host.is_none() && target_host.is_none() && exchange.version > Version::HTTP_10 {
        return Err(Error::Malformed("no Host"));
    }
    if let (Some(host), Some(target_host), Version::HTTP_2) = (host, target_host, exchange.version)
        && !host.eq_ignore_ascii_case(target_host)
    {
        return Err(Error::Malformed("Host differs from :authority"));
    }
    // A target with an empty host is invalid (RFC 9110, section 4.2.1), unlike an empty `Host`.
    if target_host == Some(b"") || !is_valid_host(target_host.or(host).unwrap_or_default()) {
        return Err(Error::Malformed("an invalid Host"));
    }
    match request.target.path() {
        "*" if request.method == Method::OPTIONS => {}
        path if path.starts_with('/') => {}
        _ => return Err(Error::Malformed("a target that is not a path")),
    }
    drop(hosts);
    exchange.outbound.settle_target().map_err(|_| Error::Malformed("an invalid Host"))
}

/// A valid host is a name or an IP literal, and then at most a numeric port. Anything more could be read by a
/// backend as another host than the one that we matched.
fn is_valid_host(host: &[u8]) -> bool {
    let plain = |byte: &u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'-' | b'.' | b'_' | b'~' | b'!' | b'$' | b'&'..=b',' | b';' | b'=')
    };
    let name_length = match host {
        [b'[', rest @ ..] => {
            let inside =
                rest.iter().take_while(|&byte| byte.is_ascii_hexdigit() || b":.".contains(byte)).count();
            if rest.get(inside) != Some(&b']') {
                return false;
            }
            inside + 2
        }
        _ => host.iter().take_while(|byte| plain(byte)).count(),
    };
    match &host[name_length..] {
        [] => true,
        [b':', port @ ..] => port.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_a_name_or_literal_with_an_optional_port() {
        for host in ["", "a.test", "A_b.test.:8080", "a:", "10.0.0.1", "[::1]", "[::ffff:1.2.3.4]:80"] {
            assert!(is_valid_host(host.as_bytes()), "{host}");
        }
        for host in ["a b", "a/b", "a:80@b", "a@b", "a:b", "a:1:2", "[::1", "[::1]x", "a%2eb", "a\\b", "é"] {
            assert!(!is_valid_host(host.as_bytes()), "{host}");
        }
    }
}
