//! Opens connections to a registered scaler.

use std::{io, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use kube::Client;
use rouse_api::{
    ObjectKey,
    registration::{Address, CA_CERT, CLIENT_CERT, CLIENT_KEY, Registration},
};
use rouse_platform::{
    cluster::own_pods,
    describe,
    tls::{Certificates, Material, Policy, Verifier},
};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};
use tower::BoxError;

use crate::credentials::Credentials;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// TCP notices a vanished peer after this long. HTTP/2 pings cannot be used, because gRPC servers hang up on clients
/// that ping often.
const TCP_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Dialler {
    client: Client,
    address: Address,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialler {
    /// Uses TLS if the registration asks for it or, as in KEDA, if any certificate is given.
    pub(crate) fn new(
        client: &Client,
        registration: &Registration,
        credentials: &Credentials,
    ) -> Result<Arc<Self>, String> {
        let secure = registration.tls || credentials.iter().any(Option::is_some);
        let tls = secure.then(|| tls(registration, credentials.clone())).transpose();
        let tls = tls.map_err(|error| describe(&*error))?;
        Ok(Arc::new(Self { client: client.clone(), address: registration.address.clone(), tls }))
    }

    /// Returns a channel that connects when it is first used, and again whenever its connection is lost.
    pub(crate) fn channel(self: &Arc<Self>) -> Result<Channel, String> {
        let dialler = self.clone();
        let connector = tower::service_fn(move |_| {
            let dialler = dialler.clone();
            async move { timeout(CONNECT_TIMEOUT, dialler.connect()).await?.map(TokioIo::new) }
        });
        let endpoint =
            Endpoint::try_from(format!("http://{}", self.address)).map_err(|error| error.to_string())?;
        Ok(endpoint.connect_with_connector_lazy(connector))
    }

    async fn connect(&self) -> io::Result<impl AsyncRead + AsyncWrite + use<>> {
        let stream = match &self.address {
            Address { own_pods_only: false, host, port, .. } => {
                TcpStream::connect((host.as_str(), *port)).await?
            }
            Address { service, port, .. } => {
                let service = service.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
                TcpStream::connect(own_pods::ready_pod_address(&self.client, service, *port).await?).await?
            }
        };
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_TIMEOUT).with_interval(TCP_TIMEOUT))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(TCP_TIMEOUT))?;
        Ok(match &self.tls {
            Some((connector, name)) => Either::Right(connector.connect(name.clone(), stream).await?),
            None => Either::Left(stream),
        })
    }
}

fn tls(
    registration: &Registration,
    [authority, certificate, key]: Credentials,
) -> Result<(TlsConnector, ServerName<'static>), BoxError> {
    let pair = match (certificate, key) {
        (Some(certificate), Some(key)) => Some([(CLIENT_CERT, certificate), (CLIENT_KEY, key)]),
        (None, None) => None,
        _ => return Err(format!("{CLIENT_CERT} and {CLIENT_KEY} go together").into()),
    };
    let mut material = Material::from_pem(pair, authority.map(|pem| (CA_CERT, pem)))?;
    let own = Arc::new(Certificates::new(std::mem::take(&mut material.pairs)));
    // The certificate of a Service in the registration's namespace may have any of that Service's names. Other hosts
    // get no such allowance, since `a.b` may not be a Service at all.
    let Registration { address, lookup_namespace, .. } = registration;
    let local_service = address.service.iter().filter(|service| *service.namespace == **lookup_namespace);
    let names = local_service.flat_map(|ObjectKey { namespace, name }| {
        let qualified =
            ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{name}.{namespace}{suffix}"));
        qualified.into_iter().chain([name.to_string()])
    });
    let verifier =
        if registration.skip_verify { Verifier::trusting_anyone() } else { Verifier::new(&material) };
    let verifier = verifier.also_named(names.filter_map(|name| name.try_into().ok()).collect());
    let builder = Policy::default().client()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = builder.with_client_cert_resolver(own);
    config.alpn_protocols = vec![b"h2".into()];
    let name = ServerName::try_from(address.host.clone())?;
    Ok((Arc::new(config).into(), name))
}
