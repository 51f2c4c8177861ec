//! The PROXY protocol, by which a layer 4 load balancer names its client.

use rouse_testkit::peers::http::read_to_close;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::fixture::*;

pub(super) const ON: (&str, &str) = ("KEDA_HTTP_PROXY_PROTOCOL", "true");
pub(super) const V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 5000 80\r\n";
/// This header names 192.0.2.8, and ends with an extension of three bytes.
const V2: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x12\xc0\0\x02\x08\xc0\0\x02\x01\x13\x88\0\x50\xea\0\x03abc";
/// A load balancer sends this header with its own health checks.
const V2_LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";

#[tokio::test]
async fn either_version_names_the_client_whose_own_forwarding_headers_are_then_judged() -> Result<()> {
    let (_, _app, proxy) = warm("proxied", json!({}), &[ON]).await?;
    let cases: [(&[u8], &str); 7] = [
        (V1, "192.0.2.7"),
        (V2, "192.0.2.8"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 5000 80\r\n", "2001:db8::7"),
        (b"PROXY TCP4 10.0.0.7 10.0.0.1 5000 80\r\n", "1.1.1.1, 10.0.0.7"),
        (b"PROXY UNKNOWN\r\n", "1.1.1.1, 127.0.0.1"),
        (V2_LOCAL, "1.1.1.1, 127.0.0.1"),
        (b"", "1.1.1.1, 127.0.0.1"),
    ];
    for (header, expected) in cases {
        for http2 in [false, true] {
            let mut stream = TcpStream::connect(proxy.address).await?;
            stream.set_nodelay(true)?;
            for byte in header {
                stream.write_u8(*byte).await?;
            }
            let request = proxy.request("POST", "web", "/").header("x-forwarded-for", "1.1.1.1");
            let reply = Connection::over(stream, http2).await?.send(request.body(full(""))?).await?;
            assert_eq!(reply.json()?["headers"]["x-forwarded-for"], expected);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_header_counts_only_if_it_is_whole_allowed_and_from_a_trusted_peer() -> Result<()> {
    let untrusting = [ON, ("KEDA_HTTP_TRUSTED_PROXIES", "10.0.0.0/8")];
    let broken = b"PROXY TCP4 192.0.2 192.0.2.1 5000 80\r\n";
    for (settings, header, start) in [
        (&[ON][..], V1, "HTTP/1.1 200 "),
        (&[ON], broken, ""),
        (&[], V1, "HTTP/1.1 400 "),
        (&untrusting, V1, "HTTP/1.1 400 "),
        (&untrusting, V2, "HTTP/1.1 400 "),
    ] {
        let (tenant, _app, proxy) = warm("unproxied", json!({}), settings).await?;
        let request = format!("GET / HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", tenant.host("web"));
        let mut stream = TcpStream::connect(proxy.address).await?;
        stream.write_all(&[header, request.as_bytes()].concat()).await?;
        let response = read_to_close(&mut stream).await?;
        assert_eq!(response.get(..13).unwrap_or_default(), start, "{settings:?}");
    }
    Ok(())
}
