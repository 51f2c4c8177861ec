//! Decides whether to trust a peer's certificate.

use std::sync::LazyLock;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::Material;

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

/// Checks that the peer has its certificate's key, unless `$trusts_anyone` holds of the verifier. rustls asks every
/// verifier for these methods, and has no default.
macro_rules! check_signatures {
    ($trusts_anyone:expr) => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            if $trusts_anyone(self) {
                return Ok(HandshakeSignatureValid::assertion());
            }
            verify_tls12_signature(message, certificate, signature, &ALGORITHMS)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            if $trusts_anyone(self) {
                return Ok(HandshakeSignatureValid::assertion());
            }
            verify_tls13_signature(message, certificate, signature, &ALGORITHMS)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

/// Decides whether to trust an upstream server.
#[derive(Debug)]
pub struct Verifier {
    /// With `None`, every server is trusted.
    roots: Option<RootCertStore>,
    /// The roots that an admin supplied.
    supplied: Vec<CertificateDer<'static>>,
    aliases: Vec<ServerName<'static>>,
}

impl Verifier {
    /// Trusts the system's authorities, the supplied ones, and our own certificates.
    pub fn new(material: &Material) -> Self {
        let own = material.pairs.iter().flat_map(|pair| &pair.cert);
        let supplied: Vec<_> = own.chain(&material.authorities).cloned().collect();
        let mut roots = super::system_roots();
        roots.add_parsable_certificates(supplied.iter().cloned());
        Self { roots: Some(roots), supplied, aliases: Vec::new() }
    }

    /// Adds names that the server's certificate may have in place of the name that was dialled.
    pub fn also_named(self, aliases: Vec<ServerName<'static>>) -> Self {
        Self { aliases, ..self }
    }

    pub fn trusting_anyone() -> Self {
        Self { roots: None, supplied: Vec::new(), aliases: Vec::new() }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(leaf)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, ALGORITHMS.all) {
            // A server may present a supplied certificate itself. webpki refuses one that is marked as a CA, as by
            // `openssl req -x509`, or whose issuer is unknown. It checks the dates first, so expiry still counts.
            Err(Error::InvalidCertificate(error))
                if self.supplied.contains(leaf) && is_about_the_chain(&error) => {}
            result => result?,
        }
        if self.aliases.iter().all(|alias| verify_server_name(&parsed, alias).is_err()) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // Where any certificate will do, having its key proves nothing. Checking that would only refuse the certificates
    // that webpki cannot parse, such as those of version 1.
    check_signatures!(|verifier: &Self| verifier.roots.is_none());
}

fn is_about_the_chain(error: &CertificateError) -> bool {
    match error {
        CertificateError::UnknownIssuer => true,
        CertificateError::Other(other) => other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity),
        _ => false,
    }
}

/// Accepts a client with any certificate whose key it has, or with none. The server must check who issued it.
#[derive(Debug)]
pub struct AnyClient;

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!(|_| false);
}
