//! Makes and checks the certificates for mutual TLS.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rouse_platform::tls::Material;
use rustls::{
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{ServerName, UnixTime},
};

use crate::model::webhook_certificates::{AUTHORITY, CERTIFICATE, KEY, SecretData};

const AUTHORITY_KEY: &str = "ca.key";
const DAY: Duration = Duration::from_secs(86_400);
const LIFETIME: Duration = DAY.saturating_mul(3_650);
/// A certificate is renewed this long before it expires, because KEDA uses the old one until a call fails.
const RENEWAL: Duration = DAY.saturating_mul(365);

/// The authority never expires, so a renewed certificate is trusted at once by every peer.
pub(crate) struct Authority {
    pub(super) certificate: ByteString,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Returns the content of a new authority's Secret.
    pub(super) fn generate() -> Result<SecretData, rcgen::Error> {
        let key = KeyPair::generate()?;
        let certificate = Self::params().self_signed(&key)?;
        Ok([entry(AUTHORITY, certificate.pem()), entry(AUTHORITY_KEY, key.serialize_pem())].into())
    }

    pub(super) fn load(data: &SecretData) -> Option<Self> {
        let pem = |name| Some((name, data.get(name)?.0.clone()));
        // A key that does not match the certificate would keep issuing certificates that nobody trusts.
        Material::from_pem(Some([pem(AUTHORITY)?, pem(AUTHORITY_KEY)?]), None).ok()?;
        let key = KeyPair::from_pem(str::from_utf8(&data.get(AUTHORITY_KEY)?.0).ok()?).ok()?;
        Some(Self { certificate: data.get(AUTHORITY)?.clone(), issuer: Issuer::new(Self::params(), key) })
    }

    fn params() -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Rouse");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params
    }

    /// Returns the content of a holder's Secret. Its certificate is good for a server and for a client.
    pub(super) fn issue(&self, names: &[String], now: SystemTime) -> Result<SecretData, rcgen::Error> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, names.first().cloned().unwrap_or_default());
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        // The certificate starts a day early, because other nodes' clocks may be behind.
        params.not_before = (now - DAY).into();
        params.not_after = (now + LIFETIME).into();
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let authority = (AUTHORITY.to_owned(), self.certificate.clone());
        Ok([authority, entry(CERTIFICATE, certificate.pem()), entry(KEY, key.serialize_pem())].into())
    }
}

/// Returns whether a Secret has a certificate for all `names` from this authority, not yet due for renewal.
pub(super) fn is_current(
    data: &SecretData,
    names: &[String],
    authority: &ByteString,
    now: SystemTime,
) -> bool {
    data.get(AUTHORITY) == Some(authority) && verify(data, names, now + RENEWAL).is_some()
}

fn verify(data: &SecretData, names: &[String], at: SystemTime) -> Option<()> {
    let pem = |name| Some((name, data.get(name)?.0.clone()));
    let material = Material::from_pem(Some([pem(CERTIFICATE)?, pem(KEY)?]), Some(pem(AUTHORITY)?)).ok()?;
    let (leaf, intermediates) = material.pairs.first()?.cert.split_first()?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier =
        WebPkiServerVerifier::builder_with_provider(material.roots().into(), provider).build().ok()?;
    let at = UnixTime::since_unix_epoch(at.duration_since(UNIX_EPOCH).ok()?);
    // rustls cannot check a name that ends in a namespace of digits, and a new certificate would not help.
    for name in names.iter().filter_map(|name| ServerName::try_from(name.replace('*', "any")).ok()) {
        verifier.verify_server_cert(leaf, intermediates, &name, &[], at).ok()?;
    }
    Some(())
}

fn entry(name: &str, pem: String) -> (String, ByteString) {
    (name.into(), ByteString(pem.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_stays_until_its_last_year_or_until_its_names_or_its_authority_change() {
        let [ours, other] = [(); 2].map(|()| Authority::load(&Authority::generate().unwrap()).unwrap());
        let names = ["scaler.rouse.internal", "*.keda.svc", "scaler.2024", "new.keda"].map(String::from);
        let now = SystemTime::now();
        let data = ours.issue(&names[..3], now).unwrap();
        let after_years =
            |years: u32| is_current(&data, &names[..3], &ours.certificate, now + DAY * 365 * years);
        assert_eq!([0, 8, 10].map(after_years), [true, true, false]);
        assert!(!is_current(&data, &names, &ours.certificate, now));
        assert!(!is_current(&data, &names[..3], &other.certificate, now));
    }
}
