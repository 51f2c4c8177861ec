use std::{path::PathBuf, sync::Arc, time::Duration};

use kube::Client;
use rouse_api::{ObjectKey, scaled_object::ScalerRef};
use rouse_platform::{
    cluster::{Scope, Tenancy, leader::Election},
    net::ListenAddress,
    settings::{Configure, Settings, Value},
};

use crate::{certificates, records, registrations};

const SECURE_METRICS_PORT: u16 = 8443;

#[derive(Clone, Debug)]
pub struct Config {
    pub scope: Scope,
    pub(crate) tenancy: Tenancy,
    /// Still without the namespace, which the client may have to supply.
    installation: Installation,
    scaler_service: String,
    scaler_port: u16,
    pub(crate) own_role: Option<String>,
    pub(crate) fleet_role: Option<String>,
    pub(crate) diagnose_pods: bool,
    /// Selects the NetworkPolicies that are to admit KEDA.
    pub(crate) keda_policies: Option<String>,
    pub(crate) certificates: Option<certificates::Config>,
    pub(crate) election: Option<Election>,
    pub(crate) probes: Option<ListenAddress>,
    pub(crate) metrics: Option<MetricsServer>,
}

/// The shared fleet, and how tenants' fleets relate to it. Names are in the admin namespace.
#[derive(Clone, Debug, Default)]
pub(crate) struct Installation {
    pub(crate) namespace: Arc<str>,
    pub(crate) scaler: ScalerRef,
    pub(crate) proxy_service: String,
    pub(crate) admin_service: String,
    pub(crate) interceptor_deployment: String,
    pub(crate) scaler_deployment: String,
    pub(crate) host_ownership: Option<String>,
    /// The name that its records go by. Without one, it keeps none.
    pub(crate) records: Option<String>,
    pub(crate) namespace_ports: records::ports::Range,
    /// Where the admin says that KEDA runs.
    pub(crate) keda_namespace: Option<Arc<str>>,
    pub(crate) fleets: bool,
    pub(crate) ingress_services: bool,
    pub(crate) duck_typing: bool,
    pub(crate) diagnose_workloads: bool,
    pub(crate) keda_account: Option<ObjectKey>,
    pub(crate) registrations: registrations::Config,
    /// Those that it serves. Empty means all.
    pub(crate) scope: Scope,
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
        let mut installation = self.installation.clone();
        (installation.namespace, installation.scope) = (namespace.into(), self.scope.clone());
        installation.scaler.address = format!("{}.{namespace}:{}", self.scaler_service, self.scaler_port);
        installation.host_ownership = self.tenancy.host_ownership.clone();
        installation.records = self.tenancy.records.clone();
        installation
    }

    pub(crate) fn runs_ingress_services(&self) -> bool {
        self.installation.ingress_services
    }

    pub(crate) fn registrations(&self) -> &registrations::Config {
        &self.installation.registrations
    }

    pub(crate) fn runs_duck_typing(&self) -> bool {
        self.installation.duck_typing
    }

    pub(crate) fn diagnoses_workloads(&self) -> bool {
        self.installation.diagnose_workloads
    }

    pub(crate) fn runs_fleets(&self) -> bool {
        self.installation.fleets && self.scope.is_cluster_wide()
    }
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let service =
            settings.variable("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE", "Name of the scaler's Service.");
        let scaler_service = service.alias("KEDAHTTP_OPERATOR_EXTERNAL_SCALER_SERVICE").required();
        let port = settings.variable("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT", "Port of that Service.");
        let scaler_port = port.alias("KEDAHTTP_OPERATOR_EXTERNAL_SCALER_PORT").or("8091");
        let installation = Installation::read(settings);
        let help = "The ClusterRole, or the Role in each watched namespace, that lets it write ingress Services. That \
                    role owns their endpoints, so that they go when it does.";
        let own_role = settings.variable("KEDA_HTTP_OPERATOR_INGRESS_ROLE", help).optional();
        let help = "The ClusterRole that lets it run fleets. That role owns their objects, so that they go when it does.";
        let fleet_role = settings.variable("KEDA_HTTP_OPERATOR_FLEET_ROLE", help).optional();
        let help = "Watches pods and ReplicaSets, to say in a route's status why pods cannot start.";
        let diagnose_pods = settings.variable("KEDA_HTTP_OPERATOR_DIAGNOSE_PODS", help).or("true");
        let help = "A label selector for NetworkPolicies in the admin namespace. It finds KEDA's operator, and \
                    admits its pods in each.";
        let keda_policies = settings.variable("KEDA_HTTP_OPERATOR_KEDA_POLICIES", help).optional();
        let help = "Address for `/healthz` and `/readyz`. `0` turns them off.";
        let Switchable(probes) = settings.flag("health-probe-bind-address", help).or(":8081");
        Self {
            scope: Scope::read(settings, Some("KEDA_HTTP_OPERATOR_WATCH_NAMESPACE")),
            scaler_service,
            scaler_port,
            tenancy: Tenancy::read(settings),
            installation,
            own_role,
            fleet_role,
            diagnose_pods,
            keda_policies,
            certificates: certificates::Config::read(settings),
            election: read_election(settings),
            probes,
            metrics: MetricsServer::read(settings),
        }
    }
}

