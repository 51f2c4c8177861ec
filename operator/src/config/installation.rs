//! The settings that reconcilers read.

use std::{sync::Arc, time::Duration};

use rouse_api::{ObjectKey, scaled_object::ScalerRef};
use rouse_platform::{
    cluster::{Scope, registrations},
    settings::{Settings, Value},
};

/// Linux takes the local ports of outgoing connections from here upwards.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;
const FIRST_UNPRIVILEGED_PORT: u16 = 1_024;

/// Describes one install of Rouse. The objects that it names are in the admin namespace.
#[derive(Clone, Debug, Default)]
pub(crate) struct Installation {
    /// The admin namespace is the one in which Rouse's own components run.
    pub(crate) namespace: Arc<str>,
    /// The install serves routes in these namespaces.
    pub(crate) scope: Scope,
    pub(crate) scaler: ScalerRef,
    pub(crate) proxy_service: String,
    pub(crate) admin_service: String,
    pub(crate) interceptor_deployment: String,
    pub(crate) scaler_deployment: String,
    /// The admin lists each namespace's hosts in the ConfigMap of this name.
    pub(crate) host_ownership: Option<String>,
    /// The ConfigMaps that record claims and ports have names that start with this. `None` turns them off.
    pub(crate) records: Option<String>,
    pub(crate) namespace_ports: PortRange,
    /// The admin may name KEDA's namespace. Otherwise the operator finds it.
    pub(crate) keda_namespace: Option<String>,
    pub(crate) keda_account: Option<ObjectKey>,
    pub(crate) ingress_role: Option<String>,
    pub(crate) attach: Option<Attach>,
    pub(crate) fleet_role: Option<String>,
    /// This label selector finds the NetworkPolicies that must admit KEDA.
    pub(crate) keda_policies: Option<String>,
    pub(crate) fleets: bool,
    pub(crate) ingress_services: bool,
    pub(crate) duck_typing: bool,
    pub(crate) diagnose_workloads: bool,
    pub(crate) diagnose_pods: bool,
    pub(crate) registrations: bool,
    /// A newer KEDA has these trigger types too, so they cannot be registered.
    pub(crate) more_built_ins: Vec<String>,
    pub(crate) webhook: Option<Webhook>,
    pub(crate) certificates: Option<Certificates>,
}

