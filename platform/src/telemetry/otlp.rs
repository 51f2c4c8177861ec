//! The connection to an OTLP collector.

use std::{error::Error, fs, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{RootCertStore, sign::SingleCertAndKey};
use tokio::runtime::Handle;
use tonic::transport::{ClientTlsConfig, Identity};

use crate::{
    settings::Settings,
    tls::{self, Material},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// The certificates that OpenTelemetry's standard variables name for one signal.
#[derive(Clone, Default, derive_more::Debug)]
pub(super) struct Tls {
    /// These authorities replace the system's, as they do in other SDKs.
    authorities: Option<RootCertStore>,
    /// The key is left out of `Debug`, so that it cannot reach a log.
    #[debug(skip)]
    client: Option<(Arc<SingleCertAndKey>, Identity)>,
}

impl Tls {
    /// Reads the settings. `own` names the signal's variables for the authorities, the certificate and the key.
    pub(super) fn read(settings: &mut Settings, own: [&'static str; 3], is_used: bool) -> Self {
        let help =
            "A PEM file with the authorities of the collector's certificate, in place of the system's.";
        let authorities = settings.variable(own[0], help).alias("OTEL_EXPORTER_OTLP_CERTIFICATE").optional();
        let help = "A PEM file with the certificate to show to the collector.";
        let certificate =
            settings.variable(own[1], help).alias("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE").optional();
        let help = "A PEM file with that certificate's key.";
        let key = settings.variable(own[2], help).alias("OTEL_EXPORTER_OTLP_CLIENT_KEY").optional();
        if !is_used {
            return Self::default();
        }
        if Option::is_some(&certificate) != Option::is_some(&key) {
            settings.problem("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY must be set together");
        }
        Self::load(authorities, certificate.zip(key)).unwrap_or_else(|error| {
            settings.problem(format!("the certificates for OTLP: {}", crate::describe(&error)));
            Self::default()
        })
    }

    fn load(authorities: Option<String>, pair: Option<(String, String)>) -> Result<Self, tls::Error> {
        fn read(path: &str) -> Result<(&str, Vec<u8>), tls::Error> {
            Ok((path, fs::read(path).map_err(|error| tls::Error::Read(PathBuf::from(path), error))?))
        }
        let pair = match &pair {
            Some((certificate, key)) => Some([read(certificate)?, read(key)?]),
            None => None,
        };
        let identity = pair.as_ref().map(|[(_, certificate), (_, key)]| Identity::from_pem(certificate, key));
        let mut material = Material::from_pem(pair, authorities.as_deref().map(read).transpose()?)?;
        let resolver = material.pairs.pop().map(|pair| Arc::new(pair.into()));
        Ok(Self { authorities: authorities.map(|_| material.roots()), client: resolver.zip(identity) })
    }

    fn roots(&self) -> RootCertStore {
        self.authorities.clone().unwrap_or_else(tls::system_roots)
    }

    pub(super) fn for_grpc(&self) -> ClientTlsConfig {
        let config = ClientTlsConfig::new().trust_anchors(self.roots().roots);
        match &self.client {
            Some((_, identity)) => config.identity(identity.clone()),
            None => config,
        }
    }
}

/// An HTTP client that works from any thread, because the SDK exports spans from a thread that has no runtime.
#[derive(Clone, Debug)]
pub(super) struct HttpClient {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    runtime: Handle,
}

impl HttpClient {
    pub(super) fn new(certificates: &Tls) -> Result<Self, rustls::Error> {
        let tls = tls::Policy::default().client()?.with_root_certificates(certificates.roots());
        let tls = match &certificates.client {
            Some((resolver, _)) => tls.with_client_cert_resolver(resolver.clone()),
            None => tls.with_no_client_auth(),
        };
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
        let client =
            Client::builder(TokioExecutor::new()).build(connector.https_or_http().enable_http1().build());
        Ok(Self { client, runtime: Handle::current() })
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for HttpClient {
    async fn send_bytes(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Box<dyn Error + Send + Sync>> {
        let client = self.client.clone();
        let exchange = async move {
            let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
            Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
        };
        self.runtime.spawn(async { tokio::time::timeout(TIMEOUT, exchange).await }).await??
    }
}
