//! The relay's settings.

use std::time::Duration;

use rouse_platform::{
    cluster::{Scope, registrations},
    settings::{Configure, Settings},
    tls::mutual,
};

#[derive(Clone, Debug)]
pub struct Config {
    pub port: u16,
    pub(crate) namespace: Option<String>,
    pub(crate) keda_namespace: Option<String>,
    pub(crate) scope: Scope,
    pub(crate) timeout: Duration,
    pub(crate) lease: String,
    pub(crate) more_built_ins: Vec<String>,
    pub(crate) mutual_tls: mutual::Config,
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let port =
            settings.variable("KEDA_HTTP_RELAY_PORT", "Port for KEDA's calls and gRPC health.").or("9090");
        let help = "The admin namespace, whose registrations serve all others. The pod's own if unset.";
        let namespace = settings.variable("KEDA_HTTP_RELAY_NAMESPACE", help).optional();
        let help = "Where the Secrets of ClusterTriggerAuthentications are. The admin namespace if unset.";
        let keda_namespace = settings.variable("KEDA_HTTP_RELAY_KEDA_NAMESPACE", help).optional();
        let help = "Takes calls without a client certificate. Any caller can then speak for any namespace.";
        let anonymous: bool = settings.variable("KEDA_HTTP_RELAY_ALLOW_ANONYMOUS", help).or("false");
        let help = "Directory with `tls.crt`, `tls.key` and `ca.crt`, for mutual TLS with KEDA.";
        let directory = settings.variable("KEDA_HTTP_MTLS_CERT_DIR", help).optional();
        if directory.is_none() && !anonymous {
            settings.problem("only KEDA may call the relay: set KEDA_HTTP_MTLS_CERT_DIR, or else KEDA_HTTP_RELAY_ALLOW_ANONYMOUS");
        }
        let timeout: Duration =
            settings.variable("KEDA_HTTP_RELAY_TIMEOUT", "Limit on a call that is not a stream.").or("5s");
        if timeout.is_zero() {
            settings.problem("KEDA_HTTP_RELAY_TIMEOUT must be above zero");
        }
        let help = "The Lease whose holder reports whether scalers are reachable.";
        Self {
            port,
            namespace,
            keda_namespace,
            timeout,
            lease: settings.variable("KEDA_HTTP_RELAY_LEASE", help).or("keda-add-ons-http-relay"),
            scope: Scope::read(settings, None),
            more_built_ins: registrations::read_more_built_ins(settings),
            mutual_tls: mutual::Config { directory, permissive: anonymous },
        }
    }
}
