use std::{path::PathBuf, time::Duration};

use rouse_platform::{
    cluster::Scope,
    net::ListenAddress,
    settings::{Configure, Settings, Value},
};

const SECURE_METRICS_PORT: u16 = 8443;

#[derive(Clone, Debug)]
pub struct Config {
    pub scope: Scope,
    scaler_service: String,
    scaler_port: u16,
    /// Where the scaler and the Lease are. The pod's own namespace if unset.
    namespace: Option<String>,
    pub(crate) election: Option<Election>,
    pub(crate) probes: Option<ListenAddress>,
    pub(crate) metrics: Option<MetricsServer>,
}

#[derive(Clone, Debug)]
pub(crate) struct Election {
    pub(crate) namespace: Option<String>,
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct MetricsServer {
    pub(crate) address: ListenAddress,
    pub(crate) secure: bool,
    pub(crate) authorize: bool,
    pub(crate) certificate_directory: Option<PathBuf>,
}

impl Config {
    pub(crate) fn scaler_address(&self, own_namespace: &str) -> String {
        format!(
            "{}.{}:{}",
            self.scaler_service,
            self.namespace.as_deref().unwrap_or(own_namespace),
            self.scaler_port
        )
    }
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let service =
            settings.variable("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE", "Name of the scaler's Service.");
        let scaler_service = service.alias("KEDAHTTP_OPERATOR_EXTERNAL_SCALER_SERVICE").required();
        let port = settings.variable("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT", "Port of that Service.");
        let scaler_port = port.alias("KEDAHTTP_OPERATOR_EXTERNAL_SCALER_PORT").or("8091");
        let help = "Namespace of that Service and of the Lease. The operator's own if unset.";
        let namespace: Option<String> = settings.variable("KEDA_HTTP_OPERATOR_NAMESPACE", help).optional();
        let help = "Address for `/healthz` and `/readyz`. `0` turns them off.";
        let Switchable(probes) = settings.flag("health-probe-bind-address", help).or(":8081");
        Self {
            scope: Scope::read(settings, Some("KEDA_HTTP_OPERATOR_WATCH_NAMESPACE")),
            scaler_service,
            scaler_port,
            election: Election::read(settings, namespace.clone()),
            namespace,
            probes,
            metrics: MetricsServer::read(settings),
        }
    }
}

impl Election {
    fn read(settings: &mut Settings, namespace: Option<String>) -> Option<Self> {
        let enabled: bool =
            settings.flag("leader-elect", "Lets only the replica that holds the Lease write.").or("false");
        let help = "How long other replicas wait for a Lease that is not renewed.";
        let lease_duration =
            settings.variable("KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE_DURATION", help).or("15s");
        let help = "How long the leader goes on without a renewal.";
        let renew_deadline =
            settings.variable("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RENEW_DEADLINE", help).or("10s");
        let help = "Time between attempts to take or renew the Lease.";
        let retry_period =
            settings.variable("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RETRY_PERIOD", help).or("2s");
        if enabled
            && !(Duration::ZERO < retry_period
                && retry_period < renew_deadline
                && renew_deadline < lease_duration)
        {
            settings.problem("KEDA_HTTP_OPERATOR_LEADER_ELECTION_*: need 0 < RETRY_PERIOD < RENEW_DEADLINE < LEASE_DURATION");
        }
        enabled.then_some(Self { namespace, lease_duration, renew_deadline, retry_period })
    }
}

impl MetricsServer {
    fn read(settings: &mut Settings) -> Option<Self> {
        let Switchable(address) =
            settings.flag("metrics-bind-address", "Address for `/metrics`. `0` turns it off.").or(":8080");
        let secure = settings.flag("metrics-secure", "Serves metrics over TLS, on port 8443.").or("false");
        let help = "Asks the API server whether a scraper's bearer token may get `/metrics`.";
        let authorize = settings.flag("metrics-auth", help).or("false");
        let help =
            "Directory with `tls.crt` and `tls.key` for metrics. Without it, the certificate is self-signed.";
        let certificate_directory = settings.flag("metrics-cert-dir", help).optional();
        let address = address.map(|address| {
            if secure { ListenAddress { port: SECURE_METRICS_PORT, ..address } } else { address }
        })?;
        Some(Self { address, secure, authorize, certificate_directory })
    }
}

/// An address, or `0` for none.
#[derive(Default)]
struct Switchable(Option<ListenAddress>);

impl Value for Switchable {
    fn parse(text: &str) -> Result<Self, String> {
        (text != "0").then(|| ListenAddress::parse(text)).transpose().map(Self)
    }
}
