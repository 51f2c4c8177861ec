//! Reads the header of the PROXY protocol, by which a layer 4 load balancer names its client.

use std::{io, net::IpAddr};

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;

use super::Tcp;

/// Versions 1 and 2 begin with these bytes, and neither HTTP nor TLS does.
const SIGNATURES: [&[u8]; 2] = [b"PROXY ", b"\r\n\r\n\0\r\nQUIT\n"];
/// This is room for the extensions that load balancers add, and is within a connection's fixed cost.
const MAX_HEADER_BYTES: usize = 4 * 1024;

/// Returns the client's address, and leaves the stream after the header. A stream may have no header, because callers
/// within the cluster reach the same port directly, and a header may have no address, as in a health check.
pub(crate) async fn read_source(stream: &mut Tcp) -> io::Result<Option<IpAddr>> {
    let mut start = Vec::with_capacity(MAX_HEADER_BYTES);
    let (source, length) = loop {
        if SIGNATURES.iter().any(|signature| start.starts_with(signature)) {
            match ProxyHeader::parse(&start, ParseConfig::default()) {
                Ok((header, length)) => break (header.proxied_address().map(|it| it.source.ip()), length),
                Err(Error::BufferTooShort) if start.len() < MAX_HEADER_BYTES => {}
                Err(_) => {
                    return Err(io::Error::other("the PROXY header is malformed, or longer than 4 KiB"));
                }
            }
        } else if !SIGNATURES.iter().any(|signature| signature.starts_with(&start)) {
            break (None, 0);
        }
        if stream.read_buf(&mut start).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    };
    stream.put_back(&start[length..]);
    Ok(source.map(|ip| ip.to_canonical()))
}
