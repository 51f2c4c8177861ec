//! Which protocol versions, cipher suites and curves are allowed.

use std::sync::Arc;

use rustls::{
    ClientConfig, ConfigBuilder, ServerConfig, SupportedProtocolVersion, WantsVerifier,
    crypto::{
        CryptoProvider, SupportedKxGroup,
        aws_lc_rs::{self, kx_group},
    },
    version::{TLS12, TLS13},
};

use super::p521::P521;
use crate::settings::{Configure, Settings, Value};

#[derive(Clone, Debug)]
pub struct Policy {
    provider: Arc<CryptoProvider>,
    versions: Vec<&'static SupportedProtocolVersion>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            provider: Arc::new(aws_lc_rs::default_provider()),
            versions: rustls::DEFAULT_VERSIONS.to_vec(),
        }
    }
}

impl Policy {
    pub fn server(&self) -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, rustls::Error> {
        ServerConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(&self.versions)
    }

    pub fn client(&self) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
        ClientConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(&self.versions)
    }
}

impl Configure for Policy {
    fn read(settings: &mut Settings) -> Self {
        let min = settings.variable("KEDA_HTTP_TLS_MIN_VERSION", "Oldest TLS version: `1.2` or `1.3`.");
        let min: Version = min.alias("KEDA_HTTP_PROXY_TLS_MIN_VERSION").or("1.2");
        let max = settings.variable("KEDA_HTTP_TLS_MAX_VERSION", "Newest TLS version.");
        let max: Version = max.alias("KEDA_HTTP_PROXY_TLS_MAX_VERSION").or("1.3");
        if min > max {
            settings.problem("KEDA_HTTP_TLS_MIN_VERSION is above KEDA_HTTP_TLS_MAX_VERSION");
        }
        let versions = [(Version::Tls12, &TLS12), (Version::Tls13, &TLS13)];
        let versions = versions.into_iter().filter(|(version, _)| (min..=max).contains(version));

        let mut provider = aws_lc_rs::default_provider();
        let help = "TLS 1.2 cipher suites by IANA name, separated by commas. Those of TLS 1.3 are always on.";
        let suites = settings.variable("KEDA_HTTP_TLS_CIPHER_SUITES", help);
        let suites: Vec<String> = suites.alias("KEDA_HTTP_PROXY_TLS_CIPHER_SUITES").or("");
        if !suites.is_empty() {
            restrict_suites(&mut provider, &suites, settings);
        }
        let help =
            "Key exchanges in order of preference: `X25519`, `X25519MLKEM768`, `P-256`, `P-384`, `P-521`.";
        let curves = settings.variable("KEDA_HTTP_TLS_CURVE_PREFERENCES", help);
        match curves.alias("KEDA_HTTP_PROXY_TLS_CURVE_PREFERENCES").optional::<Vec<_>>() {
            Some(curves) => provider.kx_groups = curves,
            None => provider.kx_groups.push(&P521),
        }
        Self { provider: Arc::new(provider), versions: versions.map(|(_, version)| version).collect() }
    }
}

fn restrict_suites(provider: &mut CryptoProvider, names: &[String], settings: &mut Settings) {
    let iana = |suite: &rustls::SupportedCipherSuite| {
        suite.suite().as_str().unwrap_or_default().replacen("TLS13_", "TLS_", 1)
    };
    // Go, whose names the add-on's settings use, also accepts the ChaCha20 suites without the `_SHA256` suffix.
    let names: Vec<String> = names
        .iter()
        .map(|name| if name.ends_with("POLY1305") { format!("{name}_SHA256") } else { name.clone() })
        .collect();
    let mut any_supported = false;
    for name in &names {
        if provider.cipher_suites.iter().any(|suite| iana(suite) == *name) {
            any_supported = true;
        } else if name.starts_with("TLS_RSA_WITH_")
            || name.starts_with("TLS_ECDHE_") && name.contains("_CBC_")
        {
            settings.warn(format!("KEDA_HTTP_TLS_CIPHER_SUITES: {name} is obsolete, and is left out"));
        } else {
            settings.problem(format!("KEDA_HTTP_TLS_CIPHER_SUITES: {name:?} is not a known cipher suite"));
        }
    }
    if !any_supported {
        settings.problem("KEDA_HTTP_TLS_CIPHER_SUITES: list at least one ECDHE suite with GCM or ChaCha20");
    }
    provider.cipher_suites.retain(|suite| suite.tls13().is_some() || names.contains(&iana(suite)));
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    #[default]
    Tls12,
    Tls13,
}

impl Value for Version {
    fn parse(text: &str) -> Result<Self, String> {
        Self::choose(text, &[("1.2", Self::Tls12), ("1.3", Self::Tls13)])
    }
}

impl Value for &'static dyn SupportedKxGroup {
    fn parse(text: &str) -> Result<Self, String> {
        Self::choose(
            &text.replacen("CurveP", "P-", 1),
            &[
                ("X25519", kx_group::X25519),
                ("X25519MLKEM768", kx_group::X25519MLKEM768),
                ("P-256", kx_group::SECP256R1),
                ("P-384", kx_group::SECP384R1),
                ("P-521", &P521),
            ],
        )
    }
}
