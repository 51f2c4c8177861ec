//! Mutual TLS between KEDA, the scalers and the interceptors.
//!
//! A certificate's DNS name says which component holds it. Pods are dialled by address, so the names are fixed, and
//! only the authority tells one installation from another.

use std::{io, path::PathBuf, sync::Arc};

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::{Certificates, Error, Files, Material, Policy, Reloading};
use crate::settings::{Configure, Settings};

#[derive(Clone, Copy, Debug)]
pub enum Peer {
    Interceptor,
    Scaler,
    Keda,
}

impl Peer {
    fn name(self) -> io::Result<ServerName<'static>> {
        let name = match self {
            Self::Interceptor => "interceptor.rouse.internal",
            Self::Scaler => "scaler.rouse.internal",
            Self::Keda => "keda.rouse.internal",
        };
        ServerName::try_from(name).map_err(io::Error::other)
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub directory: Option<PathBuf>,
    pub permissive: bool,
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let help = "Directory with `tls.crt`, `tls.key` and `ca.crt`. With it, the admin port and the scaler \
                    answer only probes without mutual TLS.";
        let directory = settings.variable("KEDA_HTTP_MTLS_CERT_DIR", help).optional();
        let help = "Still takes and makes calls in the clear, while mutual TLS is being turned on or off.";
        Self { directory, permissive: settings.variable("KEDA_HTTP_MTLS_PERMISSIVE", help).or("false") }
    }
}

impl Config {
    /// Returns `None` if mutual TLS is off. The files are read again whenever they change.
    pub fn load(&self) -> Result<Option<Arc<Mutual>>, Error> {
        let Some(directory) = &self.directory else { return Ok(None) };
        let files = Files { authority_files: vec![directory.join("ca.crt")], ..Files::of_secret(directory) };
        let configs = Reloading::start(files, TlsConfigs::new)?;
        Ok(Some(Arc::new(Mutual { configs, permissive: self.permissive })))
    }
}

pub struct Mutual {
    configs: Reloading<TlsConfigs>,
    pub permissive: bool,
}

impl Mutual {
    pub(crate) async fn accept(
        &self,
        stream: TcpStream,
        from: Peer,
    ) -> io::Result<server::TlsStream<TcpStream>> {
        let acceptor = self.configs.current().server.clone();
        let stream = acceptor.accept(stream).await?;
        let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let leaf = webpki::EndEntityCert::try_from(leaf.ok_or(io::ErrorKind::PermissionDenied)?);
        let name = from.name()?;
        leaf.and_then(|leaf| leaf.verify_is_valid_for_subject_name(&name)).map_err(|_| {
            io::Error::other(format!("the client's certificate is not for {}", name.to_str()))
        })?;
        Ok(stream)
    }

    pub async fn connect(&self, stream: TcpStream, to: Peer) -> io::Result<client::TlsStream<TcpStream>> {
        let connector = self.configs.current().client.clone();
        connector.connect(to.name()?, stream).await
    }
}

struct TlsConfigs {
    server: TlsAcceptor,
    client: TlsConnector,
}

impl TlsConfigs {
    fn new(material: Material) -> Result<Self, Error> {
        let roots = material.roots();
        let clients = material.client_verifier()?;
        let own = Arc::new(Certificates::new(material.pairs));
        let policy = Policy::default();
        let mut server = policy.server()?.with_client_cert_verifier(clients).with_cert_resolver(own.clone());
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let mut client = policy.client()?.with_root_certificates(roots).with_client_cert_resolver(own);
        client.alpn_protocols = vec![b"h2".into()];
        Ok(Self { server: Arc::new(server).into(), client: Arc::new(client).into() })
    }
}
