//! The admin's settings for collectors: the Prometheus servers, and where tenants' URLs may lead.

use std::path::PathBuf;

use http::Uri;
use rouse_platform::{
    destination::Destination,
    settings::{Configure, Settings, Value},
};

use crate::hpa::Server;

/// The admin has chosen the URLs here, which may therefore lead anywhere.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(super) prometheus: Option<Uri>,
    pub(super) aliases: Vec<Alias>,
    pub(super) token_file: Option<PathBuf>,
    pub(super) namespace_parameter: Option<String>,
    pub(super) unconfined_namespaces: Vec<String>,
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
        let help = "Namespaces whose queries may read every series, separated by commas, or `*` for all.";
        let unconfined_namespaces =
            settings.variable("KEDA_HTTP_METRICS_API_PROMETHEUS_UNCONFINED_NAMESPACES", help).or("");
        let help =
            "Host names, `*.suffix` and CIDR ranges that tenants' URLs may lead to, besides their own pods.";
        let allowed = settings.variable("KEDA_HTTP_METRICS_API_ALLOWED_DESTINATIONS", help).or("");
        let help =
            "Directories of certificate authorities to trust besides the system's, separated by commas.";
        let authority_directories = settings.variable("KEDA_HTTP_METRICS_API_CA_DIRS", help).or("");
        Self {
            prometheus,
            aliases,
            token_file,
            namespace_parameter,
            unconfined_namespaces,
            allowed,
            authority_directories,
        }
    }
}

impl Config {
    /// Returns the configured server that `server` means, or `None` for a URL that the tenant chose.
    pub(super) fn server(&self, server: &Server) -> Result<Option<&Uri>, String> {
        let default = self.prometheus.as_ref();
        match server {
            Server::Default => default.map(Some).ok_or_else(|| {
                "no Prometheus is configured. Have an admin set metricsApi.prometheus.url in the chart".into()
            }),
            Server::Alias(name) => self.aliases.iter().find(|it| it.name == *name).map(|it| Some(&it.url)).ok_or_else(|| {
                format!("no server has the alias {name:?}. Have an admin add it to metricsApi.prometheus.aliases")
            }),
            Server::Url(url) => Ok(self.aliases.iter().map(|it| &it.url).chain(default).find(|known| *known == url)),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Alias {
    pub(super) name: String,
    pub(super) url: Uri,
}

impl Value for Alias {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, url) = text.split_once('=').ok_or("must be ALIAS=URL")?;
        Ok(Self { name: name.into(), url: Uri::parse(url)? })
    }
}
