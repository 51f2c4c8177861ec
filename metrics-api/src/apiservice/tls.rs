//! Sets up TLS for the port that the API server calls.

use std::{convert::Infallible, path::Path, sync::Arc};

use rouse_platform::{
    endpoint::Security,
    tls::{Certificates, Error, Files, Policy},
};
use rustls::{
    DigitallySignedStruct, DistinguishedName, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

/// Returns the TLS settings, and a future that reloads the certificate in `directory` whenever it changes.
pub(crate) fn load(directory: &Path) -> Result<(Security, impl Future<Output = Infallible> + use<>), Error> {
    let default_pair = Some((directory.join("tls.crt"), directory.join("tls.key")));
    let (material, mut files) = Files { default_pair, ..Files::default() }.load()?;
    let certificates = Arc::new(Certificates::default());
    certificates.replace(material.pairs);
    let verifier = AnyCertificate(aws_lc_rs::default_provider().signature_verification_algorithms);
    let builder = Policy::default().server()?.with_client_cert_verifier(Arc::new(verifier));
    let mut tls = builder.with_cert_resolver(certificates.clone());
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let reload = async move {
        loop {
            certificates.replace(files.changed().await.pairs);
        }
    };
    Ok((Security::Tls(Arc::new(tls).into()), reload))
}

/// Accepts any certificate whose key the client has. `FrontProxy::identify` checks who issued it, for each request.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyCertificate {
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
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
