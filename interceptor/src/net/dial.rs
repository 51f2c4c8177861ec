//! Opens TCP connections to pods, Services and external names.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use rouse_api::duration::positive;
use rustix::io::Errno;
use tokio::{net::TcpStream, time::timeout};
use tower::{BoxError, ServiceExt};

use super::{AddressOwners, destinations::Destinations, dns::Lookup, tcp};
use crate::{config::Config, limits::CONNECT_PATIENCE};

const EGRESS_PROXY_TIMEOUT: Duration = Duration::from_secs(10);
/// This ends a tunnel or a duplex upload that a pod has stopped reading, which no other default limit covers.
const SEND_STALL_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub(crate) enum Address {
    /// `other_family` is a dual-stack pod's second address, for when the first cannot be reached. A Service with
    /// topology rules has its cluster IPs here.
    #[display("{address}")]
    Pod { address: SocketAddr, other_family: Option<SocketAddr> },
    /// A Service's name stands for all of its pods where a mesh or kube-proxy is to choose among them.
    #[display("{host}:{port}")]
    Service { host: Arc<str>, port: u16 },
    /// A tenant of `namespace` chose this name, which may lead anywhere.
    #[display("{host}:{port}")]
    External { host: Arc<str>, port: u16, namespace: Arc<str> },
}

/// What earlier attempts have found out about one address.
#[derive(Default)]
pub(crate) struct DialCache {
    /// Most endpoints are addresses, and never need this.
    lookup: OnceLock<Box<Lookup>>,
    /// The last connection was made to `other_family`, so the next attempt tries that first.
    uses_other_family: AtomicBool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    Tcp(#[from] io::Error),
    #[error("the name does not resolve")]
    Dns(#[source] Arc<io::Error>),
    #[error("another attempt has just failed")]
    Down,
    #[error("the proxy did not open a tunnel")]
    Tunnel(#[source] BoxError),
    #[error("no route may lead to {0}")]
    Forbidden(SocketAddr),
    #[error(
        "it resolves to {0}, which is forbidden, or is neither public nor of its own namespace. An admin can list the \
         second kind in KEDA_HTTP_ALLOWED_DESTINATIONS"
    )]
    NotAllowed(SocketAddr),
    #[error("the TLS handshake failed")]
    Tls(#[source] io::Error),
    #[error("the connection closed before it was used")]
    Closed(#[source] BoxError),
    #[error("the namespace has used its share of the interceptor's memory or descriptors")]
    NoRoom,
}

impl ConnectError {
    /// Returns whether another attempt could go any better.
    pub(crate) fn is_transient(&self) -> bool {
        !matches!(self, Self::Forbidden(_) | Self::NotAllowed(_) | Self::Tls(_))
    }

    pub(crate) fn is_cut_handshake(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        matches!(self, Self::Tls(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof))
    }

    /// Returns whether the error is a reason to avoid the endpoint. Our own lack of descriptors or ports is not.
    pub(crate) fn blames_endpoint(&self) -> bool {
        let ours =
            [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM, Errno::ADDRNOTAVAIL, Errno::ADDRINUSE];
        match self {
            Self::Tcp(error) => Errno::from_io_error(error).is_none_or(|errno| !ours.contains(&errno)),
            Self::NoRoom => false,
            other => other.is_transient(),
        }
    }
}

pub(crate) struct Dialer {
    connect_timeout: Duration,
    destinations: Destinations,
    egress_proxies: Matcher,
}

impl Dialer {
    pub(crate) fn new(config: &Arc<Config>, owners: Arc<AddressOwners>) -> Self {
        let upstream = &config.upstream;
        let proxies = Matcher::builder().http(&*upstream.http_proxy).https(&*upstream.https_proxy);
        Self {
            connect_timeout: positive(upstream.connect_timeout).unwrap_or(CONNECT_PATIENCE),
            destinations: Destinations { config: config.clone(), owners },
            egress_proxies: proxies.no(&*upstream.no_proxy).build(),
        }
    }

    /// `tls` only chooses between `HTTP_PROXY` and `HTTPS_PROXY`.
    pub(crate) async fn dial(
        &self,
        address: &Address,
        cache: &DialCache,
        tls: bool,
    ) -> Result<TcpStream, ConnectError> {
        let (host, port) = match address {
            &Address::Pod { address, other_family } => {
                return self.dial_pod(address, other_family, cache).await;
            }
            Address::Service { host, port } | Address::External { host, port, .. } => (host, *port),
        };
        let resolved = cache.lookup.get_or_init(Box::default).resolve(host, port).await;
        for &candidate in resolved.as_deref().unwrap_or_default() {
            match address {
                Address::External { namespace, .. }
                    if !self.destinations.allows_external(namespace, host, candidate) =>
                {
                    return Err(ConnectError::NotAllowed(candidate));
                }
                Address::Service { .. } if !self.destinations.allows_pod(candidate) => {
                    return Err(ConnectError::Forbidden(candidate));
                }
                _ => {}
            }
        }
        // An egress proxy may know a name that does not resolve here.
        let scheme = if tls { "https" } else { "http" };
        if let Ok(destination) = format!("{scheme}://{host}:{port}").parse()
            && let Some(proxy) = self.egress_proxies.intercept(&destination)
        {
            let tunnel = timeout(EGRESS_PROXY_TIMEOUT, tunnel_through(&proxy).oneshot(destination)).await;
            let tunnel = tunnel.map_err(|late| ConnectError::Tunnel(late.into()))?;
            return Ok(tunnel.map_err(|error| ConnectError::Tunnel(error.into()))?.into_inner());
        }
        let mut failure = ConnectError::Down;
        for &candidate in resolved.map_err(ConnectError::Dns)?.iter() {
            match self.connect(candidate).await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }

    /// Either side may lack an IP family, and an app may listen on only one, so a pod's other address is tried too.
    async fn dial_pod(
        &self,
        address: SocketAddr,
        other_family: Option<SocketAddr>,
        cache: &DialCache,
    ) -> Result<TcpStream, ConnectError> {
        let mut addresses = [Some(address), other_family];
        if cache.uses_other_family.load(Relaxed) {
            addresses.reverse();
        }
        let mut failure = ConnectError::Down;
        for address in addresses.into_iter().flatten() {
            if !self.destinations.allows_pod(address) {
                return Err(ConnectError::Forbidden(address));
            }
            match self.connect(address).await {
                Ok(stream) => {
                    cache.uses_other_family.store(Some(address) == other_family, Relaxed);
                    return Ok(stream);
                }
                // The pod is to blame only if every failure was its own.
                Err(error) if failure.blames_endpoint() => failure = error.into(),
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = timeout(self.connect_timeout, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        let socket = socket2::SockRef::from(&stream);
        socket.set_tcp_keepalive(&rouse_platform::net::keepalive())?;
        tcp::set_limits(&socket, SEND_STALL_TIMEOUT)?;
        Ok(stream)
    }
}

fn tunnel_through(proxy: &Intercept) -> Tunnel<HttpConnector> {
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
    match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_local_ports_or_descriptors_is_not_the_pods_fault() {
        let errors = [Errno::ADDRNOTAVAIL, Errno::MFILE, Errno::CONNREFUSED]
            .map(|errno| ConnectError::Tcp(errno.into()));
        assert_eq!(
            errors.map(|error| [error.is_transient(), error.blames_endpoint()]),
            [[true, false], [true, false], [true, true]]
        );
    }
}
