//! The settings of the metrics API, including which API groups it serves.

use std::path::PathBuf;

use http::Uri;
use rouse_platform::settings::{Configure, Settings};

use crate::collectors;

#[derive(Clone, Debug)]
pub struct Config {
    pub interceptors: rouse_demand::Config,
    pub(crate) port: u16,
    pub(crate) grpc_port: u16,
    pub(crate) certificates: PathBuf,
    pub(crate) external: bool,
    pub(crate) custom: bool,
    pub(crate) triggers: bool,
    pub(crate) keda_adapter: Option<Uri>,
    pub(crate) keda_token_file: PathBuf,
    pub(crate) collectors: collectors::Config,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Group {
    External,
    Custom,
}

impl Group {
    pub(crate) fn api_version(self) -> &'static str {
        match self {
            Self::External => "external.metrics.k8s.io/v1beta1",
            Self::Custom => "custom.metrics.k8s.io/v1beta2",
        }
    }
}

impl Config {
    pub(crate) fn serves(&self, group: Group) -> bool {
        if group == Group::External { self.external } else { self.custom }
    }
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let mut switch = |name, help| settings.variable(name, help).or("false");
        let external = switch("KEDA_HTTP_METRICS_API_EXTERNAL", "Serves `external.metrics.k8s.io`.");
        let custom = switch("KEDA_HTTP_METRICS_API_CUSTOM", "Serves `custom.metrics.k8s.io`.");
        let triggers =
            switch("KEDA_HTTP_METRICS_API_TRIGGERS", "Serves the collectors to KEDA, over mutual TLS.");
        if !(external || custom || triggers) {
            settings.problem(
                "there is nothing to serve: set KEDA_HTTP_METRICS_API_EXTERNAL, _CUSTOM or _TRIGGERS",
            );
        }
        let port =
            settings.variable("KEDA_HTTP_METRICS_API_PORT", "Port for the API server's calls.").or("6443");
        let help = "Port for KEDA's calls and gRPC health.";
        let grpc_port = settings.variable("KEDA_HTTP_METRICS_API_GRPC_PORT", help).or("9090");
        let help =
            "Directory with `tls.crt` and `tls.key` for both ports, and `ca.crt` for KEDA's certificate.";
        let certificates = settings.variable("KEDA_HTTP_METRICS_API_CERT_DIR", help).required();
        let help = "KEDA's metrics adapter, to which external queries with KEDA's label are passed on.";
        let keda_adapter: Option<Uri> =
            settings.variable("KEDA_HTTP_METRICS_API_KEDA_ADAPTER_URL", help).optional();
        if keda_adapter.as_ref().is_some_and(|url| url.scheme_str() != Some("https")) {
            settings
                .problem("KEDA_HTTP_METRICS_API_KEDA_ADAPTER_URL must be https, since a token is sent to it");
        }
        Self {
            port,
            grpc_port,
            certificates,
            external,
            custom,
            triggers,
            keda_adapter,
            keda_token_file: settings
                .variable("KEDA_HTTP_METRICS_API_KEDA_TOKEN_FILE", "The token to show it.")
                .or("/var/run/secrets/kubernetes.io/serviceaccount/token"),
            collectors: collectors::Config::read(settings),
            interceptors: rouse_demand::Config::read(settings),
        }
    }
}
