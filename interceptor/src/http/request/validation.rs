//! Refuses requests that hyper parses but a gateway must not pass on.

use http::{Method, Version, header, uri::Authority};

use super::{Error, Exchange};
use crate::{http::headers, limits::MAX_HEADERS};

pub(super) fn check(exchange: &mut Exchange) -> Result<(), Error> {
    let request = &exchange.outbound.request;
    if request.method() == Method::CONNECT {
        return Err(Error::Unsupported("CONNECT"));
    }
    if request.headers().len() > MAX_HEADERS {
        return Err(Error::TooManyHeaders);
    }
    let active = &exchange.in_flight.active;
    if active.raw.has_ambiguous_length {
        return Err(Error::Malformed("both Content-Length and Transfer-Encoding"));
    }
    if active.headers.has_transfer_encoding {
        check_transfer_coding(request.headers())?;
    }

    let mut hosts = request.headers().get_all(header::HOST).iter();
    let host = hosts.next();
    let target_host = request.uri().authority();
    if hosts.next().is_some() {
        return Err(Error::Malformed("more than one Host"));
    }
    if host.is_none() && target_host.is_none() && exchange.version > Version::HTTP_10 {
        return Err(Error::Malformed("no Host"));
    }
    if let (Some(host), Some(target_host), Version::HTTP_2) = (host, target_host, exchange.version)
        && !host.as_bytes().eq_ignore_ascii_case(target_host.as_str().as_bytes())
    {
        return Err(Error::Malformed("Host differs from :authority"));
    }
    let host = target_host.map(Authority::as_str).map(str::as_bytes).or(host.map(|host| host.as_bytes()));
    if !is_valid_host(host.unwrap_or_default()) {
        return Err(Error::Malformed("an invalid Host"));
    }
    match request.uri().path() {
        "*" if request.method() == Method::OPTIONS => {}
        path if path.starts_with('/') => {}
        _ => return Err(Error::Malformed("a target that is not a path")),
    }
    exchange.outbound.settle_target().map_err(|_| Error::Malformed("an invalid Host"))
}

/// hyper only checks that the last coding is chunked.
fn check_transfer_coding(headers: &http::HeaderMap) -> Result<(), Error> {
    if !headers::has_transfer_coding(headers) {
        return Ok(());
    }
    let compression = |coding: &&[u8]| ["gzip", "deflate", "compress"].map(str::as_bytes).contains(coding);
    let others = headers::tokens(headers, &header::TRANSFER_ENCODING).filter(|coding| !compression(coding));
    Err(match others.count() {
        1 => Error::Unsupported("a transfer coding other than chunked"),
        _ => Error::Malformed("an ambiguous Transfer-Encoding"),
    })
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
