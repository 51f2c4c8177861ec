//! The operator's flags and variables.

mod installation;

use std::{path::PathBuf, time::Duration};

#[cfg(test)]
pub(crate) use installation::{Attach, PortRange};
pub(crate) use installation::{Certificates, Installation, Webhook};
use kube::Client;
use rouse_platform::{
    cluster::{Scope, Tenancy, leader::Election},
    net::ListenAddress,
    settings::{Configure, Settings, Value},
};

const SECURE_METRICS_PORT: u16 = 8443;

#[derive(Clone, Debug)]
pub struct Config {
    pub scope: Scope,
    pub(crate) tenancy: Tenancy,
    /// [`Self::installation`] fills in the rest, since the admin namespace may come from the kubeconfig.
    installation: Installation,
    scaler_service: String,
    scaler_port: u16,
    pub(crate) election: Option<Election>,
    pub(crate) probes: Option<ListenAddress>,
    pub(crate) metrics: Option<MetricsServer>,
}

#[derive(Clone, Debug)]
pub(crate) struct MetricsServer {
    pub(crate) address: ListenAddress,
    pub(crate) secure: bool,
    pub(crate) authorize: bool,
    pub(crate) certificate_directory: Option<PathBuf>,
}

impl Config {
    pub(crate) fn installation(&self, client: &Client) -> Installation {
        let namespace = self.tenancy.admin_namespace(client);
        let mut installation = Installation {
            namespace: namespace.into(),
            scope: self.scope.clone(),
            host_ownership: self.tenancy.host_ownership.clone(),
            records: self.tenancy.records.clone(),
            ..self.installation.clone()
        };
        installation.attach.take_if(|_| !self.scope.is_cluster_wide() || self.tenancy.records.is_none());
        installation.scaler.address = format!("{}.{namespace}:{}", self.scaler_service, self.scaler_port);
        installation
    }
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let service =
            settings.variable("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE", "Name of the scaler's Service.");
        let scaler_service = service.alias("KEDAHTTP_OPERATOR_EXTERNAL_SCALER_SERVICE").required();
        let port = settings.variable("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT", "Port of that Service.");
        let scaler_port = port.alias("KEDAHTTP_OPERATOR_EXTERNAL_SCALER_PORT").or("8091");
        let mut installation = Installation::default();
        installation.read(settings);
        let help = "Address for `/healthz` and `/readyz`. `0` turns them off.";
        let OptionalAddress(probes) = settings.flag("health-probe-bind-address", help).or(":8081");
        let scope = Scope::read(settings, Some("KEDA_HTTP_OPERATOR_WATCH_NAMESPACE"));
        let tenancy = Tenancy::read(settings);
        installation.certificates = Certificates::read(settings);
        let election = read_election(settings);
        let metrics = MetricsServer::read(settings);
        Self { scope, tenancy, installation, scaler_service, scaler_port, election, probes, metrics }
    }
}

fn read_election(settings: &mut Settings) -> Option<Election> {
    let enabled: bool =
        settings.flag("leader-elect", "Lets only the replica that holds the Lease write.").or("false");
    let help = "Name of that Lease. The default is the add-on's, so that its operator and this one never both write.";
    let lease = settings.variable("KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE", help).or("http-add-on.keda.sh");
    let help = "How long other replicas wait for a Lease that is not renewed.";
    let lease_duration =
        settings.variable("KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE_DURATION", help).or("15s");
    let help = "How long the leader goes on without a renewal.";
    let renew_deadline =
        settings.variable("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RENEW_DEADLINE", help).or("10s");
    let help = "Time between attempts to take or renew the Lease.";
    let retry_period = settings.variable("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RETRY_PERIOD", help).or("2s");
    if enabled && ![Duration::ZERO, retry_period, renew_deadline, lease_duration].is_sorted_by(|a, b| a < b) {
        settings.problem(
            "KEDA_HTTP_OPERATOR_LEADER_ELECTION_*: need 0 < RETRY_PERIOD < RENEW_DEADLINE < LEASE_DURATION",
        );
    }
    enabled.then_some(Election { lease, lease_duration, renew_deadline, retry_period })
}

impl MetricsServer {
    fn read(settings: &mut Settings) -> Option<Self> {
        let OptionalAddress(address) =
            settings.flag("metrics-bind-address", "Address for `/metrics`. `0` turns it off.").or(":8080");
        let secure = settings.flag("metrics-secure", "Serves metrics over TLS, on port 8443.").or("false");
        let help = "Asks the API server whether a scraper's bearer token may get `/metrics`.";
        let authorize = settings.flag("metrics-auth", help).or("false");
        let help =
            "Directory with `tls.crt` and `tls.key` for metrics. Without it, the certificate is self-signed.";
        let certificate_directory = settings.flag("metrics-cert-dir", help).optional();
        let mut address = address?;
        if secure {
            address.port = SECURE_METRICS_PORT;
        }
        Some(Self { address, secure, authorize, certificate_directory })
    }
}

/// An address to listen on, where the value `0` turns the server off.
#[derive(Default)]
struct OptionalAddress(Option<ListenAddress>);

impl Value for OptionalAddress {
    fn parse(text: &str) -> Result<Self, String> {
        (text != "0").then(|| ListenAddress::parse(text)).transpose().map(Self)
    }
}
