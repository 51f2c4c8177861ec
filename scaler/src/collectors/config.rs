use std::{net::IpAddr, path::PathBuf};

use http::Uri;
use ipnet::IpNet;
use rouse_api::{hpa, registration::is_dns_name};
use rouse_platform::settings::{Configure, Settings, Value};

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(super) prometheus: Option<Url>,
    pub(super) aliases: Vec<Alias>,
    pub(super) token_file: Option<PathBuf>,
    pub(super) namespace_parameter: Option<String>,
    pub(super) allowed: Vec<Destination>,
    pub(super) authority_directories: Vec<PathBuf>,
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let help = "The Prometheus that queries go to.";
        let prometheus = settings.variable("KEDA_HTTP_METRICS_API_PROMETHEUS_URL", help).optional();
        let help = "Other servers as `ALIAS=URL`, separated by commas.";
        let aliases = settings.variable("KEDA_HTTP_METRICS_API_PROMETHEUS_ALIASES", help).or("");
        let help = "A bearer token for the server at the first URL, and for no other.";
        let token_file = settings.variable("KEDA_HTTP_METRICS_API_PROMETHEUS_TOKEN_FILE", help).optional();
        let help =
            "A query parameter that tells those servers which namespace asks, for a proxy that enforces it.";
        let namespace_parameter =
            settings.variable("KEDA_HTTP_METRICS_API_PROMETHEUS_NAMESPACE_PARAMETER", help).optional();
        let help =
            "Host names, `*.suffix` and CIDR ranges that tenants' URLs may lead to, besides their own pods.";
        let allowed = settings.variable("KEDA_HTTP_METRICS_API_ALLOWED_DESTINATIONS", help).or("");
        let help =
            "Directories of certificate authorities to trust besides the system's, separated by commas.";
        let authority_directories = settings.variable("KEDA_HTTP_METRICS_API_CA_DIRS", help).or("");
        Self { prometheus, aliases, token_file, namespace_parameter, allowed, authority_directories }
    }
}

/// An admin's.
#[derive(Clone, Debug)]
pub(crate) struct Url(pub(crate) Uri);

impl Value for Url {
    fn parse(text: &str) -> Result<Self, String> {
        hpa::url(text).map(Self)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Alias {
    pub(super) name: String,
    pub(super) url: Url,
}

impl Value for Alias {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, url) = text.split_once('=').ok_or("must be ALIAS=URL")?;
        Ok(Self { name: name.into(), url: Url::parse(url)? })
    }
}

#[derive(Clone, Debug)]
pub(super) enum Destination {
    Host(String),
    /// With its leading dot.
    Suffix(String),
    Range(IpNet),
}

impl Value for Destination {
    fn parse(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase();
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(range) => Ok(Self::Range(range)),
            Err(_) if name.strip_prefix("*.").is_some_and(is_dns_name) => Ok(Self::Suffix(name[1..].into())),
            Err(_) if is_dns_name(&name) => Ok(Self::Host(name)),
            Err(_) => Err(format!("{text:?} is not a host name, *.suffix or a CIDR range")),
        }
    }
}
