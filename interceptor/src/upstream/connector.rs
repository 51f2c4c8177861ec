//! Opens connections to pods.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use arc_swap::ArcSwap;
use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use rouse_api::duration::positive;
use rouse_platform::{
    net,
    tls::{self, Certificates, Material, Verifier},
};
use rustix::io::Errno;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use super::{
    Connection, Failure, Transport,
    destinations::Destinations,
    pool::{self, CONCURRENT_DIALS, IdleLimits, Reuse},
};
use crate::{
    Config,
    backend::{Address, Lease, Pod},
    budget::{Account, Budget, Cost, Share, costs},
    limits::CONNECT_PATIENCE,
    routing::AddressOwners,
    tcp::{self, Tcp},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends a tunnel or a duplex upload that a pod has stopped reading, which no other default limit covers.
const SEND_STALL_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    Tcp(io::Error),
    #[error("the name does not resolve")]
    Dns(#[source] Arc<io::Error>),
    #[error("another attempt has just failed")]
    Down,
    #[error("the connection closed before it was used")]
    Handshake(#[source] Failure),
    #[error("the proxy did not open a tunnel")]
    Tunnel(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("the TLS handshake failed")]
    Tls(#[source] io::Error),
    #[error("no route may lead to {0}")]
    Forbidden(SocketAddr),
    #[error(
        "it resolves to {0}, which is forbidden, or is neither public nor of its own namespace. An admin can list the \
         second kind in KEDA_HTTP_ALLOWED_DESTINATIONS"
    )]
    NotAllowed(SocketAddr),
    #[error("the namespace has used its share of the interceptor's memory or descriptors")]
    NoRoom,
}

impl ConnectError {
    /// Whether trying again could go any better.
    pub(crate) fn is_transient(&self) -> bool {
        !matches!(self, Self::Tls(_) | Self::Forbidden(_) | Self::NotAllowed(_))
    }

    pub(crate) fn is_cut_handshake(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        matches!(self, Self::Tls(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof))
    }

    /// Whether it is a reason to avoid the pod. Our own lack of descriptors or ports is not.
    pub(crate) fn is_the_pods(&self) -> bool {
        let ours =
            [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM, Errno::ADDRNOTAVAIL, Errno::ADDRINUSE];
        match self {
            Self::Tcp(error) => Errno::from_io_error(error).is_none_or(|errno| !ours.contains(&errno)),
            Self::NoRoom => false,
            other => other.is_transient(),
        }
    }
}

pub(crate) struct Connector {
    connect_timeout: Duration,
    idle_limits: Arc<IdleLimits>,
    destinations: Destinations,
    proxies: Matcher,
    tls: ArcSwap<ClientConfig>,
    identity: Arc<Certificates>,
    skip_verify: bool,
}

impl Connector {
    pub(crate) fn new(
        config: &Config,
        material: &Material,
        owners: Arc<AddressOwners>,
        budget: &Budget,
    ) -> Result<Self, tls::Error> {
        let upstream = &config.upstream;
        let identity = Arc::new(Certificates::default());
        identity.replace(material.pairs.clone());
        let tls = config.tls.policy.client()?.dangerous();
        let tls = tls.with_custom_certificate_verifier(verifier(config.tls.skip_verify, material));
        let proxies = Matcher::builder().http(&*upstream.http_proxy).https(&*upstream.https_proxy);
        Ok(Self {
            connect_timeout: positive(upstream.connect_timeout).unwrap_or(CONNECT_PATIENCE),
            idle_limits: Arc::new(IdleLimits::new(upstream, budget)),
            destinations: Destinations::new(config, owners),
            proxies: proxies.no(&*upstream.no_proxy).build(),
            tls: ArcSwap::from_pointee(tls.with_client_cert_resolver(identity.clone())),
            identity,
            skip_verify: config.tls.skip_verify,
        })
    }

    pub(crate) fn reload(&self, material: &Material) {
        self.identity.replace(material.pairs.clone());
        let mut tls = ClientConfig::clone(&self.tls.load());
        tls.dangerous().set_certificate_verifier(verifier(self.skip_verify, material));
        self.tls.store(Arc::new(tls));
    }

    /// Returns a connection to its pool once its response has been read to the end.
    pub(crate) fn give_back(&self, pod: &Arc<Pod>, connection: Connection) {
        pool::give_back(pod, &self.idle_limits, connection);
    }

    pub(super) async fn connect(
        &self,
        lease: &Lease,
        share: &Arc<Share>,
        transport: Transport,
        reuse: Reuse,
    ) -> Result<Connection, ConnectError> {
        let pod = &lease.pod;
        // One HTTP/2 connection is likely to serve everyone who is waiting, so those dial one by one.
        let turns = if transport.allows_http1() { 1 } else { CONCURRENT_DIALS };
        let _turn = pod.pool.dials.acquire_many(turns).await;
        if let Some(connection) = pod.pool.take(transport, reuse) {
            return Ok(connection);
        }
        if !pod.is_up() {
            return Err(ConnectError::Down);
        }
        let cost = Cost {
            bytes: costs::CONNECTION.bytes + if transport.tls { costs::TLS } else { 0 },
            ..costs::CONNECTION
        };
        if !share.admits(cost) {
            return Err(ConnectError::NoRoom);
        }
        let account = Account::open(share.clone(), cost);
        let stream = Tcp::to_pod(self.dial(pod, transport).await?, &account);
        pod.has_connected.store(true, Relaxed);
        let connection = if transport.tls {
            let stream = self.secure(stream, lease, transport).await.map_err(ConnectError::Tls)?;
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Connection::handshake(stream, Transport { http2, ..transport }, &account).await
        } else {
            Connection::handshake(stream, transport, &account).await
        };
        let connection = connection.map_err(ConnectError::Handshake)?;
        pool::share(pod, &self.idle_limits, &connection);
        Ok(connection)
    }

    pub(super) async fn dial(&self, pod: &Pod, transport: Transport) -> Result<TcpStream, ConnectError> {
        let (host, port) = match &pod.address {
            &Address::Pod { address, other_family } => {
                return self.dial_pod(pod, address, other_family).await;
            }
            Address::Service { host, port } | Address::External { host, port, .. } => (host, *port),
        };
        let addresses = pod.lookup.resolve(host, port).await;
        if let (Address::Service { .. }, Ok(addresses)) = (&pod.address, &addresses)
            && let Some(&forbidden) =
                addresses.iter().find(|&&address| !self.destinations.allows_pod(address))
        {
            return Err(ConnectError::Forbidden(forbidden));
        }
        if let (Address::External { namespace, .. }, Ok(addresses)) = (&pod.address, &addresses)
            && let Some(&refused) = addresses
                .iter()
                .find(|&&address| !self.destinations.allows_external(namespace, host, address))
        {
            return Err(ConnectError::NotAllowed(refused));
        }
        let scheme = if transport.tls { "https" } else { "http" };
        if let Ok(destination) = format!("{scheme}://{host}:{port}").parse()
            && let Some(proxy) = self.proxies.intercept(&destination)
        {
            return tunnel(&proxy, destination).await.map_err(ConnectError::Tunnel);
        }
        let mut last_error = ConnectError::Down;
        for &address in addresses.map_err(ConnectError::Dns)?.iter() {
            match self.dial_address(address).await {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// Either side may lack an IP family, and an app may listen on only one, so a pod's other address is tried too.
    async fn dial_pod(
        &self,
        pod: &Pod,
        address: SocketAddr,
        other_family: Option<SocketAddr>,
    ) -> Result<TcpStream, ConnectError> {
        let mut addresses = [Some(address), other_family];
        if pod.uses_other_family.load(Relaxed) {
            addresses.reverse();
        }
        let mut failure = ConnectError::Down;
        for address in addresses.into_iter().flatten() {
            if !self.destinations.allows_pod(address) {
                return Err(ConnectError::Forbidden(address));
            }
            match self.dial_address(address).await {
                Ok(stream) => {
                    pod.uses_other_family.store(Some(address) == other_family, Relaxed);
                    return Ok(stream);
                }
                // The pod is to blame only if every failure was its own.
                Err(error) if failure.is_the_pods() => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn dial_address(&self, address: SocketAddr) -> Result<TcpStream, ConnectError> {
        let dial = async {
            let stream = timeout(self.connect_timeout, TcpStream::connect(address)).await??;
            stream.set_nodelay(true)?;
            let socket = socket2::SockRef::from(&stream);
            socket.set_tcp_keepalive(&net::keepalive())?;
            tcp::set_limits(&socket, SEND_STALL_TIMEOUT)?;
            Ok(stream)
        };
        dial.await.map_err(ConnectError::Tcp)
    }

    async fn secure(
        &self,
        stream: Tcp,
        lease: &Lease,
        transport: Transport,
    ) -> io::Result<tokio_rustls::client::TlsStream<Tcp>> {
        let mut tls = ClientConfig::clone(&self.tls.load());
        tls.alpn_protocols =
            transport.http2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect();
        let name = match &lease.pod.address {
            Address::External { host, .. } => {
                // Our client certificate is not for a tenant to present to a host of its choosing.
                tls.client_auth_cert_resolver = Arc::new(Certificates::default());
                host.trim_end_matches('.').to_owned()
            }
            _ => lease.backend.service_name(),
        };
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(Arc::new(tls)).connect(name, stream)).await?
    }
}

fn verifier(skip: bool, material: &Material) -> Arc<Verifier> {
    Arc::new(if skip { Verifier::trusting_anyone() } else { Verifier::new(material) })
}

async fn tunnel(
    proxy: &Intercept,
    destination: Uri,
) -> Result<TcpStream, Box<dyn std::error::Error + Send + Sync>> {
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(timeout(HANDSHAKE_TIMEOUT, tunnel.oneshot(destination)).await??.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_local_ports_or_descriptors_is_not_the_pods_fault() {
        let errors = [Errno::ADDRNOTAVAIL, Errno::MFILE, Errno::CONNREFUSED]
            .map(|errno| ConnectError::Tcp(errno.into()));
        assert_eq!(
            errors.map(|error| [error.is_transient(), error.is_the_pods()]),
            [[true, false], [true, false], [true, true]]
        );
    }
}
