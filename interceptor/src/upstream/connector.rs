//! Opens connections to pods.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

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
    Connection, Failure, Transport, external,
    pool::{self, CONCURRENT_DIALS, IdleLimits, Reuse},
};
use crate::{
    Config, Ports,
    backend::{Address, Lease, Pod},
    limits::CONNECT_PATIENCE,
    tcp::Tcp,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends a tunnel or a duplex upload that a pod has stopped reading, which no other default limit covers.
#[cfg(target_os = "linux")]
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
    #[error("it resolves to {0}, which an ExternalName may not lead to")]
    Forbidden(SocketAddr),
}

impl ConnectError {
    /// Whether trying again could go any better.
    pub(crate) fn is_transient(&self) -> bool {
        !matches!(self, Self::Tls(_) | Self::Forbidden(_))
    }

    pub(crate) fn is_cut_handshake(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        matches!(self, Self::Tls(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof))
    }

    /// Whether it is a reason to avoid the pod. Our own lack of descriptors or ports is not.
    pub(crate) fn is_the_pods(&self) -> bool {
        let ours = [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM];
        match self {
            Self::Tcp(error) => Errno::from_io_error(error).is_none_or(|errno| !ours.contains(&errno)),
            other => other.is_transient(),
        }
    }
}

pub(crate) struct Connector {
    connect_timeout: Duration,
    idle_limits: Arc<IdleLimits>,
    own_ports: Ports,
    proxies: Matcher,
    tls: ArcSwap<ClientConfig>,
    identity: Arc<Certificates>,
    skip_verify: bool,
}

impl Connector {
    pub(crate) fn new(config: &Config, material: &Material) -> Result<Self, tls::Error> {
        let upstream = &config.upstream;
        let identity = Arc::new(Certificates::default());
        identity.replace(material.pairs.clone());
        let tls = config.tls.policy.client()?.dangerous();
        let tls = tls.with_custom_certificate_verifier(verifier(config.tls.skip_verify, material));
        let proxies = Matcher::builder().http(&*upstream.http_proxy).https(&*upstream.https_proxy);
        Ok(Self {
            connect_timeout: positive(upstream.connect_timeout).unwrap_or(CONNECT_PATIENCE),
            idle_limits: Arc::new(IdleLimits::new(upstream)),
            own_ports: config.ports.clone(),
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
        let stream = Tcp::new(self.dial(pod, transport).await?);
        let connection = if transport.tls {
            let stream = self.secure(stream, lease, transport).await.map_err(ConnectError::Tls)?;
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Connection::handshake(stream, Transport { http2, ..transport }).await
        } else {
            Connection::handshake(stream, transport).await
        };
        let connection = connection.map_err(ConnectError::Handshake)?;
        pool::share(pod, &self.idle_limits, &connection);
        Ok(connection)
    }

    pub(super) async fn dial(&self, pod: &Pod, transport: Transport) -> Result<TcpStream, ConnectError> {
        let (host, port) = match &pod.address {
            Address::Pod(address) => return self.dial_address(*address).await,
            Address::Service { host, port } | Address::External { host, port } => (host, *port),
        };
        let addresses = pod.lookup.resolve(host, port).await;
        if let (Address::External { .. }, Ok(addresses)) = (&pod.address, &addresses)
            && let Some(&forbidden) =
                addresses.iter().find(|&&address| external::is_forbidden(address, &self.own_ports))
        {
            return Err(ConnectError::Forbidden(forbidden));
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

    async fn dial_address(&self, address: SocketAddr) -> Result<TcpStream, ConnectError> {
        let dial = async {
            let stream = timeout(self.connect_timeout, TcpStream::connect(address)).await??;
            stream.set_nodelay(true)?;
            let socket = socket2::SockRef::from(&stream);
            socket.set_tcp_keepalive(&net::keepalive())?;
            #[cfg(target_os = "linux")]
            socket.set_tcp_user_timeout(Some(SEND_STALL_TIMEOUT))?;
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
