//! Chooses a certificate for each handshake.

use std::{collections::HashMap, path::Path, sync::Arc};

use arc_swap::ArcSwap;
use rustls::{
    SignatureScheme,
    client::ResolvesClientCert,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::{Error, Files, Reloading};

/// Our own certificates. They can be replaced while connections stay open.
#[derive(Debug, Default)]
pub struct Certificates(ArcSwap<Index>);

#[derive(Debug, Default)]
struct Index {
    all: Vec<Arc<CertifiedKey>>,
    /// The certificates by subject alternative name. A wildcard name keeps its `*`.
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
}

impl Certificates {
    pub fn new(pairs: Vec<Arc<CertifiedKey>>) -> Self {
        let certificates = Self::default();
        certificates.replace(pairs);
        certificates
    }

    /// Replaces all certificates. The first pair is the default.
    pub fn replace(&self, pairs: Vec<Arc<CertifiedKey>>) {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for pair in &pairs {
            let Some(leaf) = pair.cert.first().and_then(parse) else { continue };
            for name in leaf.valid_dns_names() {
                by_name.entry(name.to_ascii_lowercase()).or_default().push(pair.clone());
            }
        }
        self.0.store(Arc::new(Index { all: pairs, by_name }));
    }
}

fn parse<'a>(der: &'a rustls::pki_types::CertificateDer<'a>) -> Option<webpki::EndEntityCert<'a>> {
    der.try_into().ok()
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let index = self.0.load();
        let named = hello.server_name().and_then(|name| {
            let wildcard = name.find('.').map(|dot| format!("*{}", &name[dot..]));
            let names = [Some(name), wildcard.as_deref()].into_iter().flatten();
            let mut pairs = names.filter_map(|name| index.by_name.get(name)).flatten();
            pairs.find(|pair| pair.key.choose_scheme(hello.signature_schemes()).is_some())
        });
        named.or(index.all.first()).cloned()
    }
}

impl Reloading<Certificates> {
    /// Follows the certificate of a Secret that is mounted at `directory`.
    pub fn of_secret(directory: &Path) -> Result<Self, Error> {
        Self::start(Files::of_secret(directory), |material| Ok(Certificates::new(material.pairs)))
    }
}

impl ResolvesServerCert for Reloading<Certificates> {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        ResolvesServerCert::resolve(&*self.current(), hello)
    }
}

impl ResolvesClientCert for Certificates {
    fn resolve(&self, accepted_issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        // The issuers that the server lists keep their outer DER tag and length, which webpki strips from ours.
        let accepted = |pair: &CertifiedKey| {
            let mut chain = pair.cert.iter().filter_map(parse);
            chain.any(|link| accepted_issuers.iter().any(|issuer| issuer.ends_with(link.issuer())))
        };
        let index = self.0.load();
        let mut usable = index.all.iter().filter(|pair| pair.key.choose_scheme(schemes).is_some());
        usable.find(|pair| accepted_issuers.is_empty() || accepted(pair)).cloned()
    }

    fn has_certs(&self) -> bool {
        !self.0.load().all.is_empty()
    }
}