impl Installation {
    fn read(settings: &mut Settings) -> Self {
        let help = "The ClusterTriggerAuthentication with which KEDA calls the scaler under mutual TLS.";
        let authentication = settings.variable("KEDA_HTTP_OPERATOR_SCALER_AUTHENTICATION", help).optional();
        let help = "Scales the kinds that ScalableKinds list, and serves ScaleAdapters.";
        let duck_typing = settings.variable("KEDA_HTTP_OPERATOR_DUCK_TYPING", help).or("true");
        let help = "Reads workloads' `/scale` and CRDs, and watches HPAs, to say why a workload would not scale \
             and to notice an HPA with old targets.";
        let diagnose_workloads = settings.variable("KEDA_HTTP_OPERATOR_DIAGNOSE_WORKLOADS", help).or("true");
        let help =
            "The ServiceAccount of KEDA's operator as `NAMESPACE/NAME`, whose rights are then checked too.";
        let account: Option<String> = settings.variable("KEDA_HTTP_OPERATOR_KEDA_ACCOUNT", help).optional();
        let keda_account = account.as_deref().and_then(ObjectKey::parse);
        if account.is_some() && keda_account.is_none() {
            settings.problem("KEDA_HTTP_OPERATOR_KEDA_ACCOUNT must be NAMESPACE/NAME");
        }
        let help =
            "Where to look for KEDA's operator. If unset, beside the Service of the external metrics API.";
        let keda_namespace: Option<String> =
            settings.variable("KEDA_HTTP_OPERATOR_KEDA_NAMESPACE", help).optional();
        let help = "The interceptors' ports from which each namespace with an ingress Service gets two.";
        let namespace_ports = settings.variable("KEDA_HTTP_OPERATOR_NAMESPACE_PORTS", help).or("20000-29999");
        let mut name = |variable, help, default| settings.variable(variable, help).or(default);
        Self {
            proxy_service: name(
                "KEDA_HTTP_OPERATOR_PROXY_SERVICE",
                "The interceptors' Service for traffic, which ingress Services follow.",
                "keda-add-ons-http-interceptor-proxy",
            ),
            admin_service: name(
                "KEDA_HTTP_OPERATOR_ADMIN_SERVICE",
                "Their admin Service, which tenants' scalers hear too.",
                "keda-add-ons-http-interceptor-admin",
            ),
            interceptor_deployment: name(
                "KEDA_HTTP_OPERATOR_INTERCEPTOR_DEPLOYMENT",
                "The Deployment that tenants' interceptors take after.",
                "keda-add-ons-http-interceptor",
            ),
            scaler_deployment: name(
                "KEDA_HTTP_OPERATOR_SCALER_DEPLOYMENT",
                "The same for their scalers.",
                "keda-add-ons-http-external-scaler",
            ),
            fleets: settings
                .variable(
                    "KEDA_HTTP_OPERATOR_FLEETS",
                    "Runs a fleet for each HTTPScalingComponents. Only a cluster-wide operator does.",
                )
                .or("true"),
            ingress_services: settings
                .variable(
                    "KEDA_HTTP_OPERATOR_INGRESS_SERVICES",
                    "Keeps a Service for each route that has `ingressService`.",
                )
                .or("true"),
            duck_typing,
            diagnose_workloads,
            keda_account,
            keda_namespace: keda_namespace.map(Arc::from),
            namespace_ports,
            registrations: registrations::Config::read(settings),
            scaler: ScalerRef { authentication, ..ScalerRef::default() },
            ..Self::default()
        }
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
    if enabled
        && !(Duration::ZERO < retry_period
            && retry_period < renew_deadline
            && renew_deadline < lease_duration)
    {
        settings.problem(
            "KEDA_HTTP_OPERATOR_LEADER_ELECTION_*: need 0 < RETRY_PERIOD < RENEW_DEADLINE < LEASE_DURATION",
        );
    }
    enabled.then_some(Election { lease, lease_duration, renew_deadline, retry_period })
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
