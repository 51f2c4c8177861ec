//! TLS from clients and to pods, with certificates that can be replaced at any time.

use std::{future::poll_fn, io, pin::Pin, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use rouse_platform::tls::{Certificates, Error, Material, Policy, Verifier};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::Tcp;
use crate::{budget::Account, config};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct ServerTls {
    acceptor: TlsAcceptor,
    certificates: Arc<Certificates>,
}

impl ServerTls {
    /// `protocols` are offered by ALPN, in order of preference.
    pub(crate) fn new(policy: &Policy, material: &Material, protocols: &[&str]) -> Result<Self, Error> {
        let certificates = Arc::new(Certificates::new(material.pairs.clone()));
        let mut config = policy.server()?.with_no_client_auth().with_cert_resolver(certificates.clone());
        config.alpn_protocols = alpn(protocols);
        Ok(Self { acceptor: Arc::new(config).into(), certificates })
    }

    pub(crate) fn reload(&self, material: &Material) {
        self.certificates.replace(material.pairs.clone());
    }

    /// Completes a handshake, and charges for its messages, which rustls buffers until each is whole.
    pub(crate) async fn accept(
        &self,
        stream: Tcp,
        account: &Arc<Account>,
    ) -> io::Result<server::TlsStream<Tcp>> {
        let buffered = account.charge(0);
        let mut handshake = self.acceptor.accept(stream);
        poll_fn(|cx| {
            let polled = Pin::new(&mut handshake).poll(cx);
            if polled.is_pending() {
                buffered.set(handshake.get_ref().map_or(0, |tcp| tcp.received));
            }
            polled
        })
        .await
    }
}

pub(crate) struct ClientTls {
    config: ArcSwap<ClientConfig>,
    identity: Arc<Certificates>,
    skip_verify: bool,
}

impl ClientTls {
    pub(crate) fn new(config: &config::Tls, material: &Material) -> Result<Self, Error> {
        let identity = Arc::new(Certificates::new(material.pairs.clone()));
        let builder = config.policy.client()?.dangerous();
        let builder = builder.with_custom_certificate_verifier(verifier(config.skip_verify, material));
        let client = builder.with_client_cert_resolver(identity.clone());
        Ok(Self { config: ArcSwap::from_pointee(client), identity, skip_verify: config.skip_verify })
    }

    pub(crate) fn reload(&self, material: &Material) {
        self.identity.replace(material.pairs.clone());
        let mut config = ClientConfig::clone(&self.config.load());
        config.dangerous().set_certificate_verifier(verifier(self.skip_verify, material));
        self.config.store(Arc::new(config));
    }

    /// Completes a handshake with the server `name`. An `anonymous` one presents no certificate of ours.
    pub(crate) async fn connect(
        &self,
        stream: Tcp,
        name: String,
        protocols: &[&str],
        anonymous: bool,
    ) -> io::Result<client::TlsStream<Tcp>> {
        let mut config = ClientConfig::clone(&self.config.load());
        config.alpn_protocols = alpn(protocols);
        if anonymous {
            config.client_auth_cert_resolver = Arc::new(Certificates::default());
        }
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(Arc::new(config)).connect(name, stream)).await?
    }
}

fn alpn(protocols: &[&str]) -> Vec<Vec<u8>> {
    protocols.iter().map(|&name| name.into()).collect()
}

fn verifier(skip: bool, material: &Material) -> Arc<Verifier> {
    Arc::new(if skip { Verifier::trusting_anyone() } else { Verifier::new(material) })
}