impl Installation {
    pub(super) fn read(&mut self, settings: &mut Settings) {
        let help = "The ClusterTriggerAuthentication with which KEDA calls the scaler under mutual TLS.";
        self.scaler.authentication =
            settings.variable("KEDA_HTTP_OPERATOR_SCALER_AUTHENTICATION", help).optional();
        let help = "Scales the kinds that ScalableKinds list, and serves ScaleAdapters.";
        self.duck_typing = settings.variable("KEDA_HTTP_OPERATOR_DUCK_TYPING", help).or("true");
        let help = "Reads workloads' `/scale` and CRDs, and watches HPAs, to say why a workload would not scale \
             and to notice an HPA with old targets.";
        self.diagnose_workloads = settings.variable("KEDA_HTTP_OPERATOR_DIAGNOSE_WORKLOADS", help).or("true");
        let help =
            "The ServiceAccount of KEDA's operator as `NAMESPACE/NAME`, whose rights are then checked too.";
        let account: Option<String> = settings.variable("KEDA_HTTP_OPERATOR_KEDA_ACCOUNT", help).optional();
        self.keda_account = account.as_deref().and_then(ObjectKey::parse);
        if account.is_some() && self.keda_account.is_none() {
            settings.problem("KEDA_HTTP_OPERATOR_KEDA_ACCOUNT must be NAMESPACE/NAME");
        }
        let help =
            "Where to look for KEDA's operator. If unset, beside the Service of the external metrics API.";
        self.keda_namespace = settings.variable("KEDA_HTTP_OPERATOR_KEDA_NAMESPACE", help).optional();
        let help = "The interceptors' ports from which each namespace with an ingress Service gets two.";
        self.namespace_ports =
            settings.variable("KEDA_HTTP_OPERATOR_NAMESPACE_PORTS", help).or("20000-29999");
        let mut name = |variable, help, default| settings.variable(variable, help).or(default);
        let help = "The interceptors' Service for traffic, which ingress Services follow.";
        self.proxy_service =
            name("KEDA_HTTP_OPERATOR_PROXY_SERVICE", help, "keda-add-ons-http-interceptor-proxy");
        let help = "Their admin Service, which tenants' scalers hear too.";
        self.admin_service =
            name("KEDA_HTTP_OPERATOR_ADMIN_SERVICE", help, "keda-add-ons-http-interceptor-admin");
        let help = "The Deployment that tenants' interceptors take after.";
        self.interceptor_deployment =
            name("KEDA_HTTP_OPERATOR_INTERCEPTOR_DEPLOYMENT", help, "keda-add-ons-http-interceptor");
        let help = "The same for their scalers.";
        self.scaler_deployment =
            name("KEDA_HTTP_OPERATOR_SCALER_DEPLOYMENT", help, "keda-add-ons-http-external-scaler");
        let help = "Runs a fleet for each HTTPScalingComponents. Only a cluster-wide operator does.";
        self.fleets = settings.variable("KEDA_HTTP_OPERATOR_FLEETS", help).or("true");
        let help = "Keeps a Service for each route that has `ingressService`.";
        self.ingress_services = settings.variable("KEDA_HTTP_OPERATOR_INGRESS_SERVICES", help).or("true");
        let help = "Keeps the status of scaler registrations.";
        self.registrations = settings.variable("KEDA_HTTP_OPERATOR_REGISTRATIONS", help).or("true");
        self.attach = Attach::read(settings);
        self.webhook = Webhook::read(settings, self.registrations)
            .filter(|_| self.registrations || self.attach.is_some());
        self.attach.take_if(|_| self.webhook.is_none());
        if let Some(Attach { ports, .. }) = &self.attach
            && ports.first <= self.namespace_ports.last
            && self.namespace_ports.first <= ports.last
        {
            settings.problem(
                "KEDA_HTTP_OPERATOR_ATTACH_PORTS must not overlap KEDA_HTTP_OPERATOR_NAMESPACE_PORTS",
            );
        }
        self.more_built_ins = registrations::read_more_built_ins(settings);
        let help = "The ClusterRole, or the Role in each watched namespace, that lets it write ingress Services. That \
                    role owns their endpoints, so that they go when it does.";
        self.ingress_role = settings.variable("KEDA_HTTP_OPERATOR_INGRESS_ROLE", help).optional();
        let help = "The ClusterRole that lets it run fleets. That role owns their objects, so that they go when it does.";
        self.fleet_role = settings.variable("KEDA_HTTP_OPERATOR_FLEET_ROLE", help).optional();
        let help = "Watches pods and ReplicaSets, to say in a route's status why pods cannot start.";
        self.diagnose_pods = settings.variable("KEDA_HTTP_OPERATOR_DIAGNOSE_PODS", help).or("true");
        let help = "A label selector for NetworkPolicies in the admin namespace. It finds KEDA's operator, and \
                    admits its pods in each.";
        self.keda_policies = settings.variable("KEDA_HTTP_OPERATOR_KEDA_POLICIES", help).optional();
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Attach {
    /// This ClusterRole owns the EndpointSlices of attached Services, so that they go with an uninstall.
    pub(crate) role: String,
    pub(crate) ports: PortRange,
}

impl Attach {
    fn read(settings: &mut Settings) -> Option<Self> {
        let help = "Turns attaching on, in a cluster-wide operator that has the webhook and records. Names the \
                    ClusterRole that allows it. That role owns the endpoints, so that they go when it does.";
        let role = settings.variable("KEDA_HTTP_OPERATOR_ATTACH_ROLE", help).optional();
        let help = "The interceptors' ports from which each port of an attached Service gets one.";
        let ports = settings.variable("KEDA_HTTP_OPERATOR_ATTACH_PORTS", help).or("10000-14999");
        Some(Self { role: role?, ports })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Webhook {
    /// The MutatingWebhookConfiguration, the Service and the Secret all have this name.
    pub(crate) name: String,
    pub(crate) port: u16,
    pub(crate) rotation: Duration,
    pub(crate) relay: ScalerRef,
}

impl Webhook {
    fn read(settings: &mut Settings, needs_relay: bool) -> Option<Self> {
        let help = "Turns the webhook on. Names its MutatingWebhookConfiguration, its Service and its Secret, \
                    which must exist and which it fills in.";
        let name: Option<String> = settings.variable("KEDA_HTTP_OPERATOR_WEBHOOK", help).optional();
        let help = "The port behind that Service's 443.";
        let port = settings.variable("KEDA_HTTP_OPERATOR_WEBHOOK_PORT", help).or("9443");
        let help =
            "How often it changes to a new certificate, unless the Secret has a `tls.crt` from elsewhere.";
        let rotation: Duration = settings.variable("KEDA_HTTP_OPERATOR_WEBHOOK_ROTATION", help).or("720h");
        let help = "The `scalerAddress` that it writes into triggers.";
        let address: String = settings.variable("KEDA_HTTP_OPERATOR_RELAY_ADDRESS", help).or("");
        let help = "The ClusterTriggerAuthentication with which KEDA calls the relay.";
        let authentication = settings.variable("KEDA_HTTP_OPERATOR_RELAY_AUTHENTICATION", help).optional();
        if name.is_some()
            && (needs_relay && address.is_empty() || !(1..=3_650 * 86_400).contains(&rotation.as_secs()))
        {
            settings.problem("KEDA_HTTP_OPERATOR_WEBHOOK needs KEDA_HTTP_OPERATOR_RELAY_ADDRESS, and a rotation from 1s to ten years");
        }
        Some(Self { name: name?, port, rotation, relay: ScalerRef { address, authentication } })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Certificates {
    /// The certificate authority is kept in the admin namespace's Secret of this name.
    pub(crate) authority: String,
    /// Each of these Secrets holds one component's certificate.
    pub(crate) holders: Vec<ObjectKey>,
    pub(crate) api_services: Vec<String>,
    /// The ClusterTriggerAuthentication of this name leads KEDA to its certificate.
    pub(crate) authentication: Option<String>,
}

impl Certificates {
    pub(super) fn read(settings: &mut Settings) -> Option<Self> {
        let help = "Has it issue the certificates for mutual TLS. Names the Secret, which must exist, that keeps their authority.";
        let authority = settings.variable("KEDA_HTTP_OPERATOR_CERTIFICATE_AUTHORITY", help).optional();
        let help = "The Secrets that it fills, each as `NAMESPACE/NAME`. Their annotation `http.keda.sh/dns-names` has the names.";
        let holders: Vec<String> = settings.variable("KEDA_HTTP_OPERATOR_CERTIFICATES", help).or("");
        let help = "The APIServices into whose `caBundle` it writes that authority.";
        let api_services = settings.variable("KEDA_HTTP_OPERATOR_API_SERVICES", help).or("");
        let help = "The ClusterTriggerAuthentication that leads to KEDA's certificate. ScaledObjects that named it \
                    before that was issued get a new generation, so that KEDA reads it again.";
        let authentication =
            settings.variable("KEDA_HTTP_OPERATOR_CERTIFICATE_AUTHENTICATION", help).optional();
        let Some(holders) = holders.iter().map(|holder| ObjectKey::parse(holder)).collect() else {
            settings.problem("KEDA_HTTP_OPERATOR_CERTIFICATES must be a list of NAMESPACE/NAME");
            return None;
        };
        Some(Self { authority: authority?, holders, api_services, authentication })
    }
}

/// Both ends are part of the range.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PortRange {
    pub(crate) first: u16,
    pub(crate) last: u16,
}

impl Value for PortRange {
    fn parse(text: &str) -> Result<Self, String> {
        let parse = |(first, last): (&str, &str)| first.parse().ok().zip(last.parse().ok());
        match text.split_once('-').and_then(parse) {
            Some((first @ FIRST_UNPRIVILEGED_PORT.., last @ ..FIRST_EPHEMERAL_PORT)) if first < last => {
                Ok(Self { first, last })
            }
            _ => Err(format!("{text:?} is not a range like 20000-29999, within 1024-32767")),
        }
    }
}
