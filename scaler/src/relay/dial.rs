//! Opens connections to a registered scaler.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hyper_util::rt::TokioIo;
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{Api, Client, api::ListParams};
use rouse_api::{
    ObjectKey,
    registration::{Address, CREDENTIALS, Registration},
    service::{Endpoints, PortRef, SERVICE_NAME_LABEL, Service, ServiceKind},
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

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For noticing a peer that has vanished. gRPC servers hang up on clients that send frequent pings.
const TCP_PATIENCE: Duration = Duration::from_secs(15);

const PODS_PER_PAGE: u32 = 20;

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
                TcpStream::connect(own_pod(&self.client, service, *port).await?).await?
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

/// A tenant writes its own Services and EndpointSlices, and those can lead anywhere. So DNS is not
/// asked, and an endpoint counts only if it is, at this moment, a pod of the same namespace.
async fn own_pod(client: &Client, key: &ObjectKey, port: u16) -> io::Result<SocketAddr> {
    let fault = |text: &str| io::Error::other(format!("Service {key} {text}"));
    let service = Api::<core::Service>::namespaced(client.clone(), &key.namespace).get_opt(&key.name).await;
    let service =
        Service::from_object(service.map_err(io::Error::other)?.ok_or_else(|| fault("does not exist"))?);
    if matches!(service.kind, ServiceKind::ExternalName(_)) {
        return Err(fault("is an ExternalName, which only an admin's registration may use"));
    }
    let port = service.port(&PortRef::Number(port)).ok_or_else(|| fault(&format!("has no port {port}")))?;
    let of_service = ListParams::default().labels(&format!("{SERVICE_NAME_LABEL}={}", key.name)).limit(10);
    let slices = Api::<EndpointSlice>::namespaced(client.clone(), &key.namespace).list(&of_service).await;
    let slices: Vec<_> =
        slices.map_err(io::Error::other)?.into_iter().filter_map(Endpoints::from_object).collect();
    let ready: Vec<_> = slices.iter().flat_map(|slice| slice.ready(&port)).collect();
    let address = fastrand::choice(ready).ok_or_else(|| fault("has no ready endpoint"))?;

    match is_pod_of(client, &key.namespace, address.ip()).await.map_err(io::Error::other)? {
        true => Ok(address),
        false => Err(fault(&format!("leads to {}, which is not a pod of that namespace", address.ip()))),
    }
}

async fn is_pod_of(client: &Client, namespace: &str, ip: IpAddr) -> kube::Result<bool> {
    const RUNNING: &str = "status.phase=Running,spec.hostNetwork=false";
    let pods = Api::<core::Pod>::namespaced(client.clone(), namespace);
    // The selector knows only a pod's first address, and a pod may have two.
    for selector in [&format!("{RUNNING},status.podIP={ip}"), RUNNING] {
        let mut params = ListParams::default().fields(selector).limit(PODS_PER_PAGE);
        loop {
            let page = pods.list(&params).await?;
            let mut addresses = page.items.into_iter().filter_map(|pod| pod.status?.pod_ips).flatten();
            if addresses.any(|address| address.ip.parse() == Ok(ip)) {
                return Ok(true);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    Ok(false)
}
