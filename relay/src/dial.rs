//! Opens connections to a registered scaler.

use std::{io, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use kube::Client;
use rouse_api::{
    ObjectKey,
    registration::{Address, CREDENTIALS, Registration},
};
use rouse_platform::tls::{Certificates, Material, Policy, Verifier};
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

use super::credentials::Credentials;
use rouse_platform::cluster::own_pods;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For noticing a peer that has vanished. gRPC servers hang up on clients that send frequent pings.
const TCP_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Dialler {
    client: Client,
    address: Address,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialler {
    /// As in KEDA, any certificate implies TLS.
    pub(super) fn new(
        client: &Client,
        registration: &Registration,
        credentials: &Credentials,
    ) -> Result<Arc<Self>, String> {
        let secure = registration.tls || credentials.iter().any(Option::is_some);
        let tls = secure.then(|| tls(registration, credentials.clone())).transpose()?;
        Ok(Arc::new(Self { client: client.clone(), address: registration.address.clone(), tls }))
    }

    /// It connects when it is first used, and again when it has to.
    pub(super) fn channel(self: &Arc<Self>) -> Result<Channel, String> {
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
            Address { confined: false, host, port, .. } => TcpStream::connect((host.as_str(), *port)).await?,
            Address { service, port, .. } => {
                let service = service.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
                TcpStream::connect(own_pods::behind(&self.client, service, *port).await?).await?
            }
        };
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_PATIENCE).with_interval(TCP_PATIENCE))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(TCP_PATIENCE))?;
        Ok(match &self.tls {
            Some((connector, name)) => Either::Right(connector.connect(name.clone(), stream).await?),
            None => Either::Left(stream),
        })
    }
}

fn tls(
    registration: &Registration,
    [authority, certificate, key]: Credentials,
) -> Result<(TlsConnector, ServerName<'static>), String> {
    let describe = |error: &dyn std::error::Error| rouse_platform::describe(error);
    let pair = match (certificate, key) {
        (Some(certificate), Some(key)) => Some([(CREDENTIALS[1], certificate), (CREDENTIALS[2], key)]),
        (None, None) => None,
        _ => return Err(format!("{} and {} go together", CREDENTIALS[1], CREDENTIALS[2])),
    };
    let mut material = Material::from_pem(pair, authority.map(|pem| (CREDENTIALS[0], pem)))
        .map_err(|error| describe(&error))?;
    let own = Arc::new(Certificates::default());
    own.replace(std::mem::take(&mut material.pairs));
    // A Service's certificate may have any of its names. Elsewhere, `a.b` may be no Service at all.
    let at_home =
        registration.address.service.iter().filter(|service| *service.namespace == *registration.home);
    let names = at_home.flat_map(|ObjectKey { namespace, name }| {
        [
            name.to_string(),
            format!("{name}.{namespace}"),
            format!("{name}.{namespace}.svc"),
            format!("{name}.{namespace}.svc.cluster.local"),
        ]
    });
    let verifier =
        if registration.skip_verify { Verifier::trusting_anyone() } else { Verifier::new(&material) };
    let verifier = verifier.also_named(names.filter_map(|name| name.try_into().ok()).collect());
    let builder = Policy::default().client().map_err(|error| describe(&error))?;
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(own);
    config.alpn_protocols = vec![b"h2".into()];
    let name = ServerName::try_from(registration.address.host.clone()).map_err(|error| describe(&error))?;
    Ok((Arc::new(config).into(), name))
}
