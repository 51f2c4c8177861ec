use std::{future::poll_fn, io, pin::Pin, sync::Arc};

use rouse_platform::tls::{Certificates, Error, Material, Policy};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{budget::Account, tcp::Tcp};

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

/// Completes a handshake, whose messages rustls buffers until each is whole.
pub(super) async fn accept(
    acceptor: &TlsAcceptor,
    stream: Tcp,
    account: &Arc<Account>,
) -> io::Result<TlsStream<Tcp>> {
    let buffered = account.charge(0);
    let mut handshake = acceptor.accept(stream);
    poll_fn(|cx| {
        let polled = Pin::new(&mut handshake).poll(cx);
        if polled.is_pending() {
            buffered.set(handshake.get_ref().map_or(0, Tcp::received));
        }
        polled
    })
    .await
}
