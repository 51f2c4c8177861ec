use std::sync::Arc;

use rouse_platform::tls::{Certificates, Error, Material, Policy};
use tokio_rustls::TlsAcceptor;

/// The TLS listener's settings.
pub(crate) struct Tls {
    acceptor: TlsAcceptor,
    certificates: Arc<Certificates>,
}

impl Tls {
    pub(crate) fn new(policy: &Policy, material: &Material) -> Result<Self, Error> {
        let certificates = Arc::new(Certificates::default());
        let mut config = policy.server()?.with_no_client_auth().with_cert_resolver(certificates.clone());
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        let tls = Self { acceptor: Arc::new(config).into(), certificates };
        tls.reload(material);
        Ok(tls)
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.clone()
    }

    pub(crate) fn reload(&self, material: &Material) {
        self.certificates.replace(material.pairs.clone());
    }
}
